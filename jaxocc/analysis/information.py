"""How well a posterior would predict a new site: WAIC, and leave-one-out by importance sampling."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxocc.errors import InputError
from jaxocc.inference.bayes.posterior import Posterior


class Predictive(NamedTuple):
    """`elpd` sums the expected log predictive density of the sites; higher is better.

    `unreliable` counts sites with a Pareto k above 0.7 (LOO) or a variance above 0.4 (WAIC).
    """

    elpd: float
    se: float
    effective_parameters: float
    unreliable: int
    sites: pd.DataFrame

    def __repr__(self) -> str:
        return (
            f"elpd {self.elpd:.1f} (se {self.se:.1f}), {self.effective_parameters:.1f} effective "
            f"parameters, {self.unreliable} unreliable sites"
        )


def waic(posterior: Posterior) -> Predictive:
    pointwise = _pointwise(posterior)
    variance = pointwise.var(0, ddof=1)
    return _result(posterior, pointwise, _log_mean(pointwise) - variance, "variance", variance, 0.4)


def loo(posterior: Posterior) -> Predictive:
    """Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017), leaving out whole sites."""
    pointwise = _pointwise(posterior)
    elpd, shapes = np.zeros((2, pointwise.shape[1]))
    for site, logliks in enumerate(pointwise.T):
        logliks = np.sort(logliks)[::-1]
        log_weights, shapes[site] = _smoothed(logliks[-1] - logliks)
        elpd[site] = _log_mean(log_weights + logliks) - _log_mean(log_weights)
    return _result(posterior, pointwise, elpd, "pareto_k", shapes, 0.7)


def _pointwise(posterior: Posterior) -> np.ndarray:
    if not isinstance(posterior, Posterior):
        raise InputError("WAIC and LOO need the result of sample. For a fit, use cross_validate.")
    return posterior.pointwise()


def _result(
    posterior: Posterior,
    pointwise: np.ndarray,
    elpd: np.ndarray,
    name: str,
    check: np.ndarray,
    limit: float,
) -> Predictive:
    sites = pd.DataFrame(
        {"elpd": elpd, name: check}, posterior.likelihood.selection.sites.rename("site")
    )
    effective = float(np.sum(_log_mean(pointwise) - elpd))
    return Predictive(
        float(elpd.sum()),
        float(elpd.std() * np.sqrt(len(elpd))),
        effective,
        int(np.sum(check > limit)),
        sites,
    )


def _log_mean(logs: np.ndarray) -> np.ndarray:
    top = logs.max(0)
    return top + np.log(np.exp(logs - top).mean(0))


def _smoothed(log_weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Ascending log weights that end at 0, with their tail replaced by a fitted Pareto's quantiles."""
    count = int(np.ceil(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights)))))
    floor = np.exp(log_weights[-count - 1])
    tail = np.exp(log_weights[-count:]) - floor
    if count < 5 or (quartile := tail[int(count / 4 + 0.5) - 1]) <= 0:
        return log_weights, 0.0 if log_weights[0] > -1e-9 else np.inf
    # Zhang and Stephens (2009): average the ratio of shape to scale over its profile likelihood.
    points = 30 + int(np.sqrt(count))
    ratios = 1 / tail[-1] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-ratios[:, None] * tail).mean(1)
    profile = count * (np.log(-ratios / shapes) - shapes - 1)
    ratio = np.average(ratios, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-ratio * tail).mean()
    scale, shape = -shape / ratio, (count * shape + 5) / (count + 10)
    quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(count) + 0.5) / count)) / shape
    return np.append(log_weights[:-count], np.minimum(np.log(floor + quantiles), 0)), float(shape)
