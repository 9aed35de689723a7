"""How a site's hidden state arises and changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.layout import Level
from jaxocc.models.component import Component, Spec, parameter
from jaxocc.models.model import Predictors


@dataclass(frozen=True)
class State(Component, ABC):
    """A Markov chain on the states 0, 1, ..., of which 0 is an empty site."""

    level: ClassVar[Level] = "site"
    is_dynamic: ClassVar[bool] = False
    empty: ClassVar[dict[str, float]] = {}  # the values at which no site is ever occupied
    full: ClassVar[dict[str, float]] = {}  # and those at which every site always is

    @abstractmethod
    def initial(self, *args: Any, **values: Any) -> Array:
        """P(first state), shaped (states, sites). Parameters arrive by name."""

    def transition(self, *args: Any, **values: Any) -> Array:
        """P(next state | state), shaped (seasons - 1, states, next states, sites)."""
        return jnp.zeros((0, 1, 1, 1))

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        """The predictors once occupied and empty change places in the marked sites and seasons."""
        return {}


def _either(chance: Array) -> Array:
    return jnp.where(jnp.arange(2)[:, None] == 1, chance, 1 - chance)


@dataclass(frozen=True)
class Static(State):
    """One season: z ~ Bernoulli(psi)."""

    psi: Spec = parameter()

    empty: ClassVar = {"psi": 0.0}
    full: ClassVar = {"psi": 1.0}

    def initial(self, psi: Array, **_: Array) -> Array:
        return _either(psi)

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        return {"psi": np.where(swapped[:, 0], -1, 1) * predictors["psi"]}


@dataclass(frozen=True)
class Dynamic(Static):
    """Several seasons: z_1 ~ Bernoulli(psi), then colonisation gamma and extinction epsilon.

    The transition from season t to t + 1 takes the covariates of season t.
    """

    gamma: Spec = parameter(start=0.2, level="transition", vanishes=0.0)
    epsilon: Spec = parameter(start=0.2, level="transition", vanishes=0.0)

    is_dynamic: ClassVar = True
    empty: ClassVar = {"psi": 0.0, "gamma": 0.0, "epsilon": 0.0}
    full: ClassVar = {"psi": 1.0, "gamma": 0.0, "epsilon": 0.0}

    def transition(self, gamma: Array, epsilon: Array, **_: Array) -> Array:
        leave = jnp.stack([gamma, epsilon], axis=1)[:, :, None]
        return jnp.where(jnp.eye(2, dtype=bool)[:, :, None], 1 - leave, leave)

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        before, after = swapped[:, :-1].ravel(), swapped[:, 1:].ravel()
        gamma, epsilon, sign = predictors["gamma"], predictors["epsilon"], 1 - 2 * (before != after)
        return super().swap(swapped, predictors) | {
            "gamma": sign * np.where(before, epsilon, gamma),
            "epsilon": sign * np.where(before, gamma, epsilon),
        }
