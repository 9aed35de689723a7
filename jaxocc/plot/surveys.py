"""Detection histories as an image."""

from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import rank_in_run
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.plot.style import MOST_NAMES, Axes, axes, expect, legend, name_rows, plain, whole_ticks

MOST_PIXELS = 400  # along either side
MOST_CLASSES = 5  # of response, for a legend in place of a colour bar
MOST_SEASON_NAMES = 10
SHADES = ("#DDDDDD", "#56B4E9", "#0072B2", "#001E3C")  # ever darker


def histories(surveys: Surveys, *, sort: bool = False, ax: Axes | None = None) -> Axes:
    """The response of each site (a row) on each visit (a column), white where none was made.

    `sort` puts the sites with the highest mean response first. With more than 400 sites or visits,
    neighbours are pooled, and the colour is their mean.
    """
    expect(surveys, Surveys, "Surveys")
    if len(surveys.species) > 1:
        raise InputError("Histories are of one species. Choose it with surveys.of(name).")
    made = ~np.isnan(surveys.y)
    if not made.any():
        raise InputError("No visit has a response.")
    columns, starts = _columns(surveys)
    rows, columns, y = (surveys.cells // len(surveys.seasons))[made], columns[made], surveys.y[made]
    order = np.arange(n_sites := len(surveys.sites))
    if sort:
        order = np.argsort(-_means(rows, y, n_sites), kind="stable")
        rows = np.argsort(order)[rows]
    tall, wide = (-(-size // MOST_PIXELS) for size in (n_sites, starts[-1]))
    height, width = -(-n_sites // tall), -(-starts[-1] // wide)
    image = _means(rows // tall * width + columns // wide, y, height * width).reshape(height, width)

    ax, named = axes(ax, n_sites), n_sites <= MOST_NAMES // 2
    top = -0.5 if named else 0.5
    _draw(ax, image, (0.5, width * wide + 0.5, height * tall + top, top), tall * wide > 1)
    if named:
        name_rows(ax, surveys.sites[order])
    else:
        ax.set_ylim(n_sites + top, top)
    ax.set(xlim=(0.5, starts[-1] + 0.5), ylabel="Sites, by mean response" if sort else "Site")
    if len(surveys.seasons) > 1:
        _name_seasons(ax, surveys.seasons, starts + 0.5)
    else:
        whole_ticks(ax.xaxis)
        ax.set_xlabel("Visit")
    return ax


def _columns(surveys: Surveys) -> tuple[np.ndarray, np.ndarray]:
    """Each visit's column, and the first column of each season followed by the number of columns.

    Visits of the same name line up, unless sites share too few names, as with times of day.
    """
    season, places = surveys.cells % len(surveys.seasons), rank_in_run(surveys.cells)
    codes, names = pd.factorize(surveys.frame[surveys.names.visit], sort=True)
    pair, pairs = pd.factorize(season * len(names) + codes, sort=True)
    by_name = rank_in_run(pairs // len(names))
    if by_name.max() < 4 * (places.max() + 1):
        places = by_name[pair]
    widths = np.ones(len(surveys.seasons), int)
    np.maximum.at(widths, season, places + 1)
    starts = np.append(0, widths.cumsum())
    return starts[season] + places, starts


def _means(groups: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return np.bincount(groups, values, size) / np.bincount(groups, minlength=size)


def _draw(ax: Axes, image: np.ndarray, extent: Any, pooled: bool) -> None:
    from matplotlib.colors import LinearSegmentedColormap

    shades = LinearSegmentedColormap.from_list("responses", SHADES)
    classes = np.unique(image[~np.isnan(image)])
    in_classes = not pooled and len(classes) <= MOST_CLASSES
    drawn = ax.imshow(image, shades, aspect="auto", interpolation="nearest", extent=extent)
    low = min(classes[0], 0)
    drawn.set_clim(low, max(classes[-1], 1.5 * in_classes) or 1)
    if in_classes:
        keys = {f"{value:g}": drawn.to_rgba(value) for value in classes}
        for name, colour in (keys | {"No visit": "white"}).items():
            ax.fill([], [], facecolor=colour, edgecolor="0.5", linewidth=0.5, label=name)
        legend(ax, above=True)
    else:
        ax.figure.colorbar(
            drawn, ax=ax, shrink=0.8, label="Mean response" if pooled else "Response"
        )


def _name_seasons(ax: Axes, seasons: pd.Index, edges: np.ndarray) -> None:
    every = -(-len(seasons) // MOST_SEASON_NAMES)
    names = [plain(season) for season in seasons[::every]]
    ax.set_xticks(((edges[:-1] + edges[1:]) / 2)[::every], names, fontsize="small")
    ax.tick_params(axis="x", length=0)
    if len(seasons) <= MOST_NAMES:
        ax.vlines(edges[1:-1], 0, 1, "k", linewidth=0.6, transform=ax.get_xaxis_transform())
    ax.set_xlabel("Visits, by season")
