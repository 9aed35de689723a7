"""Refits to data that differ little from those of a fit: resampled, reweighted or simulated."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from jaxocc.inference.fit import Fit
from jaxocc.inference.optimiser import Outcome, Run, maximise
from jaxocc.inference.progress import progress
from jaxocc.inference.search import Climber
from jaxocc.models.likelihood import Likelihood

BATCH = 256  # refits whose data are in memory at once


def refit_run(fit: Fit, tolerance: float) -> Run:
    """The run that refits start from: at the estimate, and off any boundary so that they can move."""
    if not fit.flat.size:
        return Run(fit.likelihood, fit.theta, fit.root, tolerance)
    climber = Climber(fit.likelihood)
    return climber.run(climber.released(fit.theta), tolerance)


def has_converged(run: Run, outcome: Outcome) -> bool:
    return bool(outcome.loglik > -1e20 and np.linalg.norm(outcome.gradient @ run.basis) < 1e-2)


def refit_all(runs: Iterable[Run], total: int, description: str) -> list[Outcome | None]:
    """The outcome of each run, or None where it failed."""
    results: list[Outcome | None] = []
    runs = iter(runs)
    with progress(total, description) as bar:
        while batch := list(islice(runs, BATCH)):
            pairs = zip(batch, maximise(batch), strict=True)
            results += [outcome if has_converged(run, outcome) else None for run, outcome in pairs]
            bar.update(len(batch))
    return results


def without_sites(likelihood: Likelihood, sites: np.ndarray) -> Likelihood:
    weights = np.ones(likelihood.selection.layout.n_sites)
    weights[sites] = 0
    return likelihood.weighted(weights)
