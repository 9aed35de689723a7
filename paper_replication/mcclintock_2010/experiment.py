"""The playback experiment of McClintock et al. (2010): its exact design, and simulated listeners.

The simulators use NumPy alone, so they share no code with the likelihoods that they test.
"""

import functools
import itertools
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logit

import jaxocc as jo

CLIPS = ("PSCR", "PSFE", "RAPA", "RASP", "RASY", "silence")
VISITS = {"CO": (4, 4, 2), "SP": (4, 4, 2), "SL": (4, 2, 2)}  # listeners in each season
DROWNED = {"PSCR": "SP", "RASP": "SL"}  # the treatment in which a species was the background


def published(name):
    return pd.read_csv(Path(__file__).with_name(f"{name}.csv"))


ERRORS = published("false_positives").set_index("species_code")["n_false_positives"]


@functools.cache
def design(species=None):
    """One row for each response: all of them, or those in the analysis of one species."""
    sites = [
        (treatment, clip, distance)
        for treatment, clip, distance, _ in itertools.product(VISITS, CLIPS, range(10, 60, 5), "ab")
        if clip != "PSCR" or treatment == "CO"
    ]
    frame = pd.DataFrame(
        [
            (site, season, visit + 1, treatment, clip, distance)
            for site, (treatment, clip, distance) in enumerate(sites, 1)
            for season, listeners in enumerate(VISITS[treatment], 1)
            for visit in range(listeners)
            if treatment != DROWNED.get(species)
        ],
        columns=["site", "season", "visit", "treatment", "clip", "distance"],
    )
    treatments = pd.get_dummies(frame["treatment"], dtype=int)
    return frame.join(treatments).assign(occupied=frame["clip"] == species)


class Listening(NamedTuple):
    """logit p = seasons[t] + slope (distance - 32.5) / 10, and how errors are shared among visits."""

    seasons: tuple = (np.inf,) * 3
    slope: float = 0.0
    errors: str = "1"  # a relative weight, as an expression in the design's columns
    clustering: float = 0.0  # the standard deviation of a site's own log weight


# Tuned, not estimated: the notebook says to what. None of these is a fact about the experiment.
SPECIES = {
    "ACCR": Listening(errors="1 + 4 * (season == 2) * (distance > 32.5)", clustering=1.5),
    "BUAM": Listening(errors="season == 2", clustering=2.5),
    "PSCR": Listening(errors="treatment == 'SL'"),
    "PSFE": Listening((logit(0.95),) * 3, errors="1 - 0.9 * (treatment == 'SL')"),
    "RAPA": Listening((1.02, 2.61, 5.87), -1.93),
    "RASP": Listening(
        (7.07, 3.48, 16.88), -7.66, "2 * (season == 1) + 3.5 * (season == 2) + 26 * (season == 3)"
    ),
    "RASY": Listening((-1.12, -0.73, 1.26), -0.93),
}


def listen(species, replicates, seed=0, listening=None):
    """Simulated true reports and false ones, each shaped (replicates, responses).

    Every replicate has exactly the published number of false positives.
    """
    frame, (seasons, slope, errors, clustering) = design(species), listening or SPECIES[species]
    rng, occupied = np.random.default_rng([seed, *species.encode()]), frame["occupied"].to_numpy()
    p = expit(np.take(seasons, frame["season"] - 1) + slope * (frame["distance"] - 32.5) / 10)
    true = rng.random((replicates, len(frame))) < p.to_numpy() * occupied
    weights, false = np.asarray(frame.eval(errors) * ~occupied, float), np.zeros_like(true)
    site = frame["site"].to_numpy()
    for row in false:
        own = weights * rng.lognormal(0, clustering, site[-1])[site - 1]
        row[rng.choice(len(row), ERRORS[species], replace=False, p=own / own.sum())] = True
    return true, false


def with_responses(species, responses):
    """The surveys of one species, once for each row of responses."""
    blank = jo.Surveys.from_long(design(species), None, "site", "season", "visit")
    return [blank.with_response(np.asarray(y, float)) for y in responses]


def population(rng, psi, gamma, epsilon, p, sigma, fp, b):
    """Simulated responses of a species with turnover: 0, 1 for a report, 2 for a confirmed one."""
    frame = design()
    site, season = frame["site"].to_numpy() - 1, frame["season"].to_numpy() - 1
    states = [rng.random(site[-1] + 1) < psi]
    for _ in range(season.max()):
        states.append(rng.random(len(states[0])) < np.where(states[-1], 1 - epsilon, gamma))
    occupied, detection = np.array(states)[season, site], _by_site(rng, p, sigma)
    report = rng.random(len(site)) < np.where(occupied, detection, fp)
    return report * (1 + (occupied & (rng.random(len(site)) < b)))


def rarity(rng, occupied, p, errors, tau):
    """Simulated reports of a species at so many sites, with about `errors` false ones."""
    site = design()["site"].to_numpy()
    fp = _by_site(rng, errors / len(site) / np.exp(tau**2 / 2), tau)
    there = np.isin(site, rng.choice(np.unique(site), occupied, replace=False))
    return rng.random(len(site)) < np.where(there, p, fp)


def _by_site(rng, median, spread):
    site = design()["site"].to_numpy()
    return expit(logit(median) + spread * rng.normal(size=site[-1]))[site - 1]
