"""What all figures share. matplotlib is imported on first use."""

import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from jaxocc.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with its own line style.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^vPX"
GUIDE: dict[str, Any] = {"color": "0.55", "linestyle": ":", "linewidth": 1, "zorder": 0.5}
LIMITS = ["estimate", "lower", "upper"]
MOST_NAMES = 60  # along one axis
MEANINGS = {
    "psi": "Occupancy",
    "gamma": "Colonisation",
    "epsilon": "Extinction",
    "p": "Detection probability",
    "fp": "False-positive probability",
    "b": "Share of detections confirmed",
}


def axes(ax: Axes | None, rows: int = 0) -> Axes:
    """These axes, or new ones that are tall enough for so many named rows."""
    if ax is None:
        import matplotlib.pyplot as plt

        height = max(2.4, 1.2 + 0.24 * rows) if 0 < rows <= MOST_NAMES else 3.6
        ax = plt.subplots(figsize=(5.5, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def expect(given: Any, kind: Any, what: str, columns: Iterable[str] = ()) -> None:
    """Check that a figure was given what it can draw."""
    if not isinstance(given, kind):
        raise InputError(f"This figure needs {what}, but got {type(given).__name__}.")
    for name in columns:
        if name not in given:
            raise InputError(f"This figure needs {what}, but the table has no column {name!r}.")
    if isinstance(given, pd.DataFrame) and given.empty:
        raise InputError("The table has no rows.")


def plain(text: Any) -> str:
    """Text that matplotlib will neither read as mathematics nor hide from a legend."""
    shown = " ".join(str(part) for part in text) if isinstance(text, tuple) else str(text)
    return "\N{ZERO WIDTH SPACE}" * shown.startswith("_") + shown.replace("$", r"\$")


def name_rows(ax: Axes, names: Iterable[Any]) -> None:
    """Name the rows at 0, 1, 2, ... from the top, or count them if names would not be legible."""
    shown = [textwrap.fill(plain(name), 44, break_long_words=False) for name in names]
    if len(shown) <= MOST_NAMES:
        ax.set_yticks(range(len(shown)), shown, fontsize="small")
    else:
        ax.set(yticks=[], ylabel=f"{len(shown):,} in all")
    ax.tick_params(axis="y", length=0)
    ax.set_ylim(len(shown) - 0.5, -0.5)


def whole_ticks(axis: Any) -> None:
    axis.get_major_locator().set_params(integer=True, min_n_ticks=1)


def legend(ax: Axes, above: bool = False) -> None:
    """A legend with each label once, if there are any; `above` keeps it clear of crowded axes."""
    handles, labels = ax.get_legend_handles_labels()
    place: Any = {
        "loc": "lower right",
        "bbox_to_anchor": (1, 1),
        "ncols": 6,
        "columnspacing": 1,
        "handlelength": 1.4,
        "borderaxespad": 0,
    }
    if entries := dict(zip(labels, handles, strict=True)):
        ax.legend(
            entries.values(), entries, frameon=False, fontsize="small", **place if above else {}
        )


def next_series(ax: Axes) -> tuple[int, dict[str, Any]]:
    """How many series of estimates these axes hold, and the style of one more."""
    count = sum(line.get_gid() == "estimates" for line in ax.lines)
    number = count % len(COLOURS)
    return count, {
        "color": COLOURS[number],
        "marker": MARKERS[number],
        "linestyle": DASHES[number % len(DASHES)],
        "markersize": 4.5,
    }


def lacks_limits(table: pd.DataFrame) -> np.ndarray:
    return (table["estimate"].notna() & table[["lower", "upper"]].isna().any(axis=1)).to_numpy()


def open_markers(ax: Axes, x: Any, y: Any, style: dict[str, Any]) -> None:
    """Mark estimates that have no limits."""
    if len(x):
        hollow: Any = {"markerfacecolor": "white", "markersize": 6.5, "linestyle": "", "zorder": 3}
        ax.plot(
            x,
            y,
            **hollow | {key: style[key] for key in ("color", "marker")},
            label="No limits",
            gid="no limits",
            clip_on=False,
        )


def dots(
    ax: Axes, places: Any, table: pd.DataFrame, label: Any = None, across: bool = False, **own: Any
) -> None:
    """Estimates at these places, with their limits as lines: upright, or `across`."""
    style: Any = next_series(ax)[1] | {"linestyle": ""} | own
    estimate, lower, upper = table[LIMITS].to_numpy(float).T
    points, lacking = np.array([places, estimate])[:: -1 if across else 1], lacks_limits(table)
    crowded = len(table) > MOST_NAMES
    (ax.hlines if across else ax.vlines)(
        places, lower, upper, style["color"], linewidth=1.2, alpha=0.35 if crowded else 1
    )
    style |= {"markersize": 2} if crowded else {}
    ax.plot(*points, **style, label=None if label is None else plain(label), gid="estimates")
    open_markers(ax, *points[:, lacking], style)  # type: ignore[call-arg]
