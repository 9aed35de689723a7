"""The distribution of species richness (Bayley and Peterson 2001, equations 2 and 9)."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxocc.errors import InputError
from jaxocc.kernels.presence import checked


def richness_distribution(p: ArrayLike) -> Array:
    """P(richness = 0, 1, ..., S) for S independent species, on the last axis of `p`.

    With probabilities of presence this is equation 9, the richness of the site. With
    `catch_probability(n, q)` it is equation 2, the richness of the catch.

    >>> richness_distribution([1.0, 0.5]).tolist()
    [0.0, 0.5, 0.5]
    """
    (p,) = checked(p=p)
    if p.ndim == 0:
        raise InputError("p must hold one probability for each species.")
    return _convolve(p)


@jax.jit
def _convolve(p: Array) -> Array:
    def add_species(mass: Array, present: Array) -> tuple[Array, None]:
        return mass * (1 - present) + jnp.roll(mass, 1, axis=0) * present, None

    empty = jnp.zeros((p.shape[-1] + 1, *p.shape[:-1])).at[0].set(1)
    return jnp.moveaxis(jax.lax.scan(add_species, empty, jnp.moveaxis(p, -1, 0))[0], 0, -1)
