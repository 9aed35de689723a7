"""Probabilities of presence, and what follows from them."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.cells import Cells
from jaxocc.analysis.fish.effort import required_effort
from jaxocc.data.catches import Catches
from jaxocc.data.columns import labels, no_such, rank_in_run, require
from jaxocc.errors import InputError, Problem
from jaxocc.inference.estimates import Estimates, checked_level
from jaxocc.kernels import richness_distribution
from jaxocc.models.priors import Poisson
from jaxocc.summary import Report, Summary


@dataclass(frozen=True, eq=False, repr=False)
class Presence(Report):
    """The result of `presence`. Species are taken as independent, given their habitat."""

    catches: Catches
    fits: Mapping[Hashable, Estimates]
    prior: Poisson
    cells: Cells
    uncertain: np.ndarray  # the rows whose probability is not simply 1
    _plausible: Callable[[], np.ndarray]
    level: float

    @cached_property
    def probability(self) -> np.ndarray:
        """For each row of `table`: at the estimates, or averaged over a posterior."""
        chances = np.ones(len(self.uncertain))
        if all(fit.is_posterior for fit in self.fits.values()):
            chances[self.uncertain] = self._draws.mean(0)
        else:
            chances[self.uncertain] = self.cells.take(self.uncertain).presence(self.prior)
        return chances

    @cached_property
    def _draws(self) -> np.ndarray:
        return self._plausible()

    def _draws_of(self, rows: np.ndarray) -> np.ndarray:
        """Plausible probabilities of these rows, with draws on a first axis. Row -1 is never there."""
        places = np.where(self.uncertain, np.cumsum(self.uncertain) - 1, -1)[rows]
        drawn = self._draws[:, places] if self.uncertain.any() else np.ones((1, *rows.shape))
        return np.where(rows < 0, 0, np.where(places < 0, 1, drawn))

    def _with_limits(self, estimate: np.ndarray, draws: np.ndarray) -> dict[str, np.ndarray]:
        lower, upper = np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)
        return {
            "probability": estimate,
            "lower": np.minimum(lower, estimate),
            "upper": np.maximum(upper, estimate),
        }

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each sample and species: whether it was `caught`, and its probability of presence."""
        table = self.catches.frame[["sample", "species"]].assign(
            caught=self.catches.count > 0, probability=1.0, lower=1.0, upper=1.0
        )
        limits = self._with_limits(self.probability[self.uncertain], self._draws)
        table.loc[self.uncertain, list(limits)] = np.stack(list(limits.values()), 1)
        return table

    @cached_property
    def problems(self) -> list[Problem]:
        """The problems of each species' fit."""
        found = [
            Problem(f"{name}: {each}", each.kind, each.parameter)
            for name, fit in self.fits.items()
            for each in fit.problems
        ]
        if failed := int(np.isnan(self.probability).sum()):
            found.append(
                Problem(
                    f"{failed} refits failed, and give no probability. Is a sample alone in its class?",
                    "refits",
                )
            )
        return found

    def _by_sample(self) -> tuple[pd.Index, np.ndarray]:
        """The samples, and the rows of each, padded with -1."""
        codes, samples = labels(self.catches.frame["sample"])
        order = np.argsort(codes, kind="stable")
        ranks = rank_in_run(codes[order])
        rows = np.full((len(samples), ranks.max() + 1), -1)
        rows[codes[order], ranks] = order
        return samples.rename("sample"), rows

    def _distribution(self, chances: np.ndarray) -> pd.DataFrame:
        samples, rows = self._by_sample()
        mass = _richness(np.append(chances, 0)[rows])
        return pd.DataFrame(mass, samples).rename_axis(columns="species")

    def richness_distribution(self) -> pd.DataFrame:
        """P(number of species) for each sample, at the estimates: the paper's equation 9."""
        return self._distribution(self.probability)

    def catch_richness(self) -> pd.DataFrame:
        """P(number of species caught) for each sample, before fishing: equation 2, averaged over
        the prior, with independent capture."""
        empty_handed = self.cells._replace(catch=0.0).log_prob(self.prior)
        return self._distribution(np.maximum(-np.expm1(empty_handed), 0))

    def richness(self, level: float = 0.9) -> pd.DataFrame:
        """The number of species in each sample.

        `lower` and `upper` are whole numbers, and carry the uncertainty of the parameters.
        `corrected_lower` and `corrected_upper` are the paper's: they treat the probabilities as
        known, and spread each whole number over +/- 0.5.
        """
        samples, rows = self._by_sample()
        tails = (1 - checked_level(level)) / 2, (1 + level) / 2
        mass = self.richness_distribution().to_numpy()
        mixed = np.concatenate(list(self._mixed_richness(rows)))
        lower, upper = (_quantile(mixed, tail)[0] for tail in tails)
        corrected = [_quantile(mass, tail)[1] for tail in tails]
        columns = {
            "caught": np.append(self.catches.count > 0, False)[rows].sum(1),
            "estimate": np.append(self.probability, 0)[rows].sum(1),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(
            columns | {"corrected_lower": corrected[0], "corrected_upper": corrected[1]}, samples
        )

    def _mixed_richness(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        size = max(1, min(len(rows), 400_000 // (len(self._draws) * rows.shape[1])))
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            draws = self._draws_of(np.resize(chunk, (size, rows.shape[1])))
            yield _richness(draws).mean(0)[: len(chunk)]

    def guild(self, species: Iterable[Hashable], at_least: int | None = None) -> pd.DataFrame:
        """For each sample, the probability that all of these species are there, or `at_least` so many."""
        members = list(dict.fromkeys([species] if isinstance(species, str) else species))
        for name in set(members) - set(self.catches.species):
            raise no_such("species", name, self.catches.species)
        if not members:
            raise InputError("A guild needs at least one species.")
        needed = len(members) if at_least is None else at_least
        if not 1 <= needed <= len(members):
            raise InputError(f"at_least must lie between 1 and {len(members)}.")
        codes, samples = labels(self.catches.frame["sample"])
        rows = np.full((len(samples), len(members)), -1)
        for place, name in enumerate(members):
            own = self.catches.rows[name]
            rows[codes[own], place] = np.arange(own.start, own.stop)
        chances = np.concatenate([np.append(self.probability, 0)[rows][None], self._draws_of(rows)])
        enough = _richness(chances)[..., needed:].sum(-1)
        return pd.DataFrame(self._with_limits(enough[0], enough[1:]), samples.rename("sample"))

    def anywhere(
        self, samples: Iterable[Hashable] | None = None, by: str | None = None
    ) -> pd.DataFrame:
        """For each species, the probability that it is in at least one of several samples.

        Those are all samples, or the given ones, or those with each value of the column `by`.
        """
        frame = self.catches.frame
        require(frame, [by] if by else [])
        if samples is not None:
            for name in set(samples := list(samples)) - set(frame["sample"]):
                raise no_such("sample", name, frame["sample"].unique())
            if not samples:
                raise InputError("samples is empty. Leave it out to use all of them.")
            frame = frame[frame["sample"].isin(samples)]
        groups = frame.groupby([by, "species"] if by else "species", observed=True)
        members = [rows.index.to_numpy() for _, rows in groups]
        estimate = np.array([1 - np.prod(1 - self.probability[rows]) for rows in members])
        draws = np.stack([1 - np.prod(1 - self._draws_of(rows), axis=1) for rows in members], 1)
        return pd.DataFrame(self._with_limits(estimate, draws), groups.size().index)

    def next_passes(self, passes: int = 1) -> pd.DataFrame:
        """For each zero catch, the chance that so many more passes would catch the species."""
        if passes < 1:
            raise InputError(f"passes must be at least 1, but is {passes}.")
        zero = self.catches.count == 0
        cells = self.cells.take(zero)
        cells = cells._replace(target=cells.area)
        now = cells.presence(self.prior)
        later = cells._replace(passes=cells.passes + passes).presence(self.prior)
        # Absence is as likely before both zero catches, so their chances are in this ratio.
        with np.errstate(invalid="ignore"):
            chance = np.where(now == 1, 1.0, 1 - (1 - now) / (1 - later))
        return self._zero_catches().assign(probability=chance)

    def effort(self, below: float = 0.05, by: str = "passes", most: int = 100) -> pd.DataFrame:
        """For each zero catch, the least effort that, still catching none, brings presence `below` a level.

        `by` is "passes" over the same area, "samples" of the same size, or the "area" fished. The
        target area stays as it is. `needed` includes the effort so far; it is NaN if no effort up
        to `most` passes, samples or times the area will do, and `verdict` then says so.
        """
        zero = self.catches.count == 0
        answer = required_effort(self.prior, self.cells.take(zero), below, by, most)
        return self._zero_catches().assign(probability=self.probability[zero], **answer)

    def _zero_catches(self) -> pd.DataFrame:
        return self.catches.frame.loc[self.catches.count == 0, ["sample", "species"]]

    def summary(self) -> Summary:
        zero = self.catches.count == 0
        table = pd.DataFrame(
            {"samples": 1, "caught": ~zero, "expected misses": zero * self.probability}
        )
        by_species: Any = table.groupby(self.catches.frame["species"], observed=True).sum()
        lines = [
            f"{zero.sum():,} zero catches, about {np.nansum(self.probability[zero]):,.0f} of them misses"
        ]
        return Summary(
            "Presence after a zero catch",
            lines,
            {"By species": by_species},
            {"Problems": self.problems},
        )


def _richness(chances: np.ndarray) -> np.ndarray:
    """`richness_distribution`, or NaN where a species has no probability."""
    unknown = np.isnan(chances).any(-1, keepdims=True)
    return np.where(unknown, np.nan, richness_distribution(np.nan_to_num(chances)))


def _quantile(mass: np.ndarray, tail: float) -> tuple[np.ndarray, np.ndarray]:
    """The whole-number quantile of each row, and the one with a continuity correction."""
    below = mass.cumsum(1)
    whole, rows = np.argmax(below >= tail, axis=1), np.arange(len(mass))
    corrected = whole + 0.5 - (below[rows, whole] - tail) / mass[rows, whole]
    unknown = np.isnan(corrected)
    return np.where(unknown, np.nan, whole) if unknown.any() else whole, corrected
