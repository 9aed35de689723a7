"""Two simulation studies on the design of McClintock et al. (2010).

`recovery`: bias and coverage of occupancy, when both kinds of error are present.
`phantoms`: how often phantom_check calls a species present or absent.
"""

import argparse

import numpy as np
import pandas as pd
from experiment import ERRORS, population, rarity, with_responses
from tqdm import tqdm

import jaxocc as jo

TRUTH = {"psi": 0.3, "gamma": 0.1, "epsilon": 0.2, "p": 0.65, "sigma": 1.3, "fp": 0.02, "b": 0.3}
CONFIRMED = jo.Occupancy(jo.Dynamic(), jo.ConfirmedDetections())
MODELS = {
    "both errors": CONFIRMED.replace(heterogeneity=jo.LogitNormal("p")),
    "wrong family": CONFIRMED.replace(heterogeneity=jo.Mixture("p")),
    "no site effect": CONFIRMED,
    "standard": jo.Occupancy(jo.Dynamic(), jo.Detection()),
}
STATES = {"turnover": jo.Dynamic(), "no turnover": jo.Dynamic(gamma=0.0, epsilon=0.0)}
# The fitted state, occupied sites, the spread of errors, and data sets as a share of the size.
CASES = [
    *(("turnover", 0, tau, 0.3) for tau in (0.0, 1.5)),
    *(("turnover", occupied, 0.0, 0.04) for occupied in (3, 10, 30)),
    *(("no turnover", 0, tau, 0.2) for tau in (0.0, 1.5)),
]
BATCH = 25


def true_occupancy():
    occupancy = [TRUTH["psi"]]
    for _ in range(2):
        occupancy.append(occupancy[-1] * (1 - TRUTH["epsilon"] - TRUTH["gamma"]) + TRUTH["gamma"])
    return pd.Series(occupancy, pd.RangeIndex(1, 4, name="season"))


def recovery(size, seed=0):
    """By model and season. A fit that gives no interval counts as one that missed the truth."""
    rng, truth, trends = np.random.default_rng(seed), true_occupancy(), []
    responses = np.array([population(rng, **TRUTH) for _ in range(size)])
    for start in tqdm(range(0, size, BATCH), "Recovery"):
        for name, model in MODELS.items():
            ys = responses[start : start + BATCH].clip(max=max(model.observation.responses))
            for fit in jo.fit_each(model, with_responses(None, ys)):
                trends.append(
                    fit.trend().assign(model=name, truth=truth, flagged=bool(fit.problems))
                )
    rows = pd.concat(trends).assign(
        error=lambda t: t["projected"] - t["truth"],
        covered=lambda t: t["truth"].between(t["projected_lower"], t["projected_upper"]),
        lacking=lambda t: t["projected_lower"].isna(),
    )
    return rows.groupby(["model", "season"], sort=False).agg(
        truth=("truth", "first"),
        bias=("error", "mean"),
        bias_se=("error", "sem"),
        sd=("error", "std"),
        coverage=("covered", "mean"),
        no_interval=("lacking", "sum"),
        with_problems=("flagged", "sum"),
    )


def phantoms(size, seed=0, replicates=39):
    """The count of each verdict. Errors are as many as the cricket frog's, and p is 0.5."""
    rows = []
    jobs = [
        (case, number)
        for case, (*_, share) in enumerate(CASES)
        for number in range(max(1, round(share * size)))
    ]
    for case, number in tqdm(jobs, "Phantoms"):
        (state, occupied, tau, _), rng = CASES[case], np.random.default_rng([seed, case, number])
        model = jo.Occupancy(STATES[state], jo.FalsePositives())
        (surveys,) = with_responses(None, [rarity(rng, occupied, 0.5, ERRORS["ACCR"], tau)])
        check = jo.phantom_check(
            model, surveys, min_p=0.3, threshold=0.05, replicates=replicates, seed=number
        )
        verdicts = {each: check.verdict == each for each in ("present", "absent", "inconclusive")}
        holds = check.upper >= occupied / len(surveys.sites)
        rows.append(
            {"model": state, "occupied": occupied, "tau": tau, "data_sets": 1}
            | verdicts
            | {"limit_holds": holds, "failed_simulations": check.failed}
        )
    return pd.DataFrame(rows).groupby(["model", "occupied", "tau"], sort=False).sum()


if __name__ == "__main__":
    studies = {"recovery": recovery, "phantoms": phantoms}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("size", nargs="?", type=int, default=500, help="replicates for recovery")
    parser.add_argument("--only", choices=studies)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.size < 1:
        parser.error("size must be at least 1")
    for name in [arguments.only] if arguments.only else studies:
        print(studies[name](arguments.size, arguments.seed).round(4).to_string(), "\n", flush=True)
