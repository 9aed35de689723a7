"""Coefficients with their limits, one a row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.errors import InputError
from jaxocc.inference.bayes.community import CommunityFit
from jaxocc.inference.estimates import Estimates
from jaxocc.plot.style import (
    COLOURS,
    GUIDE,
    LIMITS,
    Axes,
    axes,
    dots,
    expect,
    lacks_limits,
    legend,
    name_rows,
    plain,
)

RUN_OFF = 10  # on the link scale


def coefficients(
    source: Estimates | pd.DataFrame | Mapping[Any, Any],
    parameter: str | None = None,
    term: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Link-scale coefficients with 95% limits: all, or those of one parameter or term.

    `source` is a fit, a posterior or a table such as that of `profile`, or maps a few names to
    those, to draw them side by side. For many species, choose one coefficient: each species then
    has a row, in order. An arrow marks an infinite limit, or an estimate that is off the scale.
    """
    members = source if isinstance(source, Mapping) else {None: source}
    tables = {name: _table(each) for name, each in members.items()}
    if not tables:
        raise InputError("There are no fits to draw.")
    first, *others = (each.index for each in tables.values())
    rows = chosen(first.append(others).unique(), parameter, term)
    tables = {name: each.reindex(rows) for name, each in tables.items()}
    title = "Coefficient (link scale)" if first.names[0] == "parameter" else "Estimate"
    by_name = len(rows) == 1 and len(tables) > 1
    if by_name:
        title = f"{plain(rows[0])} (link scale)"
        tables = {None: pd.concat(tables.values()).set_axis(list(tables)).sort_values("estimate")}
    elif len(tables) > len(COLOURS):
        raise InputError(
            f"For {len(tables):,} fits, choose one parameter and term, such as {rows[-1]}."
        )

    names = next(iter(tables.values())).index
    ax, (left, right) = axes(ax, len(names)), _span(pd.concat(tables.values()))
    ax.axvline(0, **GUIDE)
    if by_name and isinstance(source, CommunityFit):
        mean, lower, upper = source.coef.loc[rows[0], LIMITS]
        ax.axvspan(lower, upper, color=COLOURS[1], alpha=0.15, linewidth=0)
        ax.axvline(mean, color=COLOURS[1], linestyle="--", label="Community mean")
    for number, (name, table) in enumerate(tables.items()):
        places = np.arange(len(table)) + 0.6 * ((number + 0.5) / len(tables) - 0.5)
        dots(ax, places, table.clip(left, right), name, across=True)
        for edge, beyond, arrow in ((left, table < left, 8), (right, table > right, 9)):
            off = places[beyond.any(axis=1)]
            ax.plot(
                np.full(len(off), edge),
                off,
                "k",
                marker=arrow,
                markersize=8,
                linestyle="",
                gid="beyond",
            )
    name_rows(ax, names)
    ax.set_xlabel(title)
    legend(ax, above=True)
    return ax


def chosen(index: pd.Index, parameter: str | None, term: str | None) -> pd.Index:
    """The coefficients of a parameter, of a term, or of both."""
    for level, kind, name in ((0, "parameter", parameter), (-1, "term", term)):
        if name is not None:
            if name not in (known := index.get_level_values(level)):
                raise no_such(kind, name, known.unique())
            index = index[known == name]
    if index.empty:
        raise InputError("Every parameter is fixed, so there is no coefficient to draw.")
    return index


def _table(source: Any) -> pd.DataFrame:
    table = source.coef if isinstance(source, Estimates) else source
    expect(table, pd.DataFrame, "fits, posteriors or a table of estimates with limits", LIMITS)
    if table.index.has_duplicates:
        raise InputError("Each row needs a name of its own in the table's index.")
    return table[LIMITS].astype(float)


def _span(table: pd.DataFrame) -> tuple[float, float]:
    """A range that holds 0 and the finite limits, but not those that have run off."""
    modest = table["estimate"][~lacks_limits(table) & (table["estimate"].abs() < RUN_OFF)]
    wild = table["upper"] - table["lower"] > 2 * RUN_OFF
    tame = table[~wild | np.isinf(table).any(axis=1) | wild.all()]
    values = np.concatenate([[0], modest, tame["lower"], tame["upper"]])
    values = values[np.isfinite(values)]
    margin = 0.15 * np.ptp(values) or 5
    return values.min() - margin, values.max() + margin
