"""Reference data, simulated data, and sums over every path that share no code with the package."""

import contextlib
import itertools
import json
import os
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logsumexp

import jaxocc as jo

ROOT = Path(__file__).parent.parent
NO_REFERENCE = "set JAXOCC_SHARED to the folder of reference data, which cannot be redistributed"


def shared(name):
    if not os.environ.get("JAXOCC_SHARED"):
        pytest.skip(NO_REFERENCE)
    return Path(os.environ["JAXOCC_SHARED"]) / name


def reference_cases(name):
    if not os.environ.get("JAXOCC_SHARED"):
        return [pytest.param(None, marks=pytest.mark.skip(NO_REFERENCE))]
    cases = json.loads(shared(f"reference/{name}.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in cases]


def case_model(case):
    parts = [case[role] for role in ("state", "observation", "heterogeneity") if role in case]
    return jo.Occupancy(
        *(
            getattr(jo, part["kind"])(**{k: v for k, v in part.items() if k != "kind"})
            for part in parts
        )
    )


def case_surveys(case):
    frame = pd.read_csv(shared(f"reference/surveys/{case['data']}.csv"))
    if "season" in case:
        frame = frame[frame["season"] == case["season"]]
    return long(frame, case.get("y", "y"))


def long(frame, y="y", **options):
    return jo.Surveys.from_long(frame, y, "site", "season", "visit", **options)


def grid(sites, seasons, visits, seed=0):
    """A regular design with a covariate by site (x), by site and season (rain) and by visit (wind)."""
    rng = np.random.default_rng(seed)
    cells = itertools.product(range(sites), range(1, seasons + 1), range(1, visits + 1))
    frame = pd.DataFrame(cells, columns=["site", "season", "visit"])
    return frame.assign(
        x=rng.normal(size=sites).repeat(seasons * visits),
        rain=rng.normal(size=sites * seasons).repeat(visits),
        wind=rng.normal(size=len(frame)),
        y=0.0,
    )


def simulated(sites=120, seasons=4, visits=3, seed=0, fp=0.0):
    """Simulated surveys, drawn here and not by the package."""
    frame, rng = grid(sites, seasons, visits, seed), np.random.default_rng(seed + 1000)
    x = frame["x"].to_numpy()[:: seasons * visits]
    rain = frame["rain"].to_numpy()[::visits].reshape(sites, seasons)
    z = np.zeros((sites, seasons), bool)
    z[:, 0] = rng.random(sites) < expit(0.2 + x)
    for t in range(1, seasons):
        z[:, t] = rng.random(sites) < np.where(z[:, t - 1], 0.75, expit(-1 + 0.6 * rain[:, t - 1]))
    chance = np.where(z.repeat(visits), expit(0.5 - 0.7 * frame["wind"]), fp)
    return frame.assign(y=(rng.random(len(frame)) < chance).astype(float), z=z.repeat(visits))


def enumerate_paths(initial, transition, log_evidence):
    """Every path of one site, with its log joint probability."""
    seasons, states = np.shape(log_evidence)
    paths = np.array(list(itertools.product(range(states), repeat=seasons)))
    with np.errstate(divide="ignore"):
        joint = np.log(initial)[paths[:, 0]] + np.asarray(log_evidence)[
            np.arange(seasons), paths
        ].sum(1)
        for t in range(seasons - 1):
            joint = joint + np.log(transition[t])[paths[:, t], paths[:, t + 1]]
    return paths, joint


def enumerate_site(rows, seasons, psi, gamma, epsilon, visit_probability):
    """A site's log-likelihood and P(occupied) by season. gamma and epsilon are given by transition."""
    rows = {name: np.asarray(rows[name]) for name in rows}

    def surveyed(season):
        kept = (rows["season"] == season) & ~np.isnan(rows["y"].astype(float))
        return {name: values[kept] for name, values in rows.items()}

    with np.errstate(divide="ignore"):
        evidence = [
            [np.log(visit_probability(surveyed(season), z)).sum() for z in (0, 1)]
            for season in seasons
        ]
    rates = np.broadcast_arrays(gamma, epsilon, np.zeros(len(seasons) - 1))[:2]
    moves = [np.array([[1 - g, g], [e, 1 - e]]) for g, e in zip(*rates, strict=True)]
    paths, joint = enumerate_paths(np.array([1 - psi, psi]), moves, evidence)
    total = logsumexp(joint)
    return total, np.exp(joint - total) @ paths if np.isfinite(total) else None


def bernoulli(y, chance):
    return np.where(y == 1, chance, 1 - chance)


def kinds(fit):
    return {(problem.kind, problem.parameter) for problem in fit.problems}


@contextlib.contextmanager
def compilations():
    """A list that gains an entry for every program compiled."""
    events = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
