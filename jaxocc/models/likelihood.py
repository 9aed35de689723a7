"""A model bound to data: a pure function from coefficients to log-likelihood."""

import copy
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.typing import ArrayLike
from scipy.linalg import block_diag

from jaxocc.data.columns import listing, no_such, show
from jaxocc.data.layout import Level, level_shape
from jaxocc.data.selection import Selection
from jaxocc.errors import InputError
from jaxocc.kernels.compiling import program
from jaxocc.models.model import Block, Model, Predictors
from jaxocc.models.predictor import Predictor

Blocks = tuple[Block, ...]  # for each group of sites, its blocks stacked on a first axis


def block_predictors(structure: Model, slots: Array, block: Block) -> Predictors:
    """Every linear predictor. `slots` has one coefficient for each column of each design."""
    predictors, start = {}, 0
    for name, described in structure.parameters.items():
        design = block.design[name]
        flat = slots[start : start + len(design)] @ design
        predictors[name] = flat.reshape(level_shape(described.level, *block.y.shape))
        start += len(design)
    return predictors


def block_loglik(structure: Model, slots: Array, block: Block) -> Array:
    return (
        block.weight * structure.site_loglik(block_predictors(structure, slots, block), block)
    ).sum()


def loglik_value(structure: Model, slots: Array, groups: Blocks) -> Array:
    parts = [
        jax.lax.map(functools.partial(block_loglik, structure, slots), blocks) for blocks in groups
    ]
    return jnp.concatenate(parts).sum()


def loglik_and_gradient(structure: Model, slots: Array, groups: Blocks) -> tuple[Array, Array]:
    """Differentiating block by block keeps the intermediate values in cache."""

    def add(total: tuple[Array, Array], block: Block) -> tuple[tuple[Array, Array], None]:
        value, gradient = jax.value_and_grad(block_loglik, 1)(structure, slots, block)
        return (total[0] + value, total[1] + gradient), None

    total = jnp.zeros(()), jnp.zeros_like(slots)
    for blocks in groups:
        total, _ = jax.lax.scan(add, total, blocks)
    return total


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _loglik(structure: Model, slots: Array, groups: Blocks) -> Array:
    return loglik_value(structure, slots, groups)


@_loglik.defjvp
def _loglik_jvp(structure: Model, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    value, gradient = loglik_and_gradient(structure, *primals)
    return value, gradient @ tangents[0]


# Differentiable in `slots` only, to any order, with memory for one block at a time.
total_loglik = jax.jit(_loglik, static_argnums=0)


@program(0, 1)
def _map_blocks(structure: Model, method: str, slots: Array, groups: Blocks, seed: Any) -> list:
    def apply(block: Block, place: Array) -> Any:
        keys = [] if seed is None else [jax.random.fold_in(jax.random.key(seed), place)]
        return getattr(structure, method)(block_predictors(structure, slots, block), block, *keys)

    results, start = [], 0
    for blocks in groups:
        places = start + jnp.arange(len(blocks.y))
        results.append(jax.lax.map(lambda pair: apply(*pair), (blocks, places)))
        start += len(places)
    return results


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Call it on a vector of coefficients, ordered as `index`, under `jit`, `vmap` or `grad`.

    The engine works in `theta`, the coordinates of each `Predictor` laid end to end.
    """

    model: Model
    structure: Model
    selection: Selection
    predictors: dict[str, Predictor]
    groups: Blocks

    @classmethod
    def bind(cls, model: Model, selection: Selection, like: "Likelihood | None" = None) -> Self:
        """Bind a model to rows. With `like`, reuse the levels, knots and scales that it learned."""
        layout = selection.layout
        predictors = {
            name: like.predictors[name].on(selection) if like else Predictor.learn(each, selection)
            for name, each in model.parameters.items()
        }

        def placed(key: Any, level: Level, values: Any, fill: float) -> list[Array]:
            if key not in selection.arrays:
                selection.arrays[key] = jax.device_put(layout.pack(level, values(), fill))
            return selection.arrays[key]

        y = placed("y", "visit", lambda: selection.y, np.nan)
        weight = placed("weight", "site", lambda: np.ones(layout.n_sites), 0)
        columns = {
            name: placed(each, each.level, functools.partial(each.read, selection), each.default)
            for name, each in model.columns.items()
        }
        groups = tuple(
            Block(
                {name: predictor.blocks[group] for name, predictor in predictors.items()},
                {name: parts[group] for name, parts in columns.items()},
                y[group],
                weight[group],
            )
            for group in range(len(layout.groups))
        )
        return cls(model, model.structure(), selection, predictors, groups)

    def of(self, model: Model) -> Self:
        """Another model's likelihood of the same rows, with the same weights."""
        other = self.bind(model, self.selection)
        groups = zip(other.groups, self.groups, strict=True)
        return replace(other, groups=tuple(new._replace(weight=old.weight) for new, old in groups))

    def weighted(self, weights: np.ndarray) -> Self:
        """The likelihood with each site counted `weights` times."""
        parts: Any = self.selection.layout.pack("site", np.asarray(weights, float))
        return self._with("weight", parts)

    def responding(self, y: np.ndarray) -> Self:
        """The likelihood of other responses on the same visits."""
        changed = self._with("y", self.selection.layout.pack("visit", y, np.nan))
        object.__setattr__(changed, "selection", self.selection.with_response(y))
        return changed

    def _with(self, field: str, parts: list[Any]) -> Self:
        changed = copy.copy(self)  # keeps what is cached
        pairs = zip(self.groups, parts, strict=True)
        object.__setattr__(
            changed, "groups", tuple(each._replace(**{field: part}) for each, part in pairs)
        )
        return changed

    def __call__(self, coefficients: ArrayLike) -> Array:
        return self.at(self.from_terms @ jnp.asarray(coefficients, float))

    def at(self, theta: Array) -> Array:
        """The log-likelihood in the engine's coordinates."""
        slots = jnp.asarray(self.pinned).at[self.free].set(theta)
        return total_loglik(self.structure, slots, self.groups)

    def each_site(
        self, method: str, level: Level, theta: np.ndarray, seed: int | None = None
    ) -> Any:
        """Run one of the model's traced methods on all blocks, and lay its results out as tables."""
        results = _map_blocks(self.structure, method, self.slots(theta), self.groups, seed)
        unpack = functools.partial(self.selection.layout.unpack, level)
        return jax.tree.map(lambda *parts: unpack([np.asarray(part) for part in parts]), *results)

    @cached_property
    def index(self) -> pd.MultiIndex:
        pairs = [
            (name, term) for name, each in self.predictors.items() for term in each.design.terms
        ]
        # Levels in formula order, where they can be, keep look-ups by parameter free of warnings.
        names, terms = (
            pd.factorize(np.array([pair[side] for pair in pairs], object)) for side in (0, 1)
        )
        return pd.MultiIndex(
            [names[1], terms[1]], [names[0], terms[0]], names=["parameter", "term"]
        )

    @cached_property
    def parts(self) -> dict[str, slice]:
        """Where each parameter lies in `theta`."""
        ends = np.cumsum([each.rank for each in self.predictors.values()])
        return {
            name: slice(end - each.rank, end)
            for (name, each), end in zip(self.predictors.items(), ends, strict=True)
        }

    @cached_property
    def typical(self) -> dict[str, float]:
        return self.model.typical(self.selection)

    @property
    def size(self) -> int:
        return len(self.free)

    def _placed(self) -> Iterator[tuple[int, Predictor]]:
        start = 0
        for predictor in self.predictors.values():
            yield start, predictor
            start += predictor.width

    @cached_property
    def free(self) -> np.ndarray:
        """The slot of each coordinate of `theta`."""
        return np.concatenate([start + np.arange(each.rank) for start, each in self._placed()])

    @cached_property
    def pinned(self) -> np.ndarray:
        """The slots at `theta` = 0: offsets and fixed values."""
        slots = np.zeros(sum(each.width for each in self.predictors.values()))
        for start, each in self._placed():
            if each.pinned is not None:
                slots[start + each.rank] = each.pinned
        return slots

    def slots(self, theta: np.ndarray) -> np.ndarray:
        slots = self.pinned.copy()
        slots[self.free] = theta
        return slots

    @cached_property
    def to_terms(self) -> np.ndarray:
        return block_diag(*(each.to_terms for each in self.predictors.values()))

    @cached_property
    def from_terms(self) -> np.ndarray:
        return block_diag(*(each.from_terms for each in self.predictors.values()))

    def values(self, theta: np.ndarray) -> Predictors:
        """Each linear predictor, for each row of its level's table."""
        return {
            name: each.values(theta[self.parts[name]]) for name, each in self.predictors.items()
        }

    def nearest(self, values: Predictors) -> np.ndarray:
        """The `theta` whose predictors are closest to these."""
        return np.concatenate(
            [each.nearest(values[name]) for name, each in self.predictors.items()]
        )

    def theta(self, coefficients: Mapping[str, Any] | pd.Series) -> np.ndarray:
        """`theta` from link-scale coefficients, given for each parameter as a list or by term."""
        if isinstance(coefficients, pd.Series):
            names = coefficients.index.unique(0)
            coefficients = {name: coefficients.xs(name).to_dict() for name in names}
        estimated = {name: each for name, each in self.predictors.items() if each.design.terms}
        for name in coefficients.keys() - estimated.keys():
            raise no_such("parameter with a formula called", name, estimated)
        parts = [np.zeros(0)]
        for name, predictor in estimated.items():
            given, terms = coefficients.get(name, ()), predictor.design.terms
            if isinstance(given, Mapping):
                given = [given[term] for term in terms] if set(given) == set(terms) else ()
            given = np.atleast_1d(np.asarray(given, float))
            if given.shape != (len(terms),) or not np.isfinite(given).all():
                raise InputError(
                    f"{name} needs a finite coefficient for each of {listing(terms, 20)}."
                )
            parts.append(predictor.from_terms @ given)
        return np.concatenate(parts)


def likelihood(model: Model, data: Any) -> Likelihood:
    """The log-likelihood of a model on data, as a pure JAX function of its coefficients."""
    selection = select([model], data)
    selection.warn()
    return Likelihood.bind(model, selection)


def select(
    models: list[Model], data: Any, keep_unsurveyed: bool = False, like: Selection | None = None
) -> Selection:
    """The rows that all of these models can use, sharing the work done for `like` if they can."""
    for model in models:
        if not isinstance(model, Model):
            raise InputError(
                f"Expected a model such as Occupancy(...), but got {type(model).__name__}."
            )
    if len({model.view() for model in models}) > 1:
        raise InputError(
            "These models describe different responses, so they cannot be fitted together."
        )
    surveys = models[0].surveys(data)
    if len(surveys.species) > 1:
        raise InputError(
            f"The data hold {len(surveys.species)} species. Choose one, as in "
            f".of({show(surveys.species[0])}), or use fit_species."
        )
    for model in models:
        model.check(surveys)
    needs = [need for model in models for need in model.needs()]
    declared = {each.name for model in models for each in model.columns.values()}
    declared -= {name for model in models for _, name in model.covariates()}
    selection = like and like.sibling(surveys, needs, declared)
    selection = selection or Selection(surveys, needs, keep_unsurveyed)
    selection.data = data
    return selection
