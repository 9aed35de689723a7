"""What one visit reports, given the site's state."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.kernels.distributions import Bernoulli, Categorical, Distribution
from jaxocc.models.component import Component, Spec, column, parameter


@dataclass(frozen=True)
class Observation(Component, ABC):
    """The contract of an observation model: its parameters, and the distribution of one visit.

    `responses` lists the values that y may take, or is None to allow any number. `rates` names
    the parameters for a report at an occupied and at an empty site, if the model has both.
    """

    responses: ClassVar[tuple[int, ...] | None] = None
    rates: ClassVar[tuple[str, str] | None] = None

    @abstractmethod
    def distribution(self, state: Array, *args: Any, **values: Any) -> Distribution:
        """The distribution of y. `state` is 0 at an empty site; the fields arrive by name."""

    def is_certain(self, y: np.ndarray, *args: Any, **columns: Any) -> np.ndarray:
        """Which responses could not have come from an empty site. Columns arrive by name."""
        return np.zeros(len(y), bool)


@dataclass(frozen=True)
class Detection(Observation):
    """y ~ Bernoulli(p) at an occupied site, and y = 0 at an empty one."""

    p: Spec = parameter()

    responses: ClassVar = (0, 1)

    def distribution(self, state: Array, p: Array) -> Distribution:
        return Bernoulli(jnp.where(state > 0, p, 0))


@dataclass(frozen=True)
class FalsePositives(Observation):
    """y ~ Bernoulli(p) at an occupied site, and Bernoulli(fp) at an empty one.

    `error_free` names a true/false column of the visits that cannot give a false positive.
    Without a detection on such a visit, only the assumption p > fp identifies the model.
    """

    p: Spec = parameter()
    fp: Spec = parameter(start=0.05, vanishes=0.0)
    error_free: str | None = column(values=(0, 1))

    responses: ClassVar = (0, 1)
    rates: ClassVar = ("p", "fp")

    def distribution(self, state: Array, p: Array, fp: Array, error_free: Array) -> Distribution:
        return Bernoulli(jnp.where(state > 0, p, fp * (1 - error_free)))

    def is_certain(self, y: np.ndarray, error_free: np.ndarray) -> np.ndarray:
        return y * error_free == 1


@dataclass(frozen=True)
class ConfirmedDetections(Observation):
    """y = 1 is an uncertain report and y = 2 a certain one.

    An occupied site is reported with probability p, and a share b of those reports are certain.
    An empty site is reported with probability fp, and never with certainty.
    """

    p: Spec = parameter()
    fp: Spec = parameter(start=0.05, vanishes=0.0)
    b: Spec = parameter()

    responses: ClassVar = (0, 1, 2)
    rates: ClassVar = ("p", "fp")

    def distribution(self, state: Array, p: Array, fp: Array, b: Array) -> Distribution:
        report, certain = jnp.where(state > 0, p, fp), jnp.where(state > 0, b, 0)
        return Categorical(1 - report, report * (1 - certain), report * certain)

    def is_certain(self, y: np.ndarray) -> np.ndarray:
        return y == 2
