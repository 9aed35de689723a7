"""Numbers of species."""

from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.result import Presence
from jaxocc.errors import InputError
from jaxocc.inference.bayes.community import CommunityFit
from jaxocc.plot.style import COLOURS, LIMITS, Axes, axes, dots, legend, plain, whole_ticks

MOST_NAMED = 25


def richness(source: Any, caught: int | None = None, *, ax: Axes | None = None) -> Axes:
    """The number of species at each place, with its limits, beside the number that was found.

    `source` is the result of `presence`, a community, or the table of their `richness()`. Given one
    row of `richness_distribution` instead, it draws that, and the number of species `caught`.
    """
    if isinstance(source, Presence | CommunityFit):
        source = source.richness()
    if isinstance(source, pd.DataFrame) and set(LIMITS) <= set(source) and len(source):
        return _by_place(source, ax)
    if np.ndim(source) != 1 or np.asarray(source).dtype.kind not in "iuf":
        raise InputError(
            "Give the table of richness(), or one sample's distribution, as in "
            "richness_distribution().loc[name]."
        )
    mass, ax = np.asarray(source), axes(ax)
    ax.bar(np.arange(len(mass)), mass, color=COLOURS[0])
    if caught is not None:
        ax.axvline(caught, color=COLOURS[1], linestyle="--", label="Species caught")
        ax.margins(y=0.2)
    whole_ticks(ax.xaxis)
    ax.set(xlabel="Number of species", ylabel="Probability")
    legend(ax)
    return ax


def _by_place(table: pd.DataFrame, ax: Axes | None) -> Axes:
    unit = "Samples"
    if "site" in table:
        several = "season" in table and table["season"].nunique() > 1
        unit = "Sites and seasons" if several else "Sites"
        table = table.set_index(["site", "season"] if several else "site")
    table, places, ax = table.sort_values("estimate"), np.arange(len(table)) + 1, axes(ax)
    dots(ax, places, table, "Estimated")
    for found in table.columns.intersection(["caught", "reported"]):
        size = 5 if len(table) <= 100 else 2
        ax.plot(places, table[found], "x", color=COLOURS[1], markersize=size, label=found.title())
    if len(table) <= MOST_NAMED:
        ax.set_xticks(places, [plain(name) for name in table.index], rotation=90, fontsize="small")
    whole_ticks(ax.yaxis)
    ax.set(xlabel=f"{unit}, in order of richness", ylabel="Number of species")
    legend(ax, above=True)
    return ax
