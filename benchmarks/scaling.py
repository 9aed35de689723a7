"""How time and memory grow. All data are simulated, and all times warm unless they say otherwise."""

import os
import tempfile
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy.special import expit

import jaxocc as jo
from benchmarks.jobs import STATIC, THIRTEEN, long, one_season, simulated, thirteen
from benchmarks.processes import call, matching, timed
from jaxocc.inference.optimiser import Run
from jaxocc.inference.running import maximise


def best(function: Any, repeats: int = 3) -> float:
    function()
    return min(timed(function)[0] for _ in range(repeats))


def gradient() -> dict[str, Any]:
    """On one core: the likelihood and its gradient, as the optimiser runs them."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    likelihood = jo.likelihood(THIRTEEN, long(simulated(30_000)))
    run = Run(likelihood, np.zeros(13), np.eye(13), curvature=True, budget=1)
    visits = len(likelihood.selection.y)
    arrays = [np.asarray(each).ravel() for each in jax.tree.leaves(likelihood.groups)]
    reading = best(lambda: [each.view(np.int64).max() for each in arrays])
    return {
        "ns a visit": best(lambda: maximise([run])) / 14 / visits * 1e9,
        "ns to read its arrays": reading / visits * 1e9,
    }


def many_species(count: int) -> Any:
    surveys = long(one_season(300))
    frames = [
        jo.simulate(
            STATIC, surveys, {"psi": [0, 1, 0.5], "p": [0, -0.5, 0.4]}, seed=each
        ).frame.assign(species=each)
        for each in range(count)
    ]
    frame = pd.concat(frames)
    return lambda: [
        fit.loglik
        for fit in jo.fit_species(
            STATIC, jo.Surveys.from_long(frame, visit="visit", species="species")
        ).values()
    ]


def tenfold() -> dict[str, Any]:
    sizes = {
        "3,000 to 30,000 sites": [(3000, 10), (30_000, 10)],
        "10 to 100 seasons": [(1000, 10), (1000, 100)],
    }
    times = {
        name: [best(partial(thirteen, simulated(*size))) for size in pair]
        for name, pair in sizes.items()
    }
    times["100 to 1,000 species"] = [best(many_species(count)) for count in (100, 1000)]
    return {name: large / small for name, (small, large) in times.items()}


def million_sites() -> dict[str, Any]:
    """The first fit in a process, with its table of 40 million rows in memory."""
    rng, shape = np.random.default_rng(0), (1_000_000, 10, 4)
    columns = {
        name: rng.normal(size=shape[:depth] + (1,) * (3 - depth))
        for name, depth in {"elevation": 1, "forest": 1, "rain": 2, "wind": 3, "day": 3}.items()
    }
    elevation, forest, rain, wind, day = columns.values()
    y = np.empty(shape, np.int8)
    z = rng.random((shape[0], 1)) < expit(-0.3 + 0.8 * elevation + 0.5 * forest)[:, 0]
    for t in range(shape[1]):
        y[:, t] = z & (
            rng.random(shape[::2])
            < expit(0.1 - 0.5 * wind[:, t] + 0.4 * day[:, t] + 0.3 * forest[:, 0])
        )
        change = np.where(
            z,
            -1.4 - 0.6 * forest[:, 0] + 0.2 * rain[:, t],
            -1.6 + 0.5 * elevation[:, 0] + 0.3 * rain[:, t],
        )
        z = z ^ (rng.random(z.shape) < expit(change))
    columns |= dict(
        zip(("site", "season", "visit"), np.indices(shape, sparse=True), strict=True)
    ) | {"y": y}
    frame = pd.DataFrame(
        {name: np.broadcast_to(each, shape).ravel() for name, each in columns.items()}, copy=False
    )
    seconds, answer = timed(lambda: thirteen(frame))
    return {
        "seconds, cold": seconds,
        "MB of the table": frame.memory_usage().sum() / 2**20,
        "answer": answer,
    }


def reading() -> dict[str, Any]:
    """read_surveys over pandas.read_csv, for a million visits."""
    frame, ratios = simulated(25_000), {}
    tables = {
        "long": frame,
        "long, no covariates": frame[["site", "season", "visit", "y"]],
        "long, shuffled": frame.sample(frac=1, random_state=0),
        "wide": pd.DataFrame(frame["y"].to_numpy().reshape(-1, 20))
        .add_prefix("y")
        .rename_axis("site")
        .reset_index(),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in tables.items():
            rows.to_csv(path := f"{folder}/surveys.csv", index=False)
            ratios[name] = best(lambda path=path: jo.read_surveys(path)) / best(
                lambda path=path: pd.read_csv(path)
            )
    return ratios


def table(words: list[str]) -> pd.DataFrame:
    jobs = {job.__name__: job for job in (gradient, tenfold, million_sites, reading)}
    figures = {
        (name, key): value
        for name in matching(jobs, words)
        for key, value in call(jobs[name]).items()
        if key not in ("process", "answer")
    }
    return pd.Series(figures).to_frame("measured")
