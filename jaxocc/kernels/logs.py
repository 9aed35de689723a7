"""Logarithms that keep values and gradients finite at exact zeros and near cancellation."""

import functools
import operator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

# Stands for log 0. It lies far below any real log-likelihood, yet sums and differences of it
# are never NaN.
LOG_ZERO = -1e30


def reciprocal(x: Array) -> Array:
    return jnp.where(x > 0, 1 / jnp.where(x > 0, x, 1), 0)


@jax.custom_jvp
def safe_log(x: ArrayLike) -> Array:
    """log x, with `LOG_ZERO` at 0, for x below 1e307.

    JAX 0.10 takes a CPU's logarithms one at a time. This arithmetic is as exact, and is vectorised:
    x = m 2^e with m near 1, and log m = 2 atanh(s) for s = (m - 1) / (m + 1).
    """
    x = jnp.asarray(x, float)
    positive = jnp.where(x <= 0, 1, x)
    exponent = (lax.bitcast_convert_type(positive, np.int64) - np.sqrt(0.5).view(np.int64)) >> 52
    # A product, not more bit shifts, because higher derivatives can bypass the rule below.
    mantissa = positive * lax.bitcast_convert_type((1023 - exponent) << 52, float)
    s = (mantissa - 1) / (mantissa + 1)
    square = s * s
    series = square * (2 / 19) + 2 / 17
    for power in range(15, 0, -2):
        series = series * square + 2 / power
    return jnp.where(x <= 0, LOG_ZERO, exponent * np.log(2) + s * series)


safe_log.defjvps(lambda tangent, _, x: tangent * reciprocal(x))


# A logarithm costs many multiplications, so factors are multiplied in groups first.
# A group of this size underflows only if its factors average below 1e-38.
GROUP = 8


@jax.custom_jvp
def log_product(x: Array) -> Array:
    """The log of the product along the first axis, however long that is."""
    if len(x) <= GROUP:
        return safe_log(functools.reduce(operator.mul, x))
    padding = [(0, -len(x) % GROUP)] + [(0, 0)] * (x.ndim - 1)
    groups = jnp.pad(x, padding, constant_values=1).reshape(GROUP, -1, *x.shape[1:])
    return log_product(groups).sum(0)


log_product.defjvps(lambda tangent, _, x: (tangent * reciprocal(x)).sum(0))


def log_sum_exp(x: Array) -> Array:
    """log(sum(exp x)) along the first axis, for finite x."""
    top = lax.stop_gradient(x.max(0))
    return top + jnp.log(jnp.exp(x - top).sum(0))


def log1p_over(x: Array) -> Array:
    """log(1 + x) / x, smooth through x = 0."""
    small = jnp.abs(x) < 1e-3
    near, far = jnp.where(small, x, 0), jnp.where(small, 1, x)
    series = 1 - near * (1 / 2 - near * (1 / 3 - near * (1 / 4 - near * (1 / 5 - near / 6))))
    return jnp.where(small, series, jnp.log1p(far) / far)
