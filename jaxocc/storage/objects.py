"""Models, data and results as JSON. Only the classes listed here, or by the caller, are ever built."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.catches import Catches
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError, Problem
from jaxocc.inference.bayes.community import CommunityFit
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.inference.bootstrap import Bootstrap
from jaxocc.inference.estimates import Estimates
from jaxocc.inference.fit import Fit, PartialFit
from jaxocc.inference.species import SpeciesFits
from jaxocc.models import catchability, heterogeneity, observations, occupancy, priors, states
from jaxocc.models.component import Component, Family
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select
from jaxocc.storage.tables import Arrays, decode_scalar, encode_scalar

MODELS = [
    each
    for module in (catchability, heterogeneity, observations, occupancy, priors, states)
    for each in vars(module).values()
    if isinstance(each, type) and issubclass(each, Component | Model)
]
BUILT_IN = {
    each.__name__: each
    for each in (*MODELS, Catches, Fit, PartialFit, Bootstrap, Posterior, CommunityFit)
}
IN_THETA = ("theta", "thetas", "root", "flat")  # the fields that are in the engine's coordinates


class Writer:
    def __init__(self) -> None:
        self.arrays, self.data = Arrays(), []  # type: ignore[var-annotated]
        self._places: dict[int, int] = {}

    def encode(self, value: Any) -> Any:
        if isinstance(value, Problem):
            return {"problem": [str(value), value.kind, value.parameter]}
        if isinstance(value, np.ndarray):
            return {"array": self.arrays.put(value)}
        if isinstance(value, pd.DataFrame):
            return {"table": self.arrays.put_table(value)}
        if isinstance(value, Surveys):
            return {"surveys": self._surveys(value)}
        if isinstance(value, Likelihood):
            return {"likelihood": self._likelihood(value)}
        if dataclasses.is_dataclass(value):
            kind = type(value)
            fields = {entry.name: getattr(value, entry.name) for entry in dataclasses.fields(value)}
            fields |= dict(fields.pop("specs")) if isinstance(value, Family) else {}
            own = BUILT_IN.get(kind.__name__) is not kind
            if own and not isinstance(value, Component):
                raise TypeError(f"a {kind.__name__} is computed from fits, not stored")
            return {
                "class": kind.__name__,
                "own": own,
                "fields": {name: self.encode(each) for name, each in fields.items()},
            }
        if isinstance(value, Mapping):
            pairs = [[encode_scalar(key), self.encode(each)] for key, each in value.items()]
            return {"species" if isinstance(value, SpeciesFits) else "mapping": pairs}
        if isinstance(value, list | tuple):
            return {"list": [self.encode(each) for each in value]}
        return {"scalar": encode_scalar(value)}

    def _surveys(self, surveys: Surveys) -> dict[str, Any]:
        """The arguments of `Surveys.from_long`."""
        return {
            "frame": self.encode(surveys.frame.drop(columns=surveys.season_covariates.columns)),
            "columns": [encode_scalar(name) for name in surveys.frame.columns],
            "names": list(map(encode_scalar, surveys.names)),
            "seasons": self.encode(surveys.season_covariates),
            "trials": self.encode(surveys.trials),
        }

    def _likelihood(self, likelihood: Likelihood) -> dict[str, Any]:
        selection = likelihood.selection
        if id(selection.data) not in self._places:
            self._places[id(selection.data)] = len(self.data)
            self.data.append(self.encode(selection.data))
        return {
            "model": self.encode(likelihood.model),
            "data": self._places[id(selection.data)],
            # The columns that decided which rows were used, which other models may have needed.
            "needs": [list(part.needs) if part else [] for part in (selection, selection.trials)],
            "taught_by": self.encode(likelihood.taught_by),
            "penalty": self.encode(likelihood.penalty),
            "terms": list(likelihood.index),
            "to_terms": self.encode(likelihood.to_terms),
        }


class Reader:
    def __init__(self, arrays: Arrays, data: list[Any], classes: Iterable[type]) -> None:
        self.arrays, self.classes = arrays, {each.__name__: each for each in classes}
        self.data = [self.decode(each) for each in data]
        self._previous: Any = None

    def decode(self, saved: dict[str, Any]) -> Any:
        match saved:
            case {"scalar": value}:
                return decode_scalar(value)
            case {"problem": parts}:
                return Problem(*parts)
            case {"array": number}:
                return self.arrays.items[number]
            case {"table": table}:
                return self.arrays.table(table)
            case {"surveys": parts}:
                return self._surveys(parts)
            case {"likelihood": parts}:
                return self._likelihood(parts)
            case {"list": items}:
                return [self.decode(each) for each in items]
            case {"mapping": pairs}:
                return {decode_scalar(key): self.decode(each) for key, each in pairs}
            case {"species": pairs}:
                return SpeciesFits(self.decode({"mapping": pairs}))
            case {"class": name, "own": own, "fields": fields}:
                return self._build(name, own, fields)
        raise ValueError("unknown entry")

    def _build(self, name: str, own: bool, saved: dict[str, Any]) -> Any:
        if own and name not in self.classes:
            raise InputError(
                f"This file uses your own class {name!r}. Define it, and pass classes=[{name}]."
            )
        kind = (self.classes if own else BUILT_IN)[name]
        fields = {field: self.decode(each) for field, each in saved.items()}
        if issubclass(kind, Component):  # which must be hashable
            fields = {
                field: tuple(each) if isinstance(each, list) else each
                for field, each in fields.items()
            }
        if issubclass(kind, Estimates):
            likelihood = fields["likelihood"]
            to_terms = self.decode(saved["likelihood"]["likelihood"]["to_terms"])
            if fields["theta"].shape != (likelihood.size,):
                raise ValueError("wrong number of coefficients")
            # Another machine rounds differently.
            if not np.array_equal(to_terms, likelihood.to_terms):
                change = likelihood.from_terms @ to_terms
                for field in fields.keys() & IN_THETA:
                    fields[field] = (
                        fields[field] @ change.T if field == "thetas" else change @ fields[field]
                    )
        return kind(**fields)

    def _surveys(self, saved: dict[str, Any]) -> Surveys:
        by_season = self.decode(saved["seasons"])
        names = [decode_scalar(name) for name in saved["names"]]
        table = by_season.rename_axis(names[2]) if by_season.shape[1] else None
        surveys = Surveys.from_long(
            self.decode(saved["frame"]), *names, seasons=by_season.index, season_covariates=table
        )
        frame = surveys.frame[[decode_scalar(name) for name in saved["columns"]]]
        return dataclasses.replace(surveys, frame=frame, trials=self.decode(saved["trials"]))

    def _likelihood(self, saved: dict[str, Any]) -> Likelihood:
        model = self.decode(saved["model"])
        also = [list(map(tuple, part)) for part in saved["needs"]]
        self._previous = selection = select(
            [model], self.data[saved["data"]], like=self._previous, also=also
        )
        likelihood = Likelihood.bind(model, selection, self.decode(saved["taught_by"]))
        if list(likelihood.index) != list(map(tuple, saved["terms"])):
            raise ValueError("the formulas no longer give the saved terms")
        penalty = self.decode(saved["penalty"])
        return likelihood if penalty is None else likelihood.penalised(*penalty)
