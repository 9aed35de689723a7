"""Profile-likelihood intervals, which need no normal approximation and hold at a boundary."""

import math
from statistics import NormalDist

import numpy as np
import pandas as pd

from jaxocc.inference.estimates import checked_level
from jaxocc.inference.fit import Fit, require_fit
from jaxocc.inference.optimiser import Run
from jaxocc.inference.search import Climber, Search, drive

FARTHEST = 60.0  # on the link scale; a limit beyond this is taken as infinite


def profile(
    fit: Fit, parameter: str | None = None, newdata: pd.DataFrame | None = None, level: float = 0.95
) -> pd.DataFrame:
    """Limits at which the likelihood, maximised over everything else, has fallen too far.

    They are for all coefficients, or those of one `parameter`, on the link scale. With `newdata`
    they are for that parameter's value in each row, on its own scale.
    """
    require_fit(fit, "profile", fixed_only=True)
    likelihood, depth = fit.likelihood, NormalDist().inv_cdf((1 + checked_level(level)) / 2)
    if newdata is None:
        chosen = np.ones(len(likelihood.index), bool)
        if parameter is not None:
            fit.predictor(parameter)
            chosen = likelihood.index.get_level_values(0) == parameter
        table, rows, offset = fit.coef.loc[chosen, ["estimate"]], likelihood.to_terms[chosen], 0.0
    else:
        table = fit.predict(name := str(parameter), newdata)[["estimate"]]
        own, offset, _ = fit.predictor(name).rows(fit.with_aliases(newdata))  # type: ignore[assignment]
        rows = np.zeros((len(table), likelihood.size))
        rows[:, likelihood.parts[name]] = own.T
    climber = Climber(likelihood)
    limits = drive([_limit(fit, climber, sign * row, depth) for row in rows for sign in (-1, 1)])
    lower, upper = np.reshape(limits, (-1, 2)).T * np.array([[-1], [1]]) + offset
    if newdata is not None:
        lower, upper = fit.model.parameters[name].link.inverse(np.array([lower, upper]))
    else:
        lower, upper = np.where(likelihood.aliased[chosen], np.nan, [lower, upper])
    return table.assign(lower=lower, upper=upper)


def _limit(fit: Fit, climber: Climber, row: np.ndarray, depth: float) -> Search[float]:
    """The largest value of row @ theta whose signed root deviance is `depth`."""
    if not (size := float(np.linalg.norm(row))):
        return 0.0
    unit, last = row / size, fit.theta
    scales = np.diag(climber.scales) if fit.flat.size else fit.root
    # The directions that hold the row fixed, and the one that moves it at least cost.
    pull = unit @ scales
    basis = scales @ np.linalg.svd(pull[None])[2][1:].T
    easiest = scales @ pull / (pull @ pull)

    def excess(distance: float) -> Search[float]:
        nonlocal last
        starts = [last, climber.released(last)] if not fit.is_regular else [last]
        target = unit @ fit.theta + distance
        runs = [
            Run(fit.likelihood, start + easiest * (target - unit @ start), basis, 1e-8)
            for start in starts
        ]
        best = max(
            (yield runs), key=lambda outcome: np.nan_to_num(climber.merit(outcome), nan=-np.inf)
        )
        if not math.isfinite(best.loglik):
            return 100.0
        last = best.theta
        return min(math.sqrt(max(2 * (fit.loglik - best.loglik), 0)), 100) - depth

    near, near_excess = 0.0, -depth
    far = depth * float(np.linalg.norm(pull)) if not fit.flat.size else 1.0
    while (far_excess := (yield from excess(far))) < 0:
        if far > FARTHEST:
            return math.inf
        near, near_excess, far = far, far_excess, far * (1.3 if far_excess > -0.3 else 2)
    middle = far
    for _ in range(40):  # false position, kept off the ends of the bracket
        middle = near + (far - near) * min(
            max(near_excess / (near_excess - far_excess), 0.02), 0.98
        )
        if near_excess < 0.02 - depth:  # still on the plateau of a boundary
            middle = (near + far) / 2
        if abs(value := (yield from excess(middle))) < 1e-4:
            break
        if value < 0:
            near, near_excess = middle, value
        else:
            far, far_excess = middle, value
    return size * (unit @ fit.theta + middle)
