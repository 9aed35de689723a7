"""Surveys from a file, long or wide."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import is_number, labels, listing
from jaxocc.data.readers import visits
from jaxocc.data.readers.files import File, existing, text_pieces
from jaxocc.data.readers.histories import Histories
from jaxocc.data.readers.mark import read_inp
from jaxocc.data.readers.presence import read_pao
from jaxocc.data.readers.roles import find, lower_case, need, plain, spelled, usual
from jaxocc.data.readers.table import UNNAMED, Dialect, read_table
from jaxocc.data.readers.visits import Seasons
from jaxocc.data.surveys import Surveys
from jaxocc.data.wide import Columns
from jaxocc.errors import InputError

Covariates = Mapping[str, Columns] | None


def read_surveys(
    path: File,
    seasons: Seasons = None,
    *,
    y: str | Columns | None = None,
    site: str | None = None,
    season: str | None = None,
    visit: str | None = None,
    species: str | None = None,
    visit_covariates: Covariates = None,
    season_covariates: Covariates = None,
    groups: int | Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    sheet: str | int = 0,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    match_case: bool = False,
) -> Surveys:
    """Surveys from a CSV, TSV or Excel table, a MARK `.inp` or a PRESENCE `.pao`.

    The layout is worked out where the file leaves no doubt; otherwise the error names the argument
    to give. `seasons` is a count, a list of names in order, or the visits in each season, as in
    `{2019: 3, 2020: 4}`. `y` is the response column of a long table; for a wide one it lists the
    visit columns, or is the stem of their names. Columns numbered like the visits, such as wind1
    and wind2, become one covariate unless `visit_covariates` is given; see `Surveys.from_wide`.

    `groups` and `covariates` name the numbers after each history of an `.inp`. `header` is the row
    of the column names, counted from 1, or 0 for none. `match_case` keeps apart values that differ
    only in letter case.
    """
    file = existing(path)
    given = {"site": site, "season": season, "visit": visit, "species": species}
    if file.suffix.lower() != ".inp":
        _unused(file, groups=groups, covariates=covariates)
    if file.suffix.lower() in (".inp", ".pao"):
        _unused(file, y=y, header=header, **given)
        text = "".join(text_pieces(file, encoding))
        is_mark = file.suffix.lower() == ".inp"
        histories = read_inp(text, groups, covariates) if is_mark else read_pao(text, decimal)
        return _from_histories(histories, seasons, visit_covariates, season_covariates)

    verbatim = [*([site] if site else usual("site")), *([species] if species else usual("species"))]
    frame = read_table(file, verbatim, Dialect(sheet, header, decimal, encoding, match_case))
    frame, roles = _roles(frame, given)
    free = [name for name in frame if name not in roles.values()]
    found = visits.families(free)
    if response := _long_response(frame, y, roles, found):
        _unused(file, visit_covariates=visit_covariates, season_covariates=season_covariates)
        return _from_long(frame, response, roles, seasons)
    _unused(file, visit=visit, species=species)
    return _from_wide(frame, y, roles, found, seasons, visit_covariates, season_covariates)


def _unused(file: Path, **arguments: Any) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InputError(f"`{name}` does not apply to a file laid out like {file.name}.")


def _roles(
    frame: pd.DataFrame, given: dict[str, str | None]
) -> tuple[pd.DataFrame, dict[str, str | None]]:
    """The table, and the column of each role."""
    frame = lower_case(frame, *given)
    claimed = {plain(name) for name in given.values() if name}
    roles: dict[str, str | None] = {}
    for role, name in given.items():
        columns = [column for column in frame if name or plain(column) not in claimed]
        roles[role] = find(role, name, columns)
    site, season = roles["site"], roles["season"]
    if site is None and _names_rows(frame, frame.columns[0]):
        site = roles["site"] = frame.columns[0]
    # A year in which each site was surveyed once is only a covariate.
    if site and season and season != "season" and not given["season"]:
        revisited = frame.groupby(site, observed=True)[season].nunique().max() > 1
        roles["season"] = season if revisited else None
    return frame, roles


def _names_rows(frame: pd.DataFrame, name: str) -> bool:
    column = frame[name]
    if column.hasnans or not column.is_unique:
        return False
    if not is_number(column):
        return True
    return name.startswith(UNNAMED) and visits.holds_counts(frame, [name]) and column.max() > 1


def _long_response(
    frame: pd.DataFrame, y: Any, roles: dict[str, str | None], found: dict[str, visits.Family]
) -> str | None:
    """The response column, if the table has one row a visit."""
    if y is not None:
        stem = isinstance(y, str) and y not in frame and plain(y) in map(plain, found)
        return spelled(y, frame) if isinstance(y, str) and not stem else None
    wide = any(plain(stem) in visits.RESPONSES | visits.VISITS for stem in found)
    if roles["visit"] and (not wide or "visit" in frame or _repeats(frame, roles)):
        return need("y", None, frame)
    if wide or (response := find("y", None, frame)) is None:
        return None
    # With one row a site, y may be a coordinate, and the visits elsewhere.
    rivals = frame.columns.drop([response, *filter(None, roles.values())])
    if any(visits.holds_counts(frame, [name], 1) for name in rivals) and not _repeats(frame, roles):
        return None
    return response


def _repeats(frame: pd.DataFrame, roles: dict[str, str | None]) -> bool:
    keys = [name for role in ("site", "season", "species") if (name := roles[role])]
    return roles["site"] is not None and frame.duplicated(keys).any()


def _from_long(
    frame: pd.DataFrame, y: str, roles: dict[str, str | None], seasons: Seasons
) -> Surveys:
    if y == "Y" and "y" not in frame:
        frame, y = frame.rename(columns={y: "y"}), "y"
    site, season, visit = need("site", roles["site"], frame), roles["season"], roles["visit"]
    order: Any = None if isinstance(seasons, int | np.integer) else seasons
    if season is None and seasons not in (None, 1):  # the visits run on through the seasons
        visit = need("visit", visit, frame)
        codes, distinct = labels(frame[visit])
        if not is_number(distinct):
            raise InputError(f"To split them into seasons, the visits in {visit!r} need numbers.")
        plan = visits.schedule(range(len(distinct)), seasons)
        order, season = list(plan), "season"
        frame = frame.assign(season=pd.Index(order).repeat([*map(len, plan.values())])[codes])
    order = None if order is None else list(order)
    surveys = Surveys.from_long(frame, y, site, season, visit, roles["species"], seasons=order)
    return _counted(surveys, seasons)


def _counted(surveys: Surveys, seasons: Seasons) -> Surveys:
    if isinstance(seasons, int | np.integer) and seasons != len(surveys.seasons):
        raise InputError(f"`seasons` is {seasons}, but the file has {listing(surveys.seasons)}.")
    return surveys


def _from_wide(
    frame: pd.DataFrame,
    y: Any,
    roles: dict[str, str | None],
    found: dict[str, visits.Family],
    seasons: Seasons,
    by_visit: Covariates,
    by_season: Covariates,
) -> Surveys:
    site, season = roles["site"], roles["season"]
    if site is None and season is None:
        frame, site = frame.assign(site=np.arange(1, len(frame) + 1)), "site"
    site = need("site", site, frame)
    taken = [site, season, *_listed(by_visit), *_listed(by_season)]
    free = [name for name in frame if name not in taken]
    found = {stem: family for stem, family in found.items() if set(family) <= set(free)}
    stems = {plain(stem): list(family) for stem, family in found.items()}
    if y is None and isinstance(seasons, list | tuple) and set(map(plain, seasons)) <= set(stems):
        y = {name: stems[plain(name)] for name in seasons}  # spring1, spring2, autumn1, ...
    if isinstance(y, Mapping):
        listed = {name: [spelled(each, frame) for each in columns] for name, columns in y.items()}
        return Surveys.from_wide(
            frame, listed, site, season, visit_covariates=by_visit, season_covariates=by_season
        )

    if y is None:
        columns = visits.visit_columns(frame, found, free)
    else:
        columns = stems[plain(y)] if isinstance(y, str) else [spelled(name, frame) for name in y]
    family = next((each for each in found.values() if list(each) == columns), {})
    others = {stem: each for stem, each in found.items() if not set(each) & set(columns)}
    if by_visit is None:
        by_visit = _numbered_like(others, list(family.values()), frame)
    if season is not None:
        order: Any = None if isinstance(seasons, int | np.integer) else seasons
        surveys = Surveys.from_wide(
            frame, columns, site, season,
            seasons=order, visit_covariates=by_visit, season_covariates=by_season,
        )  # fmt: skip
        return _counted(surveys, seasons)
    own = visits.named_seasons(family, seasons if y is None else 1) if family else None
    if by_season is None and own:
        by_season = _numbered_like(others, [(name,) for name in own], frame)
    plan = visits.schedule(columns, seasons, own)
    return Surveys.from_wide(
        frame, plan, site, visit_covariates=by_visit, season_covariates=by_season
    )


def _listed(covariates: Covariates) -> list[Any]:
    lists = [each for each in (covariates or {}).values() if not isinstance(each, Mapping)]
    return [name for columns in lists for name in columns]


def _numbered_like(
    found: dict[str, visits.Family], keys: list[tuple[int, ...]], frame: pd.DataFrame
) -> dict[str, Columns]:
    reserved = {"", "y", "site", "season", "visit", *frame}
    return {
        stem: list(family)
        for stem, family in found.items()
        if list(family.values()) == keys and stem not in reserved
    }


def _from_histories(
    histories: Histories, seasons: Seasons, by_visit: Covariates, by_season: Covariates
) -> Surveys:
    return Surveys.from_wide(
        histories.frame,
        visits.schedule(histories.visits, seasons, histories.seasons),
        "site",
        visit_covariates={**histories.visit_covariates, **(by_visit or {})},
        season_covariates=by_season,
    )
