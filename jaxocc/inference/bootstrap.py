"""Uncertainty from refitting to resampled or simulated data."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jaxocc.data.columns import no_such
from jaxocc.errors import InputError, Problem
from jaxocc.inference.draws import Draws
from jaxocc.inference.fit import Fit, require_fit
from jaxocc.inference.randomness import seeds
from jaxocc.inference.refitting import refits
from jaxocc.models.likelihood import Likelihood


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(Draws):
    """A fit's estimates with percentile limits. `failed` counts the refits that were left out."""

    kind: str
    failed: int

    def _headline(self) -> str:
        return (
            f"Bootstrap ({self.kind}): {len(self.thetas):,} refits, and {self.failed:,} that failed"
        )


def bootstrap(fit: Fit, replicates: int = 1000, kind: str = "sites", *, seed: int = 0) -> Bootstrap:
    """Refit to sites drawn with replacement, or, with `kind="parametric"`, to simulated data.

    The result answers the same calls as the fit.
    """
    require_fit(fit, "bootstrap", fixed_only=True)
    if kind not in ("sites", "parametric"):
        raise no_such("kind of bootstrap", kind, ("sites", "parametric"))
    if replicates < 2:
        raise InputError("A bootstrap needs at least 2 replicates.")

    def likelihoods() -> Iterator[Likelihood]:
        for each in seeds(seed, replicates):
            if kind == "sites":
                yield fit.likelihood.resampled(np.random.default_rng(each))
            else:
                yield fit.likelihood.simulated(fit.theta, each)

    thetas = [
        theta
        for _, theta in refits(fit, likelihoods(), replicates, "Bootstrap")
        if theta is not None
    ]
    if len(thetas) < 2:
        raise InputError(f"{replicates - len(thetas)} of the {replicates} refits failed.")
    problems = list(fit.problems)
    if failed := replicates - len(thetas):
        problems.append(
            Problem(f"{failed} of {replicates} refits failed, and are left out.", "refits")
        )
    return Bootstrap(fit.likelihood, fit.theta, problems, np.array(thetas), kind, failed)
