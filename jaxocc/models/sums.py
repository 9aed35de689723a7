"""The traced side of a likelihood: sums and maps over blocks of sites."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxocc.data.layout import level_shape
from jaxocc.kernels.compiling import program
from jaxocc.kernels.devices import is_split, on_shares
from jaxocc.models.model import Block, Model, Predictors

Blocks = tuple[Block, ...]  # for each group of sites, its blocks stacked on a first axis


def block_predictors(structure: Model, slots: Array, block: Block) -> Predictors:
    """Every linear predictor. `slots` has one coefficient for each column of each design."""
    predictors, start = {}, 0
    for name, described in structure.parameters.items():
        design = block.design[name]
        flat = slots[start : start + len(design)] @ design
        predictors[name] = flat.reshape(level_shape(described.level, *block.y.shape))
        start += len(design)
    return predictors


def block_loglik(structure: Model, slots: Array, block: Block) -> Array:
    return (
        block.weight * structure.site_loglik(block_predictors(structure, slots, block), block)
    ).sum()


class Everywhere(NamedTuple):
    """Blocks that are spread over the devices of several processes."""

    blocks: Block


def is_collective(groups: Blocks) -> bool:
    """Whether a sum over these blocks takes several devices at once."""
    return any(isinstance(each, Everywhere) or is_split(len(each.y)) for each in groups)


def _each_block(function: Callable, common: Any, blocks: Any, n_blocks: int) -> Any:
    return on_shares(
        lambda common, own: jax.lax.map(functools.partial(function, common), own), n_blocks
    )(common, blocks)


def loglik_value(structure: Model, slots: Array, groups: Blocks) -> Array:
    each = functools.partial(block_loglik, structure)
    return jnp.concatenate(
        [_each_block(each, slots, blocks, len(blocks.y)) for blocks in groups]
    ).sum()


def loglik_and_gradient(structure: Model, slots: Array, groups: Blocks) -> tuple[Array, Array]:
    """Differentiating block by block keeps the intermediate values in cache."""

    def share(slots: Array, blocks: Block) -> Array:
        def add(total: Array, number: Any) -> Array:
            block = jax.tree.map(lambda array: array[number], blocks)
            value, gradient = jax.value_and_grad(block_loglik, 1)(structure, slots, block)
            return total + jnp.append(gradient, value)

        def step(number: Array, total: Array) -> Array:
            return jax.lax.cond(
                blocks.weight[number].any(), add, lambda same, _: same, total, number
            )

        zero = jnp.zeros((1, len(slots) + 1))
        return (
            jax.lax.fori_loop(0, len(blocks.y), step, zero) if len(blocks.y) > 1 else add(zero, 0)
        )

    totals = []
    for each in groups:
        blocks = each.blocks if (everywhere := isinstance(each, Everywhere)) else each
        totals.append(on_shares(share, len(blocks.y), everywhere)(slots, blocks))
    total = jnp.concatenate(totals).sum(0)
    return total[-1], total[:-1]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loglik(structure: Model, slots: Array, groups: Blocks) -> Array:
    return loglik_value(structure, slots, groups)


@_loglik.defjvp
def _loglik_jvp(structure: Model, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = loglik_and_gradient(structure, *primals)
    return value, gradient @ tangents[0]


# Differentiable in `slots` only, to any order, with memory for one block at a time.
total_loglik = jax.jit(_loglik, static_argnums=0)


@program(0, 1)
def map_blocks(structure: Model, method: str, slots: Array, groups: Blocks, seed: Any) -> list:
    def apply(common: tuple[Array, Any], numbered: tuple[Block, Array]) -> Any:
        (slots, seed), (block, place) = common, numbered
        keys = [] if seed is None else [jax.random.fold_in(jax.random.key(seed), place)]
        return getattr(structure, method)(block_predictors(structure, slots, block), block, *keys)

    results, start = [], 0
    for blocks in groups:
        places = start + jnp.arange(len(blocks.y))
        results.append(_each_block(apply, (slots, seed), (blocks, places), len(places)))
        start += len(places)
    return results
