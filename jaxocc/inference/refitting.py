"""Refits to data that differ little from those of a fit: resampled, reweighted or simulated."""

from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from jaxocc.inference.fit import Fit, require_fit
from jaxocc.inference.optimiser import Outcome, Run
from jaxocc.inference.progress import progress
from jaxocc.inference.running import maximise
from jaxocc.inference.search import Climber, Search, drive
from jaxocc.models.likelihood import Likelihood

IN_MEMORY = 2_000_000  # visits of simulated data
BATCH = 256  # refits whose data are in memory at once


def refit_run(fit: Fit, tolerance: float) -> Run:
    """The run that refits start from: at the estimate, and off any boundary so that they can move."""
    require_fit(fit, "Refitting")
    if not fit.flat.size:
        return Run(fit.likelihood, fit.theta, fit.root, tolerance)
    climber = Climber(fit.likelihood)
    return climber.run(climber.released(fit.theta), tolerance)


def has_converged(run: Run, outcome: Outcome) -> bool:
    """A term that no remaining site informs keeps its start, which came from the sites left out."""
    is_level = outcome.loglik > -1e20 and np.linalg.norm(outcome.gradient @ run.basis) < 1e-2
    return bool(is_level and not run.likelihood.undetermined())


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


def refits(
    fit: Fit, likelihoods: Iterable[Likelihood], total: int, description: str
) -> Iterator[tuple[Likelihood, np.ndarray | None]]:
    """Each likelihood with its optimum near the fit's, under conventional labels; None if that failed."""
    template = refit_run(fit, 1e-7)
    is_symmetric = fit.model.is_symmetric(fit.likelihood.selection)

    def refit(likelihood: Likelihood) -> Search[np.ndarray | None]:
        run = template._replace(likelihood=likelihood)
        (outcome,) = (
            (yield from Climber(likelihood).explore([run])) if is_symmetric else (yield [run])
        )
        return outcome.theta if has_converged(run, outcome) else None

    likelihoods = iter(likelihoods)
    size = int(np.clip(IN_MEMORY // len(fit.likelihood.selection.y), 2, 32))
    with progress(total, description) as bar:
        while batch := list(islice(likelihoods, size)):
            yield from zip(batch, drive([refit(each) for each in batch], quiet=True), strict=True)
            bar.update(len(batch))


def without_sites(likelihood: Likelihood, sites: np.ndarray) -> Likelihood:
    weights = np.ones(likelihood.selection.layout.n_sites)
    weights[sites] = 0
    return likelihood.weighted(weights)
