"""Dated records from cameras or recorders, binned into visits."""

import warnings
import zoneinfo
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from jaxocc.data.columns import labels, rank_in_run, refuse, require, show
from jaxocc.data.readers.dates import Times, times
from jaxocc.data.readers.files import MAX_VISITS, File, check_size
from jaxocc.data.readers.roles import find, need, plain, spelled, usual
from jaxocc.data.readers.table import Dialect, read_table
from jaxocc.data.surveys import Surveys
from jaxocc.errors import DataWarning, InputError

DAY = 86_400
Periods = Mapping[Any, tuple[Any, Any]] | Literal["year"] | None


def bin_records(
    records: pd.DataFrame | File,
    effort: pd.DataFrame | File,
    days: float = 7,
    *,
    seasons: Periods = None,
    site: str | None = None,
    time: str | Sequence[str] | None = None,
    species: str | None = None,
    start: str | None = None,
    end: str | None = None,
    pool: Sequence[Hashable] | None = None,
    counts: bool = False,
    dayfirst: bool | None = None,
    timezone: str | None = None,
    **dialect: Any,
) -> Surveys:
    """Surveys whose visits are periods of `days`, counted from the start of each season.

    `records` has a site, a time (or a date and a time) and perhaps a species in each row. `effort`
    has a site, a start and an end for each deployment; an end without a time includes its day.
    Either is a table or a file, for which `dialect` takes the arguments of `read_surveys`.

    A visit exists where something was deployed. `y` says whether it has a record, or with `counts`
    how many. Its covariates are `effort` (days, summed over deployments), `date` (its first day),
    and the other columns of the effort table where its deployments agree. `seasons` is "year", or
    maps names to first and last dates. `pool` lists the species to keep, recorded or not.
    """
    verbatim = [*filter(None, (site, species)), *usual("site", "species")]
    records, effort = (
        table
        if isinstance(table, pd.DataFrame)
        else read_table(table, verbatim, Dialect(**dialect))
        for table in (records, effort)
    )
    require(effort, [])
    if not isinstance(days, int | float | np.number) or not 1 <= days * DAY < 1e11:
        raise InputError(f"`days` must be the length of a visit, a second or more, not {days!r}.")
    if timezone is not None and timezone not in zoneinfo.available_timezones():
        raise InputError(f"No time zone {timezone!r}. Give a name such as 'Europe/Zurich'.")
    given = {"site": site, "start": start, "end": end}
    roles = [need(role, name, effort) for role, name in given.items()]
    place, sites = labels(effort[roles[0]])
    opened = times(effort[roles[1]], dayfirst, timezone).seconds
    closed = _through(times(effort[roles[2]], dayfirst, timezone))
    refuse(effort[roles[2]], closed <= opened, "a deployment must end after it starts")

    where = records[need("site", site, records)]
    recorded_at = sites.astype(str).get_indexer(where.astype(str))
    refuse(where, recorded_at < 0, "that site is not in the table of effort")
    stamps = _stamps(records, time)
    moment = _while_deployed(recorded_at, times(stamps, dayfirst, timezone), place, opened, closed)
    refuse(stamps, np.isnan(moment), "nothing was deployed at that site then")

    names, bounds = _periods(seasons, opened.min(), closed.max(), dayfirst, timezone)
    bins = _bins(bounds, round(days * DAY))
    visits = _visits(place, opened, closed, bins, effort.drop(columns=roles))
    slot = np.searchsorted(bins["start"], moment, "right") - 1
    in_season = (slot >= 0) & (moment < bins["end"].to_numpy()[slot])
    if outside := np.count_nonzero(~in_season):
        message = f"{outside:,} records fall outside the seasons, and were left out."
        warnings.warn(message, DataWarning, stacklevel=2)

    column = find("species", species, records)
    kind, taxa = _species(records, column, pool)
    check_size(len(taxa) * len(visits), MAX_VISITS, "visits")
    cell = kind * len(visits) + visits.index.get_indexer(recorded_at * len(bins) + slot)
    y = np.bincount(cell[in_season & (kind >= 0)], minlength=len(taxa) * len(visits))
    site_codes, slots = np.divmod(visits.index.to_numpy(), len(bins))
    keys = {
        "site": sites[site_codes],
        "season": pd.Index(names)[bins["season"].to_numpy()[slots]],
        "visit": bins["visit"].to_numpy()[slots],
        "date": bins["start"].to_numpy()[slots].astype("datetime64[s]"),
    }
    frame = visits.assign(**keys).take(np.tile(np.arange(len(visits)), len(taxa)))
    frame = frame.reset_index(drop=True)
    response = "response" if "y" in frame else "y"  # y is a coordinate, usually
    frame[response] = y if counts else np.minimum(y, 1)
    if column:
        frame["species"] = taxa.repeat(len(visits))
    order = None if all(isinstance(name, int) for name in names) else names
    return Surveys.from_long(
        frame, response, "site", "season", "visit", "species" if column else None, seasons=order
    )


def _through(ends: Times) -> np.ndarray:
    return ends.seconds + DAY * ends.whole_day


def _stamps(records: pd.DataFrame, time: str | Sequence[str] | None) -> pd.Series:
    """The time of each record, from one column or from a date and a time of day."""
    if time is None and {"date", "time"} <= set(map(plain, records)):
        time = ["date", "time"]
    if isinstance(time, str | None):
        return records[need("time", time, records)]
    date, clock = (records[spelled(name, records)] for name in time)
    joined = date.astype(str) + " " + clock.astype(str).where(clock.notna(), "")
    return joined.where(date.notna()).rename(date.name)


def _while_deployed(
    site: np.ndarray, when: Times, place: np.ndarray, opened: np.ndarray, closed: np.ndarray
) -> np.ndarray:
    """The first second of each record that lies in a deployment at its site, or NaN."""
    spans = pd.DataFrame({"site": place, "opened": opened, "closed": closed}).sort_values("opened")
    spans["closed"] = spans.groupby("site")["closed"].cummax()  # deployments may overlap
    asked = pd.DataFrame({"site": site.astype(place.dtype), "opened": when.seconds}).sort_values(
        "opened"
    )
    back = np.argsort(asked.index)
    reach = pd.merge_asof(asked, spans, on="opened", by="site")["closed"].to_numpy(float)[back]
    ahead = spans.assign(next=spans["opened"])
    following = pd.merge_asof(asked, ahead, on="opened", by="site", direction="forward")
    following = following["next"].to_numpy(float)[back]
    moment = np.where(following < _through(when), following, np.nan)
    at_retrieval = (when.seconds == reach) & ~when.whole_day & (reach % DAY != 0)
    return np.where((when.seconds < reach) | at_retrieval, when.seconds - at_retrieval, moment)


def _periods(
    seasons: Periods, first: int, last: int, dayfirst: bool | None, timezone: str | None
) -> tuple[list[Hashable], np.ndarray]:
    """The names of the seasons, and the second at which each starts and ends."""
    if seasons is None:
        return [1], np.array([[first - first % DAY, last]])
    if seasons == "year":
        years = np.array([first, last - 1], "datetime64[s]").astype("datetime64[Y]").astype(int)
        edges = np.arange(years[0], years[1] + 2)
        seconds = edges.astype("datetime64[Y]").astype("datetime64[s]").astype(np.int64)
        return (edges[:-1] + 1970).tolist(), np.stack([seconds[:-1], seconds[1:]], 1)
    if not isinstance(seasons, Mapping) or {np.shape(pair) for pair in seasons.values()} != {(2,)}:
        raise InputError("`seasons` must be 'year', or map each name to its first and last date.")
    starts, ends = (
        pd.Series(dates, list(seasons), name="seasons")
        for dates in zip(*seasons.values(), strict=True)
    )
    bounds = np.stack(
        [times(starts, dayfirst, timezone).seconds, _through(times(ends, dayfirst, timezone))], 1
    )
    refuse(ends, bounds[:, 1] <= bounds[:, 0], "a season must end after it starts")
    early = np.append(False, bounds[1:, 0] < bounds[:-1, 1])
    refuse(starts, early, "the season before it has not ended")
    return list(seasons), bounds


def _bins(bounds: np.ndarray, width: int) -> pd.DataFrame:
    sizes = -((bounds[:, 0] - bounds[:, 1]) // width)
    check_size(sizes.sum(), MAX_VISITS, "visits")
    season = np.repeat(np.arange(len(bounds)), sizes)
    rank = rank_in_run(season)
    start = bounds[season, 0] + rank * width
    end = np.minimum(start + width, bounds[season, 1])
    return pd.DataFrame({"season": season, "visit": rank + 1, "start": start, "end": end})


def _visits(
    place: np.ndarray,
    opened: np.ndarray,
    closed: np.ndarray,
    bins: pd.DataFrame,
    rest: pd.DataFrame,
) -> pd.DataFrame:
    """Effort and covariates, indexed by site * len(bins) + bin."""
    for name in rest.columns.intersection(["site", "season", "visit", "date", "effort", "species"]):
        raise InputError(
            f"The visits need the name {show(name)}. Rename that column of the effort."
        )
    starts, ends = bins["start"].to_numpy(), bins["end"].to_numpy()
    first = np.searchsorted(ends, opened, "right")
    sizes = np.searchsorted(starts, closed) - first
    check_size(sizes.sum(), MAX_VISITS, "visits")
    if not sizes.any():
        raise InputError("Nothing was deployed in any of the seasons.")
    row = np.repeat(np.arange(len(place)), sizes)
    slot = first[row] + rank_in_run(row)
    overlap = np.minimum(closed[row], ends[slot]) - np.maximum(opened[row], starts[slot])
    key = place[row] * len(bins) + slot
    visits = (pd.Series(overlap).groupby(key).sum() / DAY).to_frame("effort")
    for name, column in rest.items():
        values = column.take(row).groupby(key)
        visits[name] = values.first().where(values.nunique() == 1)
    return visits


def _species(
    records: pd.DataFrame, column: str | None, pool: Sequence[Hashable] | None
) -> tuple[np.ndarray, pd.Index]:
    """The species of each record, or -1 for one outside the pool, and their names."""
    if column is None and pool is not None:
        raise InputError("`pool` needs the column of the species. Give `species=`.")
    if column is None:
        return np.zeros(len(records), int), pd.Index([None])
    if pool is None:
        require(records, [])
        return labels(records[column])
    taxa = pd.Index([pool] if isinstance(pool, str) else pool).unique()
    return taxa.get_indexer(records[column]), taxa
