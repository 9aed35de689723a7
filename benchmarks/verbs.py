"""Seconds for each verb's first call in a process, which compiles, and for its second.

A dash marks a verb that the family refuses, and a blank one that took over `PATIENCE` seconds at
the size before. All data are simulated.
"""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

import jaxocc as jo
from benchmarks.jobs import long, simulated
from benchmarks.processes import call, matching, timed

SIZES = (100, 1000, 10_000)
PATIENCE = 1.5

DYNAMIC, STATIC = jo.Dynamic("~ forest", "~ rain"), jo.Static("~ forest")
STATES = {
    "psi": [0, 0.7],
    "gamma": [-1.5, 0.4],
    "epsilon": -1.3,
    "p": [0.2, -0.5],
    "fp": -3,
    "b2": 0.5,
    "b3": 0,
    "damping2": -1,
}
TRUTH = STATES | {
    "sigma": -0.3,
    "mean": [0.5, 0.5],
    "r": [-1, -0.5],
    "k": 0,
    "q": 0,
    "noise": -2,
    "gap": 1.2,
    "noise_sd": 0,
    "call_sd": 0,
}
FAMILIES: dict[str, Any] = {
    "static": jo.Occupancy(STATIC, jo.Detection("~ wind")),
    "dynamic": jo.Occupancy(DYNAMIC, jo.Detection("~ wind")),
    "ragged": jo.Occupancy(DYNAMIC, jo.Detection("~ wind")),
    "false positives": jo.Occupancy(DYNAMIC, jo.FalsePositives("~ wind")),
    "index and site effect": jo.Occupancy(DYNAMIC, jo.CallingIndex("~ wind"), jo.LogitNormal()),
    "scores": jo.Occupancy(STATIC, jo.Scores("~ wind")),
    "abundance": jo.Occupancy(jo.Abundance("~ forest"), jo.IndividualDetection("~ wind")),
    "counts": jo.NegativeBinomial("~ forest"),
    "removal": jo.Removal(prior=jo.NegativeBinomial("~ forest")),
}


def blank(family: str, sites: int) -> Any:
    model, frame = FAMILIES[family], simulated(sites, 4, 3).assign(y=0)
    if family == "ragged":
        frame = pd.concat(
            [frame, simulated(1, 4, 300).assign(site=sites + 1, y=0)], ignore_index=True
        )
    if isinstance(model, jo.Occupancy):
        return long(frame if model.state.is_dynamic else frame[frame["season"] == 1])
    samples = frame.groupby("site", as_index=False)[["forest"]].first().assign(a=0, b=0, c=0)
    return jo.Catches.from_long(samples, list("abc"), "site", None, 4.0, 0.4)


def round_trip(fit: jo.Fit) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        jo.save(fit, f"{folder}/fit")
        return jo.load(f"{folder}/fit")


def verbs(model: Any, data: Any, truth: dict[str, Any]) -> dict[str, Callable[[jo.Fit], Any]]:
    first = next(iter(model.parameters))
    return {
        "fit": lambda _: jo.fit(model, data).coef,
        "simulate": lambda fit: jo.simulate(fit, seed=0),
        "fit_many, compare": lambda _: jo.compare(jo.fit_many(jo.subsets(model, first), data)),
        "predict": lambda fit: fit.predict(first),
        "states, trend": lambda fit: (fit.states(), fit.trend()),
        "dynamics, forecast": lambda fit: (jo.dynamics(fit), jo.forecast(fit, 1)),
        "profile": lambda fit: jo.profile(fit, first),
        "bootstrap (20)": lambda fit: jo.bootstrap(fit, 20).coef,
        "goodness_of_fit (20)": lambda fit: jo.goodness_of_fit(fit, 20),
        "residuals (50)": lambda fit: jo.residuals(fit, replicates=50),
        "cross_validate": jo.cross_validate,
        "sensitivity": lambda fit: jo.sensitivity(fit, first),
        "sample (2 x 100), loo": lambda _: jo.loo(
            jo.sample(model, data, chains=2, draws=100, warmup=100)
        ),
        "power (10)": lambda _: jo.power(model, data, truth, (first, "forest"), 10),
        "presence": lambda _: jo.presence(model, data, draws=100).richness(),
        "save, load": round_trip,
    }


def measure(family: str, sites: int, skipped: list[str]) -> dict[str, Any]:
    model = FAMILIES[family]
    truth = {name: TRUTH[name] for name, each in model.parameters.items() if each.formula}
    data, fit, seconds = jo.simulate(model, blank(family, sites), truth, seed=0), None, {}
    for name, verb in verbs(model, data, truth).items():
        try:
            if name == "fit" or name not in skipped:
                seconds[name] = [timed(lambda verb=verb, fit=fit: verb(fit))[0] for _ in range(2)]
        except jo.InputError:
            seconds[name] = None
        fit = fit or jo.fit(model, data)
    return {"seconds": seconds}


def table(words: list[str]) -> pd.DataFrame:
    cells: dict[Any, dict[int, str]] = {}
    for family in matching(FAMILIES, words):
        skipped: list[str] = []
        for sites in SIZES:
            result = call(measure, family, sites, skipped)
            for verb, pair in result["seconds"].items():
                cells.setdefault((family, verb), {})[sites] = (
                    "-" if pair is None else "{:.2f} / {:.3f}".format(*pair)
                )
                skipped += [verb] if pair and np.min(pair) > PATIENCE else []
            cells.setdefault((family, "peak MB"), {})[sites] = f"{result['MB']:.0f}"
    return pd.DataFrame.from_dict(cells, "index").loc[list(cells)]
