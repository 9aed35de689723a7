"""Occupancy models: a state process seen through an observation model."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.columns import listing, no_such
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import TRIAL_STATE, Surveys
from jaxocc.errors import InputError, Problem
from jaxocc.kernels import draw_states, forward, log_prob_of_visits, smooth
from jaxocc.kernels.distributions import Distribution
from jaxocc.kernels.logs import LOG_ZERO, log_sum_exp
from jaxocc.models import identification
from jaxocc.models.component import Column, Component, Parameter
from jaxocc.models.heterogeneity import Heterogeneity, Mixture
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import PROBE, Block, Identifiability, Model, Predictors
from jaxocc.models.observations import Observation
from jaxocc.models.states import State


@dataclass(frozen=True)
class Occupancy(Model):
    """A site's likelihood is the sum, over all paths of its hidden state, of P(path, visits).

    `heterogeneity` (one or several) averages that over the site's lasting effects. `known` names a
    column that is 1 or 0 where a site is known to be occupied or empty in a season, and else blank.

    >>> import jaxocc as jo
    >>> jo.Occupancy(jo.Dynamic(psi="~ forest", epsilon=0.0), jo.Detection()).label()
    'psi(forest) gamma(.) epsilon=0 p(.)'
    """

    state: State
    observation: Observation
    heterogeneity: Heterogeneity | Sequence[Heterogeneity] | None = None
    known: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if isinstance(self.heterogeneity, Sequence):
            object.__setattr__(self, "heterogeneity", tuple(self.heterogeneity))
        kinds = [State, Observation, *[Heterogeneity] * len(self.effects)]
        if not all(map(isinstance, self._parts, kinds)):
            raise InputError(
                "Occupancy takes a state, an observation model and any heterogeneity, in that order, "
                "as in Occupancy(Static(), Detection())."
            )
        names = [name for part in self._parts for name in (*part.parameters, *part.columns)]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"Two parts of the model both have {listing(sorted(twice))}.")
        for name in {name for each in self.effects for name in each.targets} - set(
            self.observation.parameters
        ):
            raise no_such("parameter of the observations called", name, self.observation.parameters)

    @property
    def effects(self) -> tuple[Heterogeneity, ...]:
        given = self.heterogeneity
        return () if given is None else tuple(given) if isinstance(given, Sequence) else (given,)

    @property
    def _parts(self) -> tuple[Component, ...]:
        return self.state, self.observation, *self.effects

    def _rebuilt(self, parts: Sequence[Any], **changes: Any) -> Self:
        state, observation, *effects = parts
        rest = effects[0] if len(effects) == 1 else tuple(effects) or None
        return dataclasses.replace(
            self, **{"state": state, "observation": observation, "heterogeneity": rest} | changes
        )

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return {name: each for part in self._parts for name, each in part.parameters.items()}

    @cached_property
    def columns(self) -> dict[str, Column]:
        columns = {name: each for part in self._parts for name, each in part.columns.items()}
        if self.known is not None:
            columns["known"] = Column(math.nan, (0, 1), "season", self.known)
        return columns | ({PROBE: Column(0.0, level="model")} if self.breadth > 1 else {})

    @property
    def breadth(self) -> int:
        return math.prod(each.breadth for each in self.effects) * (self.state.size // 2)

    def replace(self, **changes: Any) -> Self:
        whole = {
            entry.name: changes.pop(entry.name)
            for entry in dataclasses.fields(self)
            if entry.name in changes
        }
        model = dataclasses.replace(self, **whole)
        for name in changes.keys() - model.parameters.keys() - model.columns.keys():
            raise no_such("parameter", name, model.parameters)
        return model._rebuilt([part.replace(**_own(part, changes)) for part in model._parts])

    def structure(self) -> Self:
        return self._rebuilt(
            [part.structure() for part in self._parts], known=self.known and "known"
        )

    def finer(self) -> Self | None:
        parts = [part.finer() or part for part in self._parts]
        return None if tuple(parts) == self._parts else self._rebuilt(parts)

    def rougher(self) -> Self:
        return self._rebuilt([part.rougher() for part in self._parts])

    def label(self) -> str:
        effects = [f" + {type(each).__name__}({', '.join(each.targets)})" for each in self.effects]
        return super().label() + "".join(effects)

    def _visit(self, state: Any, values: dict[str, Array]) -> Distribution:
        return self.observation.distribution(state, **_own(self.observation, values))

    def _hmm(
        self, predictors: Predictors, block: Block
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        """The log weights of the site effects, and the recursion's three arrays.

        Each independent effect has an axis of its own, just before the sites.
        """
        probe = block.columns.get(PROBE, jnp.zeros(1))
        factors = [factor for each in self.effects for factor in each.factors(predictors, probe)]

        def widened(array: Array) -> Array:
            return array.reshape(*array.shape[:-1], *[1] * len(factors), array.shape[-1])

        shifted = {name: widened(each) for name, each in predictors.items()}
        log_weights = widened(jnp.zeros(1))
        for axis, factor in enumerate(factors):
            shape = [-1 if place == axis else 1 for place in range(len(factors) + 1)]
            log_weights += factor.log_weights.reshape(shape)
            for name, shift in factor.shifts.items():
                shifted[name] += shift.reshape(shape)
        values = self.natural(shifted) | {
            name: widened(each) for name, each in block.columns.items()
        }

        def given(state: Any) -> Array:
            return log_prob_of_visits(self._visit(state, values), widened(block.y))

        states = jnp.arange(self.state.size)
        # With constants, each state's expression keeps only what it depends on.
        if len(states) == 2:
            evidence = jnp.stack(jnp.broadcast_arrays(given(0), given(1)), axis=1)
        else:
            evidence = jax.vmap(given, out_axes=1)(states)
        if (known := block.columns.get(TRIAL_STATE, block.columns.get("known"))) is not None:
            ruled_out = known.reshape(len(evidence), 1, -1) == (states == 0)[:, None]
            evidence = jnp.where(widened(ruled_out), LOG_ZERO, evidence)

        own = _own(self.state, self.natural(predictors) | block.columns)
        if TRIAL_STATE in block.columns:  # the experimenter chose the state
            return log_weights, (
                widened(jnp.ones((2, 1))),
                widened(jnp.zeros((0, 2, 2, 1))),
                evidence,
            )
        initial = self.state.initial(**own) * self.state.kept(probe)
        return log_weights, (widened(initial), widened(self.state.transition(**own)), evidence)

    def _by_effect(
        self, predictors: Predictors, block: Block
    ) -> tuple[Array, tuple[Array, Array, Array]]:
        """log P(effects, visits), shaped (all effects, sites), and the recursion's arrays."""
        log_weights, arrays = self._hmm(predictors, block)
        return (log_weights + forward(*arrays)).reshape(-1, len(block.weight)), arrays

    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        joint = self._by_effect(predictors, block)[0]
        return log_sum_exp(joint) if self.effects else joint[0]

    @property
    def has_states(self) -> bool:
        return True

    def flows(self, predictors: Predictors, block: Block) -> dict[str, Array]:
        """For each transition of two states: the chances of being occupied, gained and lost."""
        own = _own(self.state, self.natural(predictors) | block.columns)
        initial, transition = self.state.initial(**own), self.state.transition(**own)
        before = smooth(initial, transition, jnp.zeros((len(transition) + 1, *initial.shape)))[:-1]
        gamma, epsilon = transition[:, 0, 1], transition[:, 1, 0]
        return {
            "occupied": before[:, 1],
            "gained": before[:, 0] * gamma,
            "lost": before[:, 1] * epsilon,
            "equilibrium": gamma / (gamma + epsilon),
        }

    def histories(self, predictors: Predictors, block: Block) -> Array:
        """The chance of every history of one season, shaped (seasons, sites, histories).

        Histories are numbered with the first visit as the lowest digit.
        """
        block = block._replace(
            columns={name: each for name, each in block.columns.items() if name != "known"}
        )
        responses, made = jnp.array(self.observation.responses, float), ~jnp.isnan(block.y)
        (visits, seasons, sites), base = made.shape, len(responses)
        log_weights, (initial, transition, _) = self._hmm(predictors, block)
        states = smooth(initial, transition, jnp.zeros((seasons, *initial.shape))) * jnp.exp(
            log_weights
        )

        def chance(digits: Array) -> Array:
            y = jnp.where(made, responses[digits, None, None], jnp.nan)
            joint = states * jnp.exp(self._hmm(predictors, block._replace(y=y))[1][2])
            return joint.reshape(seasons, -1, sites).sum(1) * (
                made | (digits == 0)[:, None, None]
            ).all(0)

        digits = np.arange(base**visits)[:, None] // base ** np.arange(visits) % base
        return jnp.moveaxis(jax.lax.map(chance, digits), 0, -1)

    def occupancy(self, predictors: Predictors, block: Block) -> dict[str, Array]:
        joint, (initial, transition, evidence) = self._by_effect(predictors, block)
        seasons, states, sites = *evidence.shape[:2], len(block.weight)

        def averaged(evidence: Array, weights: Any) -> Array:
            chances = smooth(initial, transition, evidence)
            return (chances.reshape(seasons, states, -1, sites) * weights).sum(2)

        projected = averaged(jnp.zeros((seasons, *initial.shape)), 1)
        smoothed = averaged(evidence, jax.nn.softmax(joint, axis=0))
        results = {"projected": _occupied(projected), "smoothed": _occupied(smoothed)}
        return results | ({"abundance": jnp.arange(states) @ smoothed} if states > 2 else {})

    def trajectory(self, predictors: Predictors, block: Block, key: Array) -> Array:
        joint, arrays = self._by_effect(predictors, block)
        effect_key, path_key = jax.random.split(key)
        paths = draw_states(path_key, *arrays).reshape(-1, *joint.shape)
        effects = jax.random.categorical(effect_key, joint, axis=0)
        return jnp.take_along_axis(paths, effects[None, None], axis=1)[:, 0]

    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        state_key, visit_key, *effect_keys = jax.random.split(key, 2 + len(self.effects))
        shifted = dict(predictors)
        for each, effect_key in zip(self.effects, effect_keys, strict=True):
            for name, shift in each.draw(predictors, effect_key, len(block.weight)).items():
                shifted[name] += shift
        values = self.natural(shifted) | block.columns
        state = values.get(TRIAL_STATE)
        if state is None:
            state = self.state.draw(state_key, block.y.shape[1], **_own(self.state, values))
        state = jnp.broadcast_to(state, block.y.shape)
        drawn: Any = self._visit(state, values).sample(visit_key)
        results = {"true_state": state} | (drawn if isinstance(drawn, dict) else {"y": drawn})
        if "known" in values:
            results["known"] = jnp.where(jnp.isnan(values["known"]), jnp.nan, state > 0)
        return results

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
        if surveys.trials and self.state.size > 2:
            raise InputError(
                f"{state} cannot use trials, which say only whether a site was occupied."
            )
        if (allowed := self.observation.responses) is not None:
            for part in filter(None, (surveys, surveys.trials)):
                valid = np.isnan(part.y)
                for response in allowed:
                    valid |= part.y == response
                part.refuse_responses(
                    ~valid, f"{type(self.observation).__name__} takes only {listing(allowed)}"
                )

    def in_trials(self) -> set[str]:
        return {name for part in self._parts[1:] for name in (*part.parameters, *part.columns)} | {
            PROBE
        }

    def typical(self, selection: Selection) -> dict[str, float]:
        own = self.observation.typical(selection.y)
        return super().typical(selection) | {
            name: float(self.parameters[name].link(own[name])) for name in own
        }

    def is_multimodal(self) -> bool:
        mixed = any(isinstance(each, Mixture) for each in self.effects)
        return (
            mixed or self.observation.responses is None or identification.has_false_positives(self)
        )

    def is_symmetric(self, selection: Selection) -> bool:
        return identification.is_symmetric(self, selection)

    def ordered(self, selection: Selection) -> tuple[str, str] | None:
        return self.observation.rates if self.is_symmetric(selection) else None

    def relabel(self, selection: Selection, predictors: Predictors) -> tuple[float, Predictors]:
        return identification.relabel(self, selection, predictors)

    def is_orderly(self, predictors: Predictors) -> bool:
        return identification.is_orderly(self, predictors)

    def rival(self, selection: Selection) -> tuple[Model, Problem] | None:
        return identification.rival(self, selection)

    def problems(self, likelihood: Likelihood, theta: np.ndarray) -> list[Problem]:
        own = self.state.problems(likelihood, theta)
        return identification.problems(self, likelihood, theta) + own

    def identifiability(
        self, selection: Selection, problems: list[Problem]
    ) -> Identifiability | None:
        return identification.judge(self, selection, problems)


def _own(part: Component, values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in part.parameters | part.columns}


def _occupied(states: Array) -> Array:
    """P(state > 0), as a ratio so that it is exactly 0 or 1 where the state is certain."""
    occupied = states[:, 1:].sum(1)
    return occupied / (occupied + states[:, 0])
