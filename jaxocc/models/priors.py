"""Count regressions for abundance, which serve as the prior of presence.

Fish per unit of area have the mean `mean`, and a sample catches each with a known chance q. By
default the likelihood is that of the catch itself, whose mean is q x area x `mean`.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid

from jaxocc.data.catches import AREA, CATCHABILITY, Catches, over_passes
from jaxocc.data.layout import Level
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError, Problem
from jaxocc.kernels.counts import draw_positive, log_odds_of_count, log_prob_zero
from jaxocc.kernels.logs import safe_log
from jaxocc.kernels.presence import unchecked_log_odds
from jaxocc.models.component import Column, Component, Spec, parameter
from jaxocc.models.model import Block, Model, Predictors

if TYPE_CHECKING:
    from jaxocc.models.likelihood import Likelihood


def as_catches(data: Any) -> Catches:
    if not isinstance(data, Catches):
        raise InputError(
            f"Expected Catches, but got {type(data).__name__}. "
            "Build them with Catches.from_long or Catches.from_wide."
        )
    return data


@dataclass(frozen=True)
class Poisson(Component, Model):
    """N ~ Poisson(area x mean).

    The other priors extend this one. Each is a negative binomial whose zero is given another mass.
    `expand_to` fits catch / q per that area instead, as Bayley and Peterson did per 1,000 m2. That
    biases k and the probability of presence downward, so use it only to compare.
    """

    mean: Spec = parameter("log", start=1.0)
    expand_to: float | None = field(default=None, kw_only=True)

    level: ClassVar[Level] = "site"

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {"area": Column(1.0, name=AREA), "q": Column(0.5, name=CATCHABILITY)}

    def abundance(self, predictors: Predictors, area: Array) -> tuple[Array, Array]:
        """The mean of the negative binomial in this area, and its 1 / k."""
        alpha = jnp.exp(-jnp.maximum(predictors.get("k", math.inf), -30))
        return area * jnp.exp(jnp.clip(predictors["mean"], -150, 150)), alpha

    def masses(self, predictors: Predictors, log_zero: Array) -> tuple[Array, Array]:
        """log P(N = 0), and the log of the factor on every other N, given the plain log P(N = 0)."""
        return log_zero, jnp.zeros_like(log_zero)

    def log_prob(self, predictors: Predictors, catch: Array, area: Array, q: Array) -> Array:
        mean, alpha = self.abundance(predictors, area)
        none_caught = log_prob_zero(mean * q, alpha)
        plain = none_caught + log_odds_of_count(catch, mean * q, alpha)
        if "psi" not in predictors:
            return plain
        empty = log_prob_zero(mean, alpha)
        absent, factor = self.masses(predictors, empty)
        missed = factor + none_caught + safe_log(-jnp.expm1(empty - none_caught))
        return jnp.where(catch > 0, factor + plain, jnp.logaddexp(absent, missed))

    def expected_catch(self, predictors: Predictors, area: Array, q: Array) -> Array:
        mean, alpha = self.abundance(predictors, area)
        return q * mean * jnp.exp(self.masses(predictors, log_prob_zero(mean, alpha))[1])

    def presence(
        self,
        predictors: Predictors,
        catch: Array,
        area: Array,
        q: Array,
        s2: Array | None,
        target: Array | None,
    ) -> Array:
        """P(a fish is in the target area | catch). The smaller of the two areas lies in the other.

        `s2=None` is independent capture, and `target=None` the area fished.
        """
        mean, alpha = self.abundance(predictors, area)
        empty = log_prob_zero(mean, alpha)
        absent, factor = self.masses(predictors, empty)
        tilt = factor + empty - absent

        def log_odds(expected: Array) -> Array:
            return unchecked_log_odds(expected, 1 / alpha, q, 0.0 if s2 is None else s2, s2 is None)

        anywhere = log_odds(mean)
        fished = jax.nn.sigmoid(tilt + anywhere)
        if target is None:
            return jnp.where(catch > 0, 1, fished)
        share = jnp.minimum(target / area, 1)
        only_outside = log_odds(mean * (1 - share) / (1 + alpha * mean * share))
        inside = jnp.where(fished > 0, -fished * jnp.expm1(only_outside - anywhere), 0)
        beyond = -jnp.expm1(log_prob_zero(mean * jnp.maximum(target / area, 1), alpha) - empty)
        # After a catch, the fish left are negative binomial too, if capture is independent.
        left = mean * (1 - q) * share * (1 + alpha * catch) / (1 + alpha * mean * q)
        none_inside = (1 - share) ** catch * jnp.exp(
            log_prob_zero(left, alpha / (1 + alpha * catch))
        )
        unfished = jnp.where(beyond > 0, (1 - fished) * jnp.exp(tilt) * beyond, 0)
        return jnp.where(catch > 0, 1 - none_inside, inside + unfished)

    def draw_abundance(self, predictors: Predictors, area: Array, key: Array) -> Array:
        mean, alpha = self.abundance(predictors, area)
        absent, _ = self.masses(predictors, log_prob_zero(mean, alpha))
        first, second = jax.random.split(key)
        return jnp.where(
            jax.random.uniform(first, mean.shape) < jnp.exp(absent),
            0,
            draw_positive(second, mean, alpha),
        )

    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        made = ~jnp.isnan(block.y)
        terms = self.log_prob(predictors, jnp.where(made, block.y, 0), **block.columns)
        return jnp.where(made, terms, 0)[0, 0]

    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        first, second = jax.random.split(key)
        fish = self.draw_abundance(predictors, block.columns["area"], first)
        return {"y": jax.random.binomial(second, fish, block.columns["q"]), "true_state": fish}

    def structure(self) -> Any:
        return self.replace(**dict.fromkeys(self.parameters, "~ 1"))

    def view(self) -> Any:
        return "catches", self.expand_to

    def surveys(self, data: Any) -> Surveys:
        catches = as_catches(data)
        if self.expand_to is None:
            return catches.totals()
        if not self.expand_to > 0:
            raise InputError(f"expand_to must be an area above 0, but is {self.expand_to}.")
        ones = np.ones(len(catches.frame))
        expanded = (
            catches.count / over_passes(catches.q, catches.passes) * self.expand_to / catches.area
        )
        return replace(
            catches, count=expanded, area=self.expand_to * ones, q=catches.q * 0 + 1
        ).totals()

    def check(self, surveys: Surveys) -> None:
        for name in {"mean", "k"} & {
            name for name, each in self.parameters.items() if each.spec == 0
        }:
            raise InputError(f"{name} must be above 0.")

    def typical(self, selection: Selection) -> dict[str, float]:
        area, q = (each.read(selection) for each in self.columns.values())
        return super().typical(selection) | {
            "mean": math.log((selection.y.sum() + 0.5) / (area @ q))
        }

    def problems(self, likelihood: "Likelihood", theta: np.ndarray) -> list[Problem]:
        caught = np.count_nonzero(likelihood.selection.y)
        if caught > likelihood.size:
            return []
        if not caught:
            return [
                Problem(
                    "The species was never caught, so its abundance is estimated as 0.",
                    "undetected",
                )
            ]
        text = f"Caught in {caught} of the samples: too few for {likelihood.size} coefficients."
        return [Problem(text, "sparse")]


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """N has the mean m = area x mean and the variance m + m^2 / k."""

    k: Spec = parameter("log", start=0.5, vanishes=math.inf)


@dataclass(frozen=True)
class ZeroInflated(NegativeBinomial):
    """A sample is suitable with probability psi, and then N is negative binomial; else N = 0.

    `k=math.inf` gives the zero-inflated Poisson.
    """

    psi: Spec = parameter(start=0.7, vanishes=1.0)

    def masses(self, predictors: Predictors, log_zero: Array) -> tuple[Array, Array]:
        suitable = log_sigmoid(predictors["psi"]) + jnp.zeros_like(log_zero)
        return jnp.logaddexp(log_sigmoid(-predictors["psi"]), suitable + log_zero), suitable


@dataclass(frozen=True)
class TwoPart(NegativeBinomial):
    """The area fished holds the species with probability psi, and then N is a negative binomial
    without its zero. This is the conditional model that Bayley and Peterson propose."""

    psi: Spec = parameter()

    def masses(self, predictors: Predictors, log_zero: Array) -> tuple[Array, Array]:
        absent = log_sigmoid(-predictors["psi"]) + jnp.zeros_like(log_zero)
        return absent, log_sigmoid(predictors["psi"]) - jnp.log(-jnp.expm1(log_zero))
