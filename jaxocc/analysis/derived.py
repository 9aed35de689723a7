"""Quantities that follow from the parameters, with limits."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates, checked_level
from jaxocc.models.links import LINKS, LOG, LOGIT
from jaxocc.models.occupancy import Occupancy


def derive(
    fit: Estimates,
    function: Callable[[dict[str, Any]], Any],
    link: str = "identity",
    level: float = 0.95,
) -> pd.DataFrame:
    """Any smooth function of the coefficients, with its standard error and limits.

    `function` gets each parameter's link-scale coefficients as an array, in the order of `coef`,
    and returns a number, an array or a dict of numbers. A fit's limits are symmetric on the scale
    of `link`, so use "logit" for a probability and "log" for a positive quantity.
    """
    if link not in LINKS:
        raise no_such("link", link, LINKS)

    def result(theta: np.ndarray) -> Any:
        return function(jax.device_put(fit.likelihood.coefficients(theta)))

    def flat(theta: np.ndarray) -> np.ndarray:
        value = result(theta)
        return np.ravel(
            np.asarray(list(value.values()) if isinstance(value, dict) else value, float)
        )

    first = result(fit.theta)
    table = fit.summarise(flat, LINKS[link], checked_level(level))
    return pd.DataFrame(table, index=list(first) if isinstance(first, dict) else None)


def occupancy_of(fit: Estimates, verb: str, dynamic: bool = False) -> Occupancy:
    if not isinstance(fit, Estimates):
        raise InputError(f"{verb} needs one fit or posterior, not {type(fit).__name__}.")
    if not isinstance(fit.model, Occupancy):
        raise InputError(f"{verb} needs an occupancy model, not {type(fit.model).__name__}.")
    if dynamic and not fit.model.state.is_dynamic:
        raise InputError(f"{verb} needs a model of several seasons.")
    return fit.model


def dynamics(fit: Estimates, level: float = 0.95) -> pd.DataFrame:
    """Rates of change over the surveyed sites, by quantity and by the season in which they start.

    colonisation, extinction  the share of empty sites that become occupied, and the reverse
    turnover                  the share of next season's occupied sites that are newly so
    growth                    next season's occupancy over this one's
    equilibrium               the occupancy at which each site's rates would hold it, averaged
    """
    occupancy_of(fit, "dynamics", dynamic=True)
    seasons = fit.surveys.seasons[:-1].rename("season")

    def rates(theta: np.ndarray) -> np.ndarray:
        flows = fit.likelihood.each_site("flows", "transition", theta)
        before, gained, lost, steady = (
            flows[name].reshape(-1, len(seasons)).mean(0)
            for name in ("occupied", "gained", "lost", "equilibrium")
        )
        after = before + gained - lost
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.stack(
                [gained / (1 - before), lost / before, gained / after, steady, after / before]
            )

    shares = fit.summarise(lambda theta: rates(theta)[:4], LOGIT, checked_level(level))
    growth = fit.summarise(lambda theta: rates(theta)[4:], LOG, level)
    names = ["colonisation", "extinction", "turnover", "equilibrium", "growth"]
    index = pd.MultiIndex.from_product([names, seasons], names=["quantity", "season"])
    table = pd.DataFrame(
        {column: np.append(shares[column], growth[column]) for column in shares}, index
    )
    return table.sort_index(level="quantity", sort_remaining=False)


def occupied_sites(fit: Estimates, level: float = 0.95) -> pd.DataFrame:
    """How many of the surveyed sites were occupied in each season, and how many `certain`ly were."""
    occupancy_of(fit, "occupied_sites")
    table = fit.trend(level=level).filter(like="smoothed") * fit.n_sites
    smoothed = fit.likelihood.each_site("occupancy", "season", fit.theta)["smoothed"]
    certain = (smoothed.reshape(fit.n_sites, -1) == 1).sum(0)
    table.columns = ["estimate", "lower", "upper"]
    return table.assign(lower=np.maximum(table["lower"], certain), certain=certain)


def cumulative_detection(
    fit: Estimates,
    visits: int | Sequence[int] = 10,
    newdata: pd.DataFrame | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The chance of at least one report from an occupied site in 1, 2, ... `visits` visits.

    Each row of `newdata` gives the covariates of all its visits; by default they are typical.
    """
    model = occupancy_of(fit, "cumulative_detection")
    if model.observation.responses is None:
        raise InputError("cumulative_detection needs responses in which 0 means no report.")
    counts = (
        np.arange(1, visits + 1) if isinstance(visits, int | np.integer) else np.asarray(visits)
    )
    if not len(counts) or counts.min() < 1:
        raise InputError("visits must be at least 1.")
    by_state = model.state.size > 2  # then detection depends on the state's own covariates
    needs = model.covariates(trials=not by_state)
    table = fit.typical(needs) if newdata is None else fit.with_aliases(newdata)
    named = {
        str(each.name): each.default for each in model.named_columns() if each.name not in table
    }
    cases = table.assign(**named).take(np.arange(len(table)).repeat(len(counts)))
    lengths = np.tile(counts, len(table))
    frame = cases.take(np.arange(len(cases)).repeat(lengths)).assign(
        _y=0.0, _case=np.arange(len(cases)).repeat(lengths), _occupied=1, _season=1
    )
    if by_state:
        likelihood = fit.on(Surveys.from_long(frame, "_y", "_case", "_season"))
    else:
        likelihood = fit.on(
            fit.fitted_surveys().with_trials(frame, "_y", "_occupied", "_case")
        ).trials  # type: ignore[assignment]
    if len(likelihood.selection.rows) < len(frame):
        raise InputError("newdata must give every covariate a value.")

    def chance(theta: np.ndarray) -> np.ndarray:
        silent = np.exp(likelihood.each_site("site_loglik", "site", theta))
        if not by_state:
            return 1 - silent
        states = likelihood.each_site("occupancy", "season", theta)
        return 1 - silent * states["smoothed"] / states["projected"]

    keys = pd.DataFrame({"visits": lengths}, index=cases.index)
    return keys.assign(**fit.summarise(chance, LOGIT, checked_level(level)))
