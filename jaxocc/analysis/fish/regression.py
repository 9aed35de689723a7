"""Choosing and checking the abundance regressions as Bayley and Peterson did."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.cells import Cells
from jaxocc.data.catches import AREA, CATCHABILITY, Catches
from jaxocc.data.syntax import droppable_terms, without_term
from jaxocc.errors import InputError
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.inference.species import SpeciesFits, fit_species
from jaxocc.models.priors import Poisson


def select_by_deviance(
    prior: Poisson | Mapping[Any, Poisson], catches: Catches, alpha: float = 0.05
) -> SpeciesFits:
    """For each species, drop terms of `mean` until each one left changes the deviance significantly.

    The least significant goes first, and a term stays while an interaction needs it. `presence`
    takes the fits that result.
    """
    from scipy.special import chdtrc

    fits: dict[Hashable, Fit] = dict(fit_species(prior, catches))
    active = list(fits)
    while active:
        trials = [
            (
                species,
                fits[species].likelihood.of(
                    fits[species].model.replace(mean=without_term(formula, term))
                ),
            )
            for species in active
            if (formula := fits[species].model.parameters["mean"].formula)
            for term in droppable_terms(formula)
        ]
        weakest: dict[Hashable, tuple[float, Fit]] = {}
        for (species, _), smaller in zip(
            trials, fit_likelihoods([each for _, each in trials]), strict=True
        ):
            larger = fits[species]
            lost = larger.n_params - smaller.n_params
            p_value = chdtrc(lost, max(2 * (larger.loglik - smaller.loglik), 0)) if lost else 1.0
            if p_value >= weakest.get(species, (alpha,))[0]:
                weakest[species] = p_value, smaller
        fits |= {species: smaller for species, (_, smaller) in weakest.items()}
        active = list(weakest)
    return SpeciesFits(fits)


class RunsTest(NamedTuple):
    runs: int
    expected: float
    p_value: float


def runs_test(fit: Fit, order: str | list[str] | None = None) -> RunsTest:
    """The exact two-sided Wald-Wolfowitz test for autocorrelation in the signs of the residuals.

    Samples are sorted by the columns `order`, such as the year and the distance upstream, or else
    by name. Too few runs mean that neighbours are alike.
    """
    if not isinstance(fit, Fit) or not isinstance(fit.model, Poisson):
        raise InputError("runs_test needs the fit of a count model for one species.")
    selection = fit.likelihood.selection
    columns = [order] if isinstance(order, str) else order or []
    table = pd.DataFrame(
        {
            name: selection.surveys.column(name).array[selection.rows]
            for name in [*columns, AREA, CATCHABILITY]
        }
    )
    cells = Cells(
        fit.likelihood.values(fit.theta),
        0.0,
        table[AREA].to_numpy(),
        1,
        table[CATCHABILITY].to_numpy(),
        0.0,
        None,
    )
    above = (selection.y > cells.expected_catch(fit.model.structure()))[
        table.sort_values(columns, kind="stable").index
    ]
    high, low = int(above.sum()), int((~above).sum())
    runs = 1 + int(np.count_nonzero(np.diff(above)))
    if not high or not low:
        return RunsTest(runs, 1.0, 1.0)

    def ways(count: int) -> int:
        """The orders of the signs that have this many runs."""
        first, second = (count + 1) // 2, count // 2
        return sum(
            math.comb(high - 1, a - 1) * math.comb(low - 1, b - 1)
            for a, b in ((first, second), (second, first))
        )

    total = math.comb(high + low, high)
    at_most = sum(ways(count) for count in range(2, runs + 1))
    tail = min(at_most, total - at_most + ways(runs)) / total
    return RunsTest(runs, 1 + 2 * high * low / (high + low), min(1.0, 2 * tail))
