"""Figures of a fit's estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.inference.estimates import Estimates
from jaxocc.plot.style import COLOURS, MEANINGS, Axes, axes, band, plain


def trend(
    fit: Estimates, kind: str = "smoothed", *, ax: Axes | None = None, label: str | None = None
) -> Axes:
    """Occupancy by season with 95% limits; `kind` is "smoothed" or "projected"."""
    if kind not in ("smoothed", "projected"):
        raise no_such("kind of trend", kind, ("smoothed", "projected"))
    table, ax = fit.trend(), axes(ax)
    numbered = table.index.dtype.kind in "iuf"
    seasons = table.index if numbered else [plain(season) for season in table.index]
    limits = table[f"{kind}_lower"], table[f"{kind}_upper"]
    band(ax, seasons, table[kind], *limits, label, marker="o", markersize=4)
    if numbered:
        ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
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
    grid = fit.grid(parameter, covariate, at)
    table, x, ax = fit.predict(parameter, grid), grid[covariate], axes(ax)
    if isinstance(x.dtype, pd.CategoricalDtype):
        reach = np.abs(table[["lower", "upper"]].to_numpy().T - table["estimate"].to_numpy())
        colour = COLOURS[len(ax.containers) % len(COLOURS)]
        ax.errorbar(x.map(plain), table["estimate"], reach, fmt="o", color=colour, label=label)
    else:
        band(ax, x, table["estimate"], table["lower"], table["upper"], label)
    ax.set(xlabel=plain(covariate), ylabel=MEANINGS.get(parameter, parameter))
    if fit.model.parameters[parameter].link.name == "logit":
        ax.set_ylim(0, 1)
    return ax
