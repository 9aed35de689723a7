"""Does the model fit? A chi-squared test by simulation."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import rank_in_run
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates
from jaxocc.inference.fit import Fit
from jaxocc.inference.progress import progress
from jaxocc.inference.randomness import seeds
from jaxocc.inference.refitting import refits
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.occupancy import Occupancy
from jaxocc.summary import Report, Summary

MOST_HISTORIES = 1024  # in one season; with more, histories are too rare to count
MOST_CHANCES = 30_000_000  # histories times site-seasons
SIMULATIONS = 20  # behind each table of expected counts that is not exact


@dataclass(frozen=True, repr=False)
class GoodnessOfFit(Report):
    """`c_hat` is the statistic over its mean in `simulated`: near 1 if the model fits.

    `table` shows where the misfit lies, with the largest contributions first. `failed` counts the
    refits that were left out.
    """

    method: str
    statistic: float
    simulated: np.ndarray
    p_value: float
    c_hat: float
    failed: int
    table: pd.DataFrame

    def by_season(self) -> pd.Series:
        return self.table.groupby("season", observed=True)["contribution"].sum()

    def summary(self) -> Summary:
        lines = [
            f"Chi-squared {self.statistic:.1f}, p = {self.p_value:.3f}, c-hat = {self.c_hat:.2f}",
            f"{len(self.simulated):,} simulations, and {self.failed:,} whose refit failed",
        ]
        return Summary(
            f"Goodness of fit: {self.method}", lines, {"Largest misfits": self.table.head(8)}
        )


def goodness_of_fit(fit: Estimates, replicates: int = 200, seed: int = 0) -> GoodnessOfFit:
    """Compare the counts of detection histories with those the model expects.

    This is the test of MacKenzie and Bailey (2004), summed over seasons, with a parametric
    bootstrap that refits every simulation. For long histories, scores and catches, it counts
    classes of the mean response instead. For a posterior it is a posterior predictive check.
    """
    if not isinstance(fit, Fit) and not getattr(fit, "is_posterior", False):
        raise InputError("goodness_of_fit needs the result of fit or sample.")
    if not isinstance(replicates, int | np.integer) or replicates < 1:
        raise InputError("replicates must be a whole number, at least 1.")
    likelihood, (first, *others) = fit.likelihood, seeds(seed, replicates + 1)
    counter = (
        _Histories(likelihood)
        if _Histories.suits(likelihood)
        else _Classes(likelihood, fit.theta, first)
    )

    def statistic(data: Likelihood, theta: np.ndarray) -> float:
        return float(_contributions(*counter.counts(data, theta)).sum())

    observed: Any
    if isinstance(fit, Fit):
        drawn = (likelihood.simulated(fit.theta, each) for each in others)
        pairs = refits(fit, drawn, replicates, "Goodness of fit")
        simulated = np.array([statistic(data, theta) for data, theta in pairs if theta is not None])
        observed = statistic(likelihood, fit.theta)
    else:
        both = []
        with progress(replicates, "Goodness of fit") as bar:
            for theta, each in zip(fit.plausible(replicates, first), others, strict=True):
                both.append(
                    [
                        statistic(data, theta)
                        for data in (likelihood, likelihood.simulated(theta, each))
                    ]
                )
                bar.update()
        observed, simulated = np.transpose(both)
    if not len(simulated):
        raise InputError("Every refit failed, so the fit cannot be tested.")

    seen, expected = counter.counts(likelihood, fit.theta)
    table = counter.labels().assign(
        observed=seen.ravel(),
        expected=expected.ravel(),
        contribution=_contributions(seen, expected).ravel(),
    )
    table = table[(table["observed"] > 0) | (table["expected"] > 0)]
    table = table.sort_values("contribution", ascending=False, ignore_index=True)
    p_value = (1 + np.sum(simulated >= observed * (1 - 1e-6) - 1e-6)) / (1 + len(simulated))
    c_hat = np.mean(observed) / simulated.mean() if simulated.mean() > 1e-6 else np.nan
    return GoodnessOfFit(
        counter.method,
        float(np.mean(observed)),
        simulated,
        float(p_value),
        float(c_hat),
        replicates - len(simulated),
        table,
    )


def _contributions(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    return (observed - expected) ** 2 / np.maximum(expected, 1e-12)


class _Histories:
    """Counts of each history within a season, for each cohort of sites with the same visits."""

    method = "detection histories"

    @staticmethod
    def suits(likelihood: Likelihood) -> bool:
        model, selection = likelihood.model, likelihood.selection
        if not (isinstance(model, Occupancy) and model.observation.responses):
            return False
        count = len(model.observation.responses) ** max(
            each.visits.shape[1] for each in selection.layout.groups
        )
        return count <= MOST_HISTORIES and count * selection.layout.size("season") <= MOST_CHANCES

    def __init__(self, likelihood: Likelihood) -> None:
        model: Any = likelihood.model
        selection, self.responses = likelihood.selection, np.array(model.observation.responses)
        self.places = len(self.responses) ** rank_in_run(selection.cells)
        keys = selection.keys("visit")
        visits = keys.groupby(selection.cells).agg(
            season=("season", "first"), visits=("visit", tuple)
        )
        self.cells = visits.index.to_numpy()
        self.cohort = (
            visits.groupby(["season", "visits"], sort=False, observed=True).ngroup().to_numpy()
        )
        self.cohorts = visits.drop_duplicates()
        self.size = len(self.responses) ** int(visits["visits"].map(len).max())

    def counts(self, likelihood: Likelihood, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        selection, shape = likelihood.selection, (len(self.cohorts), self.size)
        digits = np.argmax(selection.y[:, None] == self.responses, axis=1)
        histories = np.bincount(selection.cells, digits * self.places)[self.cells].astype(int)
        observed = np.bincount(self.cohort * self.size + histories, minlength=np.prod(shape))
        chances = likelihood.each_site("histories", "season", theta)[self.cells, : self.size]
        expected = np.zeros(shape)
        np.add.at(expected[:, : chances.shape[1]], self.cohort, chances)
        return observed.reshape(shape), expected

    def labels(self) -> pd.DataFrame:
        base, rows = len(self.responses), []
        for (season, visits), code in itertools.product(
            self.cohorts.itertuples(index=False), range(self.size)
        ):
            history = (self.responses[code // base**place % base] for place in range(len(visits)))
            rows.append((season, " ".join(map(str, visits)), " ".join(map(str, history))))
        return pd.DataFrame(rows, columns=["season", "visits", "history"])


class _Classes:
    """Counts in classes of the response: its mean over a season's visits, or each pass's catch."""

    method = "classes of the response"

    def __init__(self, likelihood: Likelihood, theta: np.ndarray, seed: int) -> None:
        selection, self.seeds = likelihood.selection, seeds(seed, SIMULATIONS)
        if isinstance(likelihood.model, Occupancy):
            cells, self.unit = np.unique(selection.cells, return_inverse=True)
            self.cohort = cells % selection.n_seasons
            self.names = {"season": selection.surveys.seasons}
        else:
            self.unit, self.cohort = np.arange(len(selection.y)), rank_in_run(selection.cells)
            self.names = {"pass": np.arange(1, self.cohort.max() + 2)}
        self.n_cohorts = len(next(iter(self.names.values())))
        drawn = np.concatenate([self._means(y) for y in self._drawn(likelihood, theta)])
        above = drawn[drawn > drawn.min()] if np.ptp(drawn) else drawn
        inner = np.quantile(above, [0.05, 0.2, 0.35, 0.5, 0.65, 0.8, 0.95], method="lower")
        self.edges = np.unique([*inner, *([0.0] if drawn.min() == 0 else [])])

    def _drawn(self, likelihood: Likelihood, theta: np.ndarray) -> Iterator[np.ndarray]:
        return (likelihood.each_site("draw", "visit", theta, each)["y"] for each in self.seeds)

    def _means(self, y: np.ndarray) -> np.ndarray:
        return np.bincount(self.unit, y) / np.bincount(self.unit)

    def _count(self, y: np.ndarray) -> np.ndarray:
        size = len(self.edges) + 1
        classes = self.cohort * size + np.searchsorted(self.edges, self._means(y))
        return np.bincount(classes, minlength=self.n_cohorts * size)

    def counts(self, likelihood: Likelihood, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total = np.sum([self._count(y) for y in self._drawn(likelihood, theta)], axis=0)
        observed = self._count(likelihood.selection.y)
        return observed, np.maximum(total, 0.5 * (observed > 0)) / SIMULATIONS

    def labels(self) -> pd.DataFrame:
        classes = [f"up to {edge:.3g}" for edge in self.edges] + [f"above {self.edges[-1]:.3g}"]
        table = pd.MultiIndex.from_product(
            [*self.names.values(), classes], names=[*self.names, "response"]
        )
        return table.to_frame(index=False).assign(
            **({} if "season" in self.names else {"season": 1})
        )
