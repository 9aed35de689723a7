"""How a site's hidden state arises and changes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.layout import Level
from jaxocc.errors import InputError, Problem
from jaxocc.kernels import draw_states
from jaxocc.kernels.logs import safe_log
from jaxocc.models.component import Component, Spec, parameter
from jaxocc.models.links import LOGIT
from jaxocc.models.model import Predictors

if TYPE_CHECKING:
    from jaxocc.models.likelihood import Likelihood

MOST_ANIMALS = 640


@dataclass(frozen=True)
class State(Component, ABC):
    """A Markov chain on the states 0, 1, ..., of which 0 is an empty site."""

    level: ClassVar[Level] = "site"
    is_dynamic: ClassVar[bool] = False
    empty: ClassVar[dict[str, float]] = {}  # the values at which no site is ever occupied
    full: ClassVar[dict[str, float]] = {}  # and those at which every site always is

    @property
    def size(self) -> int:
        """The number of states."""
        return 2

    @abstractmethod
    def initial(self, *args: Any, **values: Any) -> Array:
        """P(first state), shaped (states, sites). Parameters arrive by name."""

    def transition(self, *args: Any, **values: Any) -> Array:
        """P(next state | state), shaped (seasons - 1, states, next states, sites)."""
        return jnp.zeros((0, 1, 1, 1))

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        """The predictors once occupied and empty change places in the marked sites and seasons."""
        return {}

    def kept(self, probe: Array) -> Any:
        """Which states count. At `probe` = 1, a truncated range is cut shorter, as a check."""
        return 1

    def draw(self, key: Array, seasons: int, *args: Any, **values: Any) -> Array:
        """Simulated states, shaped (seasons, sites)."""
        initial = self.initial(**values)
        return draw_states(
            key, initial, self.transition(**values), jnp.zeros((seasons, *initial.shape))
        )

    def problems(self, likelihood: "Likelihood", theta: np.ndarray) -> list[Problem]:
        return []


def _moves(gamma: Array, epsilon: Array) -> Array:
    leave = jnp.stack([gamma, epsilon], axis=1)[:, :, None]
    return jnp.where(jnp.eye(2, dtype=bool)[:, :, None], 1 - leave, leave)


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
        return _moves(gamma, epsilon)

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        before, after = swapped[:, :-1].ravel(), swapped[:, 1:].ravel()
        gamma, epsilon, sign = predictors["gamma"], predictors["epsilon"], 1 - 2 * (before != after)
        return super().swap(swapped, predictors) | {
            "gamma": sign * np.where(before, epsilon, gamma),
            "epsilon": sign * np.where(before, gamma, epsilon),
        }


@dataclass(frozen=True)
class SeasonalOccupancy(State):
    """`Dynamic`, described by each season's occupancy psi and by extinction epsilon.

    Colonisation follows as (psi' - psi (1 - epsilon)) / (1 - psi), which must lie between 0 and 1.
    So psi can have a trend of its own, as in psi="~ season".
    """

    psi: Spec = parameter(level="season")
    epsilon: Spec = parameter(start=0.2, level="transition", vanishes=0.0)

    is_dynamic: ClassVar = True
    empty: ClassVar = {"psi": 0.0, "epsilon": 0.0}
    full: ClassVar = {"psi": 1.0, "epsilon": 0.0}

    def initial(self, psi: Array, epsilon: Array) -> Array:
        return _either(psi[0])

    @staticmethod
    def colonisation(psi: Any, epsilon: Any) -> Any:
        return (psi[1:] - psi[:-1] * (1 - epsilon)) / (1 - psi[:-1] + 1e-15)

    def transition(self, psi: Array, epsilon: Array) -> Array:
        # A smooth clamp with a steep penalty for leaving the range keeps the optimum differentiable.
        implied = self.colonisation(psi, epsilon)
        gamma = jnp.clip((1 + jnp.hypot(implied, 1e-5) - jnp.hypot(implied - 1, 1e-5)) / 2, 0, 1)
        penalty = 1 / (1 + 1e4 * (implied - gamma) ** 2)
        return _moves(gamma, epsilon) * penalty[:, None, None]

    def swap(self, swapped: np.ndarray, predictors: Predictors) -> Predictors:
        return {"psi": np.where(swapped.ravel(), -1, 1) * predictors["psi"]}

    def problems(self, likelihood: "Likelihood", theta: np.ndarray) -> list[Problem]:
        values, sites = likelihood.values(theta), len(likelihood.selection.sites)
        gamma = self.colonisation(
            *(LOGIT.inverse(values[name]).reshape(sites, -1).T for name in self.parameters)
        )
        if np.abs(gamma - 0.5).max() < 0.5 - 1e-3:
            return []
        text = "The colonisation that psi and epsilon imply is at 0 or 1, and the limits take that as known."
        return [Problem(text, "boundary", "gamma")]


@dataclass(frozen=True)
class Abundance(State):
    """One season: N ~ Poisson(mean). The sum over N stops at `most`, which a fit raises until the
    rest no longer matters."""

    mean: Spec = parameter("log", start=1.0)
    most: int = 39

    empty: ClassVar = {"mean": 0.0}

    @property
    def size(self) -> int:
        if self.most not in range(3, MOST_ANIMALS):
            raise InputError(f"most must be a whole number from 3 to {MOST_ANIMALS - 1}.")
        return self.most + 1

    def finer(self) -> Self | None:
        return self.replace(most=4 * self.size - 1) if 4 * self.size <= MOST_ANIMALS else None

    def kept(self, probe: Array) -> Array:
        return 1 - probe * (jnp.arange(self.size) > 0.75 * self.most)[:, None]

    def initial(self, mean: Array) -> Array:
        log_factorials = np.cumsum(np.log(np.maximum(np.arange(self.size), 1)))[:, None]
        return jnp.exp(jnp.arange(self.size)[:, None] * safe_log(mean) - mean - log_factorials)

    def draw(self, key: Array, seasons: int, mean: Array) -> Array:
        return jax.random.poisson(key, mean)[None]
