"""What all figures share. matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes
else:
    Axes = Any

# Okabe and Ito's colours, which colour-blind readers can tell apart, each with its own line style.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MEANINGS = {
    "psi": "Occupancy",
    "gamma": "Colonisation",
    "epsilon": "Extinction",
    "p": "Detection probability",
    "fp": "False-positive probability",
    "b": "Share of detections confirmed",
}


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.subplots(figsize=(5.5, 3.6), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: Any) -> str:
    """Text that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def band(
    ax: Axes, x: Any, estimate: Any, lower: Any, upper: Any, label: str | None, **style: Any
) -> None:
    """A line within its limits, in the next colour and line style."""
    number = len(ax.collections)
    style = {
        "color": COLOURS[number % len(COLOURS)],
        "linestyle": DASHES[number % len(DASHES)],
    } | style
    ax.fill_between(x, lower, upper, color=style["color"], alpha=0.18, linewidth=0)
    ax.plot(x, estimate, label=label and plain(label), **style)
    if label:
        ax.legend(frameon=False)
