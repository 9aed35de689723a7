"""From one column a visit to one row a visit."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import labels, listing, numbers, refuse, require, show
from jaxocc.errors import InputError

Columns = Sequence[Hashable] | Mapping[Any, Sequence[Hashable]]

SOURCE = "_column"  # the wide column that each response came from, kept for messages


def wide_to_long(
    frame: pd.DataFrame,
    y: Columns | None,
    site: str | None,
    season: str | None,
    seasons: int | Sequence[Hashable] | None,
    visit_covariates: Mapping[str, Columns],
    season_covariates: Mapping[str, Columns],
) -> tuple[pd.DataFrame, tuple[str, str, str, str], Sequence[Hashable] | None]:
    """The long table, its y, site, season and visit columns, and the order of its seasons."""
    keys = [name for name in (site, season) if name is not None]
    require(frame, keys)
    if site is not None:
        frame = frame.dropna(how="all")
    if y is None:
        listed = [*visit_covariates.values(), *season_covariates.values()]
        taken = {*keys, *(name for columns in listed for name in _flat(columns))}
        y = [name for name in frame.columns if name not in taken]
        stems = pd.Series([re.sub(r"[\d\W_]", "", str(name)) for name in y], dtype=str)
        if stems.duplicated().any() and stems.nunique() > 1:
            raise InputError(f"Not all of {listing(y, 12)} look like visits. List those in `y`.")
    if season is not None and (
        isinstance(y, Mapping) or isinstance(seasons, int) or season_covariates
    ):
        raise InputError("With a `season` column, each row is one season: list its visits in `y`.")
    schedule = _by_season(y, None if season else seasons)
    responses = _flat(schedule)
    if not responses or len(set(responses)) < len(responses):
        raise InputError("`y` must list the column of each visit, once.")
    require(frame, responses)

    site_names = frame[site] if site else frame.index.to_series(name="index")
    identity = [labels(site_names)[0], *([labels(frame[season])[0]] if season else [])]
    repeated = pd.MultiIndex.from_arrays(identity).duplicated()
    refuse(site_names, repeated, "that site already has a row")

    counts = [len(columns) for columns in schedule.values()]
    stacked = {"y": np.stack([numbers(frame[name]) for name in responses], 1).ravel()}
    used = set(responses)
    for covariates, repeats in ((visit_covariates, 1), (season_covariates, counts)):
        for name, listed_columns in covariates.items():
            columns = _flat(_in_order(listed_columns, schedule))
            needed = len(responses) if repeats == 1 else len(counts)
            if len(columns) != needed:
                raise InputError(
                    f"Covariate {name!r} needs {needed} columns, but has {len(columns)}."
                )
            require(frame, columns)
            used.update(columns)
            if name in stacked:
                raise InputError(f"The name {name!r} is used twice.")
            stacked[name] = _interleave(frame, np.repeat(np.array(columns, object), repeats))

    rest = frame.drop(columns=list(used))
    if "y" in rest:  # a coordinate, usually
        stacked["response"] = stacked.pop("y")
    rows = np.repeat(np.arange(len(frame)), len(responses))
    slots = np.tile(np.arange(len(responses)), len(frame))
    stacked["visit"] = np.concatenate([np.arange(1, count + 1) for count in counts])[slots]
    stacked[SOURCE] = pd.Categorical.from_codes(slots, [str(name) for name in responses])
    if season is None:
        stacked["season"] = pd.Index(list(schedule), tupleize_cols=False).repeat(counts)[slots]
    if site is None:
        stacked["site"] = frame.index[rows]
    if clash := [name for name in stacked if name in rest]:
        advice = (
            f"Pass {clash[0]}={clash[0]!r}, or rename"
            if clash[0] in ("site", "season")
            else "Rename"
        )
        raise InputError(f"The long table needs the name {show(clash[0])}. {advice} that column.")

    if season is not None:
        order = None if isinstance(seasons, int) else seasons
    elif all(isinstance(name, int | np.integer) for name in schedule):
        order = None
    else:
        order = list(schedule)
    names = ("response" if "y" in rest else "y", site or "site", season or "season", "visit")
    return rest.take(rows).assign(**stacked), names, order


def _flat(columns: Columns) -> list[Hashable]:
    if isinstance(columns, str):
        raise InputError(f"Expected a list of columns, but got the single name {columns!r}.")
    if isinstance(columns, Mapping):
        groups = columns.values()
        return [name for group in groups for name in ([group] if isinstance(group, str) else group)]
    return list(columns)


def _by_season(y: Columns, seasons: int | Sequence[Hashable] | None) -> dict[Any, list[Hashable]]:
    if isinstance(y, Mapping):
        return {name: _flat({name: columns}) for name, columns in y.items()}
    columns = _flat(y)
    seasons = 1 if seasons is None else seasons
    names = list(range(1, seasons + 1) if isinstance(seasons, int | np.integer) else seasons)
    if not names or len(columns) % len(names) or len(set(names)) < len(names):
        raise InputError(
            f"{len(columns)} columns do not split evenly into {len(set(names))} distinct seasons. "
            "Give `y` as a mapping from each season to its columns."
        )
    visits = len(columns) // len(names)
    return {name: columns[t * visits : (t + 1) * visits] for t, name in enumerate(names)}


def _in_order(columns: Columns, schedule: Mapping[Any, Sequence[Hashable]]) -> Columns:
    """Columns given by season follow the seasons of `y`, whatever order they were written in."""
    if not isinstance(columns, Mapping):
        return columns
    if set(columns) != set(schedule):
        raise InputError(f"Covariates by season must cover the seasons {listing(schedule)}.")
    return {name: columns[name] for name in schedule}


def _interleave(frame: pd.DataFrame, names: np.ndarray) -> Any:
    """The values of several columns, row by row."""
    columns = [frame[name] for name in names]
    joined = pd.concat(columns, ignore_index=True).infer_objects()
    return joined.array.take(np.arange(len(joined)).reshape(len(columns), -1).T.ravel())
