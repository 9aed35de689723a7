"""Sites with identical data count once, with a weight."""

import functools

import jax
import numpy as np

from jaxocc.kernels.devices import put
from jaxocc.models.model import Block

WORTHWHILE = 0.7  # merge when no more than this share of the blocks would be left


def merged(blocks: Block, used: dict[str, int]) -> Block:
    """The same arrays with each distinct site once, at the front. Blocks of no weight are skipped
    when the likelihood is evaluated, so this saves time without changing any shape.

    `used` is the number of columns of each design that are not padding.
    """
    n_blocks, width = blocks.weight.shape
    if n_blocks == 1:
        return blocks
    weight = np.asarray(blocks.weight).ravel()
    arrays = [np.asarray(design)[:, : used[name]] for name, design in blocks.design.items()]
    arrays += [np.asarray(each) for each in (blocks.y, *blocks.columns.values())]
    keys = np.zeros(len(weight), np.uint64)
    # The smallest arrays come first: one continuous site covariate settles the matter at no cost.
    for place, array in enumerate(
        sorted(filter(functools.partial(_by_site, width), arrays), key=np.size)
    ):
        keys += _hashes(array.reshape(n_blocks, -1, width), place)
        _, first, group = np.unique(keys[weight != 0], return_index=True, return_inverse=True)
        if -(-len(first) // width) > WORTHWHILE * n_blocks:
            return blocks
    sites = np.resize(np.flatnonzero(weight)[first], len(weight))

    def moved(array: jax.Array) -> np.ndarray:
        if not _by_site(width, array):
            return array  # type: ignore[return-value]
        cells = np.asarray(array).reshape(n_blocks, -1, width)[sites // width, :, sites % width]
        return np.ascontiguousarray(cells.reshape(n_blocks, width, -1).swapaxes(1, 2)).reshape(
            array.shape
        )

    totals = np.bincount(group, weight[weight != 0], len(weight)).reshape(n_blocks, width)
    return put(jax.tree.map(moved, blocks)._replace(weight=totals))


def _by_site(width: int, array: np.ndarray | jax.Array) -> bool:
    return array.size > 0 and array.shape[-1] % width == 0


def _hashes(cells: np.ndarray, seed: int) -> np.ndarray:
    """A 64-bit hash of each site's numbers."""
    bits = np.ascontiguousarray(cells).view(np.uint64)
    odd = np.random.default_rng(seed).integers(
        2**63, size=(cells.shape[1], 1), dtype=np.uint64
    ) * np.uint64(2) + np.uint64(1)
    mixed = (bits ^ (bits >> np.uint64(32))) * odd
    return (mixed ^ (mixed >> np.uint64(29))).sum(1).ravel()
