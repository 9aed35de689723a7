"""Choosing among many models: in stages, or among all subsets of terms."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from jaxocc.analysis.comparison import compare
from jaxocc.data.columns import no_such
from jaxocc.data.syntax import droppable_terms, without_term
from jaxocc.errors import InputError
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select
from jaxocc.summary import Report, Summary

MOST_MODELS = 5000

Stage = Mapping[str, Sequence[Any]] | Sequence[Mapping[str, Any]]


@dataclass(frozen=True, repr=False)
class Stages(Report):
    """`tables` ranks the models of each stage and then of the crossing; `table` ranks all `fits`."""

    fits: list[Fit]
    tables: list[pd.DataFrame]
    table: pd.DataFrame

    @property
    def best(self) -> Fit:
        return self.fits[self.table["position"].iloc[0]]

    def summary(self) -> Summary:
        top = self.table.drop(columns=["position", "aic"]).head(10)
        return Summary(
            "Selection in stages", [f"{len(self.fits)} models fitted"], {"The best": top}
        )


def select_in_stages(
    model: Model,
    surveys: Any,
    stages: Sequence[Stage],
    *,
    within: float = 2.0,
    criterion: str = "aicc",
    n: int | None = None,
) -> Stages:
    """Choose one part of a model at a time, then cross the choices that were well supported.

    `model` holds the general structure that the other parts keep until their turn. A stage maps
    parameters to their candidate formulas or values, all combinations of which are tried, or is a
    list of such choices. Each stage starts from the best model of the one before. Finally, every
    choice `within` so many units of its stage's best is crossed with those of the other stages.
    All models are fitted to the same visits.

    McClintock et al. chose detection first: [{"p": [...]}, {"psi": [...], "gamma": [...]}].
    """
    choices = [_choices(stage) for stage in stages]
    if not choices or not all(choices):
        raise InputError("Give at least one stage, each with at least one choice.")
    selection = select(
        [model, *(model.replace(**each) for stage in choices for each in stage)], surveys
    )
    selection.warn()
    fitted: dict[Model, Fit] = {}

    def ranked(models: list[Model]) -> pd.DataFrame:
        new = [each for each in dict.fromkeys(models) if each not in fitted]
        likelihoods = [Likelihood.bind(each, selection) for each in new]
        fitted.update(zip(new, fit_likelihoods(likelihoods, same_rows=True), strict=True))
        return compare([fitted[each] for each in models], criterion, n)

    tables, supported = [], []
    for stage in choices:
        tables.append(table := ranked([model.replace(**each) for each in stage]))
        supported.append(
            [stage[place] for place in table.loc[table["delta"] <= within, "position"]]
        )
        model = model.replace(**supported[-1][0])
    _limit(math.prod(map(len, supported)))
    crossed = [
        {name: spec for part in parts for name, spec in part.items()}
        for parts in itertools.product(*supported)
    ]
    tables.append(ranked([model.replace(**each) for each in crossed]))
    return Stages(
        list(fitted.values()),
        [each.drop(columns="position") for each in tables],
        ranked(list(fitted)),
    )


def subsets(model: Model, parameters: Sequence[str] | None = None) -> list[Model]:
    """The model with every subset of the terms of these parameters, for `fit_many`.

    Intercepts and offsets stay. An interaction keeps its main effects, and a square its variable.

    >>> import jaxocc as jo
    >>> [each.parameters["psi"].spec for each in subsets(jo.Occupancy(jo.Static("~ a * b"), jo.Detection()))]
    ['~ a * b', '~ a + b', '~ b', '~ a', '~ 1']
    """
    stage = {}
    names = [parameters] if isinstance(parameters, str) else parameters
    for name in model.parameters if names is None else names:
        if name not in model.parameters:
            raise no_such("parameter", name, model.parameters)
        if formula := model.parameters[name].formula:
            formulas = [formula]
            for each in formulas:
                smaller = (without_term(each, term) for term in droppable_terms(each))
                formulas += [other for other in smaller if other not in formulas]
                _limit(len(formulas))
            stage[name] = formulas
    return [model.replace(**each) for each in _choices(stage)]


def _choices(stage: Stage) -> list[Mapping[str, Any]]:
    if not isinstance(stage, Mapping):
        return list(stage)
    options = [
        [each] if isinstance(each, str | float | int) else list(each) for each in stage.values()
    ]
    _limit(math.prod(map(len, options)))
    return [dict(zip(stage, specs, strict=True)) for specs in itertools.product(*options)]


def _limit(count: int) -> None:
    if count > MOST_MODELS:
        raise InputError(
            f"That makes more than {MOST_MODELS:,} models. Try fewer terms, or more stages."
        )
