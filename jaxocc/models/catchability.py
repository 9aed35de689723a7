"""Models of the chance q of catching one fish in one pass, and of its variance s2 between samples.

s2 is a variance on the logit scale, as in equation 8 of Bayley and Peterson (2001).
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln

from jaxocc.data.catches import AREA, whole_numbers
from jaxocc.data.columns import refuse, require
from jaxocc.data.layout import Level
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError, Problem
from jaxocc.kernels.counts import beta_binomial_log_prob
from jaxocc.kernels.logs import log_sum_exp
from jaxocc.kernels.quadrature import normal_nodes
from jaxocc.models.component import Column, Component, Parameter, Spec, parameter
from jaxocc.models.model import Block, Model, Predictors
from jaxocc.models.priors import Poisson, as_catches

if TYPE_CHECKING:
    from jaxocc.models.likelihood import Likelihood


@dataclass(frozen=True)
class CatchTrials(Component, Model):
    """Trials with a known number of fish: caught ~ beta-binomial(known, q, s2).

    Fit it to a DataFrame with one row a trial, in which `caught` and `known` name the columns.
    The variance of a catch is about known q (1 - q) [1 + known s2 q (1 - q)].
    """

    q: Spec = parameter(start=0.3)
    s2: Spec = parameter("log", start=0.2, vanishes=0.0)
    caught: str = field(default="caught", kw_only=True)
    known: str = field(default="known", kw_only=True)

    level: ClassVar[Level] = "site"

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {"known": Column(0.0, name=self.known)}

    def structure(self) -> Self:
        return type(self)()

    def _beta(self, predictors: Predictors) -> tuple[Array, Array]:
        q = jax.nn.sigmoid(jnp.clip(predictors["q"], -100, 36))
        return q, jnp.exp(predictors["s2"]) * q * (1 - q)

    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        caught = jnp.nan_to_num(block.y)
        return beta_binomial_log_prob(caught, block.columns["known"], *self._beta(predictors))[0, 0]

    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        (q, spread), (first, second) = self._beta(predictors), jax.random.split(key)
        spread = jnp.maximum(spread, 1e-12)
        chance = jax.random.beta(first, q / spread, (1 - q) / spread)
        return {"y": jax.random.binomial(second, block.columns["known"], chance)}

    def view(self) -> Any:
        return "trials", self.caught, self.known

    def surveys(self, data: Any) -> Surveys:
        require(data, [self.caught, self.known])
        caught, known = whole_numbers(data[self.caught]), whole_numbers(data[self.known])
        refuse(data[self.caught], caught > known, "that is more than the known number of fish")
        frame = data.assign(_trial=np.arange(len(data)), _season=1)
        return Surveys.from_long(frame, self.caught, "_trial", "_season")

    def with_response(
        self, data: pd.DataFrame, y: np.ndarray, **hidden: np.ndarray
    ) -> pd.DataFrame:
        return data.assign(**{self.caught: y})

    def check(self, surveys: Surveys) -> None:
        pass


@dataclass(frozen=True)
class Removal(Component, Model):
    """Successive passes each catch a share q of the fish that remain.

    Without a `prior`, the likelihood is that of each catch's split over the passes, so nothing is
    assumed about abundance. With one, abundance and q are fitted together. All species are fitted
    at once, so formulas may use `species`. Give `s2` a formula to let q vary between samples.
    """

    q: Spec = parameter(start=0.4)
    s2: Spec = parameter("log", start=0.2, vanishes=0.0, default=0.0)
    prior: Poisson | None = None

    level: ClassVar[Level] = "site"

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        if not isinstance(self.prior, Poisson | None):
            raise InputError("prior must be a count model such as NegativeBinomial().")
        return (self.prior.parameters if self.prior else {}) | self._declared(Parameter, "spec")

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {"area": Column(1.0, name=AREA)}

    def replace(self, **changes: Any) -> Self:
        own = {name: changes.pop(name) for name in ("q", "s2", "prior") if name in changes}
        if changes and self.prior:
            own["prior"], changes = self.prior.replace(**changes), {}
        return super().replace(**own, **changes)

    def structure(self) -> Self:
        return type(self)(
            "~ 1", 0.0 if self.s2 == 0 else "~ 1", self.prior and self.prior.structure()
        )

    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        made, catches = ~jnp.isnan(block.y[:, 0]), jnp.nan_to_num(block.y[:, 0])
        total, passes = catches.sum(0), jnp.maximum(made.sum(0), 1)
        escapes = jnp.arange(len(catches)) @ catches

        nodes, log_weights = normal_nodes(1 if self.s2 == 0 else 141)
        logit = predictors["q"] + jnp.exp(predictors["s2"] / 2) * nodes[:, None]
        log_miss = log_sigmoid(-jnp.maximum(logit, -100))
        overall = -jnp.expm1(passes * log_miss)
        terms = (
            total * (log_miss + jnp.maximum(logit, -100) - jnp.log(overall)) + escapes * log_miss
        )
        if self.prior:
            terms += self.prior.log_prob(predictors, total, block.columns["area"][0, 0], overall)
        orders = gammaln(total + 1) - gammaln(catches + 1).sum(0)
        return jnp.where(made[0], orders + log_sum_exp(terms + log_weights[:, None]), 0)

    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        keys, made = jax.random.split(key, len(block.y) + 2), ~jnp.isnan(block.y)
        noise = jnp.exp(predictors["s2"] / 2) * jax.random.normal(keys[-1], predictors["q"].shape)
        q = jax.nn.sigmoid(predictors["q"] + noise)
        if self.prior:
            fish = self.prior.draw_abundance(predictors, block.columns["area"][0], keys[-2]) * 1.0
        else:  # the same total, all of which is caught by the last pass
            fish = jnp.nansum(block.y, 0)
        left, catches = fish, []
        for number in range(len(block.y)):
            to_come = jnp.maximum(made.sum(0) - number, 1)
            chance = q if self.prior else jnp.minimum(q / (1 - (1 - q) ** to_come), 1)
            catches.append(jax.random.binomial(keys[number], left, chance))
            left = left - catches[-1]
        hidden = {"true_state": jnp.broadcast_to(fish, block.y.shape)} if self.prior else {}
        return {"y": jnp.stack(catches)} | hidden

    def view(self) -> Any:
        return "removals", self.prior is None

    def surveys(self, data: Any) -> Surveys:
        catches = as_catches(data)
        surveys = catches.removals()
        if self.prior:
            return surveys
        informative = (catches.count > 0).repeat(len(surveys.y) // len(catches.count))
        return surveys.with_response(np.where(informative, surveys.y, np.nan))

    def with_response(self, data: Any, y: np.ndarray, **hidden: np.ndarray) -> Any:
        return data.with_response(np.where(np.isnan(y), data.by_pass.ravel(), y), **hidden)

    def check(self, surveys: Surveys) -> None:
        if self.prior:
            self.prior.check(surveys)

    def typical(self, selection: Selection) -> dict[str, float]:
        area = self.columns["area"].read(selection)
        return super().typical(selection) | {
            "mean": np.log((selection.y.sum() + 0.5) / area.sum() * 4)
        }

    def problems(self, likelihood: "Likelihood", theta: np.ndarray) -> list[Problem]:
        return (
            [] if likelihood.selection.y.any() else [Problem("Nothing was caught.", "undetected")]
        )
