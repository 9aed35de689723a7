"""The order and spacing of seasons."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from jaxocc.data.columns import labels, listing, refuse, show
from jaxocc.errors import InputError

MAX_SEASONS = 2000


def order_seasons(
    column: pd.Series, order: Sequence[Hashable] | None
) -> tuple[np.ndarray, pd.Index]:
    """Each row's place in the full run of seasons, and that run, unsurveyed seasons included."""
    codes, seen = labels(column)
    if order is None and column.dtype == "category" and column.cat.ordered:
        order = None if column.cat.categories.dtype.kind in "iu" else column.cat.categories
    if order is not None:
        if isinstance(order, int | str):
            raise InputError("For a long table, `seasons` lists their names in order.")
        seasons = pd.Index(order)
        if seasons.has_duplicates:
            raise InputError(f"`seasons` lists {show(seasons[seasons.duplicated()][0])} twice.")
        places = seasons.get_indexer(seen)[codes]
        refuse(column, places < 0, f"it is not among the seasons {listing(seasons)}")
        return places, seasons
    if len(seen) == 1:
        return codes, seen

    values = pd.to_numeric(seen.astype(str), errors="coerce").to_numpy(float)
    if not np.all(np.isfinite(values) & (values == np.round(values))):
        raise InputError(
            f"The seasons in column {show(column.name)} are not whole numbers, so their order and "
            f"gaps are unknown: {listing(seen)}. Give `seasons=[...]` in order, with any that "
            "nobody surveyed."
        )
    first, last = int(values.min()), int(values.max())
    offsets = values.astype(np.int64) - first
    step = int(np.gcd.reduce(offsets)) or 1
    if (count := (last - first) // step + 1) > MAX_SEASONS:
        raise InputError(
            f"Column {show(column.name)} runs from {first} to {last} in steps of {step}, which "
            f"makes {count:,} seasons; the limit is {MAX_SEASONS:,}. Look for a mistyped season, "
            "or give `seasons=[...]` in order."
        )
    return (offsets // step).astype(np.int32)[codes], pd.Index(np.arange(first, last + 1, step))


def continued(run: pd.Index, others: pd.Index) -> pd.Index:
    """A run of several seasons, cut short or carried on so that it ends with the last of the others."""
    if run.dtype.kind in "iu" and others.dtype.kind in "iu" and np.ptp(steps := np.diff(run)) == 0:
        count = min((others.max() - run[0]) // steps[0] + 1, MAX_SEASONS)
        run = pd.Index(run[0] + steps[0] * np.arange(max(count, len(run))))
    elif others[: len(run)].equals(run):
        return others
    for season in others.difference(run, sort=False):
        raise InputError(
            f"Season {show(season)} is not in the fit's run of seasons, {listing(run, 12)}."
        )
    return run[: max(run.get_indexer(others).max() + 1, 2)]
