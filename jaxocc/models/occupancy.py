"""Occupancy models: a state process seen through an observation model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.columns import listing, no_such
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError, Problem
from jaxocc.kernels import draw_states, forward, log_prob_of_visits, smooth
from jaxocc.kernels.distributions import Distribution
from jaxocc.models.component import Column, Component, Parameter
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Block, Model, Predictors
from jaxocc.models.observations import Observation
from jaxocc.models.states import State

SPARSE = 0.1  # reports on a smaller share of visits than this might all be errors
REVERSED = 1e6  # the likelihood given up to avoid labels that are the wrong way round overall


@dataclass(frozen=True)
class Occupancy(Model):
    """A site's likelihood is the sum, over all paths of its hidden state, of P(path, visits).

    >>> import jaxocc as jo
    >>> jo.Occupancy(jo.Dynamic(psi="~ forest", epsilon=0.0), jo.Detection()).label()
    'psi(forest) gamma(.) epsilon=0 p(.)'
    """

    state: State
    observation: Observation

    def __post_init__(self) -> None:
        if not (isinstance(self.state, State) and isinstance(self.observation, Observation)):
            raise InputError(
                "Occupancy takes a state and an observation model, in that order, "
                "as in Occupancy(Static(), Detection())."
            )
        names = [name for part in self._parts for name in (*part.parameters, *part.columns)]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two parts of the model both have {listing(sorted(twice))}.")

    @property
    def _parts(self) -> tuple[Component, ...]:
        return self.state, self.observation

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {name: each for part in self._parts for name, each in part.parameters.items()}

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {name: each for part in self._parts for name, each in part.columns.items()}

    def replace(self, **changes: Any) -> Self:
        for name in changes.keys() - self.parameters.keys() - self.columns.keys():
            raise no_such("parameter", name, self.parameters)
        parts: list[Any] = [part.replace(**_own(part, changes)) for part in self._parts]
        return type(self)(*parts)

    def structure(self) -> Self:
        parts: list[Any] = [part.structure() for part in self._parts]
        return type(self)(*parts)

    def _chain(self, values: dict[str, Array]) -> tuple[Array, Array]:
        own = _own(self.state, values)
        return self.state.initial(**own), self.state.transition(**own)

    def _visit(self, state: Any, values: dict[str, Array]) -> Distribution:
        return self.observation.distribution(state, **_own(self.observation, values))

    def _hmm(self, predictors: Predictors, block: Block) -> tuple[Array, Array, Array]:
        values = self.natural(predictors) | block.columns
        initial, transition = self._chain(values)

        def evidence(state: Any) -> Array:
            return log_prob_of_visits(self._visit(state, values), block.y)

        if len(initial) == 2:  # constants let the compiler simplify each state's expression
            return initial, transition, jnp.stack([evidence(0), evidence(1)], axis=1)
        return initial, transition, jax.vmap(evidence, out_axes=1)(jnp.arange(len(initial)))

    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        return forward(*self._hmm(predictors, block))

    def occupancy(self, predictors: Predictors, block: Block) -> dict[str, Array]:
        initial, transition, evidence = self._hmm(predictors, block)
        both = jnp.stack([jnp.zeros_like(evidence), evidence])
        projected, smoothed = jax.vmap(smooth, (None, None, 0))(initial, transition, both)
        return {"projected": _occupied(projected), "smoothed": _occupied(smoothed)}

    def trajectory(self, predictors: Predictors, block: Block, key: Array) -> Array:
        return draw_states(key, *self._hmm(predictors, block))

    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        state_key, visit_key = jax.random.split(key)
        unobserved = block._replace(y=jnp.full_like(block.y, jnp.nan))
        state = jnp.broadcast_to(self.trajectory(predictors, unobserved, state_key), block.y.shape)
        values = self.natural(predictors) | block.columns
        return {"y": self._visit(state, values).sample(visit_key), "true_state": state}

    def check(self, surveys: Surveys) -> None:
        seasons, state = len(surveys.seasons), type(self.state).__name__
        if self.state.is_dynamic and seasons == 1:
            raise InputError(
                f"{state} needs several seasons, but the surveys have one. Use Static, or name the "
                "season column when you build the surveys."
            )
        if not self.state.is_dynamic and seasons > 1:
            raise InputError(
                f"{state} describes one season, but the surveys have {seasons}. Use "
                "Dynamic, keep one season's rows, or give each site and season a name of its own."
            )
        if (allowed := self.observation.responses) is not None:
            known = np.isnan(surveys.y)
            for response in allowed:
                known |= surveys.y == response
            rule = f"{type(self.observation).__name__} takes only {listing(allowed)}"
            surveys.refuse_responses(~known, rule)

    def is_multimodal(self) -> bool:
        rates = self.observation.rates
        return rates is not None and self.parameters[rates[1]].spec != 0

    def is_symmetric(self, selection: Selection) -> bool:
        if not self.is_multimodal():
            return False
        columns = {name: each.read(selection) for name, each in self.observation.columns.items()}
        return not self.observation.is_certain(selection.y, **columns).any()

    def relabel(self, selection: Selection, predictors: Predictors) -> tuple[float, Predictors]:
        assert self.observation.rates
        true, false = self.observation.rates
        inverse = self.parameters[true].link.inverse
        gap = inverse(predictors[true]) - inverse(predictors[false])
        by_cell = np.bincount(selection.cells, gap, selection.layout.size("season"))
        by_cell = by_cell.reshape(-1, selection.n_seasons)
        by_season = by_cell.sum(0)
        swapped = np.where(by_cell == 0, by_season, by_cell) < 0
        visits = swapped.ravel()[selection.cells]
        # A season or a stratum can be swapped by itself, at little or no cost in likelihood.
        cost = REVERSED * (gap.sum() < 0) + 2 * np.sum(by_season < 0) + 0.1 * swapped.mean()
        return float(cost), predictors | self.state.swap(swapped, predictors) | {
            true: np.where(visits, predictors[false], predictors[true]),
            false: np.where(visits, predictors[true], predictors[false]),
        }

    def rival(self, selection: Selection) -> tuple[Model, Problem] | None:
        state_is_estimated = any(each.formula for each in self.state.parameters.values())
        if not selection.y.any() or not state_is_estimated:
            return None
        if self.is_symmetric(selection) and self.observation.rates and self.state.empty:
            rival = self.replace(**self.state.empty, **{self.observation.rates[0]: 0.5})
        elif not self.is_multimodal() and np.mean(selection.y != 0) < SPARSE and self.state.full:
            rival = self.replace(**self.state.full)
        else:
            return None
        return rival, Problem(
            "Reports cluster at sites no more than scattered errors would. The species may be "
            "absent and misreported, or widespread and seldom reported: these data cannot tell, "
            "so do not rely on the estimate of occupancy.",
            "phantom",
        )

    def problems(self, likelihood: Likelihood, theta: np.ndarray) -> list[Problem]:
        selection = likelihood.selection
        if not selection.y.any():
            text = "The species was never detected, so absence cannot be told from poor detection."
            return [Problem(text, "undetected")]
        if (
            self.is_symmetric(selection)
            and self.relabel(selection, likelihood.values(theta))[0] >= REVERSED
        ):
            text = "No optimum was found at which occupied sites are reported more than empty ones."
            return [Problem(text, "labels")]
        return []

    def notes(self, selection: Selection) -> list[str]:
        if not (self.observation.rates and self.is_symmetric(selection)):
            return []
        true, false = self.observation.rates
        return [
            f"No detection is confirmed, so only the assumption {true} > {false} identifies which "
            "sites are occupied. Sites that differ in detection can pass for false positives."
        ]


def _own(part: Component, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in part.parameters | part.columns}


def _occupied(states: Array) -> Array:
    """P(state > 0), as a ratio so that it is exactly 0 or 1 where the state is certain."""
    occupied = states[:, 1:].sum(1)
    return occupied / (occupied + states[:, 0])
