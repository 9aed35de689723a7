"""The data beside simulations from a fit: residuals, and any statistic."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.inference.estimates import Estimates
from jaxocc.inference.progress import progress
from jaxocc.inference.randomness import seeds


def residuals(
    fit: Estimates, by: str = "season", replicates: int = 250, seed: int = 0
) -> pd.DataFrame:
    """Randomised quantile residuals of the total response by "site", by "season" of a site, or by "visit".

    If the model is right they are standard normal, whatever the model, so plot them against
    covariates or on a map. They come from simulation, which bounds their size near 3. The visits of
    one site share its state, so their residuals are correlated.
    """
    from scipy.special import ndtri

    selection = fit.likelihood.selection
    units = {
        "site": selection.cells // selection.n_seasons,
        "season": selection.cells,
        "visit": np.arange(len(selection.y)),
    }
    if by not in units:
        raise no_such("unit", by, units)
    level: Any = by
    rows, unit = np.unique(units[by], return_inverse=True)
    observed, (first, *others) = np.bincount(unit, selection.y), seeds(seed, replicates + 1)
    below, equal, total = np.zeros((3, len(rows)))
    with progress(replicates, "Simulating") as bar:
        for theta, each in zip(fit.generating(replicates, first), others, strict=True):
            drawn = np.bincount(unit, fit.likelihood.each_site("draw", "visit", theta, each)["y"])
            below = below + (drawn < observed)
            equal = equal + (drawn == observed)
            total = total + drawn
            bar.update()
    quantile = (below + np.random.default_rng(first).random(len(rows)) * (equal + 1)) / (
        replicates + 1
    )
    return (
        selection.keys(level)
        .iloc[rows]
        .assign(observed=observed, expected=total / replicates, residual=ndtri(quantile))
    )


@dataclass(frozen=True)
class PredictiveCheck:
    """`p_value` is the share of simulations whose statistic is above the observed one, with ties halved."""

    observed: float
    p_value: float
    simulated: np.ndarray

    def __repr__(self) -> str:
        low, high = np.quantile(self.simulated, [0.025, 0.975])
        spread = f"95% of simulations in {low:.4g} to {high:.4g}"
        return f"Observed {self.observed:.4g}; {spread}; p = {self.p_value:.3f}"


def predictive_check(
    fit: Estimates, statistic: Callable[[Any], float], replicates: int = 200, seed: int = 0
) -> PredictiveCheck:
    """A statistic of the data beside its values in simulations from a fit, a posterior or a prior.

    `statistic` takes the surveys or catches, as in `lambda surveys: np.nanmean(surveys.y)`. Visits
    that the fit left out are missing from the simulations.
    """
    (first, *others), values = seeds(seed, replicates + 1), []
    with progress(replicates, "Simulating") as bar:
        for theta, each in zip(fit.generating(replicates, first), others, strict=True):
            values.append(statistic(fit.likelihood.draw(theta, each)))
            bar.update()
    observed, simulated = float(statistic(fit.likelihood.selection.data)), np.array(values, float)
    return PredictiveCheck(
        observed, float(np.mean((simulated > observed) + (simulated == observed) / 2)), simulated
    )
