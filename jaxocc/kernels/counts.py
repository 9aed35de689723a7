"""The negative binomial with mean mu and variance mu + alpha mu^2, where alpha = 1 / k.

Written in alpha and without differences of log-gamma functions, it keeps its accuracy for
huge counts and all the way to the Poisson at alpha = 0.
"""

import functools
import math
import operator

import jax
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


def log_odds_of_count(n: Array, mean: Array, alpha: Array) -> Array:
    """`log_odds_against_zero`, also for n = 0."""
    return jnp.where(n > 0, log_odds_against_zero(jnp.where(n > 0, n, 1), mean, alpha), 0)


def beta_binomial_log_prob(caught: Array, known: Array, q: Array, spread: Array) -> Array:
    """log P(caught of known), where the chance is a beta with mean q and a + b = 1 / spread.

    Two negative binomials of equal odds, given their sum, follow this law whatever their mean.
    """
    scale = jnp.maximum(known, 1)
    return (
        log_odds_of_count(caught, scale * q, spread / q)
        + log_odds_of_count(known - caught, scale * (1 - q), spread / (1 - q))
        - log_odds_of_count(known, scale, spread)
    )


def draw_positive(key: Array, mean: Array, alpha: Array) -> Array:
    """A draw of N given N > 0.

    Picture N as the arrivals in one unit of time at a gamma-distributed rate: draw when the first
    comes, then the rate given that, then the rest.
    """
    keys = jax.random.split(key, 3)
    alpha = jnp.maximum(alpha, 1e-12)
    survival = jnp.log1p(
        jax.random.uniform(keys[0], mean.shape) * jnp.expm1(log_prob_zero(mean, alpha))
    )
    elapsed = jnp.expm1(-alpha * survival) / alpha  # the time of the first, times the mean
    rate = jax.random.gamma(keys[1], 1 / alpha + 1, mean.shape) / (1 / alpha + elapsed)
    return 1 + jax.random.poisson(keys[2], rate * jnp.maximum(mean - elapsed, 0))
