"""Ranking models by information criteria."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such, show
from jaxocc.errors import InputError
from jaxocc.inference.fit import Fit, small_sample_penalty

Fits = Iterable[Fit] | Mapping[Any, Fit]


def compare(fits: Fits, criterion: str = "aicc", n: int | None = None) -> pd.DataFrame:
    """Rank fits of the same observations, best first, with Akaike weights.

    `criterion` is "aicc" or "aic". `n` is the sample size in AICc, by default the number of sites.
    `position` is each fit's place in `fits`, and `problems` names the kinds that it has.
    """
    names, members = comparable(fits)
    table = pd.DataFrame(
        {
            "position": range(len(members)),
            "n_params": [each.n_params for each in members],
            "loglik": [each.loglik for each in members],
            "aic": [each.aic for each in members],
            "n": (n := members[0].n_sites if n is None else n),
            "aicc": [each.aic + small_sample_penalty(each.n_params, n) for each in members],
        },
        index=pd.Index(names, name="model", tupleize_cols=False),
    )
    if (criterion := criterion.lower()) not in ("aic", "aicc"):
        raise no_such("criterion", criterion, ("aic", "aicc"))
    if np.isinf(table[criterion]).all():
        raise InputError(f"AICc is undefined: n = {n} is too small for any of these models.")
    table["delta"] = table[criterion] - table[criterion].min()
    support = np.exp(-table["delta"] / 2)
    table["weight"] = support / support.sum()
    table["problems"] = [each.problem_tags for each in members]
    return table.sort_values("delta", kind="stable")


def comparable(fits: Fits) -> tuple[list[Any], list[Fit]]:
    """The names and fits, once it is sure that their likelihoods are of the same observations."""
    members = list(
        fits.values() if isinstance(fits, Mapping) else [fits] if isinstance(fits, Fit) else fits
    )
    if not members or not all(isinstance(each, Fit) for each in members):
        raise InputError("Expected a list or a mapping of maximum-likelihood fits.")
    names = list(fits) if isinstance(fits, Mapping) else [each.model.label() for each in members]
    first = members[0].likelihood.selection
    for name, each in zip(names, members, strict=True):
        other = each.likelihood.selection
        if other is not first and other.fingerprint != first.fingerprint:
            raise InputError(
                f"{show(names[0])} and {show(name)} were fitted to different rows or responses "
                f"({len(first.rows):,} and {len(other.rows):,} visits), so their likelihoods cannot "
                "be compared. fit_many fits all models to the same rows."
            )
    return names, members
