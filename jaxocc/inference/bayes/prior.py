"""Priors on the coefficients.

The defaults are set on what the coefficients describe, never on the coefficients themselves, so
they depend neither on the units of covariates nor on how factors are coded.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.nn import log_sigmoid

from jaxocc.data.columns import listing, no_such
from jaxocc.errors import InputError
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.predictor import Predictor

EFFECT_SD = 2.5  # on the link scale, for one standard deviation of a covariate
LOGISTIC_SD = 1.8
STEEPNESS = 20.0  # of the wall that keeps true detection above false detection


class Prior(NamedTuple):
    """Each entry of rows @ theta + offset is standard logistic or standard normal."""

    rows: Any
    offset: Any
    is_logistic: Any
    chosen: tuple[tuple[Any, Any], ...]  # the user's: rows, and the distribution of rows @ theta
    order_rows: Any  # order_rows @ theta + order_offset must be positive
    order_offset: Any

    def log_prob(self, theta: Array) -> Array:
        u = self.rows @ theta + self.offset
        total = jnp.where(self.is_logistic, log_sigmoid(u) + log_sigmoid(-u), -(u**2) / 2).sum()
        for rows, distribution in self.chosen:
            values = rows @ theta
            total += jnp.where(
                distribution.support(values), distribution.log_prob(values), -jnp.inf
            ).sum()
        return total + self.log_order(theta)

    def log_order(self, theta: Array) -> Array:
        return log_sigmoid(STEEPNESS * (self.order_rows @ theta + self.order_offset)).sum()

    def normal(self) -> tuple[np.ndarray, np.ndarray]:
        """A normal approximation, as its precision and its precision times its mean."""
        scales = np.where(self.is_logistic, LOGISTIC_SD, 1.0)
        rows, offset = [self.rows / scales[:, None]], [self.offset / scales]
        for own, distribution in self.chosen:
            draws = np.asarray(distribution.sample(jax.random.key(0), (400,))).reshape(400, -1)
            low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0) + np.zeros(len(own))
            rows.append(own * 2 / (high - low)[:, None])
            offset.append(-middle * 2 / (high - low))
        return np.vstack(rows).T @ np.vstack(rows), -np.concatenate(offset) @ np.vstack(rows)


def build_prior(
    likelihood: Likelihood, priors: Mapping[str, Any] | None = None
) -> tuple[Prior, list[str]]:
    """The prior, and a line about each parameter's."""
    priors, blocks, chosen, lines = dict(priors or {}), [], [], []
    estimated = {name: each for name, each in likelihood.predictors.items() if each.rank}
    for name in priors.keys() - estimated.keys():
        raise no_such("estimated parameter", name, estimated)

    def placed(name: str, rows: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(rows), likelihood.size))
        start = likelihood.parts[name].start
        whole[:, start : start + rows.shape[1]] = rows
        return whole

    for name, predictor in estimated.items():
        given = list(_given(likelihood, name, priors[name])) if name in priors else []
        chosen += [(placed(name, predictor.to_terms[terms]), each) for terms, each, _ in given]
        named = [term for terms, *_ in given for term in terms]
        levels, level_offset, effects = (
            _by_term(predictor, named) if named else _by_meaning(likelihood, name)
        )
        link, typical = likelihood.model.parameters[name].link, likelihood.typical[name]
        if link.name == "logit":
            centre, scale, text = 0.0, 1.0, "uniform on (0, 1)"
        else:
            spread = 5 * float(likelihood.selection.y.std()) if link.name == "identity" else 0
            centre = typical
            scale = 1.0 if predictor.level == "model" and not spread else max(EFFECT_SD, spread)
            text = f"Normal({centre:.3g}, {scale:.3g}) on the {link.name} scale"
        blocks.append(
            (placed(name, levels / scale), (level_offset - centre) / scale, link.name == "logit")
        )
        blocks.append((placed(name, effects / EFFECT_SD), np.zeros(len(effects)), False))
        said = [text for *_, text in given]
        said += (
            [f"{'each level' if len(levels) > 1 else 'its level'} {text}"] if len(levels) else []
        )
        said += (
            [f"other effects Normal(0, {EFFECT_SD}) for each standard deviation"]
            if len(effects)
            else []
        )
        said += (
            [f"the sd of {listing(predictor.design.groups)} half-normal({EFFECT_SD})"]
            if predictor.n_random
            else []
        )
        lines.append(f"{name}: {'; '.join(said)}")

    order_rows, order_offset = np.zeros((0, likelihood.size)), np.zeros(0)
    if pair := likelihood.model.ordered(likelihood.selection):
        seasons = likelihood.selection.cells % likelihood.selection.n_seasons
        (high, high_offset), (low, low_offset) = (
            _means(likelihood.predictors[name], seasons) for name in pair
        )
        order_rows = placed(pair[0], high) - placed(pair[1], low)
        order_offset = high_offset - low_offset
        lines.append(f"{pair[0]} is above {pair[1]} in each season, on average")
    rows = np.vstack([np.zeros((0, likelihood.size)), *(each for each, _, _ in blocks)])
    offset = np.concatenate([np.zeros(0), *(each for _, each, _ in blocks)])
    is_logistic = np.repeat(
        [flag for *_, flag in blocks], [len(each) for each, _, _ in blocks]
    ).astype(bool)
    return Prior(rows, offset, is_logistic, tuple(chosen), order_rows, order_offset), lines


def _means(predictor: Predictor, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each fixed column, and of the offset, within each group of rows."""
    groups = np.unique(groups, return_inverse=True)[1]
    columns = [predictor.combine(unit) for unit in np.eye(predictor.rank - predictor.n_random)]
    sums = np.array(
        [
            np.bincount(groups, each)
            for each in (*columns, predictor.values(np.zeros(predictor.rank)))
        ]
    )
    means = (sums / np.bincount(groups)).T
    return means[:, :-1], means[:, -1]


def _by_meaning(likelihood: Likelihood, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean of each level that is free to differ, their offsets, and the directions left over."""
    predictor = likelihood.predictors[name]
    table = likelihood.selection.table(predictor.level, predictor.design.columns)
    factors = [
        each for each in table if each in predictor.design.factors or table[each].dtype == bool
    ]
    for keys in (factors, *([each] for each in factors), []):
        groups = (
            table.groupby(keys, observed=True).ngroup().to_numpy()
            if keys
            else np.zeros(len(table), int)
        )
        if groups.max() < predictor.rank:
            levels, offset = _means(predictor, groups)
            # A group's indicator is in the span of the columns just when this is its share's inverse.
            if np.allclose((levels**2).sum(1) * np.bincount(groups) / len(groups), 1):
                return levels, offset, np.linalg.svd(levels)[2][len(levels) :]
    size = predictor.rank - predictor.n_random
    return np.zeros((0, size)), np.zeros(0), np.eye(size)


def _by_term(predictor: Predictor, named: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same, for the terms that the user's priors leave."""
    terms = predictor.design.terms[: len(predictor.design.terms) - predictor.n_random]
    rest = [
        place
        for place in range(len(terms))
        if place not in named and predictor.to_terms[place].any()
    ]
    columns = predictor.from_terms.T
    spread = np.sqrt(np.maximum((columns**2).sum(1) - (columns @ predictor.ones) ** 2, 0))
    slopes = [place for place in rest if terms[place] != "Intercept"]
    levels = predictor.ones[None][: len(rest) - len(slopes)]
    return levels, np.zeros(len(levels)), spread[slopes, None] * predictor.to_terms[slopes]


def _given(likelihood: Likelihood, name: str, given: Any) -> Iterator[tuple[list[int], Any, str]]:
    """The terms of each of the user's distributions, the distribution on the link scale, and its name."""
    import numpyro.distributions as dist

    predictor, link = likelihood.predictors[name], likelihood.model.parameters[name].link
    terms = list(predictor.design.terms[: len(predictor.design.terms) - predictor.n_random])
    for term, distribution in given.items() if isinstance(given, Mapping) else [(None, given)]:
        if term is not None and term not in terms:
            raise no_such(f"term of {name} called", term, terms)
        places = list(range(len(terms))) if term is None else [terms.index(term)]
        if not isinstance(distribution, dist.Distribution) or distribution.shape() not in (
            (),
            (len(places),),
        ):
            raise InputError(
                f"The prior of {name} must be a numpyro distribution, for one value or each of its terms."
            )
        values = ", ".join(
            str(np.round(getattr(distribution, each), 3)) for each in distribution.arg_constraints
        )
        text = f"{term or 'every term'} {type(distribution).__name__}({values})"
        bounds = tuple(
            np.max(getattr(distribution.support, side, end))
            for side, end in (("lower_bound", -np.inf), ("upper_bound", np.inf))
        )
        are_levels = _are_levels(likelihood, name) if term is None else term == "Intercept"
        if (
            are_levels
            and link.name != "identity"
            and link.lower <= bounds[0]
            and bounds[1] <= link.upper
        ):
            back = (
                dist.transforms.SigmoidTransform()
                if link.name == "logit"
                else dist.transforms.ExpTransform()
            )
            yield places, _OnLink(distribution, back), f"{text} on its own scale"
        else:
            yield (
                places,
                _OnLink(distribution, dist.transforms.IdentityTransform()),
                f"{text} on the {link.name} scale",
            )


def _are_levels(likelihood: Likelihood, name: str) -> bool:
    """Whether each coefficient is by itself the predictor of some rows."""
    design = likelihood.predictors[name].design
    matrix = design.matrix(
        likelihood.selection.table(likelihood.predictors[name].level, design.columns)
    )
    return bool(pd.Series(matrix.ravel()).isin([0, 1]).all() and np.all(matrix.sum(0) == 1))


class _OnLink(NamedTuple):
    """The user's distribution of `back(x)`, as a distribution of x."""

    base: Any
    back: Any

    def support(self, x: Array) -> Array:
        return self.base.support(self.back(x))

    def log_prob(self, x: Array) -> Array:
        return self.base.log_prob(self.back(x)) + self.back.log_abs_det_jacobian(x, self.back(x))

    def sample(self, key: Array, shape: tuple[int, ...]) -> Array:
        return self.back.inv(self.base.sample(key, shape))
