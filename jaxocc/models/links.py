"""Link functions between a parameter and its linear predictor."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# The linear predictor of a parameter fixed at the end of its range. It is finite, so that it can
# be multiplied by zero, and the inverse links turn it into exactly 0 or 1.
EDGE = 1000.0


class Link(NamedTuple):
    name: str
    lower: float
    upper: float
    forward: Callable[[Any], Any]
    inverse: Callable[[Any], Any]
    slope: Callable[[Any], Any]  # of the inverse
    traced_forward: Callable[[jax.Array], jax.Array]
    traced_inverse: Callable[[jax.Array], jax.Array]

    def __reduce__(self) -> tuple[Callable, tuple[str]]:
        return _named, (self.name,)

    def __call__(self, value: Any) -> Any:
        with np.errstate(divide="ignore"):
            return np.nan_to_num(
                self.forward(np.asarray(value, float)), posinf=EDGE, neginf=-EDGE, nan=np.nan
            )


def _named(name: str) -> Link:
    return LINKS[name]


def _exp(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return np.exp(x)


def _logit(p: Any) -> Any:
    return np.log(p) - np.log1p(-p)


def _expit(x: Any) -> Any:
    return 1 / (1 + _exp(-x))


LOGIT = Link(
    "logit",
    0,
    1,
    _logit,
    _expit,
    lambda x: _expit(x) * _expit(-x),
    lambda p: jnp.log(p) - jnp.log1p(-p),
    jax.nn.sigmoid,
)
LOG = Link("log", 0, np.inf, np.log, _exp, _exp, jnp.log, jnp.exp)
IDENTITY = Link(
    "identity", -np.inf, np.inf, np.asarray, np.asarray, np.ones_like, jnp.asarray, jnp.asarray
)
LINKS = {link.name: link for link in (LOGIT, LOG, IDENTITY)}
