"""Where each site, season and visit sits in the arrays that the likelihood reads.

Sites lie on the last axis, in blocks small enough for the processor's cache. Sizes are rounded
up, so that similar data share one compiled program. Sites with far more visits than the rest
form groups of their own, so padding never multiplies the work.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from jaxocc.kernels import devices
from jaxocc.kernels.logs import GROUP

Level = Literal["model", "site", "transition", "season", "visit"]

BLOCK_CELLS = 24_000  # on a CPU; on a GPU they follow its memory
SPLIT = 50_000  # cells for each device, past which sites are shared among the devices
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

    def __init__(
        self,
        cells: np.ndarray,
        n_sites: int,
        n_seasons: int,
        breadth: int = 1,
        like: tuple[int, int] | None = None,
    ) -> None:
        """`cells` is sorted, and holds site * n_seasons + season for each visit. `like` asks for one
        group, split over the devices, with the shape that so many sites and visits would have."""
        self.n_sites, self.n_seasons, self.n_visits = n_sites, n_seasons, len(cells)
        counts = np.bincount(cells, minlength=n_sites * n_seasons).reshape(n_sites, n_seasons)
        first = (np.cumsum(counts) - counts.ravel()).reshape(counts.shape)
        budget = BLOCK_CELLS if devices.is_cpu() else int(min(devices.device_memory() / 4000, 1e7))
        budget, depths = budget // breadth, counts.max(1)
        sets = [np.arange(n_sites)] if like else list(_similar_sites(depths, n_seasons))
        shapes = [
            _shape(*(like or (len(each), int(depths[each].max()))), n_seasons, budget, bool(like))
            for each in sets
        ]
        self.n_cells = sum(map(math.prod, shapes))
        devices.require_memory(
            32 * self.n_cells, f"Laying out {n_sites:,} sites by {n_seasons:,} seasons"
        )
        self.groups = tuple(
            _blocks(each, first, counts, shape) for each, shape in zip(sets, shapes, strict=True)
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
        blocks = []
        for rows in self.positions(level):
            blocks.append(part := devices.aligned_zeros(rows.shape))
            for block, own in zip(part, rows, strict=True):
                block[...] = np.where(own < 0, fill, values[own]) if len(values) else fill
        return blocks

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


def _shape(
    n_sites: int, depth: int, n_seasons: int, budget: int, split: bool
) -> tuple[int, int, int, int]:
    """Blocks, visits, seasons and sites."""
    depth = max(depth, 1) if depth <= GROUP else -(-round_up(depth) // GROUP) * GROUP
    per_site, n_devices = depth * n_seasons, devices.mesh().size
    step = 32 if per_site * 64 <= SMALL else 1  # a multiple of the processor's vector length
    n_blocks = round_up(math.ceil(n_sites / max(step, budget // per_site // step * step)), steps=16)
    if split or (n_devices > 1 and n_sites * per_site > n_devices * SPLIT):
        n_blocks = -(-n_blocks // n_devices) * n_devices
    elif devices.is_split(n_blocks):  # too little work to share
        n_blocks -= 1
    width = math.ceil(n_sites / n_blocks)
    return (
        n_blocks,
        depth,
        n_seasons,
        -(-(round_up(width) if n_blocks < 8 else width) // step) * step,
    )


def _blocks(
    sites: np.ndarray, first: np.ndarray, counts: np.ndarray, shape: tuple[int, ...]
) -> Group:
    n_blocks, depth, _, width = shape
    padded = np.append(sites, np.full(n_blocks * width - len(sites), -1)).reshape(n_blocks, width)
    start, made = (table[padded].transpose(0, 2, 1) for table in (first, counts))
    made *= (padded >= 0)[:, None]
    visits = np.empty(shape, np.int32 if first[-1, -1] + depth < 2**31 else np.int64)
    for number in range(depth):
        visits[:, number] = np.where(number < made, start + number, -1)
    return Group(padded, visits)
