"""The negative binomial with mean mu and variance mu + alpha mu^2, where alpha = 1 / k.

Written in alpha and without differences of log-gamma functions, it keeps its accuracy for
huge counts and all the way to the Poisson at alpha = 0.
"""

import functools
import math
import operator

import jax.numpy as jnp
from jax import Array

from jaxocc.kernels.logs import log1p_over


def _stirling_series(w: Array) -> Array:
    v = w * w
    return w * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680 - v / 1188))))


def _stirling_error(w: Array) -> Array:
    """lgamma(z) less Stirling's formula at z = 1 / w. Small z steps up to where the series holds."""
    large = w < 0.1
    z = 1 / jnp.where(large, 1, w)
    rising = functools.reduce(operator.mul, (1 + (i - 10) / (z + 10) for i in range(1, 10)))
    stepped = (z + 0.5) * jnp.log1p(10 / z) - 10 - jnp.log(rising)
    return _stirling_series(jnp.where(large, w, 1 / (z + 10))) + jnp.where(large, 0, stepped)


def log_prob_zero(mean: Array, alpha: Array) -> Array:
    """log P(N = 0) = -k log(1 + mean / k)."""
    return -mean * log1p_over(mean * alpha)


def log_odds_against_zero(n: Array, mean: Array, alpha: Array) -> Array:
    """log[P(N = n) / P(N = 0)], for any real n > 0 and mean > 0."""
    spread = n * alpha
    excess = (mean - n) / (n * (1 + mean * alpha))
    close = excess > -0.5
    log_ratio = jnp.where(
        close,
        jnp.log1p(jnp.where(close, excess, 0)),
        jnp.log(mean * (1 + spread) / (n * (1 + mean * alpha))),
    )
    return (
        n * (log_ratio + log1p_over(spread))
        - jnp.log(2 * math.pi * n * (1 + spread)) / 2
        + _stirling_error(alpha / (1 + spread))
        - _stirling_error(alpha)
        - _stirling_error(1 / n)
    )
