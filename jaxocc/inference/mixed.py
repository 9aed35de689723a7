"""Random intercepts, integrated out by Laplace's approximation."""

import numpy as np
import pandas as pd

from jaxocc.errors import Problem
from jaxocc.inference.curvature import Optimum
from jaxocc.inference.progress import progress
from jaxocc.inference.running import maximise
from jaxocc.inference.search import Climber, drive, search
from jaxocc.models.likelihood import Likelihood

SMALLEST, LARGEST = -5.0, 2.5  # of a log sd


def spread_index(likelihood: Likelihood) -> pd.MultiIndex:
    pairs = [
        (name, f"log sd({group})")
        for name, each in likelihood.predictors.items()
        for group in each.design.groups
    ]
    return pd.MultiIndex.from_tuples(pairs, names=["parameter", "term"])


def fit_spreads(
    likelihood: Likelihood, seed: int
) -> tuple[Likelihood, Optimum, float, pd.DataFrame, list[Problem]]:
    """The penalised likelihood and its optimum at the best sds, the marginal log-likelihood, and the sds.

    For each sd, the coefficients and the intercepts are maximised together.
    """
    from scipy.optimize import minimize

    members = likelihood.random_members
    is_random = members.any(0)

    def penalised(log_sd: np.ndarray) -> Likelihood:
        return likelihood.penalised(np.zeros(likelihood.size), np.exp(-2 * log_sd) @ members)

    start = np.full(len(members), -0.7)
    (optimum,) = drive(
        [search(penalised(start), starts=4 if likelihood.model.is_multimodal() else 1, seed=seed)]
    )

    def loss(log_sd: np.ndarray) -> float:
        own = penalised(log_sd)
        (outcome,) = maximise([Climber(own).run(optimum.theta, 1e-11, curvature=True)])
        bar.update()
        bends = np.linalg.eigvalsh(outcome.information[np.ix_(is_random, is_random)])
        return np.log(np.maximum(bends, 1e-3)).sum() / 2 + members.sum(1) @ log_sd - outcome.loglik

    with progress(25 * len(members) ** 2, "Fitting random intercepts") as bar:
        simplex = start + 0.7 * np.eye(len(start) + 1, len(start))
        options = {"xatol": 5e-3, "fatol": 1e-3, "initial_simplex": simplex}
        best = minimize(
            loss,
            start,
            method="Nelder-Mead",
            bounds=[(SMALLEST, LARGEST)] * len(start),
            options=options,
        )
        bends = (
            np.array(
                [
                    loss(best.x + step) + loss(best.x - step) - 2 * best.fun
                    for step in 0.1 * np.eye(len(start))
                ]
            )
            / 0.01
        )
    is_firm = (bends > 0.05) & (best.x > SMALLEST + 1) & (best.x < LARGEST - 0.01)
    error, index = np.where(is_firm, bends, np.nan) ** -0.5, spread_index(likelihood)
    table = pd.DataFrame(
        {
            "estimate": best.x,
            "se": error,
            "lower": best.x - 1.96 * error,
            "upper": best.x + 1.96 * error,
        },
        index,
    )
    problems = [
        Problem(
            f"In {name}, {term} is on the boundary, and has no standard error.", "boundary", name
        )
        for name, term in index[~is_firm]
    ]
    (optimum,) = drive([Climber(penalised(best.x)).resume(optimum)])
    return penalised(best.x), optimum, -float(best.fun), table, problems
