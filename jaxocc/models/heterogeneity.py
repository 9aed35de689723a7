"""Lasting differences between sites that no covariate explains."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import log_sigmoid

from jaxocc.data.layout import Level
from jaxocc.errors import InputError
from jaxocc.kernels.quadrature import normal_nodes
from jaxocc.models.component import Component, Family, Parameter, Spec, parameter
from jaxocc.models.links import IDENTITY, LOG, LOGIT
from jaxocc.models.model import Predictors

MOST_NODES = 4000  # for all of a site's effects together


class Factor(NamedTuple):
    """Values that a site's effect may take, along the one axis of each array."""

    log_weights: Array
    shifts: dict[str, Array]  # added to these linear predictors


@dataclass(frozen=True)
class Heterogeneity(Component, ABC):
    """Site effects on the link scale of the parameters `on`, the same in every season."""

    on: str | Sequence[str] = "p"

    level: ClassVar[Level] = "model"

    def __post_init__(self) -> None:
        names = (self.on,) if isinstance(self.on, str) else tuple(self.on)
        if len(set(names)) != len(names) or len(names) not in (1, 2):
            raise InputError("`on` must name one parameter or two, such as 'p' or ('p', 'fp').")
        object.__setattr__(self, "on", names[0] if len(names) == 1 else names)
        super().__post_init__()

    @property
    def targets(self) -> Sequence[str]:
        return (self.on,) if isinstance(self.on, str) else self.on

    @property
    @abstractmethod
    def breadth(self) -> int:
        """How many combinations of effects are summed over."""

    @abstractmethod
    def factors(self, predictors: Predictors, probe: Array) -> list[Factor]:
        """Independent effects. At `probe` = 1 any approximation is made another way, as a check."""

    @abstractmethod
    def draw(self, predictors: Predictors, key: Array, sites: int) -> dict[str, Array]:
        """Each site's shifts."""


@dataclass(frozen=True)
class LogitNormal(Heterogeneity):
    """Each site adds sigma u to the logit of a parameter, with u ~ Normal(0, 1).

    With two parameters, the second gets an independent effect with the standard deviation tau.
    A fit adds `nodes` until its integral is accurate.
    """

    sigma: Spec = parameter("log", start=1.0, vanishes=0.0)
    tau: Spec = parameter("log", start=1.0, vanishes=0.0)
    nodes: int | None = None

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        if len(self.targets) == 1 and self.tau != "~ 1":
            raise InputError("tau belongs to the second of two parameters. With one, use sigma.")
        if self.nodes is not None and not 3 <= self.nodes <= MOST_NODES ** (1 / len(self.targets)):
            raise InputError(f"nodes must be at least 3, and at most {MOST_NODES:,} in all.")
        return dict(list(self._declared(Parameter, "spec").items())[: len(self.targets)])

    @property
    def _count(self) -> int:
        return self.nodes or (49, 25)[len(self.targets) - 1]

    @property
    def breadth(self) -> int:
        return self._count ** len(self.targets)

    def finer(self) -> Self | None:
        count = 2 * self._count - 1
        return self.replace(nodes=count) if count ** len(self.targets) <= MOST_NODES else None

    def rougher(self) -> Self:
        return self.replace(nodes=min(self._count, 13))

    def factors(self, predictors: Predictors, probe: Array) -> list[Factor]:
        nodes = normal_nodes(self._count)[0]
        moved = nodes + probe * (nodes[1] - nodes[0]) / 2
        log_weights = jax.nn.log_softmax(-(moved**2) / 2)
        pairs = zip(self.targets, self.parameters, strict=True)
        return [Factor(log_weights, {name: _exp(predictors[size]) * moved}) for name, size in pairs]

    def draw(self, predictors: Predictors, key: Array, sites: int) -> dict[str, Array]:
        effects = jax.random.normal(key, (len(self.targets), sites))
        triples = zip(self.targets, self.parameters, effects, strict=True)
        return {name: _exp(predictors[size]) * effect for name, size, effect in triples}


@dataclass(frozen=True, init=False)
class Mixture(Family, Heterogeneity):
    """Each site belongs to one of several classes, numbered from the least detectable up.

    The formula of `on` describes class 1. Class c lies `shift<c>` above class c - 1 on the logit
    scale, and `share<c>` of the sites in class c - 1 or higher are in class c or higher. Shifts are
    positive, so classes cannot change places. A second parameter follows the same classes by
    `other<c>`, of either sign. Any of these can be fixed by keyword.
    """

    classes: int = 2

    def __init__(self, on: str | Sequence[str] = "p", classes: int = 2, **specs: Spec) -> None:
        if classes not in range(2, 11):
            raise InputError(f"classes must be a whole number from 2 to 10, not {classes!r}.")
        self._initialise(specs, on=on, classes=classes)

    def members(self) -> dict[str, Parameter]:
        members = {}
        for number in range(2, self.classes + 1):
            members[f"share{number}"] = Parameter(LOGIT, 0.5)
            members[f"shift{number}"] = Parameter(LOG, 1.5, vanishes=0.0)
            if len(self.targets) == 2:
                members[f"other{number}"] = Parameter(IDENTITY, 0.0)
        return members

    @property
    def breadth(self) -> int:
        return self.classes

    def factors(self, predictors: Predictors, probe: Any = None) -> list[Factor]:
        def each(stem: str) -> Array:
            return jnp.concatenate(
                [predictors[f"{stem}{number}"] for number in range(2, self.classes + 1)]
            )

        def running(steps: Array) -> Array:
            return jnp.pad(steps, (1, 0)) @ jnp.triu(jnp.ones((self.classes,) * 2))

        log_weights = running(log_sigmoid(each("share"))) + jnp.pad(
            log_sigmoid(-each("share")), (0, 1)
        )
        steps = [_exp(each("shift")), *(each("other") for _ in self.targets[1:])]
        return [Factor(log_weights, dict(zip(self.targets, map(running, steps), strict=True)))]

    def draw(self, predictors: Predictors, key: Array, sites: int) -> dict[str, Array]:
        (factor,) = self.factors(predictors)
        classes = jax.random.categorical(key, factor.log_weights, shape=(sites,))
        return {name: shifts[classes] for name, shifts in factor.shifts.items()}


def _exp(size: Array) -> Array:
    """Effects past 20 on the logit scale are all alike, and must not undo a fixed 0 or 1."""
    return jnp.exp(jnp.minimum(size, 3.0))
