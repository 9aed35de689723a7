"""The traced side of a likelihood: sums and maps over blocks of sites."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxocc.data.layout import level_shape
from jaxocc.kernels.compiling import program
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


def loglik_value(structure: Model, slots: Array, groups: Blocks) -> Array:
    parts = [
        jax.lax.map(functools.partial(block_loglik, structure, slots), blocks) for blocks in groups
    ]
    return jnp.concatenate(parts).sum()


def loglik_and_gradient(structure: Model, slots: Array, groups: Blocks) -> tuple[Array, Array]:
    """Differentiating block by block keeps the intermediate values in cache."""

    def add(total: tuple[Array, Array], block: Block) -> tuple[Array, Array]:
        value, gradient = jax.value_and_grad(block_loglik, 1)(structure, slots, block)
        return total[0] + value, total[1] + gradient

    def step(total: tuple[Array, Array], block: Block) -> tuple[tuple[Array, Array], None]:
        return jax.lax.cond(block.weight.any(), add, lambda same, _: same, total, block), None

    total = jnp.zeros(()), jnp.zeros_like(slots)
    for blocks in groups:
        if len(blocks.y) == 1:
            total = add(total, jax.tree.map(lambda array: array[0], blocks))
        else:
            total, _ = jax.lax.scan(step, total, blocks)
    return total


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
    def apply(block: Block, place: Array) -> Any:
        keys = [] if seed is None else [jax.random.fold_in(jax.random.key(seed), place)]
        return getattr(structure, method)(block_predictors(structure, slots, block), block, *keys)

    results, start = [], 0
    for blocks in groups:
        places = start + jnp.arange(len(blocks.y))
        results.append(jax.lax.map(lambda pair: apply(*pair), (blocks, places)))
        start += len(places)
    return results
