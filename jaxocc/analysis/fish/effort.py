"""How much fishing it takes to rule a species out."""

import math
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.cells import Cells
from jaxocc.data.columns import no_such
from jaxocc.errors import InputError
from jaxocc.kernels.presence import checked
from jaxocc.models.links import LOG
from jaxocc.models.priors import NegativeBinomial, Poisson, TwoPart


def effort(
    mean: Any,
    k: Any,
    q: Any,
    below: float = 0.05,
    by: str = "passes",
    *,
    s2: Any = 0.0,
    area: Any = 1.0,
    target_area: Any = None,
    most: int = 100,
) -> pd.DataFrame:
    """`Presence.effort` for planning, from fish per unit of area, k and q. Arguments broadcast.

    >>> effort(mean=100, k=0.239, q=0.21, below=0.1)["needed"].item()
    5.0
    """
    values = [
        *checked(mean=mean, k=k, q=q, s2=s2),
        area,
        area if target_area is None else target_area,
    ]
    mean, k, q, s2, area, target = (np.ravel(each) for each in np.broadcast_arrays(*values))
    if not np.all((area > 0) & (target > 0)):
        raise InputError("Areas must be above 0.")
    cells = Cells({"mean": LOG(mean), "k": LOG(k)}, 0 * q, area, np.ones(len(q)), q, s2, target)
    prior = NegativeBinomial()
    return pd.DataFrame(
        {"probability": cells.presence(prior)} | required_effort(prior, cells, below, by, most)
    )


def required_effort(
    prior: Poisson, cells: Cells, below: float, by: str, most: int
) -> dict[str, Any]:
    if by not in ("passes", "samples", "area"):
        raise no_such("kind of effort", by, ("passes", "samples", "area"))
    if not 0 < below < 1 or most < 1:
        raise InputError("below must lie between 0 and 1, and most must be at least 1.")
    if by != "passes" and isinstance(prior, TwoPart):
        raise InputError(
            "TwoPart describes only the area that was fished, so effort can only be in passes."
        )

    def after(some: Cells, amount: Any) -> np.ndarray:
        more = (
            some._replace(passes=amount)
            if by == "passes"
            else some._replace(area=some.area * amount)
        )
        return more.presence(prior)

    # With schooling, more area can raise the probability again, so scan upward before bisecting.
    size = len(cells.catch)
    short = np.asarray(cells.passes if by == "passes" else np.ones(size), float).copy()
    enough, lowest = np.full(size, np.nan), np.full(size, np.inf)
    for growth in np.geomspace(1, most, 1 + math.ceil(4 * math.log2(most))):
        rows = np.flatnonzero(np.isnan(enough))
        amount = np.maximum(growth if by == "area" else round(growth), short[rows])
        chance = after(cells.take(rows), amount)
        lowest[rows] = np.fmin(lowest[rows], chance)
        enough[rows], short[rows] = (
            np.where(chance < below, amount, np.nan),
            np.where(chance < below, short[rows], amount),
        )
    while len(rows := np.flatnonzero(enough - short > (1e-4 * short if by == "area" else 1))):
        middle = (short[rows] + enough[rows]) / 2
        middle = middle if by == "area" else np.floor(middle)
        low = after(cells.take(rows), middle) < below
        enough[rows], short[rows] = (
            np.where(low, middle, enough[rows]),
            np.where(low, short[rows], middle),
        )

    limit = f"{most} times the area" if by == "area" else f"{most} {by}"
    verdict = np.full(size, "enough", object)
    failed = np.flatnonzero(np.isnan(enough))
    # Catching every fish in the area fished is the most that passes can do.
    floor = cells.take(failed)._replace(q=np.ones(len(failed))).presence(prior)
    for row, best in zip(failed, floor, strict=True):
        if by == "passes" and best >= below:
            verdict[row] = f"no number of passes can: unfished area leaves {best:.2f}"
        else:
            verdict[row] = f"no effort up to {limit} can: the lowest is {lowest[row]:.2f}"
    return {"needed": enough * cells.area if by == "area" else enough, "verdict": verdict}
