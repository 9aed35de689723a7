"""What one visit reports, given the site's state."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.errors import InputError
from jaxocc.kernels.distributions import Bernoulli, Categorical, Distribution, LabelledMixture
from jaxocc.kernels.logs import safe_log
from jaxocc.models.component import Component, Family, Parameter, Spec, column, parameter
from jaxocc.models.links import LOGIT


def either(state: Any, occupied: Any, empty: Any) -> Any:
    """`jnp.where(state > 0, occupied, empty)`, which costs nothing when the state is a constant."""
    if isinstance(state, int):
        return occupied if state else empty
    return jnp.where(state > 0, occupied, empty)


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

    def typical(self, y: np.ndarray) -> dict[str, float]:
        """Starting values for any parameters whose size depends on the responses."""
        return {}


@dataclass(frozen=True)
class Detection(Observation):
    """y ~ Bernoulli(p) at an occupied site, and y = 0 at an empty one."""

    p: Spec = parameter()

    responses: ClassVar = (0, 1)

    def distribution(self, state: Array, p: Array) -> Distribution:
        return Bernoulli(either(state, p, 0))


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
        return Bernoulli(either(state, p, fp * (1 - error_free)))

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
        report, certain = either(state, p, fp), either(state, b, 0)
        return Categorical(1 - report, report * (1 - certain), report * certain)

    def is_certain(self, y: np.ndarray) -> np.ndarray:
        return y == 2


@dataclass(frozen=True)
class CheckedDetections(Observation):
    """A share b of the reports is checked: y = 1 unchecked, 2 found true, 3 found false.

    A visit gives a true report with probability p at an occupied site. Failing that, it gives a
    false one with probability fp, at any site, so a false report does not prove a site empty.
    Which reports are checked must not depend on whether they are true.
    """

    p: Spec = parameter()
    fp: Spec = parameter(start=0.05, vanishes=0.0)
    b: Spec = parameter()

    responses: ClassVar = (0, 1, 2, 3)
    rates: ClassVar = ("p", "fp")

    def distribution(self, state: Array, p: Array, fp: Array, b: Array) -> Distribution:
        true = either(state, p, 0)
        false = (1 - true) * fp
        return Categorical((1 - true) * (1 - fp), (true + false) * (1 - b), true * b, false * b)

    def is_certain(self, y: np.ndarray) -> np.ndarray:
        return y == 2


@dataclass(frozen=True, init=False)
class CallingIndex(Family, Observation):
    """y = 0 is silence, and 1 to `classes` are ever stronger calls.

    An occupied site is reported with probability p, and an empty one with probability fp. A report
    from an occupied site that reaches class c - 1 reaches class c with probability `b<c>`. For a
    false report that chance is multiplied by `damping<c>`, which is below 1: errors are weak calls.
    Classes from `certain` up are never false; by default that is the top one, and `certain=0`
    trusts none. `b2`, `damping2` and so on take formulas or fixed values by keyword.
    """

    p: Spec = parameter()
    fp: Spec = parameter(start=0.05, vanishes=0.0)
    classes: int = 3
    certain: int = 3

    rates: ClassVar = ("p", "fp")

    def __init__(
        self,
        p: Spec = "~ 1",
        fp: Spec = "~ 1",
        classes: int = 3,
        certain: int | None = None,
        **specs: Spec,
    ) -> None:
        certain = classes if certain is None else certain
        if classes not in range(2, 21) or certain not in (0, *range(2, classes + 1)):
            raise InputError("classes must be from 2 to 20, and certain from 2 to classes, or 0.")
        self._initialise(specs, p=p, fp=fp, classes=classes, certain=certain)

    @property
    def responses(self) -> tuple[int, ...]:  # type: ignore[override]
        return tuple(range(self.classes + 1))

    def members(self) -> dict[str, Parameter]:
        doubtful = range(2, self.certain or self.classes + 1)
        return {f"b{number}": Parameter(LOGIT, 0.6) for number in range(2, self.classes + 1)} | {
            f"damping{number}": Parameter(LOGIT, 0.3, vanishes=0.0) for number in doubtful
        }

    def distribution(self, state: Array, p: Array, fp: Array, **steps: Array) -> Distribution:
        reached = either(state, p, fp)
        chances = [1 - reached]
        for number in range(2, self.classes + 1):
            onward = steps[f"b{number}"] * either(state, 1, steps.get(f"damping{number}", 0))
            chances.append(reached * (1 - onward))
            reached = reached * onward
        return Categorical(*chances, reached)

    def is_certain(self, y: np.ndarray) -> np.ndarray:
        return y >= (self.certain or np.inf)


@dataclass(frozen=True)
class IndividualDetection(Observation):
    """Each of the N animals at a site is detected with probability r (Royle and Nichols 2003)."""

    r: Spec = parameter(start=0.3)

    responses: ClassVar = (0, 1)

    def distribution(self, state: Array, r: Array) -> Distribution:
        log_missed = state * safe_log(1 - r)
        return Categorical(jnp.exp(log_missed), -jnp.expm1(log_missed))


@dataclass(frozen=True)
class Scores(Observation):
    """y is a classifier's score for one clip, best on a logit scale.

    A clip holds a call with probability p at an occupied site, and never at an empty one. Scores
    are Normal(noise, noise_sd) without a call and Normal(noise + gap, call_sd) with one; gap is
    positive. `label` names a column that is 1 or 0 where someone listened, and else blank. The
    clips to label may be chosen by their scores.
    """

    p: Spec = parameter(start=0.3)
    noise: Spec = parameter("identity")
    gap: Spec = parameter("log")
    noise_sd: Spec = parameter("log")
    call_sd: Spec = parameter("log")
    label: str | None = column(math.nan, values=(0, 1))

    def distribution(
        self,
        state: Array,
        p: Array,
        noise: Array,
        gap: Array,
        noise_sd: Array,
        call_sd: Array,
        label: Array,
    ) -> Distribution:
        return LabelledMixture(
            either(state, p, 0), (noise, noise + gap), (noise_sd, call_sd), label
        )

    def is_certain(self, y: np.ndarray, label: np.ndarray) -> np.ndarray:
        return label == 1

    def typical(self, y: np.ndarray) -> dict[str, float]:
        low, high = np.quantile(y, [0.35, 0.97])
        spread = 0.7 * y.std() or 1.0
        return {"noise": low, "gap": max(high - low, spread), "noise_sd": spread, "call_sd": spread}
