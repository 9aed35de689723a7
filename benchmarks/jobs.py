"""The jobs that are timed. Each starts from tables in memory and ends with standard errors."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxocc as jo


class Job(NamedTuple):
    table: Callable[[], pd.DataFrame]  # the input, which both sides read from one CSV file
    run: Callable[[pd.DataFrame], Any]  # returns the numbers to compare with the peer's
    peer: str | None = None  # a function in peers.R


def shared(name: str) -> Path:
    return Path(os.environ["JAXOCC_SHARED"]) / name


def crossbill() -> pd.DataFrame:
    return pd.read_csv(shared("reference/surveys/crossbill.csv"))


def long(frame: pd.DataFrame, y: str = "y") -> jo.Surveys:
    return jo.Surveys.from_long(frame, y, "site", "season", "visit")


def logliks(fits: list[jo.Fit]) -> list[float]:
    assert all(len(fit.coef["se"]) for fit in fits)
    return [fit.loglik for fit in fits]


def candidates(frame: pd.DataFrame) -> list[float]:
    models = [
        jo.Occupancy(
            jo.Dynamic(*(case["state"][name] for name in ("psi", "gamma", "epsilon"))),
            jo.Detection(case["observation"]["p"]),
        )
        for case in json.loads(shared("reference/candidates.json").read_text())
    ]
    return logliks(jo.fit_many(models, long(frame)))


THIRTEEN = jo.Occupancy(
    jo.Dynamic("~ elevation + forest", "~ elevation + rain", "~ forest + rain"),
    jo.Detection("~ wind + day + forest"),
)


def simulated(sites: int, seasons: int = 10, visits: int = 4) -> pd.DataFrame:
    """Simulated surveys with covariates by site, season and visit."""
    rng = np.random.default_rng(sites + seasons)
    table = pd.DataFrame(rng.normal(size=(sites, 2)), columns=["elevation", "forest"])
    frame = jo.Surveys.planned(table, visits, seasons).frame
    frame["rain"] = rng.normal(size=sites * seasons).repeat(visits)
    frame["wind"], frame["day"] = rng.normal(size=(2, len(frame)))
    truth = {
        "psi": [-0.3, 0.8, 0.5],
        "gamma": [-1.6, 0.5, 0.3],
        "epsilon": [-1.4, -0.6, 0.2],
        "p": [0.1, -0.5, 0.4, 0.3],
    }
    drawn = jo.simulate(THIRTEEN, long(frame.round(3)), truth, seed=1)
    return drawn.frame.drop(columns="true_state").astype({"y": int})


def thirteen(frame: pd.DataFrame) -> list[float]:
    return logliks([jo.fit(THIRTEEN, long(frame))])


def constant(frame: pd.DataFrame) -> list[float]:
    return logliks([jo.fit(jo.Occupancy(jo.Dynamic(), jo.Detection()), long(frame))])


JOBS = {
    "one small fit": Job(crossbill, constant, "constant"),
    "32 candidates": Job(crossbill, candidates, "candidates"),
    "3,000 sites": Job(lambda: simulated(3000), thirteen, "thirteen"),
}
