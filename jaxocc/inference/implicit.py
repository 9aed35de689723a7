"""A fit as a differentiable function of its inputs, by the implicit function theorem."""

from collections.abc import Mapping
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
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.predictor import Predictor
from jaxocc.models.sums import Blocks, block_predictors, loglik_value


class Optimised:
    """A refitted model, as JAX arrays.

    `optimised["psi"]` is a parameter for each row that `predict` gives, and `coef["psi"]` its
    coefficients. `smoothed` and `projected` are P(occupied), shaped (sites, seasons).
    """

    def __init__(self, likelihood: Likelihood, theta: Array, slots: Array, sites: Blocks) -> None:
        self._likelihood, self._slots, self._sites = likelihood, slots, sites
        self.coef = likelihood.coefficients(theta)

    def _table(self, level: Level, function: Any) -> Any:
        """A function of each block and its predictors, for each row of the level's table."""
        structure, layout = self._likelihood.structure, self._likelihood.selection.layout
        parts = [
            jax.lax.map(
                lambda block: function(block_predictors(structure, self._slots, block), block),
                blocks,
            )
            for blocks in self._sites
        ]
        shapes = [rows.shape for rows in layout.positions(level)]
        starts = np.cumsum([0, *map(np.prod, shapes)])
        places = layout.unpack(
            level,
            [
                start + np.arange(np.prod(shape)).reshape(shape)
                for start, shape in zip(starts, shapes, strict=False)
            ],
        )
        return jnp.concatenate([part.ravel() for part in parts])[places]

    def __getitem__(self, parameter: str) -> Array:
        parameters = self._likelihood.model.parameters
        if parameter not in parameters:
            raise no_such("parameter", parameter, parameters)
        values = self._table(
            parameters[parameter].level, lambda predictors, _: predictors[parameter]
        )
        return parameters[parameter].link.traced_inverse(values)

    def _occupancy(self, kind: str) -> Array:
        values = self._table(
            "season", lambda *both: self._likelihood.structure.occupancy(*both)[kind]
        )
        return values.reshape(-1, self._likelihood.selection.n_seasons)

    @property
    def smoothed(self) -> Array:
        return self._occupancy("smoothed")

    @property
    def projected(self) -> Array:
        return self._occupancy("projected")

    def presence(self, s2: Any = None) -> Array:
        """For a count model, P(present) in each sample. s2 is for the catchability of all passes together."""
        prior: Any = self._likelihood.structure
        if not hasattr(prior, "presence"):
            raise InputError(f"presence needs a model of abundance, not {type(prior).__name__}.")
        return self._table(
            "visit",
            lambda predictors, block: prior.presence(
                predictors, jnp.nan_to_num(block.y), **block.columns, s2=s2, target=None
            ),
        )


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
        return self.refit(weights, fixed or {}, columns or {}, shifts or {})

    def refit(
        self,
        weights: Any,
        fixed: Mapping[str, Any],
        columns: Mapping[str, Any],
        shifts: Mapping[str, Any],
    ) -> Optimised:
        """As a call, but with each formula linearised in the shifts."""
        for kind, given, known in (
            ("fixed value inside its range", fixed, self.fixed),
            ("continuous column", columns, self.columns),
            ("numeric covariate", shifts, self.covariates),
        ):
            for name in given.keys() - known.keys():
                raise InputError(
                    f"{show(name)} is not a {kind}; there are {listing(known) or 'none'}."
                )
        likelihood, free = self.likelihood, self.likelihood.free
        pinned, sites = self._pinned(fixed), self._sites(weights, columns, shifts)
        groups = sites + likelihood.groups[len(sites) :]
        score = jax.grad(
            lambda theta: loglik_value(likelihood.structure, pinned.at[free].set(theta), groups)
        )

        def solve(_: Any, start: Array) -> Array:
            run = Run(likelihood, self.fit.theta, self.fit.root, 1e-17, True, 300)
            request = (
                jnp.asarray(request_of(run)).at[0, : len(pinned)].set(pinned.at[free].set(start))
            )
            theta, gradient, information = optimum_in(
                run, climb(likelihood.structure, groups, request)
            )
            is_firm = jnp.linalg.eigvalsh(information)[0] > FLAT
            return jnp.where(
                is_firm & (jnp.linalg.norm(gradient @ run.basis) < 1e-4), theta, jnp.nan
            )

        theta = jnp.asarray(self.fit.theta)
        if len(free):
            theta = jax.lax.custom_root(
                score, theta, solve, lambda linear, y: jnp.linalg.solve(jax.jacfwd(linear)(y), y)
            )
        return Optimised(likelihood, theta, pinned.at[free].set(theta), sites)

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
        padded = jnp.append(jnp.broadcast_to(jnp.asarray(values, float), size), fill)
        return [padded[rows] for rows in self.layout.positions(level)]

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
        for covariate, shift in shifts.items():
            unit = self.covariates[covariate]
            for name, predictor in self._users(covariate).items():
                by_row = jnp.broadcast_to(shift, self.layout.size(unit))[
                    self._unit_of_row(predictor.level, unit)
                ]
                for place, slopes in enumerate(self._slopes(predictor, covariate, 1e-5)):
                    for each, part in zip(
                        sites, self._pack(predictor.level, slopes * by_row, 0), strict=True
                    ):
                        each.design[name] = (
                            each.design[name].at[:, place].add(part.reshape(len(part), -1))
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
        cells = (
            self.selection.cells
            if level == "visit"
            else rows + rows // (seasons - 1)
            if level == "transition"
            else rows
        )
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
