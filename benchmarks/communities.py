"""Two real communities: does NUTS converge, and how close is the fast approximation?"""

from typing import Any

import pandas as pd

import jaxocc as jo
from benchmarks import jobs
from benchmarks.processes import call, matching, timed


def hubbard_brook() -> tuple[jo.Community, jo.Surveys]:
    frame = pd.read_csv(jobs.shared("data/hubbard_brook.csv")).dropna(subset=["day", "tod"])
    frame = frame.melt(list(frame.columns[:6]), var_name="species", value_name="y")
    model = jo.Occupancy(jo.Dynamic("~ elev"), jo.Detection("~ day + tod"))
    return jo.Community(model), jo.Surveys.from_long(frame, "y", "site", "year", "visit", "species")


def swiss_birds() -> tuple[jo.Community, jo.Surveys]:
    surveys = jo.Surveys.from_long(jobs.swiss_birds(0), visit="visit", species="species")
    return jo.Community(jobs.SWISS), surveys


CASES = {"Hubbard Brook": (hubbard_brook, 1000), "Swiss birds": (swiss_birds, 2500)}


def measure(name: str) -> dict[str, Any]:
    case, draws = CASES[name]
    community, surveys = case()
    fitting, fast = timed(lambda: jo.fit(community, surveys))
    sampling, exact = timed(lambda: jo.sample(community, surveys, draws=draws))
    every = pd.concat([exact.coef, exact.sd, exact.table()])
    gaps = {
        f"gap in {kind}": (abs(ours["estimate"] - theirs["estimate"]) / theirs["se"]).max()
        for kind, ours, theirs in (("means", fast.coef, exact.coef), ("sds", fast.sd, exact.sd))
    }
    figures = {
        "fit": fitting,
        "sample": sampling,
        "R-hat": every["r_hat"].max(),
        "ESS": every["ess"].min(),
    }
    return {"species": len(exact), "draws": draws} | figures | gaps


def table(words: list[str]) -> pd.DataFrame:
    return pd.DataFrame({name: call(measure, name) for name in matching(CASES, words)}).T
