"""Ranked bars: the support for models, and the inputs that matter most."""

import numpy as np
import pandas as pd

from jaxocc.analysis.sensitivity import Sensitivity
from jaxocc.errors import InputError
from jaxocc.plot.style import COLOURS, GUIDE, Axes, axes, dots, expect, legend, name_rows, plain


def weights(table: pd.DataFrame, most: int = 10, *, ax: Axes | None = None) -> Axes:
    """The best models of `compare`, by weight; those with problems are hatched.

    For posteriors and `cross_validate`, it shows each model's gap to the best, +/- 2 standard errors.
    """
    expect(table, pd.DataFrame, "the table of compare or cross_validate", ["delta"])
    by_weight = "delta_se" not in table
    expect(table, pd.DataFrame, "the table of compare", ["weight"] * by_weight)
    ranked = table.sort_values("delta", kind="stable")
    top, rest = ranked.iloc[: _checked(most)], ranked.iloc[most:]
    names, ax = list(top.index), axes(ax, len(top) * 3 // 2 + 1)
    if by_weight:
        bars = ax.barh(range(len(top)), top["weight"], color=COLOURS[0])
        ax.bar_label(bars, fmt="%.2f", padding=3, fontsize="small")
        for bar, problems in zip(bars, top.get("problems", ()), strict=False):
            if problems:
                bar.set(facecolor="white", edgecolor=COLOURS[0], hatch="////", label="Has problems")
        if len(rest):
            others = ax.barh(len(top), rest["weight"].sum(), color="0.7")
            ax.bar_label(others, fmt="%.2f", padding=3, fontsize="small")
            names.append(f"{len(rest):,} more")
        criterion = "Quasi-Akaike" if "qaic" in table else "Akaike"
        ax.set_xlabel(f"{criterion} weight")
        ax.margins(x=0.2)
    else:
        gap, reach = top["delta"].to_numpy(), 2 * top["delta_se"].to_numpy()
        gaps = pd.DataFrame({"estimate": gap, "lower": gap - reach, "upper": gap + reach})
        dots(ax, np.arange(len(top)), gaps, across=True)
        ax.axvline(0, **GUIDE)
        ax.set_xlabel("Loss of elpd (\N{PLUS-MINUS SIGN} 2 se)")
    name_rows(ax, names)
    legend(ax)
    return ax


def tornado(result: Sensitivity, most: int = 12, *, ax: Axes | None = None) -> Axes:
    """The per cent change in a quantity when each input rises or falls by 1%, the largest first."""
    expect(result, Sensitivity, "the result of sensitivity")
    slopes = result.elasticities["elasticity"].dropna().iloc[: _checked(most)]
    if slopes.empty:
        raise InputError(
            "There are no elasticities: they need a quantity other than 0, and a fixed value or a "
            "numeric covariate. See the result's influential() for the sites."
        )
    ax, places = axes(ax, len(slopes)), np.arange(len(slopes))
    ax.barh(places, slopes, 0.65, color=COLOURS[0], label="Input 1% higher")
    ax.barh(places, -slopes, 0.65, color=COLOURS[4], label="Input 1% lower")
    ax.axvline(0, color="k", linewidth=0.8)
    name_rows(ax, slopes.index)
    ax.set_xlabel(f"Change in {plain(result.name)} (%)")
    legend(ax, above=True)
    return ax


def _checked(most: int) -> int:
    if most < 1:
        raise InputError(f"most must be at least 1, but is {most}.")
    return most
