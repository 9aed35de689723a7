"""Maximum likelihood for one model or many."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

import numpy as np

from jaxocc.data.columns import show
from jaxocc.errors import InputError, Problem
from jaxocc.inference.curvature import Optimum
from jaxocc.inference.diagnosis import diagnose
from jaxocc.inference.fit import Fit
from jaxocc.inference.mixed import fit_spreads
from jaxocc.inference.optimiser import Outcome, Run
from jaxocc.inference.search import Climber, Search, drive, search
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import PROBE, Model
from jaxocc.models.rows import select

ACCURACY = 2e-4  # of a log-likelihood that rests on a truncated sum or a numerical integral
COSTLY = 1_000_000


@overload
def fit_many(
    models: Mapping[Any, Model], surveys: Any, *, starts: int | None = None, seed: int = 0
) -> dict[Any, Fit]: ...
@overload
def fit_many(
    models: Sequence[Model], surveys: Any, *, starts: int | None = None, seed: int = 0
) -> list[Fit]: ...
def fit_many(
    models: Iterable[Any], surveys: Any, *, starts: int | None = None, seed: int = 0
) -> Any:
    """Fit models to the same visits, so that they can be compared: a list, or a mapping by name.

    A visit that lacks a covariate of any model is left out of all. No fit ends below that of
    another model that is nested in it.
    """
    if isinstance(models, Mapping):
        return dict(zip(models, fit_all(list(models.values()), surveys, starts, seed), strict=True))
    if isinstance(models, Model):
        raise InputError("fit_many takes a list of models. For one model, use fit.")
    return fit_all(list(models), surveys, starts, seed)


def fit_all(models: list[Model], surveys: Any, starts: int | None, seed: int) -> list[Fit]:
    if not models:
        return []
    selection = select(models, surveys)
    likelihoods = [Likelihood.bind(model, selection) for model in models]
    selection.warn(stacklevel=4)
    return fit_likelihoods(likelihoods, starts, seed, same_rows=True)


def fit_likelihoods(
    likelihoods: list[Likelihood], starts: int | None = None, seed: int = 0, same_rows: bool = False
) -> list[Fit]:
    if starts is not None and starts < 1:
        raise InputError(f"starts must be at least 1, but is {starts}.")
    if any(each.random_members.size for each in likelihoods):
        plain = iter(
            fit_likelihoods(
                [each for each in likelihoods if not each.random_members.size],
                starts,
                seed,
                same_rows,
            )
        )
        return [
            _fit_mixed(each, seed) if each.random_members.size else next(plain)
            for each in likelihoods
        ]
    rough = [each.of(each.model.rougher()) if _is_costly(each) else each for each in likelihoods]
    optima = drive([search(likelihood, starts, seed) for likelihood in rough])
    if same_rows:
        _lift_above_nested(rough, optima)
    return drive([conclude(*triple) for triple in zip(likelihoods, rough, optima, strict=True)])


def _fit_mixed(likelihood: Likelihood, seed: int) -> Fit:
    penalised, optimum, loglik, spreads, problems = fit_spreads(likelihood, seed)
    refuse_impossible(penalised, optimum.outcome)
    problems = diagnose(penalised, optimum) + problems
    return Fit.at(optimum, penalised, problems, loglik=loglik, spreads=spreads)


def _is_costly(likelihood: Likelihood) -> bool:
    """Whether a search on a rougher model saves more than compiling that model costs."""
    return (
        likelihood.model.breadth > 1
        and likelihood.model.breadth * len(likelihood.selection.y) > COSTLY
    )


def _lift_above_nested(likelihoods: list[Likelihood], optima: list[Optimum]) -> None:
    """Climb again from the optimum of any nested model that ended higher."""
    spans: dict[tuple[int, int], bool] = {}

    def contains(larger: Likelihood, smaller: Likelihood) -> bool:
        if larger.structure != smaller.structure or larger.size < smaller.size:
            return False
        for name, predictor in larger.predictors.items():
            other = smaller.predictors[name]
            if (key := (id(predictor), id(other))) not in spans:
                spans[key] = predictor.spans(other)
            if not spans[key]:
                return False
        return True

    def lift(likelihood: Likelihood, optimum: Optimum) -> Search[Optimum]:
        higher = [
            likelihood.nearest(other.values(reached.theta))
            for other, reached in zip(likelihoods, optima, strict=True)
            if reached.loglik > optimum.loglik + 1e-6 and contains(likelihood, other)
        ]
        if not higher:
            return optimum
        climber = Climber(likelihood)
        outcomes = yield from climber.explore([climber.run(start) for start in higher])
        return (yield from climber.improve(optimum, outcomes))

    for _ in likelihoods[1:]:
        lifted = drive([lift(*pair) for pair in zip(likelihoods, optima, strict=True)])
        if lifted == optima:
            break
        optima[:] = lifted


def conclude(likelihood: Likelihood, searched: Likelihood, optimum: Optimum) -> Search[Fit]:
    """The fit at an optimum, with its problems, once any sums and integrals are exact enough."""
    refuse_impossible(searched, optimum.outcome)
    problems = yield from _rivalry(searched, optimum)
    while PROBE in likelihood.model.columns:
        if likelihood is not searched:
            optimum, searched = (yield from Climber(likelihood).resume(optimum)), likelihood
        (check,) = yield [Run(likelihood.probed(), optimum.theta, optimum.root, budget=1)]
        if (error := abs(check.loglik - optimum.loglik) / 2) < ACCURACY:
            break
        if (finer := likelihood.model.finer()) is None:
            if error > 100 * ACCURACY:
                text = "A sum over abundance or site effects has not settled: the log-likelihood "
                text += f"may be off by {min(error, 1e6):.2g}."
                problems.append(Problem(text, "approximation"))
            break
        likelihood = likelihood.of(finer)
    return Fit.at(optimum, likelihood, diagnose(likelihood, optimum) + problems)


def _rivalry(likelihood: Likelihood, optimum: Optimum) -> Search[list[Problem]]:
    """The model's own warning, if its simpler rival fits about as well."""
    if (named := likelihood.model.rival(likelihood.selection)) is None:
        return []
    climber = Climber(likelihood.of(named[0]))
    (outcome,) = yield [climber.run(climber.constant())]
    # The margin is near the 99th percentile of the gain that extra coefficients give by chance.
    margin = likelihood.size - climber.likelihood.size + 2.5
    return [named[1]] if optimum.loglik - outcome.loglik < margin else []


def refuse_impossible(likelihood: Likelihood, outcome: Outcome) -> None:
    if outcome.loglik > -1e20:
        return
    for part in filter(None, (likelihood, likelihood.trials)):
        impossible = ~(part.each_site("site_loglik", "site", outcome.theta) > -1e20)
        if impossible.any():
            break
    selection, site = part.selection, np.argmax(impossible)
    which = f"history of site {show(selection.sites[site])}"
    if part is likelihood.trials:
        row = selection.rows[np.searchsorted(selection.cells, site)]
        which = f"response in {selection.surveys.describe(row)}"
    raise InputError(
        f"The {which} is impossible under {likelihood.model.label()}, as are {impossible.sum() - 1} "
        "others. Check its responses against any known states and the model's fixed values."
    )
