"""Values on a map."""

from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import numbers, refuse, require
from jaxocc.errors import InputError
from jaxocc.plot.style import Axes, axes, expect, plain

USUAL = ("residual", "probability", "estimate")
LEAST_CELLS = 100  # fewer places are drawn as points
LEAST_COVER = 0.05  # of its bounding box, for a raster


def map(
    table: pd.DataFrame,
    column: str | None = None,
    x: str = "x",
    y: str = "y",
    *,
    ax: Axes | None = None,
    label: str | None = None,
    **style: Any,
) -> Axes:
    """A column at its coordinates: a raster if they lie on a regular grid, or else points.

    The column is by default `residual`, `probability` or `estimate`. Places without a value are
    grey. If `y` is named lat or latitude, degrees are drawn to scale. `label` names the colour
    bar, and `style` (`vmin`, `vmax`, `cmap`, ...) goes to matplotlib.
    """
    from matplotlib import colormaps, colors

    expect(table, pd.DataFrame, "a table with coordinates")
    column = column or next((name for name in USUAL if name in table), USUAL[-1])
    require(table, [column, x, y])
    values, east, north = (numbers(table[name]) for name in (column, x, y))
    for name, place in ((x, east), (y, north)):
        refuse(table[name], np.isnan(place), "every row needs coordinates")
    for name in table.columns.intersection(["season", "species"]):
        if table[name].nunique() > 1 and table.duplicated([x, y]).any():
            raise InputError(f"A map shows one {name}. Choose its rows first.")
    if np.isnan(values).all():
        raise InputError(f"Column {column!r} has no values to draw.")

    reach = np.nanmax(np.abs(values))
    scales = {
        "residual": {"cmap": "PuOr_r", "vmin": -reach, "vmax": reach},
        "probability": {"vmin": 0, "vmax": 1},
    }
    style = {"cmap": "viridis"} | ({} if "norm" in style else scales.get(column, {})) | style
    style["cmap"] = colormaps.get_cmap(style["cmap"]).with_extremes(bad="0.7")
    ax = axes(ax)
    drawn: Any
    if raster := _raster(east, north, values):
        image, covered, extent = raster
        placing: Any = {"origin": "lower", "extent": extent, "interpolation": "nearest"}
        if np.isnan(values).any():
            ax.imshow(np.where(covered, 0, np.nan), colors.ListedColormap(["0.7"]), **placing)
        style["cmap"] = style["cmap"].with_extremes(bad="none")
        drawn = ax.imshow(image, **placing | style)
    else:
        many = len(values) > 2000
        points: Any = {
            "s": np.clip(8000 / len(values), 1, 36),
            "edgecolors": "0.3",
            "linewidths": 0 if many else 0.3,
            "rasterized": many,
        }
        drawn = ax.scatter(east, north, c=values, plotnonfinite=True, **points | style)
    in_degrees = str(y).casefold() in ("lat", "latitude") and np.abs(north).max() < 90
    ax.set_aspect(1 / np.cos(np.radians(north.mean())) if in_degrees else 1)
    ax.ticklabel_format(style="plain", useOffset=False)
    ax.locator_params(nbins=4)
    ax.set(xlabel=plain(x), ylabel=plain(y))
    ax.figure.colorbar(drawn, ax=ax, shrink=0.8, label=plain(label or column))
    return ax


def _raster(
    east: np.ndarray, north: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]] | None:
    """The image, the cells that the table covers, and their extent; None if there is no grid."""
    if len(values) < LEAST_CELLS or not (across := _steps(east)) or not (up := _steps(north)):
        return None
    (columns, width), (rows, height) = across, up
    shape = int(rows.max()) + 1, int(columns.max()) + 1
    if len(values) < LEAST_COVER * shape[0] * shape[1]:
        return None
    image, covered = np.full(shape, np.nan), np.zeros(shape, bool)
    image[rows, columns], covered[rows, columns] = values, True
    return (image, covered, (*width, *height)) if covered.sum() == len(values) else None


def _steps(places: np.ndarray) -> tuple[np.ndarray, tuple[float, float]] | None:
    """Each place's number on an even scale, which may have gaps, and the scale's outer edges."""
    distinct = np.sort(pd.unique(places))
    first, last, gaps = distinct[0], distinct[-1], np.diff(distinct)
    gaps = gaps[gaps > 1e-9 * (last - first)]
    if not len(gaps):
        return None
    step = (last - first) / np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean()).sum()
    steps = (places - first) / step
    if np.abs(steps - np.rint(steps)).max() > 0.1:  # coordinates may have been rounded
        return None
    return np.rint(steps).astype(int), (first - step / 2, last + step / 2)
