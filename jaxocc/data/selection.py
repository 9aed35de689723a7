"""The visits that a fit uses, and their covariates by site, season and visit."""

import copy
import hashlib
import warnings
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxocc.data.columns import MISSING, is_number, listing, run_starts, show
from jaxocc.data.layout import Layout, Level
from jaxocc.data.surveys import Surveys, season_column
from jaxocc.errors import DataWarning, InputError

Need = tuple[Level, str]  # a column, and the level at which a model reads it


class Selection:
    """The surveyed visits that have every needed covariate.

    A model reads one table for each level: a row for each site, each site and season, each site
    and transition, or each visit. `keep_unsurveyed` also keeps the sites that have no such visit
    but do have their covariates, which prediction needs and fitting does not. A value in one of the
    `informative` columns keeps such a site too. `breadth` is the model's, and sizes the blocks.
    """

    def __init__(
        self,
        surveys: Surveys,
        needs: Iterable[Need],
        keep_unsurveyed: bool = False,
        informative: Iterable[str] = (),
        breadth: int = 1,
    ) -> None:
        self.surveys = surveys
        self.n_seasons = len(surveys.seasons)
        self.notes: list[str] = []
        self.trials: Selection | None = None
        self.informative = tuple(informative)
        self.data: Any = surveys  # as the user gave them
        # Work that several models on these rows can reuse.
        self.designs: dict[Any, Any] = {}
        self.arrays: dict[Any, Any] = {}
        self.needs = needs = dict.fromkeys(needs)
        if any(surveys.column(name).name == surveys.names.y for _, name in needs):
            raise InputError(f"The response {show(surveys.names.y)} cannot be a covariate.")
        self._scans: dict[str, Any] = {}
        self._sources = {need: self._source(*need) for need in needs if need[0] != "visit"}
        del self._scans

        site_starts = np.searchsorted(
            surveys.cells,
            np.arange(len(surveys.sites) + 1, dtype=surveys.cells.dtype) * self.n_seasons,
        )

        def any_by_site(marked: np.ndarray) -> np.ndarray:
            return np.logical_or.reduceat(np.append(marked, False), site_starts[:-1]) & (
                np.diff(site_starts) > 0
            )

        usable = made = ~np.isnan(surveys.y)
        self.lacking: dict[str, int] = {}
        complete = np.ones(len(surveys.sites), bool)
        for level, name in needs:
            if level == "visit":
                gaps = _blank(surveys.column(name))
            elif self._is_seasonal(name) and level != "site":
                continue
            else:
                absent: Any = self._sources[level, name].reshape(len(complete), -1) < 0
                complete &= ~absent.any(1)
                gaps = absent.all(1).repeat(np.diff(site_starts))
            if count := int(np.count_nonzero(made & gaps)):
                self.lacking[name] = max(count, self.lacking.get(name, 0))
                usable = usable & ~gaps
        self.rows = np.flatnonzero(usable).astype(surveys.cells.dtype)
        self.left_out = np.flatnonzero(made & ~usable)
        if not len(self.rows) and not keep_unsurveyed:
            reason = f"has a value in {listing(self.lacking)}" if self.lacking else "has a response"
            raise InputError(f"No visit {reason}.")

        kept = any_by_site(usable)
        for name in self.informative:
            kept |= complete & any_by_site(~_blank(surveys.column(name)))
        self.site_rows = np.flatnonzero(kept | complete if keep_unsurveyed else kept)
        self.sites = surveys.sites[self.site_rows]
        self.cells, self.y = (
            each if usable.all() else each[usable] for each in (surveys.cells, surveys.y)
        )
        if len(self.sites) < len(complete):
            skipped = np.cumsum(~np.isin(np.arange(len(complete)), self.site_rows))
            self.cells = self.cells - skipped[self.cells // self.n_seasons] * self.n_seasons
        self.layout = Layout(self.cells, len(self.sites), self.n_seasons, breadth)

    def sibling(self, surveys: Surveys, needs: Iterable[Need], unshared: set[Any]) -> Self | None:
        """The selection of another species, if it has these very visits and covariates.

        The visit columns in `unshared` enter no design, so only their gaps must match.
        """
        own = self.surveys

        def matches(level: Level, name: str) -> bool:
            first, second = own.column(name), surveys.column(name)
            if name in unshared and level == "visit":
                return np.array_equal(_blank(first), _blank(second))
            return first.array.equals(second.array)

        made, own_made = ~np.isnan(surveys.y), ~np.isnan(own.y)
        alike = (
            dict.fromkeys(needs) == self.needs
            and own.sites.equals(surveys.sites)
            and np.array_equal(own.cells, surveys.cells)
            and (np.array_equal(made, own_made) or np.array_equal(np.flatnonzero(made), self.rows))
            and all(
                matches(*need)
                for need in [*self.needs, *(("visit", name) for name in self.informative)]
            )
        )
        if not alike:
            return None
        other = copy.copy(self)
        vars(other).pop("fingerprint", None)
        other.surveys, other.y, other.trials = surveys, surveys.y[self.rows], None
        other.arrays = {key: each for key, each in self.arrays.items() if key == "weight"}
        if not made[self.left_out].any():
            other.left_out, other.lacking = self.left_out[:0], {}
        return other

    def where_given(self, level: Level, name: str, values: np.ndarray) -> np.ndarray:
        """A column with blanks, by visit or by site and season. No value is carried elsewhere."""
        if level == "visit":
            return values[self.rows]
        given, cells = np.flatnonzero(~np.isnan(values)), self.surveys.cells
        table = np.full((len(self.surveys.sites), self.n_seasons), np.nan)
        table.ravel()[cells[given]] = values[given]
        for row in given[table.ravel()[cells[given]] != values[given]]:
            raise InputError(
                f"Column {show(name)} must have one value for a site in a season, but differs at "
                f"{self.surveys.describe(row)}."
            )
        return table[self.site_rows].ravel()

    def warn(self, stacklevel: int = 3) -> None:
        """Tell the caller of a public verb about any visits that were left out."""
        if self.trials and self.trials.lacking:
            warnings.warn(
                f"Among the trials, {self.trials.omission()}", DataWarning, stacklevel=stacklevel
            )
        if self.lacking:
            warnings.warn(self.omission(), DataWarning, stacklevel=stacklevel)

    def omission(self) -> str:
        counts = ", ".join(f"{show(name)} in {count:,}" for name, count in self.lacking.items())
        return (
            f"{len(self.left_out):,} surveyed visits were left out for lack of a covariate "
            f"({counts}). The fit lists them in `dropped`."
        )

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two selections when their likelihoods are of the same observations."""
        sites = pd.util.hash_array(self.sites.astype(str).to_numpy(object))
        seasons = pd.util.hash_array(self.surveys.seasons.astype(str).to_numpy(object))
        visits = pd.util.hash_array(
            self.surveys.frame[self.surveys.names.visit].to_numpy()[self.rows]
        )
        site_codes, season_codes = np.divmod(self.cells, self.n_seasons)
        parts = pd.DataFrame({0: sites[site_codes], 1: seasons[season_codes], 2: visits, 3: self.y})
        rows = np.sort(pd.util.hash_pandas_object(parts, index=False).to_numpy())
        return hashlib.sha256(rows.tobytes()).hexdigest() + (
            self.trials.fingerprint if self.trials else ""
        )

    def keys(self, level: Level) -> pd.DataFrame:
        """The site, season and visit of each row in the level's table."""
        if level == "model":
            return pd.DataFrame(index=range(1))
        if level == "visit":
            sites, seasons = np.divmod(self.cells, self.n_seasons)
        else:
            sites, seasons = np.divmod(np.arange(self.layout.size(level)), self._steps(level))
        keys = {"site": self.sites[sites]}
        if level != "site":
            keys["season"] = self.surveys.seasons[seasons]
        if level == "visit":
            keys["visit"] = self.surveys.frame[self.surveys.names.visit].array[self.rows]
            return pd.DataFrame(keys, index=self.surveys.frame.index[self.rows])
        return pd.DataFrame(keys)

    def table(self, level: Level, columns: Sequence[str]) -> pd.DataFrame:
        """These columns at one level, under the labels of the rows that they came from."""
        if not columns:
            return pd.DataFrame(index=pd.RangeIndex(self.layout.size(level)))
        values: dict[str, Any] = {}
        frame, rows = self.surveys.frame, self.rows
        if level == "visit" and len(rows) == len(frame):
            return pd.DataFrame({name: self.surveys.column(name) for name in columns}, copy=False)
        for name in columns:
            if level == "visit":
                values[name] = self.surveys.column(name).array[rows]
            else:
                values[name], rows = self._gather(level, name)
        return pd.DataFrame(values, index=frame.index[rows], copy=False)

    def _steps(self, level: Level) -> int:
        return {"season": self.n_seasons, "transition": self.n_seasons - 1}.get(level, 1)

    def _is_seasonal(self, name: str) -> bool:
        """Whether the column has a value for each season that holds for all sites."""
        column = self.surveys.column(name).name
        return column == self.surveys.names.season or column in self.surveys.season_covariates

    def _gather(self, level: Level, name: str) -> tuple[Any, np.ndarray]:
        """A column by site or by site and season, and the rows that it came from."""
        surveys, steps = self.surveys, self._steps(level)
        rows = self._sources[level, name].reshape(len(surveys.sites), -1)[self.site_rows].ravel()
        seasons = np.tile(np.arange(steps), len(self.sites))
        if name in surveys.season_covariates:
            values = surveys.season_covariates[name].array[seasons]
            missing = pd.isna(values)
        elif self._is_seasonal(name):
            return season_column(surveys.seasons, seasons, surveys.column(name)), rows
        else:
            values, missing = surveys.column(name).array[rows], rows < 0
        if missing.any():
            site, season = divmod(int(np.argmax(missing)), steps)
            raise InputError(
                f"Column {show(name)} changes by season, but site {show(self.sites[site])} has no "
                f"value for season {show(surveys.seasons[season])}. Add a row that holds it, with "
                "the response blank, or give values that all sites share as `season_covariates`."
            )
        return values, rows

    def _source(self, level: Level, name: str) -> np.ndarray:
        """For each site, and season if the level has them, a row that holds the column, or -1."""
        surveys, n_seasons, steps = self.surveys, self.n_seasons, self._steps(level)
        column = surveys.column(name)
        if level == "model":
            raise InputError(f"A parameter of the whole model cannot depend on {show(name)}.")
        if self._is_seasonal(name):
            if level == "site" and n_seasons > 1 and name not in surveys.season_covariates:
                raise InputError(
                    f"A parameter with one value a site cannot depend on {show(name)}."
                )
            return np.broadcast_to(0, (len(surveys.sites), steps))

        if name not in self._scans:
            self._scans[name] = _scan(column, surveys.cells, len(surveys.sites), n_seasons)
        source, within, between = self._scans[name]
        conflicts = within
        unit = "a site in a season" if level != "site" else "a site"
        if level == "site" and len(between) and not len(conflicts):
            # A column that changes at most sites is seasonal. A change at a few is a mistake.
            revisited = np.count_nonzero((source >= 0).sum(1) > 1)
            if 2 * len(run_starts(surveys.cells[between[:, 0]] // n_seasons)) <= revisited:
                conflicts = between
            self.notes.append(
                f"{show(name)} changes by season; its first season stands for the site."
            )
        if len(conflicts):
            first, second = conflicts[0]
            raise InputError(
                f"Column {show(name)} must have one value for {unit}, but has "
                f"{show(column.iloc[first])} at {surveys.describe(first)} and "
                f"{show(column.iloc[second])} at {surveys.describe(second)}."
            )
        return source[:, :steps]


def _scan(
    column: pd.Series, cells: np.ndarray, n_sites: int, n_seasons: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A row that holds the column for each site and season, and the pairs of rows between which it
    changes within a season, and between the seasons of a site. A value that never changes at any
    site stands for all of its seasons."""
    values = column.to_numpy() if is_number(column) else pd.factorize(column)[0]
    rows = None
    if (blank := _blank(column)).any():
        rows = np.flatnonzero(~blank)
        values, cells = values[rows], cells[rows]

    def original(places: np.ndarray) -> np.ndarray:
        return places if rows is None else rows[places]

    changes = np.flatnonzero(values[1:] != values[:-1])
    before, after = cells[changes], cells[changes + 1]
    within, between = (
        original(changes[marked][:, None] + np.arange(2))
        for marked in (
            before == after,
            (before != after) & (before // n_seasons == after // n_seasons),
        )
    )
    if len(within) or len(between):
        source, starts = np.full((n_sites, n_seasons), -1), run_starts(cells)
        source.ravel()[cells[starts]] = original(starts)
        return source, within, between
    starts = np.searchsorted(cells, np.arange(n_sites + 1, dtype=cells.dtype) * n_seasons)
    first = np.full(n_sites, -1)
    first[np.diff(starts) > 0] = original(starts[:-1][np.diff(starts) > 0])
    return np.broadcast_to(first[:, None], (n_sites, n_seasons)), within, between


def _blank(column: pd.Series) -> np.ndarray:
    """Missing values: NaN, or text that is empty or a mark such as "-"."""
    if is_number(column) or column.dtype.kind in "mM":
        return column.isna().to_numpy()
    codes, distinct = pd.factorize(column)
    text = distinct.astype(str).str.strip().str.casefold()
    marks = text.isin(MISSING)
    if pd.to_numeric(text[~marks], errors="coerce").isna().any():
        marks &= text != "na"  # among names, that may be one
    return np.append(marks, True)[codes]
