"""Where each site, season and visit sits in the arrays that the likelihood reads.

Sites lie on the last axis, in blocks small enough for the processor's cache. Sizes are rounded
up, so that similar data share one compiled program. Sites with far more visits than the rest
form groups of their own, so padding never multiplies the work.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxocc.kernels.logs import GROUP

Level = Literal["model", "site", "transition", "season", "visit"]

BLOCK_CELLS = 24_000
SMALL = 20_000  # up to this many cells, padding costs less than compiling would


class Group(NamedTuple):
    """Positions in the tables of sites and of visits; -1 is padding."""

    sites: np.ndarray  # (blocks, sites)
    visits: np.ndarray  # (blocks, visits, seasons, sites)


def round_up(size: int, steps: int = 8) -> int:
    """The next size on a ladder with this many steps to each doubling."""
    step = max(1, 2 ** math.ceil(math.log2(max(size, 1))) // (2 * steps))
    return -(-size // step) * step


def level_shape(level: Level, visits: int, seasons: int, sites: int) -> tuple[int, ...]:
    """The shape, within a block, of a quantity that varies at this level."""
    return {
        "model": (1,),
        "site": (sites,),
        "transition": (seasons - 1, sites),
        "season": (seasons, sites),
        "visit": (visits, seasons, sites),
    }[level]


class Layout:
    """Moves values between tables, whose rows run site by site, and padded blocks."""

    def __init__(self, cells: np.ndarray, n_sites: int, n_seasons: int, breadth: int = 1) -> None:
        """`cells` is sorted, and holds site * n_seasons + season for each visit."""
        self.n_sites, self.n_seasons, self.n_visits = n_sites, n_seasons, len(cells)
        counts = np.bincount(cells, minlength=n_sites * n_seasons).reshape(n_sites, n_seasons)
        first = (np.cumsum(counts) - counts.ravel()).reshape(counts.shape)
        budget = min(BLOCK_CELLS, 2 * BLOCK_CELLS // breadth)
        self.groups = tuple(
            _blocks(sites, first, counts, budget)
            for sites in _similar_sites(counts.max(1), n_seasons)
        )

    def size(self, level: Level) -> int:
        """The number of rows in the table of this level."""
        if level == "visit":
            return self.n_visits
        return math.prod(level_shape(level, 1, self.n_seasons, self.n_sites))

    def positions(self, level: Level) -> Iterator[np.ndarray]:
        """For each group, the table row of every cell."""
        for sites, visits in self.groups:
            if level == "model":
                yield np.zeros((len(sites), 1), int)
            elif level in ("site", "visit"):
                yield sites if level == "site" else visits
            else:
                steps = self.n_seasons - (level == "transition")
                rows = sites[:, None] * steps + np.arange(steps)[:, None]
                yield np.where(sites[:, None] < 0, -1, rows)

    def pack(self, level: Level, values: np.ndarray, fill: float = 0.0) -> list[np.ndarray]:
        """A column of the level's table as blocks, one array for each group."""
        padded = np.append(values, fill)
        return [padded[rows] for rows in self.positions(level)]

    def unpack(self, level: Level, blocks: Sequence[np.ndarray]) -> np.ndarray:
        """The inverse of `pack`. A further last axis is kept, and padded with zeros where it is short."""
        pairs = list(zip(self.positions(level), blocks, strict=True))
        extra = max(block.shape[rows.ndim :] for rows, block in pairs)
        values = np.zeros((self.size(level) + 1, *extra), blocks[0].dtype)
        for rows, block in pairs:
            if extra:
                values[rows, : block.shape[-1]] = block
            else:
                values[rows] = block.reshape(rows.shape)
        return values[:-1]


def _similar_sites(depths: np.ndarray, n_seasons: int) -> Iterator[np.ndarray]:
    """Sets of sites that can be padded to the same number of visits with little waste."""
    depths = np.maximum(depths, 1)
    sites = np.arange(len(depths))
    while len(sites):
        deepest = depths[sites].max()
        waste = (deepest * len(sites) - 2 * depths[sites].sum()) * n_seasons
        taken = depths[sites] > (deepest / 3 if waste > SMALL else 0)
        yield sites[taken]
        sites = sites[~taken]


def _blocks(sites: np.ndarray, first: np.ndarray, counts: np.ndarray, budget: int) -> Group:
    depth = max(1, int(counts[sites].max()))
    if depth > GROUP:
        depth = -(-round_up(depth) // GROUP) * GROUP
    per_site = depth * counts.shape[1]
    step = 32 if per_site * 64 <= SMALL else 1  # a multiple of the processor's vector length
    n_blocks = round_up(
        math.ceil(len(sites) / max(step, budget // per_site // step * step)), steps=16
    )
    width = -(-round_up(math.ceil(len(sites) / n_blocks)) // step) * step
    padded = np.append(sites, np.full(n_blocks * width - len(sites), -1)).reshape(n_blocks, width)
    start, made = (table[padded].transpose(0, 2, 1)[:, None] for table in (first, counts))
    number = np.arange(depth)[:, None, None]
    visits = np.where((number < made) & (padded >= 0)[:, None, None], start + number, -1)
    return Group(padded, np.ascontiguousarray(visits))
