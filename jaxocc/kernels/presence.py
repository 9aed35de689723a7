"""The probability that a species is present after a zero catch (Bayley and Peterson 2001).

Abundance N is negative binomial, and n fish are all missed with probability (1 - q)^groups(n),
where groups(n) = n / (1 + n s2 q (1 - q)) is their equation 8. The posterior odds of presence are

    R = sum over n >= 1 of P(N = n) / P(N = 0) * (1 - q)^groups(n).

With s2 = 0 this has a closed form. Otherwise the first terms are added and the rest integrated,
at a cost that does not depend on the parameters.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from jaxocc.errors import InputError
from jaxocc.kernels.counts import log_odds_against_zero, log_prob_zero
from jaxocc.kernels.logs import log1p_over

CUT = 31.5  # terms below it are added, terms above it integrated
DEPTH = 36.0  # the integral leaves out whatever lies this far below its peak, in logs
NODES = 40  # for each of the four pieces of the integral
BATCH = 512  # points evaluated at once, which bounds memory

DOMAIN: dict[str, tuple[str, Callable]] = {
    "mean": ("finite and at least 0", lambda x: (x >= 0) & (x < math.inf)),
    "k": ("above 0", lambda x: x > 0),
    "q": ("between 0 and 1", lambda x: (x >= 0) & (x <= 1)),
    "s2": ("finite and at least 0", lambda x: (x >= 0) & (x < math.inf)),
    "n": ("at least 0", lambda x: x >= 0),
    "p": ("between 0 and 1", lambda x: (x >= 0) & (x <= 1)),
}


def checked(**arguments: ArrayLike) -> list[Array]:
    """Arguments as float arrays. Values out of range raise, or become NaN if they are traced."""
    arrays = []
    for name, value in arguments.items():
        rule, holds = DOMAIN[name]
        if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
            value = jnp.asarray(value, float)
            arrays.append(jnp.where(holds(value), value, jnp.nan))
            continue
        value = np.asarray(value, float)
        if len(bad := np.argwhere(~holds(value))):
            position = f" at position {', '.join(map(str, bad[0]))}" if value.ndim else ""
            raise InputError(f"{name} must be {rule}, but is {value[tuple(bad[0])]}{position}.")
        arrays.append(jax.device_put(value))
    return arrays


def presence_probability(mean: ArrayLike, k: ArrayLike, q: ArrayLike, s2: ArrayLike = 0.0) -> Array:
    """P(present | zero catch). Arguments broadcast.

    `mean` and `k` describe abundance in the area fished (variance mean + mean^2 / k; k may be
    infinite), `q` is the chance of catching one fish, and `s2` its extra-binomial variance.

    >>> round(float(presence_probability(mean=100, k=0.239, q=0.21)), 3)
    0.31
    """
    return jax.nn.sigmoid(presence_log_odds(mean, k, q, s2))


def presence_log_odds(mean: ArrayLike, k: ArrayLike, q: ArrayLike, s2: ArrayLike = 0.0) -> Array:
    """The log odds of `presence_probability`, which keep their digits where that rounds to 1."""
    independent = not isinstance(s2, jax.core.Tracer | list | tuple) and not np.any(np.asarray(s2))
    return unchecked_log_odds(*checked(mean=mean, k=k, q=q, s2=s2), independent=independent)


def catch_probability(n: ArrayLike, q: ArrayLike, s2: ArrayLike = 0.0) -> Array:
    """The chance of catching any of n fish: equation 1, or one minus equation 8."""
    n, q, s2 = checked(n=n, q=q, s2=s2)
    groups = n / (1 + n * s2 * q * (1 - q))
    sure = q == 1
    return jnp.where(sure, jnp.sign(n), -jnp.expm1(groups * jnp.log1p(-jnp.where(sure, 0, q))))


@functools.partial(jax.jit, static_argnames="independent")
def unchecked_log_odds(mean: Any, k: Any, q: Any, s2: Any, independent: bool) -> Array:
    mean, k, q, s2 = jnp.broadcast_arrays(mean, k, q, s2)
    absent = ((mean == 0) | (q == 1)) & ~jnp.isnan(mean + k + q + s2)
    mean, alpha, q = jnp.where(absent, 1, mean), 1 / k, jnp.where(absent, 0.5, q)
    if independent or mean.size == 0:
        # After a zero catch, N is negative binomial again, with this mean.
        exponent = -log_prob_zero(mean * (1 - q) / (1 + mean * q * alpha), alpha)
        log_odds = exponent + jnp.log(-jnp.expm1(-exponent))
    else:
        points = jnp.stack([mean, alpha, q, s2], -1).reshape(-1, 4)
        size = min(BATCH, len(points))
        batches = jnp.pad(points, [(0, -len(points) % size), (0, 0)], mode="edge")
        sums = lax.map(jax.checkpoint(_grouped), batches.reshape(-1, size, 4))
        log_odds = sums.ravel()[: mean.size].reshape(mean.shape)
    return jnp.where(absent, -jnp.inf, log_odds)


def _grouped(points: Array) -> Array:
    """log R for rows of (mean, alpha, q, s2)."""
    mean, alpha, q, s2 = points.T
    rate, crowding = -jnp.log1p(-q), s2 * q * (1 - q)

    def log_term(n: Array) -> Array:
        return log_odds_against_zero(n, mean, alpha) - rate * n / (1 + crowding * n)

    start, end = _pieces(*lax.stop_gradient((mean, alpha, rate, crowding)))
    nodes, node_weights = np.polynomial.legendre.leggauss(NODES)
    half = (end - start) / 2
    tail = jnp.exp(start + half * (1 + nodes[:, None, None]))
    tail_weights = tail * half * node_weights[:, None, None]

    def with_head(head: np.ndarray, rest: Array) -> Array:
        rows = jnp.broadcast_to(head[:, None], (len(head), len(mean)))
        return jnp.concatenate([rows, rest.reshape(-1, len(mean))])

    head, head_weights = _head()
    terms = log_term(with_head(head, tail))
    top = lax.stop_gradient(terms.max(0))
    return top + jnp.log((with_head(head_weights, tail_weights) * jnp.exp(terms - top)).sum(0))


def _head() -> tuple[np.ndarray, np.ndarray]:
    """The terms that are added, weighted so that adding the integral from `CUT` gives the sum.

    By Euler and Maclaurin, sum minus integral is -B_{m+1}(1/2) / (m + 1) for (n - CUT)^m with m
    odd. Corrections to the six terms on each side of the cut make that exact up to m = 12.
    """
    powers = np.arange(1, 12, 2)
    bernoulli = np.array([1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730])
    distances = np.arange(6) + 0.5
    gaps = (1 - 2.0**-powers) * bernoulli / (powers + 1)
    correction = np.linalg.solve(2 * distances ** powers[:, None], gaps)
    weights = np.concatenate([np.ones(int(CUT) - 6), 1 - correction[::-1], correction])
    return np.arange(1.0, len(weights) + 1), weights


def _pieces(mean: Array, alpha: Array, rate: Array, crowding: Array) -> tuple[Array, Array]:
    """Four intervals of log n that hold the integral: one on each side of its two peaks.

    Missing a few fish and missing a large school can each explain a zero catch, and with large k
    both peaks are narrow. Where there is one peak, the middle intervals shrink to nothing.
    """
    inverse_mean = 1 / mean

    def toward_peak(_: int, n: Array) -> Array:
        # A monotone fixed-point map for the zero of the integrand's slope.
        loss = jnp.expm1(rate / (1 + crowding * n) ** 2)
        return jnp.maximum(1 / (inverse_mean * (1 + loss) + alpha * loss), CUT)

    def height(u: Array) -> Array:
        # The log integrand, up to a constant and Stirling's small corrections.
        n = jnp.exp(u)
        log_ratio = jnp.log1p(jnp.maximum((mean / n - 1) / (1 + mean * alpha), -1 + 1e-15))
        spread = n * alpha
        slope = log_ratio + log1p_over(spread) - rate / (1 + crowding * n)
        return n * slope + (u - jnp.log1p(spread)) / 2

    guesses = jnp.stack([jnp.full_like(mean, CUT), mean + CUT])
    low, high = jnp.log(lax.fori_loop(0, 48, toward_peak, guesses))
    peaks = jnp.stack([low, low, high, high])
    floor = height(peaks).max(0) - DEPTH
    reach = mean + CUT + 12 * jnp.sqrt(mean * (1 + mean * alpha)) + 45 * (1 + mean * alpha)
    middle = (low + high) / 2
    limits = jnp.stack([jnp.full_like(mean, math.log(CUT)), middle, middle, jnp.log(reach)])

    def trim(_: int, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        # Bisect the log of the distance from the peak, so that narrow peaks cost no more.
        near, far = bracket
        halfway = jnp.sqrt(near * far)
        inside = height(peaks + halfway * (limits - peaks)) > floor
        return jnp.where(inside, halfway, near), jnp.where(inside, far, halfway)

    whole = jnp.ones_like(peaks)
    share = lax.fori_loop(0, 9, trim, (1e-9 * whole, whole))[1]
    ends = peaks + jnp.where(height(limits) > floor, 1, share) * (limits - peaks)
    return jnp.minimum(peaks, ends), jnp.maximum(peaks, ends)
