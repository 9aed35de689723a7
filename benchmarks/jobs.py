"""The jobs that are timed. Each starts from tables in memory and ends with standard errors."""

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jaxocc as jo


class Job(NamedTuple):
    table: Callable[[], pd.DataFrame]  # the input, which both sides read from one CSV file
    run: Callable[[pd.DataFrame], Any]  # returns the numbers to compare with the peer's
    peer: str | None = None  # a function in peers.R, or "biolith" and its number of devices
    peer_share: float = 1.0  # of the replicates that the peer runs; its time is scaled up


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


def ragged() -> pd.DataFrame:
    """One site has 100 times the visits of the rest."""
    busy = simulated(1, 5, 300).assign(site=1001)
    return pd.concat([simulated(1000, 5, 3), busy], ignore_index=True)


def swiss_birds(least_sites: int = 10) -> pd.DataFrame:
    folder = shared("data/mhb2014")
    counts = pd.read_csv(folder / "counts.csv").melt(
        ["siteID", "species"], var_name="visit", value_name="y"
    )
    counts = counts.assign(visit=counts["visit"].str[-1].astype(int), y=counts["y"].clip(upper=1))
    frame = counts.merge(pd.read_csv(folder / "sites.csv")).merge(
        pd.read_csv(folder / "visits.csv")
    )
    seen = frame.query("y == 1").groupby("species")["siteID"].nunique()
    frame = frame[frame["species"].map(seen).fillna(0) >= least_sites].rename(
        columns={"siteID": "site"}
    )
    frame["y"] = frame["y"].mask(frame[["date", "dur"]].isna().any(axis=1))
    covariates = frame[["elev", "forest", "date", "dur"]]
    scaled = (covariates - covariates.mean()) / covariates.std()  # which unmarked needs
    return (
        frame[["species", "site", "visit", "y"]]
        .join(scaled)
        .sort_values(["species", "site", "visit"])
    )


SWISS = jo.Occupancy(
    jo.Static("~ elev + I(elev**2) + forest"), jo.Detection("~ date + I(date**2) + dur")
)


def species(frame: pd.DataFrame, starts: int | None = None) -> list[float]:
    surveys = jo.Surveys.from_long(frame, visit="visit", species="species")
    return logliks(list(jo.fit_species(SWISS, surveys, starts=starts).values()))


def parametric_bootstrap(frame: pd.DataFrame) -> list[float]:
    by_year = "~ 0 + C(season)"
    fit = jo.fit(
        jo.Occupancy(jo.Dynamic("~ 1", by_year, by_year), jo.Detection(by_year)), long(frame)
    )
    assert len(jo.bootstrap(fit, 1000, "parametric").coef)
    return [fit.loglik]


def catches() -> pd.DataFrame:
    """Simulated catches of 16 species in 121 samples."""
    rng = np.random.default_rng(0)
    samples = pd.DataFrame(rng.normal(size=(121, 2)), columns=["depth", "velocity"])
    samples = samples.assign(sample=range(121), area=rng.uniform(0.3, 1.5, 121))
    frame = pd.DataFrame({"species": range(16), "q": rng.uniform(0.05, 0.4, 16)}).merge(
        samples, how="cross"
    )
    mean = (
        frame["q"]
        * frame["area"]
        * np.exp(2 + frame["species"] / 5 - 0.7 * frame["depth"] + 0.3 * frame["velocity"])
    )
    return frame.assign(count=rng.negative_binomial(0.3, 0.3 / (0.3 + mean)))


def leave_one_out(frame: pd.DataFrame) -> list[float]:
    """A smaller target makes every sample's probability uncertain, so all 1,936 are refitted."""
    data = jo.Catches.from_long(frame, area="area", catchability="q")
    result = jo.presence(jo.NegativeBinomial("~ depth + velocity"), data, target_area=0.25)
    assert np.isfinite(result.probability).all()
    return result.cells.predictors["mean"].tolist()


def one_season(sites: int) -> pd.DataFrame:
    frame = simulated(sites, 2)
    return frame[frame["season"] == 1]


STATIC = jo.Occupancy(jo.Static("~ elevation + forest"), jo.Detection("~ wind + day"))


def posterior(frame: pd.DataFrame) -> list[float]:
    """The posterior means, then the lowest effective sample size."""
    coef = jo.sample(STATIC, long(frame)).coef
    return [*coef["estimate"], coef["ess"].min()]


def drawn(model: jo.Occupancy, coefficients: dict[str, Any]) -> Callable[[], pd.DataFrame]:
    return lambda: jo.simulate(model, long(one_season(500)), coefficients, seed=0).frame


def fitted(model: jo.Occupancy) -> Callable[[pd.DataFrame], list[float]]:
    return lambda frame: logliks([jo.fit(model, long(frame))])


CONFIRMED = STATIC.replace(observation=jo.ConfirmedDetections("~ wind + day"))
ABUNDANCE = jo.Occupancy(
    jo.Abundance("~ elevation + forest"), jo.IndividualDetection("~ wind + day")
)


def lynx() -> pd.DataFrame:
    """Certain records are taken as visits that cannot give a false positive."""
    wide = pd.read_csv(shared("data/lynx.csv")).rename(
        columns={"site.nr": "site", "Year": "season"}
    )
    frame = wide.melt(["type", "site", "season", "forest"], ["y.1", "y.2", "y.3"], "visit", "y")
    return frame.assign(certain=frame["type"] == "certain", visit=frame["type"] + frame["visit"])


LYNX = jo.Occupancy(
    jo.Dynamic("~ forest", "~ forest", "~ forest"),
    jo.FalsePositives("~ certain", error_free="certain"),
)


def phantom(frame: pd.DataFrame) -> list[float]:
    """Ten sites are occupied, so that all 199 simulations are needed."""
    check = jo.phantom_check(jo.Occupancy(jo.Dynamic(), jo.FalsePositives()), long(frame), 0.3)
    return [check.replicates]


def listening_trial() -> pd.DataFrame:
    frame = jo.Surveys.planned(320, 4, 3).frame
    frame = frame.query("visit < 3 or season == 1 or (season == 2 and site <= 220)")
    chance = np.where(frame["site"] <= 10, 0.7, 0.006)
    return frame.assign(y=1 * (np.random.default_rng(0).random(len(frame)) < chance))


def grouped_presence(frame: pd.DataFrame) -> list[float]:
    arguments = (np.resize(frame[name], 1_000_000) for name in ("count", "area", "q", "area"))
    return [float(jo.presence_probability(*arguments).mean())]


JOBS = {
    "one small fit": Job(crossbill, constant, "constant"),
    "32 candidates": Job(crossbill, candidates, "candidates"),
    "3,000 sites": Job(lambda: simulated(3000), thirteen, "thirteen"),
    "30,000 sites": Job(lambda: simulated(30_000), thirteen, "thirteen"),
    "ragged": Job(ragged, thirteen),
    "one season": Job(lambda: one_season(500), fitted(STATIC), "one_season"),
    "confirmed": Job(
        drawn(CONFIRMED, {"psi": [0, 1, 0.5], "p": [0, -0.5, 0.4], "fp": -3, "b": 0}),
        fitted(CONFIRMED),
        "confirmed",
    ),
    "abundance": Job(
        drawn(ABUNDANCE, {"mean": [0, 0.5, 0.3], "r": [-1, -0.5, 0.4]}),
        fitted(ABUNDANCE),
        "abundance",
    ),
    "93 species": Job(swiss_birds, species, "species"),
    "93 species, one start": Job(swiss_birds, lambda frame: species(frame, 1), "species"),
    "1,000 bootstraps": Job(
        crossbill, parametric_bootstrap, "parametric_bootstrap", peer_share=0.02
    ),
    "1,936 leave-one-out": Job(catches, leave_one_out, "leave_one_out"),
    **{
        f"posterior, {sites:,} sites{kind}": Job(
            partial(one_season, sites), posterior, f"biolith {devices}"
        )
        for sites in (400, 5000)
        for kind, devices in (("", 1), (", peer in parallel", 4))
    },
    "lynx": Job(lynx, fitted(LYNX)),
    "lynx, site effect": Job(lynx, fitted(LYNX.replace(heterogeneity=jo.LogitNormal()))),
    "phantom check": Job(listening_trial, phantom),
    "a million presences": Job(catches, grouped_presence),
}
