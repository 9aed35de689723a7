"""A fit as a differentiable function of its inputs, by the implicit function theorem."""

import functools
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.columns import listing, no_such, show
from jaxocc.data.layout import Level
from jaxocc.errors import InputError
from jaxocc.inference.curvature import FLAT
from jaxocc.inference.fit import Fit, require_fit
from jaxocc.inference.optimiser import Run, climb, optimum_in, request_of
from jaxocc.inference.running import maximise
from jaxocc.kernels.compiling import program
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Block, Model
from jaxocc.models.predictor import Predictor
from jaxocc.models.sums import Blocks, block_predictors, loglik_value


@functools.partial(jax.jit, static_argnums=0)
def _optimum(structure: Model, free: Array, request: Array, pinned: Array, groups: Blocks) -> Array:
    """The slots at the optimum of a run; NaN if it is not a clean one."""

    def score(theta: Array) -> Array:
        return jax.grad(loglik_value, 1)(structure, pinned.at[free].set(theta), groups)[free]

    def solve(_: Any, start: Array) -> Array:
        reply = climb(
            structure, groups, request.at[0, : len(pinned)].set(pinned.at[free].set(start))
        )
        theta, gradient, information = optimum_in(reply, len(pinned), free, True)
        bends, axes = jnp.linalg.eigh(information)
        is_clean = (bends[0] > FLAT) & (jnp.sum((gradient @ axes) ** 2 / bends) < 1e-8)
        return jnp.where(is_clean, theta, jnp.nan)

    def solve_linear(linear: Callable, y: Array) -> Array:
        return jnp.linalg.solve(jax.jacfwd(linear)(y), y)

    return pinned.at[free].set(jax.lax.custom_root(score, request[0, free], solve, solve_linear))


@program(0)
def _bend(structure: Model, direction: Array, slots: Array, groups: Blocks) -> tuple[Array, Blocks]:
    """How the log-likelihood's slope along a direction changes with the slots and with the data."""

    def slope(slots: Array, groups: Blocks) -> Array:
        return jax.jvp(lambda at: loglik_value(structure, at, groups), (slots,), (direction,))[1]

    return jax.grad(slope, (0, 1))(slots, groups)


@jax.jit
def _packed(values: Array, fill: float, rows: Array) -> Array:
    return jnp.append(values, fill)[rows]


@jax.jit
def _shifted(design: Array, slopes: Array, shift: Array, units: Array) -> Array:
    return design + slopes * shift[units][:, None]


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _cells(structure: Model, kind: str, name: str, slots: Array, sites: Blocks, s2: Any) -> Array:
    """A "parameter", "occupancy" or "presence" for every cell of every block, end to end."""

    def of_block(block: Block) -> Array:
        predictors = block_predictors(structure, slots, block)
        if kind == "presence":
            prior: Any = structure
            return prior.presence(
                predictors, jnp.nan_to_num(block.y), **block.columns, s2=s2, target=None
            )
        if kind == "occupancy":
            return structure.occupancy(predictors, block)[name]
        return structure.parameters[name].link.traced_inverse(predictors[name])

    return jnp.concatenate([jax.lax.map(of_block, blocks).ravel() for blocks in sites])


class Optimised:
    """A refitted model, as JAX arrays.

    `optimised["psi"]` is a parameter for each row that `predict` gives, and `coef["psi"]` its
    coefficients. `smoothed` and `projected` are P(occupied), shaped (sites, seasons).
    """

    def __init__(self, likelihood: Likelihood, slots: Array, groups: Blocks) -> None:
        self._likelihood = likelihood
        self._slots = slots
        self._sites = groups[: len(likelihood.sites)]

    @cached_property
    def coef(self) -> dict[str, Array]:
        return self._likelihood.coefficients(self._slots[self._likelihood.free])

    def _table(self, level: Level, kind: str, name: str = "", s2: Any = None) -> Array:
        """One value for each row of the level's table."""
        layout = self._likelihood.selection.layout
        rows = np.concatenate([each.ravel() for each in layout.positions(level)])
        places = np.zeros(layout.size(level) + 1, int)
        places[rows] = np.arange(len(rows))
        return _cells(self._likelihood.structure, kind, name, self._slots, self._sites, s2)[
            places[:-1]
        ]

    def __getitem__(self, parameter: str) -> Array:
        parameters = self._likelihood.model.parameters
        if parameter not in parameters:
            raise no_such("parameter", parameter, parameters)
        return self._table(parameters[parameter].level, "parameter", parameter)

    def _occupancy(self, name: str) -> Array:
        return self._table("season", "occupancy", name).reshape(
            -1, self._likelihood.selection.n_seasons
        )

    @property
    def smoothed(self) -> Array:
        return self._occupancy("smoothed")

    @property
    def projected(self) -> Array:
        return self._occupancy("projected")

    def presence(self, s2: Any = None) -> Array:
        """For a count model, P(present) in each sample. s2 is for the catchability of all passes together."""
        if not hasattr(model := self._likelihood.model, "presence"):
            raise InputError(f"presence needs a model of abundance, not {type(model).__name__}.")
        return self._table("visit", "presence", s2=s2)


class Differentiable:
    """Call it inside `jax.grad`, `jit` or `vmap` to refit with other inputs. The result is NaN if
    that refit has no clean optimum.

    `weights` has one value for each site. `fixed` gives other values to fixed parameters.
    `columns` replaces columns that the model reads, such as a catch's "q", for each row. `shifts`
    adds to covariates, one value for each row of `units(covariate)`.
    """

    def __init__(self, fit: Fit) -> None:
        require_fit(fit, "A derivative through the optimum", fixed_only=True)
        if fit.flat.size or not fit.converged:
            reasons = " ".join(
                each
                for each in fit.problems
                if each.kind in ("boundary", "confounded", "convergence")
            )
            raise InputError(
                f"The optimum does not move smoothly, so a derivative through it has no meaning. {reasons} "
                "Fix such a parameter at its boundary value, or simplify the model."
            )
        self.fit, self.likelihood = fit, fit.likelihood
        self.selection, self.layout = fit.likelihood.selection, fit.likelihood.selection.layout

    @cached_property
    def fixed(self) -> dict[str, float]:
        """The fixed values that lie inside their range."""
        parameters = self.fit.model.parameters.items()
        return {
            name: float(each.spec)
            for name, each in parameters
            if not each.formula and each.link.lower < float(each.spec) < each.link.upper
        }

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The model's continuous columns."""
        return {
            name: each.read(self.selection)
            for name, each in self.fit.model.columns.items()
            if each.name and each.values is None
        }

    @cached_property
    def covariates(self) -> dict[str, Level]:
        """The numeric covariates, each with the coarsest level at which a formula reads it."""
        levels: dict[str, Level] = {}
        labels = {
            name for each in self.likelihood.predictors.values() for name in each.design.factors
        }
        for level in ("visit", "transition", "season", "site"):
            for own, name in self.fit.model.covariates():
                if (
                    own == level
                    and name not in labels
                    and self.selection.surveys.column(name).dtype.kind in "iuf"
                ):
                    levels[name] = "season" if own == "transition" else own
        return levels

    def units(self, covariate: str) -> Any:
        return self.selection.keys(self.covariates[covariate])

    def __call__(
        self,
        weights: Any = None,
        fixed: Mapping[str, Any] | None = None,
        columns: Mapping[str, Any] | None = None,
        shifts: Mapping[str, Any] | None = None,
    ) -> Optimised:
        for name in shifts or {}:
            if name in self.covariates and not all(
                self._is_linear(each, name) for each in self._users(name).values()
            ):
                raise InputError(
                    f"A formula is not linear in {show(name)}, so only `sensitivity` can differentiate in it."
                )
        pinned, groups = self._inputs(weights, fixed or {}, columns or {}, shifts or {})
        likelihood = self.likelihood
        if likelihood.size:
            pinned = _optimum(
                likelihood.structure, likelihood.free, request_of(self._run), pinned, groups
            )
        return Optimised(likelihood, pinned, groups)

    def derivatives(
        self, function: Callable[[Optimised, Any], Array], extra: Any
    ) -> tuple[Any, Any]:
        """A function at the fit itself, and its derivatives in (weights, fixed, columns, shifts) and
        in `extra`. This is what `jax.grad` of a call gives, with less to compile."""
        likelihood, (optimum,) = self.likelihood, maximise([self._run._replace(curvature=False)])
        shifts = {
            name: np.zeros(self.layout.size(level)) for name, level in self.covariates.items()
        }
        inputs, to_arguments = jax.vjp(
            self._inputs, np.ones(self.fit.n_sites), self.fixed, self.columns, shifts
        )
        slots, groups, direction = likelihood.slots(optimum.theta), inputs[1], 0 * likelihood.pinned
        value, (*direct, by_extra) = jax.value_and_grad(
            lambda slots, groups, extra: function(Optimised(likelihood, slots, groups), extra),
            (0, 1, 2),
        )(slots, groups, extra)
        # Add the multiple of the score that cancels the derivative in theta. The fit's covariance
        # gives it to several digits, and each round to as many more.
        by_inputs, root = tuple(direct), self.fit.root
        for _ in range(3):
            direction[likelihood.free] += root @ root.T @ np.asarray(by_inputs[0])[likelihood.free]
            by_inputs = jax.tree.map(
                np.add, tuple(direct), _bend(likelihood.structure, direction, slots, groups)
            )
        return jax.device_get((value, (to_arguments(by_inputs), by_extra)))

    @property
    def _run(self) -> Run:
        return Run(self.likelihood, self.fit.theta, self.fit.root, 1e-17, True, 300)

    def _inputs(
        self,
        weights: Any,
        fixed: Mapping[str, Any],
        columns: Mapping[str, Any],
        shifts: Mapping[str, Any],
    ) -> tuple[Array, Blocks]:
        """The pinned slots and the data, with each formula linearised in the shifts."""
        for kind, given, known in (
            ("fixed value inside its range", fixed, self.fixed),
            ("continuous column", columns, self.columns),
            ("numeric covariate", shifts, self.covariates),
        ):
            for name in given.keys() - known.keys():
                raise InputError(
                    f"{show(name)} is not a {kind}; there are {listing(known) or 'none'}."
                )
        sites = self._sites(weights, columns, shifts)
        return self._pinned(fixed), sites + self.likelihood.groups[len(sites) :]

    def _pinned(self, fixed: Mapping[str, Any]) -> Array:
        pinned, start = jnp.asarray(self.likelihood.pinned), 0
        for name, predictor in self.likelihood.predictors.items():
            if name in fixed:
                pinned = pinned.at[start].set(
                    self.fit.model.parameters[name].link.traced_forward(fixed[name])
                )
            start += predictor.width
        return pinned

    def _pack(self, level: Level, values: Any, fill: float) -> list[Array]:
        size = self.layout.size(level)
        if np.shape(values) not in ((), (size,)):
            raise InputError(f"Expected one value, or one for each of {size:,} rows.")
        values = jnp.broadcast_to(jnp.asarray(values, float), size)
        return [_packed(values, fill, rows) for rows in self.layout.positions(level)]

    def _sites(self, weights: Any, columns: Mapping[str, Any], shifts: Mapping[str, Any]) -> Blocks:
        sites = [
            each._replace(design=dict(each.design), columns=dict(each.columns))
            for each in self.likelihood.sites
        ]
        if weights is not None:
            sites = [
                each._replace(weight=part)
                for each, part in zip(sites, self._pack("site", weights, 0), strict=True)
            ]
        for name, values in columns.items():
            described = self.fit.model.columns[name]
            for each, part in zip(
                sites, self._pack(described.level, values, described.default), strict=True
            ):
                each.columns[name] = part
        for covariate, given in shifts.items():
            unit = self.covariates[covariate]
            shift = jnp.broadcast_to(given, self.layout.size(unit))
            for name, predictor in self._users(covariate).items():
                units = self._unit_of_row(predictor.level, unit)
                slopes = self._slopes(predictor, covariate, 1e-5)
                slopes = np.pad(slopes, [(0, predictor.width - len(slopes)), (0, 1)])
                for each, rows in zip(sites, self.layout.positions(predictor.level), strict=True):
                    cells = rows.reshape(len(rows), -1)
                    each.design[name] = _shifted(
                        each.design[name], slopes[:, cells].swapaxes(0, 1), shift, units[cells]
                    )
        return tuple(sites)

    def _users(self, covariate: str) -> dict[str, Predictor]:
        return {
            name: each
            for name, each in self.likelihood.predictors.items()
            if covariate in each.design.columns
        }

    def _unit_of_row(self, level: Level, unit: Level) -> np.ndarray:
        rows, seasons = np.arange(self.layout.size(level)), self.layout.n_seasons
        if level == unit:
            return rows
        cells = self.selection.cells if level == "visit" else rows
        if level == "transition":
            cells = rows + rows // (seasons - 1)
        return cells // seasons if unit == "site" else cells

    def _slopes(self, predictor: Predictor, covariate: str, size: float) -> np.ndarray:
        """How each column of a design moves with a covariate, by steps that stay within its range."""
        table = self.selection.table(predictor.level, predictor.design.columns)
        values = table[covariate].to_numpy(float)
        step = (
            size
            * (np.ptp(values) or 1)
            * np.where(values > (values.min() + values.max()) / 2, -1, 1)
        )
        rows = [
            predictor.rows(table.assign(**{covariate: values + count * step})) for count in range(3)
        ]
        here, near, far = (
            np.vstack([columns, offset][: 1 + predictor.design.has_offset])
            for columns, offset, _ in rows
        )
        return (
            (4 * near - 3 * here - far) / (2 * step) if size < 0.01 else (far - here) / (2 * step)
        )

    def _is_linear(self, predictor: Predictor, covariate: str) -> bool:
        local, wide = (self._slopes(predictor, covariate, size) for size in (1e-5, 0.2))
        return np.allclose(local, wide, rtol=1e-6, atol=1e-8)


def differentiable(fit: Fit) -> Differentiable:
    """A fit that can go inside your own `jax.grad`; see `Differentiable`."""
    return Differentiable(fit)
