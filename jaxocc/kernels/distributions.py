"""Distributions of one visit's response.

An observation model may return any object with `log_prob(y)` and `sample(key)`, so numpyro's
distributions serve too. These also have `prob(y)`, which is faster, and they are exact, with
finite gradients, at probabilities of 0 and 1.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from jaxocc.kernels.logs import LOG_ZERO, log_product, safe_log


class Distribution(Protocol):
    def log_prob(self, y: Array) -> Array: ...

    def sample(self, key: Array) -> Any:
        """y, or a dict of "y" and any of the model's columns that are drawn along with it."""


class Discrete(ABC):
    """A distribution given by plain probabilities."""

    @abstractmethod
    def prob(self, y: Array) -> Array: ...

    @abstractmethod
    def sample(self, key: Array) -> Array: ...

    def log_prob(self, y: Array) -> Array:
        return safe_log(self.prob(y))


class Categorical(Discrete):
    """P(y = c) = probabilities[c], for c = 0, 1, ...; any other y has probability 0."""

    def __init__(self, *probabilities: ArrayLike) -> None:
        self.probabilities = probabilities

    def prob(self, y: Array) -> Array:
        chosen = jnp.zeros(())
        for category, probability in enumerate(self.probabilities):
            chosen = jnp.where(y == category, probability, chosen)
        return chosen

    def sample(self, key: Array) -> Array:
        below = jnp.cumsum(jnp.stack(jnp.broadcast_arrays(*self.probabilities)), axis=0)
        return (jax.random.uniform(key, below.shape[1:]) >= below[:-1]).sum(0)


class Bernoulli(Categorical):
    """P(y = 1) = p."""

    def __init__(self, p: ArrayLike) -> None:
        super().__init__(1 - jnp.asarray(p), p)


def log_prob_of_visits(distribution: Distribution, y: Array) -> Array:
    """The joint log probability of independent visits along y's first axis. NaN is no visit."""
    surveyed = ~jnp.isnan(y)
    if isinstance(distribution, Discrete):
        return log_product(jnp.where(surveyed, distribution.prob(jnp.where(surveyed, y, 0)), 1))
    # Fill with a value inside the support: masking afterwards would leave NaN gradients.
    filler = getattr(distribution, "mean", 0.0)
    if getattr(distribution, "is_discrete", False):
        filler = jnp.floor(filler)
    filled = jnp.where(surveyed, y, jax.lax.stop_gradient(filler))
    return jnp.where(surveyed, distribution.log_prob(filled), 0).sum(0)


class LabelledMixture:
    """Two normals, the second with probability `share`. `label` is 0 or 1 where it is known which
    gave the value, and NaN elsewhere; the density is then that of the value and its label."""

    def __init__(
        self, share: ArrayLike, means: tuple[Array, Array], sds: tuple[Array, Array], label: Array
    ) -> None:
        self.share, self.means, self.sds, self.label = jnp.asarray(share, float), means, sds, label

    def _normal(self, y: Array, part: int) -> Array:
        sd = self.sds[part]
        return -(((y - self.means[part]) / sd) ** 2) / 2 - jnp.log(sd * math.sqrt(2 * math.pi))

    def log_prob(self, y: Array) -> Array:
        first, second = (
            jnp.where(self.label == 1 - part, LOG_ZERO, safe_log(weight) + self._normal(y, part))
            for part, weight in enumerate((1 - self.share, self.share))
        )
        return jnp.logaddexp(first, second)

    def sample(self, key: Array) -> dict[str, Array]:
        part_key, value_key = jax.random.split(key)
        shape = jnp.broadcast_shapes(self.share.shape, self.means[0].shape)
        part = jax.random.uniform(part_key, shape) < self.share
        mean, sd = (jnp.where(part, pair[1], pair[0]) for pair in (self.means, self.sds))
        label = jnp.where(jnp.isnan(self.label), jnp.nan, part)
        return {"y": mean + sd * jax.random.normal(value_key, shape), "label": label}
