"""Estimates whose uncertainty is a set of draws."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.inference.estimates import Estimates, Table, checked_level
from jaxocc.inference.progress import progress
from jaxocc.models.links import IDENTITY, Link

IN_MEMORY = 4_000_000  # values summarised at once
MOST_KEPT = 100_000_000  # values of a function over all draws; past this, fewer draws are used


@dataclass(frozen=True, eq=False, repr=False)
class Draws(Estimates):
    """Limits are quantiles over `thetas`, which has one draw a row."""

    thetas: np.ndarray

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        table = self._linear(
            self.likelihood.to_terms.T, 0.0, slice(None), IDENTITY, checked_level(level)
        )
        return self._coefficient_table(table)

    @property
    def draws(self) -> pd.DataFrame:
        """Every draw of the coefficients, on the link scale."""
        return pd.DataFrame(self.thetas @ self.likelihood.to_terms.T, columns=self.likelihood.index)

    def plausible(self, count: int, seed: int) -> np.ndarray:
        # Estimates with equally many draws keep them in step, as species of one community must.
        return self.thetas[np.resize(np.random.default_rng(0).permutation(len(self.thetas)), count)]

    def _linear(
        self, rows: np.ndarray, offset: Any, part: slice, link: Link, level: float
    ) -> Table:
        size, offset = max(1, IN_MEMORY // len(self.thetas)), offset + np.zeros(rows.shape[1])
        chunks = []
        with progress(rows.shape[1], "Summarising draws") as bar:
            for start in range(0, max(rows.shape[1], 1), size):
                own = slice(start, start + size)
                values = link.inverse(rows[:, own].T @ self.thetas[:, part].T + offset[own, None])
                at_estimate = link.inverse(self.theta[part] @ rows[:, own] + offset[own])
                chunks.append(self._table(values, at_estimate, level))
                bar.update(len(values))
        return {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}

    def summarise(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        link: Link,
        level: float,
        noise: Any = 0.0,
    ) -> Table:
        at_estimate = np.asarray(function(self.theta))
        count = min(len(self.thetas), max(100, MOST_KEPT // at_estimate.size))
        values = np.empty((*at_estimate.shape, count))
        with progress(count, "Evaluating draws") as bar:
            for place, theta in enumerate(self.plausible(count, 0)):
                values[..., place] = function(theta)
                bar.update()
        mean = values.mean(-1)
        if np.any(noise):
            jitter = np.sqrt(noise)[..., None] * np.random.default_rng(0).normal(size=values.shape)
            values = np.clip(values + jitter, link.lower, link.upper)
        return self._table(values, at_estimate, level) | (
            {"estimate": mean} if self.is_posterior else {}
        )

    def _table(self, values: np.ndarray, at_estimate: np.ndarray, level: float) -> Table:
        """Summaries over the last axis, which is sorted in place."""
        values.sort(axis=-1)
        places = np.array([1 - level, 1 + level]) / 2 * (values.shape[-1] - 1)
        low, share = places.astype(int), places % 1
        limits = (
            values[..., low] * (1 - share)
            + values[..., np.minimum(low + 1, values.shape[-1] - 1)] * share
        )
        return {
            "estimate": values.mean(-1) if self.is_posterior else at_estimate,
            "se": values.std(-1, ddof=1),
            "lower": limits[..., 0],
            "upper": limits[..., 1],
        }
