"""Designing a survey: its precision, its power, and the best use of a budget."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.data.catches import Catches
from jaxocc.data.columns import no_such
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.inference.curvature import Optimum
from jaxocc.inference.diagnosis import diagnose
from jaxocc.inference.fit import Fit
from jaxocc.inference.optimiser import Run
from jaxocc.inference.progress import progress
from jaxocc.inference.randomness import seeds
from jaxocc.inference.running import maximise
from jaxocc.inference.simulation import planned_likelihood
from jaxocc.inference.species import fit_each
from jaxocc.models.model import Model
from jaxocc.models.occupancy import Occupancy

SIMULATED_SITES = 50_000  # behind each estimate of the information
PILOT = 5000  # sites in the design whose precision is scaled to the budget
BATCH = 50

Coefficients = Any  # as for `simulate`: by parameter, or the column of a fit's `coef`


@dataclass(frozen=True, eq=False, repr=False)
class Expected(Fit):
    """The true coefficients, with the standard errors and limits that a planned survey would give."""

    def _headline(self) -> str:
        return "Expected precision of a planned survey, from its Fisher information"


def expected_precision(
    model: Model, surveys: Any, coefficients: Coefficients, seed: int = 0
) -> Expected:
    """What a planned survey would give if these link-scale coefficients were true.

    The result has `coef`, `predict` and `trend` like a fit. The Fisher information is the mean
    outer product of the sites' scores in simulated data, so it is exactly singular for a design
    that cannot identify the model. It is a large-sample figure; check a small design with `power`.
    """
    return _expected(model, surveys, coefficients, seed)[0]


def _expected(
    model: Model, surveys: Any, coefficients: Coefficients, seed: int
) -> tuple[Expected, np.ndarray]:
    """The precision, and one set of simulated responses."""
    likelihood = planned_likelihood(model, surveys)
    theta, n_sites = likelihood.theta(coefficients), len(likelihood.selection.sites)
    count = min(math.ceil(SIMULATED_SITES / n_sites), 200)
    information = np.zeros((likelihood.size,) * 2)
    with progress(count, "Simulating") as bar:
        for each in seeds(seed, count):
            drawn = likelihood.simulated(theta, each)
            for part in filter(None, (drawn, drawn.trials)):
                here, *moved = (
                    part.each_site("site_loglik", "site", theta + step)
                    for step in 1e-7 * np.eye(len(theta) + 1, len(theta), -1)
                )
                scores = (np.array(moved) - here) / 1e-7
                information += scores @ scores.T / count
            bar.update()
    (outcome,) = maximise([Run(drawn, theta, np.eye(len(theta)), budget=1)])
    optimum = Optimum(outcome._replace(gradient=0 * theta, information=information))
    problems = [each for each in diagnose(drawn, optimum) if each.kind in ("confounded", "weak")]
    return Expected.at(optimum, drawn, problems, loglik=math.nan, converged=True), drawn.selection.y


class Power(NamedTuple):
    """`with_problems` counts the fits that had any; `estimates` holds every fit's coefficients."""

    power: float
    se: float
    replicates: int
    with_problems: int
    estimates: pd.DataFrame

    def __repr__(self) -> str:
        counts = f"{self.replicates} simulations, {self.with_problems} with problems"
        return f"Power {self.power:.3f} (se {self.se:.3f}) in {counts}"


def power(
    model: Model,
    surveys: Any,
    coefficients: Coefficients,
    test: tuple[str, str] | Callable[[Fit], bool],
    replicates: int = 200,
    *,
    alpha: float = 0.05,
    fitted: Model | None = None,
    seed: int = 0,
) -> Power:
    """The share of simulated surveys in which a test succeeds.

    `test` is a (parameter, term) whose limits must exclude 0, or a function of the fit. A fit with
    no limits fails. The data come from `model`, and are analysed by it or by `fitted`.
    """
    likelihood = planned_likelihood(model, surveys)
    theta, waiting, troubled = likelihood.theta(coefficients), seeds(seed, replicates), 0
    successes, estimates = [], []
    with progress(replicates, "Power") as bar:
        for start in range(0, replicates, BATCH):
            for fit in fit_each(
                fitted or model,
                [likelihood.draw(theta, each) for each in waiting[start : start + BATCH]],
            ):
                table = fit.coefficients(1 - alpha)
                if not callable(test) and test not in table.index:
                    raise no_such("coefficient", test, table.index)
                successes.append(
                    test(fit)
                    if callable(test)
                    else table.at[test, "lower"] * table.at[test, "upper"] > 0
                )
                estimates.append(table["estimate"])
                troubled += bool(fit.problems)
                bar.update()
    share = float(np.mean(successes))
    return Power(
        share,
        math.sqrt(share * (1 - share) / replicates),
        replicates,
        troubled,
        pd.DataFrame(estimates).reset_index(drop=True),
    )


def allocate(
    model: Occupancy,
    coefficients: Coefficients,
    budget: float,
    *,
    site_cost: float,
    visit_cost: float,
    confirmation_cost: float | None = None,
    visits: Sequence[int] = range(2, 9),
    confirmed: Sequence[float] = (0.02, 0.05, 0.1, 0.2, 0.4, 0.7, 1.0),
    seasons: int = 1,
    covariates: pd.DataFrame | None = None,
    target: str | tuple[str, str] = "psi",
    seed: int = 0,
) -> pd.DataFrame:
    """Ways to split a budget among sites, visits a season and confirmations, the most precise first.

    With a `confirmation_cost`, the model's share b of confirmed reports is set to each value of
    `confirmed`. `covariates` is a sample of sites. `target` is a parameter, whose mean is to be
    estimated, or a (parameter, term).
    """
    if confirmation_cost is not None and "b" not in model.parameters:
        raise InputError("Confirmations need ConfirmedDetections or CheckedDetections.")

    def plan(
        count: int, share: float | None
    ) -> tuple[dict[str, Any], Any, Any, Callable[[np.ndarray], float]]:
        def cost(y: np.ndarray) -> float:
            return site_cost + seasons * count * (
                visit_cost + (confirmation_cost or 0) * np.mean(y >= 2)
            )

        choice = {"visits": count} | ({} if share is None else {"confirmed": share})
        return (
            choice,
            model if share is None else model.replace(b=share),
            Surveys.planned(_pilot(covariates), count, seasons),
            cost,
        )

    if confirmation_cost is not None:
        coefficients = (
            coefficients.drop("b", errors="ignore")
            if isinstance(coefficients, pd.Series)
            else {name: each for name, each in coefficients.items() if name != "b"}
        )
    shares: Iterable[float | None] = [None] if confirmation_cost is None else confirmed
    return _ranked(
        list(itertools.starmap(plan, itertools.product(visits, shares))),
        coefficients,
        budget,
        target,
        "sites",
        seed,
    )


def allocate_fishing(
    prior: Model,
    coefficients: Coefficients,
    budget: float,
    *,
    sample_cost: float,
    pass_cost: float,
    areas: Sequence[float],
    passes: Sequence[int] = (1, 2, 3, 4),
    catchability: float | None = None,
    covariates: pd.DataFrame | None = None,
    target: str | tuple[str, str] = "mean",
    seed: int = 0,
) -> pd.DataFrame:
    """Ways to split a budget among samples, their area and passes, the most precise first.

    `pass_cost` is for one pass over one unit of area. Give `catchability` for one pass, or a
    `Removal` model, which has to estimate it. The rest is as in `allocate`.
    """

    def plan(
        area: float, count: int
    ) -> tuple[dict[str, Any], Any, Any, Callable[[np.ndarray], float]]:
        names = [f"_pass{number}" for number in range(count)]
        frame = _pilot(covariates).assign(sample=np.arange(PILOT), **dict.fromkeys(names, 0))
        catches = Catches.from_long(
            frame, names, species=None, area=area, catchability=catchability
        )
        return (
            {"area": area, "passes": count},
            prior,
            catches,
            lambda _: sample_cost + pass_cost * area * count,
        )

    counts = [count for count in passes if count > 1 or "q" not in prior.parameters]
    return _ranked(
        list(itertools.starmap(plan, itertools.product(areas, counts))),
        coefficients,
        budget,
        target,
        "samples",
        seed,
    )


def _pilot(covariates: pd.DataFrame | None) -> pd.DataFrame:
    if covariates is None:
        return pd.DataFrame(index=range(PILOT))
    rows = covariates.drop(columns=["site", "sample"], errors="ignore")
    return rows.iloc[np.resize(np.random.default_rng(0).permutation(len(rows)), PILOT)].reset_index(
        drop=True
    )


def _ranked(
    plans: list[Any], coefficients: Coefficients, budget: float, target: Any, unit: str, seed: int
) -> pd.DataFrame:
    rows = []
    with progress(len(plans), "Designs") as bar:
        for choice, model, data, cost in plans:
            expected, y = _expected(model, data, coefficients, seed)
            if not cost(y) > 0:
                raise InputError("Costs must be above 0.")
            count = int(budget // cost(y))
            error = _error(expected, target) * math.sqrt(PILOT / count) if count else math.nan
            rows.append(choice | {unit: count, "cost": count * cost(y), "se": error})
            bar.update()
    return pd.DataFrame(rows).sort_values("se", ignore_index=True)


def _error(expected: Expected, target: str | tuple[str, str]) -> float:
    if isinstance(target, tuple):
        if target not in expected.coef.index:
            raise no_such("coefficient", target, expected.coef.index)
        return expected.coef.at[target, "se"]
    predictor, link = expected.predictor(target), expected.model.parameters[target].link

    def mean(theta: np.ndarray) -> np.ndarray:
        return link.inverse(predictor.values(theta[expected.likelihood.parts[target]])).mean(
            keepdims=True
        )

    return expected.summarise(mean, link, 0.95)["se"].item()
