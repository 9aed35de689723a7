"""Detection histories with their covariates."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from jaxocc.data.columns import (
    labels,
    listing,
    no_such,
    numbers,
    rank_in_run,
    refuse,
    require,
    show,
)
from jaxocc.data.seasons import order_seasons
from jaxocc.data.wide import SOURCE, Columns, wide_to_long
from jaxocc.errors import InputError
from jaxocc.kernels.devices import require_memory
from jaxocc.summary import Report, Summary

TRIAL_STATE = "_state"
MAX_CELLS = 200_000_000  # sites times seasons


class Names(NamedTuple):
    """The columns of `Surveys.frame` that have a role."""

    y: str
    site: str
    season: str
    visit: str
    species: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Surveys(Report):
    """Visits to sites over seasons. Build one with `from_long` or `from_wide`.

    `frame` has one row a visit, sorted by species, site, season and visit, under the row labels
    that it came with. `seasons` includes those that nobody surveyed.
    """

    frame: pd.DataFrame
    names: Names
    sites: pd.Index
    seasons: pd.Index
    species: pd.Index
    cells: np.ndarray  # for each row: site * len(seasons) + season
    species_starts: np.ndarray  # the first row of each species, then the number of rows
    season_covariates: pd.DataFrame  # indexed like `seasons`
    trials: "Surveys | None" = None  # of known state

    @classmethod
    def from_long(
        cls,
        frame: pd.DataFrame,
        y: str | None = "y",
        site: str = "site",
        season: str | None = None,
        visit: str | None = None,
        species: str | None = None,
        *,
        seasons: Sequence[Hashable] | None = None,
        site_covariates: pd.DataFrame | None = None,
        season_covariates: pd.DataFrame | None = None,
    ) -> Self:
        """Surveys from a table with one row a visit. Every other column is a covariate.

        A blank `y` is a visit that was not made, and `y=None` describes planned visits, for
        `simulate`. Without `visit`, visits are numbered in row order. Whole-number seasons run
        on their common step; any others need `seasons`, a list in order. `site_covariates` has
        one row a site and `season_covariates` one row a season, each with its key column.
        """
        roles = [name for name in (y, site, season, visit, species) if name is not None]
        require(frame, roles)
        if len(set(roles)) < len(roles):
            raise InputError("y, site, season, visit and species must name different columns.")
        if frame[site].hasnans:
            frame = frame.dropna(how="all")
            require(frame, roles)
        # A column with a role's usual name must not be passed over: that would pool its values.
        for role, given in {"season": season, "species": species}.items():
            if given is None and role in frame and role not in roles and _splits(frame, site, role):
                raise InputError(
                    f"Sites have several values in column {role!r}. Pass {role}={role!r}, or "
                    "rename the column if it is only a covariate."
                )

        site_codes, sites = labels(frame[site])
        zeros = np.broadcast_to(np.int32(0), len(frame))
        season_codes, run = (
            order_seasons(frame[season], seasons) if season else (zeros, pd.Index([1]))
        )
        species_codes, taxa = labels(frame[species]) if species else (zeros, pd.Index([None]))
        if len(sites) * len(run) > MAX_CELLS:
            raise InputError(
                f"{len(sites):,} sites by {len(run):,} seasons is past the limit of {MAX_CELLS:,}."
            )
        cells = (site_codes * len(run) + season_codes).astype(np.int32, copy=False)
        del site_codes, season_codes
        group = species_codes * np.int64(len(sites) * len(run)) + cells if species else cells
        visit_codes, visits = labels(frame[visit]) if visit else (zeros, [1])
        key = group * np.int64(len(visits))
        key += visit_codes
        response = numbers(frame[y]) if y else np.zeros(len(frame))
        if np.any(key[1:] < key[:-1]):
            order = _stable_order(key)
            frame = frame.take(order)
            cells, group, key, response = (part[order] for part in (cells, group, key, response))

        names = Names(
            y or _unused("y", frame),
            site,
            season or _unused("season", frame),
            visit or _unused("visit", frame),
            species,
        )
        added = {names.y: response}
        if season is None or run.dtype != frame[season].dtype or run.dtype.kind not in "iuf":
            added[names.season] = season_column(run, cells % len(run), frame.get(season))
        if visit is None:
            added[names.visit] = rank_in_run(group) + 1
        frame = frame.assign(
            **{name: pd.Series(values, frame.index, copy=False) for name, values in added.items()}
        )
        by_season = pd.DataFrame(index=run)
        if site_covariates is not None:
            frame = _join(frame, _keyed(site_covariates, site, sites), cells // len(run))
        if season_covariates is not None:
            by_season = _keyed(season_covariates, names.season, run)
            frame = _join(frame, by_season, cells % len(run))

        starts = np.searchsorted(
            key, np.arange(len(taxa) + 1) * (len(sites) * len(run) * len(visits))
        )
        surveys = cls(frame, names, sites, run, taxa, cells, starts, by_season)
        if visit and len(twice := np.flatnonzero(key[1:] == key[:-1])):
            raise InputError(
                f"Column {show(visit)} repeats a visit: {surveys.describe(twice[0])} is also in "
                f"row {show(frame.index[twice[0] + 1])}."
            )
        return surveys

    @classmethod
    def from_wide(
        cls,
        frame: pd.DataFrame,
        y: Columns | None = None,
        site: str | None = None,
        season: str | None = None,
        *,
        seasons: int | Sequence[Hashable] | None = None,
        visit_covariates: Mapping[str, Columns] | None = None,
        season_covariates: Mapping[str, Columns] | None = None,
    ) -> Self:
        """Surveys from a table with one row a site and one column a visit.

        `y` lists the response columns in time order, and `seasons` (a count, or their names)
        splits them evenly; for uneven visits, `y` maps each season to its columns. If each row is
        one site in one season, `season` names that column. `visit_covariates` maps a new name to
        columns listed like `y`, and `season_covariates` to one column a season. All other
        columns are covariates of the row. Without `site`, the row labels name the sites.
        """
        long, names, order = wide_to_long(
            frame, y, site, season, seasons, visit_covariates or {}, season_covariates or {}
        )
        return cls.from_long(long, *names, seasons=order)

    @classmethod
    def planned(cls, sites: int | pd.DataFrame, visits: int, seasons: int = 1) -> Self:
        """Every visit of a regular design, for `simulate`. `sites` may be a table of covariates."""
        count = len(sites) if isinstance(sites, pd.DataFrame) else sites
        if min(count, visits, seasons) < 1:
            raise InputError("A design needs at least one site, visit and season.")
        require_memory(120 * count * visits * seasons, "That design")
        table = (
            sites if isinstance(sites, pd.DataFrame) else pd.DataFrame(index=range(1, sites + 1))
        )
        table = table if "site" in table else table.rename_axis("site").reset_index()
        when = pd.MultiIndex.from_product([range(1, seasons + 1), range(1, visits + 1)])
        frame = table.merge(when.to_frame(index=False, name=["season", "visit"]), how="cross")
        return cls.from_long(frame, None, "site", "season", "visit")

    @property
    def y(self) -> np.ndarray:
        """The responses, in the order of `frame`, with NaN for visits that were not made."""
        return self.frame[self.names.y].to_numpy()

    def with_response(self, y: np.ndarray, **columns: np.ndarray) -> Self:
        """The same visits with other responses, and any further columns."""
        response = numbers(pd.Series(y, self.frame.index, name=self.names.y))
        return replace(self, frame=self.frame.assign(**{self.names.y: response}, **columns))

    def with_trials(
        self, frame: pd.DataFrame, y: str = "y", state: str = "state", group: str | None = None
    ) -> Self:
        """These surveys with calibration trials, such as playbacks or quizzes, to be fitted jointly.

        Each row is one trial: its response `y`, whether the species was really there (`state`, 1 or
        0), and the covariates of the observation model. Trials with the same `group` and state
        share a site effect; by default each has its own.
        """
        require(frame, [y, state, *filter(None, [group])])
        frame = frame.dropna(how="all")
        states = numbers(frame[state])
        refuse(frame[state], ~np.isin(states, (0, 1)), "the true state must be 1 or 0")
        codes = labels(frame[group])[0] if group else np.arange(len(frame))
        frame = frame.assign(
            _trial=2 * codes + states.astype(int), _season=1, **{TRIAL_STATE: states}
        )
        species = self.names.species if self.names.species in frame else None
        if len(self.species) > 1 and species is None:
            raise InputError(f"The trials need the column {show(self.names.species)} too.")
        return replace(
            self, trials=Surveys.from_long(frame, y, "_trial", "_season", species=species)
        )

    def over(self, seasons: pd.Index) -> Self:
        """The same visits within a longer run of seasons."""
        positions = seasons.get_indexer(self.seasons)
        if np.any(np.diff(positions) < 0):
            raise InputError(f"The seasons must come in the order {listing(seasons)}.")
        sites, old = np.divmod(self.cells, len(self.seasons))
        places = positions[old]
        column = season_column(seasons, places, self.frame[self.names.season])
        return replace(
            self,
            frame=self.frame.assign(**{self.names.season: column}),
            seasons=seasons,
            cells=(sites * len(seasons) + places).astype(self.cells.dtype),
            season_covariates=self.season_covariates.reindex(seasons),
        )

    def of(self, species: Hashable) -> Self:
        """The surveys of one species."""
        if self.names.species is None or species not in self.species:
            raise no_such("species", species, self.species.dropna())
        place = self.species.get_loc(species)
        start, stop = self.species_starts[place : place + 2]
        return replace(
            self,
            frame=self.frame.iloc[start:stop],
            cells=self.cells[start:stop],
            species=self.species[place : place + 1],
            species_starts=np.array([0, stop - start]),
            trials=self._trials_of(species),
        )

    def _trials_of(self, species: Hashable) -> "Surveys | None":
        if self.trials is None or self.trials.names.species is None:
            return self.trials
        return self.trials.of(species) if species in self.trials.species else None

    def column(self, name: str) -> pd.Series:
        """A covariate. `site`, `season` and `visit` work whatever those columns were called."""
        if name not in self.frame and name in ("site", "season", "visit"):
            return self.frame[getattr(self.names, name)]
        if name not in self.frame:
            raise no_such("column", name, self.frame.columns.drop(SOURCE, errors="ignore"))
        return self.frame[name]

    def describe(self, row: int) -> str:
        """Where a row of `frame` came from, for messages."""
        if TRIAL_STATE in self.frame:
            return f"row {show(self.frame.index[row])} of the trials"
        site, season = divmod(self.cells[row], len(self.seasons))
        when = f", season {show(self.seasons[season])}" if len(self.seasons) > 1 else ""
        return (
            f"site {show(self.sites[site])}{when}, "
            f"visit {show(self.frame[self.names.visit].iloc[row])} (row {show(self.frame.index[row])})"
        )

    def refuse_responses(self, bad: np.ndarray, rule: str) -> None:
        """Raise for the first response that `bad` marks, if there is one."""
        if len(rows := np.flatnonzero(bad)):
            column = self.frame[SOURCE].iloc[rows[0]] if SOURCE in self.frame else self.names.y
            raise InputError(
                f"Column {show(column)} has {show(self.y[rows[0]])} at {self.describe(rows[0])}: "
                f"{rule}."
            )

    def summary(self) -> Summary:
        """The effort and the reports in each season, and the covariates."""
        made, reports = ~np.isnan(self.y), np.nan_to_num(self.y) != 0
        shape = len(self.sites), len(self.seasons)
        visits, found = (
            np.bincount(self.cells, each, np.prod(shape)).reshape(shape) for each in (made, reports)
        )
        columns = {
            "sites surveyed": visits > 0,
            "visits": visits,
            "reports": found,
            "sites with a report": found > 0,
        }
        by_season = pd.DataFrame(
            {name: each.sum(0) for name, each in columns.items()},
            self.seasons.rename("season"),
            dtype=int,
        )
        covariates = {
            name: {"values": _range(column), "missing": int((column.isna() & made).sum())}
            for name, column in self.frame.drop(
                columns=[*filter(None, self.names), SOURCE], errors="ignore"
            ).items()
        }
        sizes = {
            "species": self.names.species and len(self.species),
            "sites": shape[0],
            "seasons": shape[1] > 1 and shape[1],
            "visits": made.sum(),
            "trials": self.trials and len(self.trials.frame),
        }
        title = "Surveys: " + ", ".join(
            f"{count:,} {kind}" for kind, count in sizes.items() if count
        )
        tables = {
            "By season": by_season.head(30),
            "Covariates": pd.DataFrame.from_dict(covariates, "index").head(30),
        }
        return Summary(title, tables=tables)


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """Sorting each key together with its place is several times faster than a stable argsort."""
    bits = len(keys).bit_length()
    if int(keys.max()).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    return np.sort(keys << bits | np.arange(len(keys))) & (2**bits - 1)


def _range(column: pd.Series) -> str:
    if column.dtype.kind in "iuf" and column.notna().any():
        return f"{column.min():.4g} to {column.max():.4g}"
    return listing(column.dropna().astype(str).unique(), 4)


def season_column(seasons: pd.Index, codes: np.ndarray, like: pd.Series | None) -> Any:
    """Seasons as a covariate: numbers stay numbers; names and categories become levels in time order."""
    if seasons.dtype.kind in "iuf" and (like is None or like.dtype != "category"):
        return seasons.to_numpy()[codes]
    return pd.Categorical.from_codes(codes, seasons, ordered=True)


def _splits(frame: pd.DataFrame, site: str, column: str) -> bool:
    return frame.groupby(site, observed=True)[column].nunique().max() > 1


def _unused(name: str, frame: pd.DataFrame) -> str:
    return _unused(f"{name}_", frame) if name in frame else name


def _keyed(table: pd.DataFrame, key: str, wanted: pd.Index) -> pd.DataFrame:
    """A table of covariates with one row for each wanted site or season."""
    if key in getattr(table, "index", pd.Index([])).names and key not in table:
        table = table.reset_index()
    require(table, [key])
    if len(twice := table[key][table[key].duplicated()]):
        raise InputError(f"The table of covariates has two rows for {key} {show(twice.iloc[0])}.")
    if not wanted.isin(table[key]).any():
        raise InputError(
            f"No {key} in the table of covariates, such as {show(table[key].iloc[0])}, matches one "
            f"in the surveys, such as {show(wanted[0])}."
        )
    return table.set_index(key).reindex(wanted)


def _join(frame: pd.DataFrame, table: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    if len(both := frame.columns.intersection(table.columns)):
        raise InputError(
            f"Column {show(both[0])} is in both the surveys and a table of covariates."
        )
    return pd.concat([frame, table.take(codes).set_axis(frame.index)], axis=1)
