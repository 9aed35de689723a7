"""The result of maximum likelihood, with Wald and delta-method intervals."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxocc.errors import InputError, Problem
from jaxocc.inference.curvature import Optimum
from jaxocc.inference.diagnosis import moves_along
from jaxocc.inference.estimates import Estimates, Table, checked_level
from jaxocc.inference.scatter import scatter
from jaxocc.inference.search import WEAK
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.links import IDENTITY, Link

NEAR_EDGE = 1e-9  # closer than this to 0 or 1, rounding error swamps the link scale


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Estimates):
    """A model at its maximum likelihood.

    A quantity that lies on a boundary, or that the data do not determine, has NaN for its standard
    error and limits. The others treat any boundary estimate as known.
    """

    loglik: float
    converged: bool
    root: np.ndarray  # the covariance of theta is root @ root.T
    flat: np.ndarray  # orthonormal directions in which the likelihood does not change

    @classmethod
    def at(
        cls, optimum: Optimum, likelihood: Likelihood, problems: list[Problem], **others: Any
    ) -> Self:
        found: Any = {"loglik": optimum.loglik, "converged": optimum.is_converged}
        return cls(
            likelihood,
            optimum.theta,
            problems,
            root=optimum.root,
            flat=optimum.flat,
            **found | others,
        )

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.loglik

    @property
    def sample_size(self) -> int:
        return self.n_sites

    @property
    def aicc(self) -> float:
        """AIC corrected for the number of sites."""
        return self.aic + small_sample_penalty(self.n_params, self.sample_size)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        to_terms = self.likelihood.to_terms
        table = self._linear(to_terms.T, 0.0, slice(None), IDENTITY, checked_level(level))
        return self._coefficient_table(table)

    @property
    def covariance(self) -> pd.DataFrame:
        """The covariance of the coefficients in `coef`."""
        root = self.likelihood.to_terms @ self.root
        root[self.likelihood.aliased | moves_along(self.flat, self.likelihood.to_terms.T)] = np.nan
        return pd.DataFrame(root @ root.T, self.likelihood.index, self.likelihood.index)

    @property
    def is_regular(self) -> bool:
        return not self.flat.size and np.linalg.norm(self.root, axis=0).max(initial=0) < WEAK

    def plausible(self, count: int, seed: int) -> np.ndarray:
        if not self.is_regular:
            return scatter(self.likelihood, self.theta, self.root, count, seed)
        return (
            self.theta
            + np.random.default_rng(seed).normal(size=(count, len(self.theta))) @ self.root.T
        )

    def _linear(
        self, rows: np.ndarray, offset: Any, part: slice, link: Link, level: float
    ) -> Table:
        error = np.linalg.norm(self.root[part].T @ rows, axis=0)
        error[moves_along(self.flat[part], rows)] = np.nan
        return wald(self.theta[part] @ rows + offset, error, link, level)

    def summarise(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        link: Link,
        level: float,
        noise: Any = 0.0,
    ) -> Table:
        # Differences of the function itself give the delta method without compiling a derivative.
        def inside(values: np.ndarray) -> np.ndarray:
            return np.clip(values, link.lower + NEAR_EDGE, link.upper - NEAR_EDGE)

        estimate = function(self.theta)
        centre = link(inside(estimate))

        def slope(direction: np.ndarray, step: float) -> np.ndarray:
            return (link(inside(function(self.theta + step * direction))) - centre) / step

        variance = noise / link.slope(centre) ** 2 + np.zeros_like(centre)
        for direction in self.root.T:
            variance += slope(direction, 1e-5) ** 2
        scale = np.sqrt(variance) if link is IDENTITY else 1.0
        for direction in self.flat.T:
            variance = np.where(np.abs(slope(direction, 1e-3)) > 1e-2 * scale, np.nan, variance)
        if self.flat.size:  # an estimate of exactly 0 or 1 may be certain, or due to the boundary
            elsewhere = function(self.theta - self.flat @ (self.flat.T @ self.theta))
            at_edge = inside(estimate) != estimate
            variance = np.where(at_edge & (np.abs(elsewhere - estimate) > 1e-6), np.nan, variance)
        table = wald(centre, np.sqrt(variance), link, level)
        # A share of finitely many sites can be near 1, where logit limits explode.
        if np.any(noise):
            angle = np.arcsin(np.sqrt(inside(estimate)))
            reach = NormalDist().inv_cdf((1 + level) / 2) * table["se"] / np.sin(2 * angle)
            for name, moved in {"lower": angle - reach, "upper": angle + reach}.items():
                table[name] = np.where(
                    noise > 0, np.sin(np.clip(moved, 0, np.pi / 2)) ** 2, table[name]
                )
        table["lower"] = np.minimum(table["lower"], estimate)
        table["upper"] = np.maximum(table["upper"], estimate)
        return table | {"estimate": estimate}

    def _headline(self) -> str:
        return (
            f"Log-likelihood {self.loglik:.3f} with {self.n_params} coefficients; "
            f"AIC {self.aic:.2f}, AICc {self.aicc:.2f} (n = {self.sample_size:,})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class PartialFit(Fit):
    """A fit to the sites of several processes, which holds only this one's."""

    all_sites: int

    @property
    def sample_size(self) -> int:
        return self.all_sites


def require_fit(fit: Any, verb: str, fixed_only: bool = False) -> None:
    if not isinstance(fit, Fit):
        raise InputError(f"{verb} needs a maximum-likelihood fit, not {type(fit).__name__}.")
    if type(fit) is not Fit:
        raise InputError(
            f"{verb} needs all of a fit's data, which a {type(fit).__name__} does not hold."
        )
    if fixed_only and fit.spreads is not None:
        raise InputError(
            f"{verb} would treat the sd of random intercepts as known. Use sample for such a model."
        )


def wald(centre: np.ndarray, error: np.ndarray, link: Link, level: float) -> Table:
    reach = NormalDist().inv_cdf((1 + level) / 2) * error
    return {
        "estimate": link.inverse(centre),
        "se": error * link.slope(centre),
        "lower": link.inverse(centre - reach),
        "upper": link.inverse(centre + reach),
    }


def small_sample_penalty(n_params: float, n: float) -> float:
    """What AICc adds to AIC; infinite if there are too few sites for so many coefficients."""
    spare = n - n_params - 1
    return 2 * n_params * (n_params + 1) / spare if spare > 0 else np.inf
