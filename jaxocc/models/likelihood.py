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

from jaxocc.data.columns import listing, no_such
from jaxocc.data.layout import Level
from jaxocc.data.selection import Selection
from jaxocc.data.surveys import TRIAL_STATE
from jaxocc.errors import InputError
from jaxocc.kernels.devices import put
from jaxocc.models.component import Column
from jaxocc.models.merging import merged
from jaxocc.models.model import PROBE, Block, Model, Predictors
from jaxocc.models.predictor import Predictor
from jaxocc.models.rows import select
from jaxocc.models.sums import Blocks, map_blocks, total_loglik

PILOT_BLOCKS = 6


@dataclass(frozen=True, eq=False)
class Likelihood:
    """Call it on a vector of coefficients, ordered as `index`, under `jit`, `vmap` or `grad`.

    The engine works in `theta`, the coordinates of each `Predictor` laid end to end.
    """

    model: Model
    structure: Model
    selection: Selection
    predictors: dict[str, Predictor]
    sites: Blocks
    trials: "Likelihood | None"
    taught_by: "Likelihood | None" = None  # whose levels, knots and scales these are
    penalty: np.ndarray | None = None  # the centre and precision of a normal prior

    @classmethod
    def bind(cls, model: Model, selection: Selection, like: "Likelihood | None" = None) -> Self:
        """Bind a model to rows. With `like`, reuse the levels, knots and scales that it learned."""
        predictors = {
            name: like.predictors[name].on(selection) if like else Predictor.learn(each, selection)
            for name, each in model.parameters.items()
        }
        structure, trials = model.structure(), None
        if rows := selection.trials:
            shared = {
                name: _on_trials(each, rows)
                if name in model.in_trials()
                else each.unused(rows.layout)
                for name, each in predictors.items()
            }
            columns = {
                name: each for name, each in model.columns.items() if name in model.in_trials()
            }
            columns[TRIAL_STATE] = Column(0.0, level="season", name=TRIAL_STATE)
            trials = cls(model, structure, rows, shared, _blocks(rows, shared, columns), None)
        return cls(
            model,
            structure,
            selection,
            predictors,
            _blocks(selection, predictors, model.columns),
            trials,
            like,
        )

    @property
    def groups(self) -> Blocks:
        return self.sites + (self.trials.sites if self.trials else ())

    @cached_property
    def compact(self) -> Blocks:
        """`groups` with identical sites merged: the same sum, sooner."""
        used = {
            name: each.rank + (each.pinned is not None) for name, each in self.predictors.items()
        }
        return tuple(merged(blocks, used) for blocks in self.groups)

    def of(self, model: Model) -> Self:
        """Another model's likelihood of the same rows."""
        return self.bind(model, self.selection)

    def weighted(self, weights: np.ndarray) -> Self:
        """The likelihood with each site counted `weights` times."""
        parts: Any = self.selection.layout.pack("site", np.asarray(weights, float))
        return self._with(
            tuple(each._replace(weight=part) for each, part in zip(self.sites, parts, strict=True))
        )

    def undetermined(self) -> tuple[str, str] | None:
        """A parameter and term about which the sites that have any weight say nothing."""
        absent = [np.asarray(blocks.weight) == 0 for blocks in self.sites]
        for name, predictor in self.predictors.items():
            rank = predictor.rank - predictor.n_random
            if rank < 2 or sum(map(np.vdot, predictor.leverages, absent)) < 0.999:
                continue
            gram = np.zeros((rank, rank))
            for blocks in self.groups:
                weight = np.asarray(blocks.weight)
                columns = np.asarray(blocks.design[name])[:, :rank]
                cells = (
                    columns.reshape(len(weight), rank, -1, weight.shape[1])
                    * (weight > 0)[:, None, None]
                )
                gram += (cells.reshape(columns.shape) @ columns.swapaxes(1, 2)).sum(0)
            sizes, axes = np.linalg.eigh(gram)
            if sizes[0] < 1e-10 * sizes[-1]:
                return name, predictor.design.terms[
                    np.abs(predictor.to_terms[:, :rank] @ axes[:, 0]).argmax()
                ]
        return None

    def thinned(self) -> Self | None:
        """For many sites, a sample of blocks whose likelihood has about the same shape."""
        if (
            (stride := len(self.sites[0].y) // PILOT_BLOCKS) < 3
            or len(self.sites) > 1
            or self.compact[0] is not self.sites[0]
        ):
            return None
        weight = np.asarray(self.sites[0].weight)
        kept = weight * (np.arange(len(weight)) % stride == 0)[:, None]
        thin = self._with((self.sites[0]._replace(weight=put(kept * weight.sum() / kept.sum())),))
        vars(thin)["compact"] = thin.groups
        return thin

    def resampled(self, rng: np.random.Generator) -> Self:
        """The likelihood of sites, and of trials, drawn with replacement."""
        count = self.selection.layout.n_sites
        sites = self.weighted(np.bincount(rng.integers(count, size=count), minlength=count)).sites
        return self._with(sites, self.trials and self.trials.resampled(rng))

    def penalised(self, centre: np.ndarray, precision: np.ndarray) -> Self:
        changed = copy.copy(self)
        vars(changed).update(penalty=np.array([centre, precision]), compact=self.compact)
        return changed

    @cached_property
    def random_members(self) -> np.ndarray:
        """For each random term, a row that is 1 at the coordinates of its intercepts."""
        rows = []
        for name, predictor in self.predictors.items():
            start = self.parts[name].stop - predictor.n_random
            for levels in predictor.design.groups.values():
                rows.append(np.isin(np.arange(self.size), start + np.arange(len(levels))))
                start += len(levels)
        return np.array(rows, float).reshape(len(rows), self.size)

    def probed(self) -> Self:
        """The likelihood with its approximations made another way."""
        sites = tuple(
            each._replace(columns=each.columns | {PROBE: np.asarray(each.columns[PROBE]) + 1})
            for each in self.sites
        )
        return self._with(sites, self.trials and self.trials.probed())

    def _with(self, sites: Blocks, trials: "Likelihood | None" = None) -> Self:
        changed = copy.copy(self)  # keeps what is cached
        vars(changed).update(sites=sites, trials=trials or self.trials)
        vars(changed).pop("compact", None)
        return changed

    def draw(self, theta: np.ndarray, seed: int) -> Any:
        """The user's data with simulated responses."""
        selection, columns = self.selection, {}
        for key, values in self.each_site("draw", "visit", theta, seed).items():
            if name := (self.model.columns[key].name if key in self.model.columns else key):
                columns[name] = np.full(len(selection.surveys.frame), np.nan)
                columns[name][selection.rows] = values
        data = self.model.with_response(selection.data, **columns)
        return replace(data, trials=self.trials.draw(theta, seed + 1)) if self.trials else data

    def simulated(self, theta: np.ndarray, seed: int) -> Self:
        """The likelihood of simulated responses, in the same coordinates."""
        needs = [part.needs if part else () for part in (self.selection, self.selection.trials)]
        selection = select([self.model], self.draw(theta, seed), like=self.selection, also=needs)
        other = self.bind(self.model, selection, self.taught_by)
        vars(other).update(
            {name: getattr(self, name) for name in ("free", "pinned", "parts", "penalty")}
        )
        return other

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
        results = map_blocks(self.structure, method, self.slots(theta), self.sites, seed)
        unpack = functools.partial(self.selection.layout.unpack, level)
        return jax.tree.map(lambda *parts: unpack([np.asarray(part) for part in parts]), *results)

    @cached_property
    def index(self) -> pd.MultiIndex:
        pairs = [
            (name, term) for name, each in self.predictors.items() for term in each.design.terms
        ]
        return term_index(tuple(pairs))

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

    @property
    def placing(self) -> np.ndarray:
        """The matrix that puts `theta` in its slots."""
        return np.eye(len(self.pinned))[:, self.free]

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

    @cached_property
    def aliased(self) -> np.ndarray:
        """Which terms are confounded exactly with others."""
        return np.concatenate([each.aliases.any(1) for each in self.predictors.values()])

    def coefficients(self, theta: Any) -> dict[str, Any]:
        """Each parameter's coefficients, in the order of its terms."""
        return {
            name: each.to_terms @ theta[self.parts[name]] for name, each in self.predictors.items()
        }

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
        if isinstance(coefficients, pd.DataFrame):
            coefficients = coefficients["estimate"]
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


@functools.lru_cache(maxsize=256)
def term_index(pairs: tuple[tuple[str, str], ...]) -> pd.MultiIndex:
    """Levels in formula order, not the alphabet's, keep look-ups by parameter free of warnings."""
    names, terms = (
        pd.factorize(np.array([pair[side] for pair in pairs], object)) for side in (0, 1)
    )
    return pd.MultiIndex([names[1], terms[1]], [names[0], terms[0]], names=["parameter", "term"])


def _on_trials(predictor: Predictor, trials: Selection) -> Predictor:
    key = predictor.design.text, predictor.level, predictor.pinned, predictor.to_terms.tobytes()
    if key not in trials.designs:
        trials.designs[key] = predictor.on(trials)
    return trials.designs[key]


def _blocks(
    selection: Selection, predictors: dict[str, Predictor], columns: dict[str, Column]
) -> Blocks:
    layout = selection.layout

    def placed(key: Any, level: Level, values: Any, fill: float) -> list[Array]:
        if key not in selection.arrays:
            selection.arrays[key] = put(layout.pack(level, values(), fill))
        return selection.arrays[key]

    y = placed("y", "visit", lambda: selection.y, np.nan)
    weight = placed("weight", "site", lambda: np.ones(layout.n_sites), 0)
    read = {
        name: placed(each, each.level, functools.partial(each.read, selection), each.default)
        for name, each in columns.items()
    }
    return tuple(
        Block(
            {name: predictor.blocks[group] for name, predictor in predictors.items()},
            {name: parts[group] for name, parts in read.items()},
            y[group],
            weight[group],
        )
        for group in range(len(layout.groups))
    )


def likelihood(model: Model, data: Any) -> Likelihood:
    """The log-likelihood of a model on data, as a pure JAX function of its coefficients."""
    selection = select([model], data)
    selection.warn()
    return Likelihood.bind(model, selection)
