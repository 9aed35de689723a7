"""Estimates along a covariate or through time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such, require
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates
from jaxocc.plot.style import (
    LIMITS,
    MEANINGS,
    Axes,
    axes,
    dots,
    expect,
    lacks_limits,
    legend,
    next_series,
    open_markers,
    plain,
    whole_ticks,
)

MOST_MARKERS = 30


def curve(
    table: pd.DataFrame, x: str | None = None, *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Any table of estimates and limits, against its column `x` or else its index.

    It suits the results of `predict`, `average`, `forecast`, `occupied_sites` and
    `cumulative_detection`. Numbers give a line in a band, and names give points.
    """
    expect(table, pd.DataFrame, "a table of estimates with limits", LIMITS)
    require(table, [] if x is None else [x])
    along = table.index if x is None else pd.Index(table[x])
    if along.has_duplicates or along.nlevels > 1:
        raise InputError("A curve needs one row for each x. Draw each group of rows in turn.")
    ax = axes(ax)
    if along.dtype.kind in "iufM" and len(along) > 1:
        _band(ax, along.sort_values(), table.iloc[along.argsort()], label)
    else:
        names = [plain(name) for name in along]
        ax.xaxis.update_units(names)
        count = next_series(ax)[0]
        aside = 0.1 * ((count + 1) // 2) * (1 if count % 2 else -1)
        dots(ax, ax.xaxis.convert_units(names) + aside, table, label)
        ax.set_xlim(-0.5, ax.dataLim.x1.round() + 0.5)
    ax.set(xlabel=plain(along.name or ""), ylabel="Estimate")
    legend(ax)
    return ax


def _band(ax: Axes, x: pd.Index, table: pd.DataFrame, label: str | None) -> None:
    style, (estimate, lower, upper) = next_series(ax)[1], table[LIMITS].to_numpy(float).T
    ax.fill_between(x, lower, upper, color=style["color"], alpha=0.18, linewidth=0)
    lacking = np.pad(lacks_limits(table), 1, constant_values=True)
    alone = lacking[:-2] & ~lacking[1:-1] & lacking[2:]  # a band of one point has no width
    if alone.any():
        ax.vlines(x[alone], lower[alone], upper[alone], style["color"], alpha=0.4)
    line: Any = style | ({"marker": ""} if len(x) > MOST_MARKERS else {})
    ax.plot(x, estimate, **line, label=label and plain(label), gid="estimates")
    marked = np.flatnonzero(lacking[1:-1])[:: 1 + len(x) // MOST_MARKERS]
    open_markers(ax, x[marked], estimate[marked], style)
    if x.dtype.kind in "iu":
        whole_ticks(ax.xaxis)


def trend(
    fit: Estimates, kind: str = "smoothed", *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Occupancy by season with 95% limits; `kind` is "smoothed" or "projected"."""
    expect(fit, Estimates, "one fit or posterior")
    if kind not in ("smoothed", "projected"):
        raise no_such("kind of trend", kind, ("smoothed", "projected"))
    ax = curve(fit.trend().filter(like=kind).set_axis(LIMITS, axis=1), ax=ax, label=label)
    ax.set(xlabel="Season", ylabel="Share of sites occupied", ylim=(0, 1))
    return ax


def effect(
    fit: Estimates,
    parameter: str,
    covariate: str,
    at: Mapping[str, Any] | None = None,
    *,
    ax: Axes | None = None,
    label: str | None = None,
) -> Axes:
    """A parameter against one covariate, with 95% limits.

    Other covariates take their values in `at`, or else their mean or commonest level.
    """
    expect(fit, Estimates, "one fit or posterior")
    grid = fit.grid(parameter, covariate, at)
    ax = curve(fit.predict(parameter, grid).set_index(grid[covariate]), ax=ax, label=label)
    ax.set_ylabel(MEANINGS.get(parameter, plain(parameter)))
    if fit.model.parameters[parameter].link.name == "logit":
        ax.set_ylim(0, 1)
    return ax
