"""Draws from a posterior."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxocc.errors import InputError
from jaxocc.inference.bayes.nuts import mixing
from jaxocc.inference.draws import MOST_KEPT, Draws
from jaxocc.inference.progress import progress


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Draws):
    """Answers the same calls as a `Fit`. Estimates are posterior means, and `se` their spread.

    `thetas` runs chain by chain, and `diverged` is shaped (chains, draws).
    """

    diverged: np.ndarray
    priors: list[str]
    method: str

    is_posterior: ClassVar[bool] = True

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        table = super().coefficients(level)
        measures = mixing(self.draws.to_numpy().reshape(*self.diverged.shape, -1))
        for name, values in (
            pd.DataFrame(measures, self.likelihood.index).reindex(table.index).items()
        ):
            table[name] = values.fillna(table[name]) if name in table else values
        return table

    def generating(self, count: int, seed: int) -> np.ndarray:
        return self.thetas[np.random.default_rng(seed).integers(len(self.thetas), size=count)]

    def pointwise(self) -> np.ndarray:
        """The log-likelihood of each site, shaped (draws, sites); thinned if that would be huge."""
        thetas = self.thetas[:: -(-len(self.thetas) * self.n_sites // MOST_KEPT)]
        values = np.empty((len(thetas), self.n_sites))
        with progress(len(thetas), "Evaluating draws") as bar:
            for row, theta in zip(values, thetas, strict=True):
                row[:] = self.likelihood.each_site("site_loglik", "site", theta)
                bar.update()
        return values

    def to_arviz(self) -> Any:
        """The draws, divergences and each site's log-likelihood, for ArviZ."""
        try:
            import arviz
        except ImportError:
            raise InputError('Export needs ArviZ: pip install ".[arviz]"') from None
        shape, draws, pointwise = self.diverged.shape, self.draws, self.pointwise()
        names = draws.columns.unique("parameter")
        groups = {
            "posterior": {name: draws[name].to_numpy().reshape(*shape, -1) for name in names},
            "sample_stats": {"diverging": self.diverged},
        }
        if len(pointwise) == len(draws):
            groups["log_likelihood"] = {"y": pointwise.reshape(*shape, -1)}
        labels = {
            "coords": {f"{name}_term": list(draws[name]) for name in names}
            | {"site": list(self.likelihood.selection.sites)},
            "dims": {name: [f"{name}_term"] for name in names} | {"y": ["site"]},
        }
        return (
            arviz.from_dict(**groups, **labels)
            if arviz.__version__ < "1"
            else arviz.from_dict(groups, **labels)
        )

    def _headline(self) -> str:
        chains, draws = self.diverged.shape
        return (
            f"{self.method}: {chains} chains of {draws:,} draws"
            if chains > 1
            else f"{self.method}: {draws:,} draws"
        )

    def _lists(self) -> dict[str, list[str]]:
        return {"Priors": self.priors} | super()._lists()
