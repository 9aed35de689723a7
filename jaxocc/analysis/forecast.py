"""Occupancy in seasons to come."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.derived import occupancy_of
from jaxocc.data.columns import refuse, require, show
from jaxocc.data.seasons import MAX_SEASONS, continued
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates


def forecast(
    fit: Estimates,
    seasons: int | Sequence[Hashable] = 5,
    newdata: pd.DataFrame | None = None,
    level: float = 0.95,
) -> pd.DataFrame:
    """The share of the surveyed sites that will be occupied, given their histories.

    `seasons` counts or lists the coming seasons. If the rates depend on covariates that change,
    `newdata` gives them by season, or by site and season, for every season that a step leaves.
    """
    model = occupancy_of(fit, "forecast", dynamic=True)
    surveys = fit.fitted_surveys()
    asked, run = _coming(surveys.seasons, seasons)
    surveys = surveys.over(run)
    if newdata is not None:
        needed = {name for own, name in model.covariates() if own in ("transition", "season")}
        surveys = _supplied(surveys, newdata, needed)
    try:
        table = fit.trend(surveys, level).loc[asked].filter(like="smoothed")
    except InputError as error:
        raise InputError(f"{error} A forecast takes such values from `newdata`.") from None
    return table.set_axis(["estimate", "lower", "upper"], axis=1)


def _coming(past: pd.Index, seasons: Any) -> tuple[list[Hashable], pd.Index]:
    """The seasons asked for, and the whole run that leads to them."""
    is_numbered = past.dtype.kind in "iu"
    if isinstance(seasons, int | np.integer) and is_numbered:
        seasons = past[-1] + (past[-1] - past[-2]) * np.arange(1, min(seasons, MAX_SEASONS) + 1)
    if isinstance(seasons, int | np.integer | str) or not (asked := list(seasons)):
        raise InputError(
            "List the coming seasons, as in ['spring', 'summer'], or count at least one."
        )
    for season in past.intersection(asked):
        raise InputError(f"Season {show(season)} is in the fit already. Use its trend().")
    is_even = is_numbered and np.ptp(np.diff(past)) == 0
    return asked, continued(past, pd.Index(asked if is_even else [*past, *asked]))


def _supplied(surveys: Surveys, newdata: pd.DataFrame, needed: set[str]) -> Surveys:
    """The surveys with these covariates filled in from a table, on new rows where a site has none."""
    names, by_season = surveys.names, surveys.season_covariates
    require(newdata, [])
    for role, name in {"site": names.site, "season": names.season}.items():
        newdata = newdata if name in newdata else newdata.rename(columns={role: name})
    require(newdata, [names.season])
    if names.site not in newdata:
        newdata = pd.DataFrame({names.site: surveys.sites}).merge(newdata, how="cross")
    keys = [names.site, names.season]
    refuse(
        newdata[names.site], ~newdata[names.site].isin(surveys.sites), "it is not in the surveys"
    )
    refuse(newdata[names.season], newdata.duplicated(keys), "a site has one row a season")
    newdata = newdata[newdata[names.season].isin(surveys.seasons)]

    shared = newdata.filter([names.season, *by_season]).drop_duplicates()
    refuse(
        shared[names.season], shared[names.season].duplicated(), "all sites share its covariates"
    )
    by_season = by_season.combine_first(shared.set_index(names.season)).reindex(surveys.seasons)
    own = newdata.set_index(keys).filter(needed - {*by_season, *names})
    frame = surveys.frame.drop(columns=by_season.columns).astype({names.season: object})
    cells = pd.MultiIndex.from_frame(frame[keys])
    for name, values in own.reindex(cells).items():
        filled = np.where(frame[name].isna(), values.astype(object), frame[name].astype(object))
        frame[name] = pd.Series(filled, frame.index).infer_objects()
    added = (
        own[~own.index.isin(cells)]
        .reset_index()
        .assign(**{names.visit: frame[names.visit].iloc[0]})
    )
    return Surveys.from_long(
        pd.concat(
            [frame, added.assign(**{names.species: surveys.species[0]} if names.species else {})]
        ),
        *names,
        seasons=surveys.seasons,
        season_covariates=by_season.rename_axis(names.season) if by_season.shape[1] else None,
    )
