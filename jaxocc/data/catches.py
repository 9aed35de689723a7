"""Catches of several species in several samples, with the zeros written out."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxocc.data.columns import labels, no_such, numbers, refuse, require, show
from jaxocc.data.pools import Cells, Pool, cells_of_pool, spread
from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError

MAX_PASSES = 100
AREA, CATCHABILITY = "_area", "_catchability"  # columns of the surveys that count models read


@dataclass(frozen=True, eq=False, repr=False)
class Catches:
    """Build one with `from_long` or `from_wide`.

    `frame` has a row for every sample and every species in its pool, sorted by species, with the
    columns `sample`, `species` and all covariates. The arrays follow its rows.
    """

    frame: pd.DataFrame
    count: np.ndarray  # over all passes
    area: np.ndarray
    passes: np.ndarray
    q: np.ndarray  # the chance of catching a fish in one pass; NaN if not given
    q_se: np.ndarray
    # (rows, passes), NaN past a sample's last; None if only totals are known.
    by_pass: np.ndarray | None

    @classmethod
    def from_long(
        cls,
        frame: pd.DataFrame,
        count: str | Sequence[str] = "count",
        sample: str = "sample",
        species: str | None = "species",
        area: str | float | None = None,
        catchability: str | float | pd.DataFrame | None = None,
        *,
        catchability_se: str | float = 0.0,
        pass_number: str | None = None,
        passes: str | int | None = None,
        samples: pd.DataFrame | None = None,
        region: str | None = None,
        pool: Pool | None = None,
    ) -> Self:
        """Catches from a table with one row for each sample and species. No row means none caught.

        With several passes, `count` lists one column a pass (blank if not made), or `pass_number`
        names the pass of each row; `passes` says how many were made, if that varies and does not show.
        `area` and `catchability`, which is for one pass, are columns or numbers; see also
        `with_catchability`. A sample that caught nothing needs a row with a blank species, or a
        row in `samples`, a table of covariates by sample. `pool` lists the species that could
        occur, or maps each value of the column `region` to its list. By default, those are the
        species recorded anywhere, or anywhere in the region.
        """
        columns = [count] if isinstance(count, str) else list(count)
        require(frame, [*columns, sample, *filter(None, (species, pass_number))])
        frame = frame.dropna(how="all")
        for role, given in {"area": area, "catchability": catchability}.items():
            if given is None and role in frame:
                raise InputError(
                    f"The table has a column {role!r}. Pass {role}={role!r} to use it."
                )
        for role, given_name in {"sample": sample, "species": species}.items():
            if role in frame and given_name != role:
                raise InputError(f"Rename the column {role!r}, or pass {role}={role!r}.")
        caught = np.stack([whole_numbers(frame[name]) for name in columns], 1)
        taxa = frame[species] if species else pd.Series("species", frame.index, name="species")
        refuse(taxa, taxa.isna() & (np.nansum(caught, 1) > 0), "a catch needs its species")
        refuse(
            frame[columns[0]], taxa.notna() & np.isnan(caught[:, 0]), "write 0 if none was caught"
        )
        for name, before, now in zip(columns[1:], caught.T, caught.T[1:], strict=False):
            refuse(frame[name], np.isnan(before) & ~np.isnan(now), "the pass before it is blank")

        cells = cells_of_pool(frame[sample], taxa, samples, frame, region, pool)
        number = _pass_numbers(frame, pass_number, len(columns))
        repeated = pd.MultiIndex.from_arrays([cells.of_row, number]).duplicated() & (
            cells.of_row >= 0
        )
        refuse(
            taxa,
            repeated,
            f"that species already has a row in this {'pass' if pass_number else 'sample'}",
        )

        if isinstance(area, str) and area in frame:
            areas = frame[area].groupby(cells.sample_of_row).transform("first")
            differs = frame[area].notna().to_numpy() & (frame[area].to_numpy() != areas.to_numpy())
            _check(frame[area], "area", allow_blank=True)
            refuse(frame[area], differs, "that sample has another area in an earlier row")
        roles = {
            "area": area,
            "catchability": catchability,
            "se": catchability_se,
            "passes": passes,
        }
        strict = {role: name for role, name in roles.items() if isinstance(name, str)}
        for role, name in strict.items():
            for table in (frame, samples):
                if table is not None and name in table:
                    _check(table[name], role, allow_blank=True)
        skipped = [*columns, sample, *filter(None, (species, pass_number))]
        table = spread(frame.drop(columns=skipped), cells, strict)
        table = table.assign(
            **{sample: table["sample"]}, **({species: table["species"]} if species else {})
        )

        made = np.zeros(len(cells.samples), int)
        shown = ~np.isnan(caught[:, 0])
        np.maximum.at(
            made, cells.sample_of_row[shown], (number + (~np.isnan(caught[:, 1:])).sum(1))[shown]
        )
        if passes is None:
            fished = _passes_shown(table, made, cells, pass_number is not None)
        else:
            fished = cell_values(table, passes, "passes").astype(int)
        refuse_cells(
            table, fished < made[cells.sample], "has catches from more passes than `passes` says"
        )
        by_pass = np.where(np.arange(fished.max()) < fished[:, None], 0.0, np.nan)
        named = cells.of_row >= 0
        for place, values in enumerate(caught.T[: by_pass.shape[1]]):
            rows = named & ~np.isnan(values)
            by_pass[cells.of_row[rows], number[rows] - 1 + place] = values[rows]
        only_totals = len(columns) == 1 and pass_number is None and fished.max() > 1

        blank = np.full(len(table), np.nan)
        catches = cls(
            table,
            np.nansum(by_pass, 1),
            cell_values(table, 1.0 if area is None else area, "area"),
            fished,
            blank,
            np.zeros(len(table)),
            None if only_totals else by_pass,
        )
        return (
            catches
            if catchability is None
            else catches.with_catchability(catchability, catchability_se)
        )

    @classmethod
    def from_wide(
        cls,
        frame: pd.DataFrame,
        species: Sequence[str],
        sample: str = "sample",
        area: str | float | None = None,
        catchability: str | float | pd.DataFrame | None = None,
        **options: Any,
    ) -> Self:
        """Catches from a table with one column a species, and one row a sample or a pass.

        `species` lists those columns; a blank in one is a zero. The rest is as in `from_long`.
        """
        species = [species] if isinstance(species, str) else list(species)
        require(frame, [*species, sample])
        frame = frame.dropna(how="all")
        counts = np.nan_to_num(np.stack([whole_numbers(frame[name]) for name in species], 1))
        rest = frame.drop(columns=species)
        for name in {"species", "count"} & set(rest.columns):
            raise InputError(f"The long table needs the name {name!r}. Rename that column.")
        long = rest.take(np.arange(len(frame)).repeat(len(species)))
        long = long.assign(species=species * len(frame), count=counts.ravel())
        if options.get("pool") is not None or options.get("region") is not None:
            long["species"] = long["species"].where(long["count"] > 0)  # a zero is no record
        return cls.from_long(long, "count", sample, "species", area, catchability, **options)

    def with_catchability(self, q: Any, se: Any = 0.0) -> Self:
        """The same catches with another chance of catching one fish in one pass.

        `q` is a number, a column, one value for each row of `frame`, or a table whose column `q`
        (and `se`, if it has one) is looked up by its other columns, such as species and gear.
        `se` is its standard error; the errors within a species are taken to move together.
        """
        if isinstance(q, pd.DataFrame):
            require(q, ["q"])
            keys = [name for name in q.columns if name in self.frame and name not in ("q", "se")]
            if not keys:
                raise InputError("The table of catchabilities shares no column with the catches.")
            _check(q["q"], "catchability", allow_blank=True)
            refuse(q[keys[0]], q.duplicated(keys), "that combination already has a catchability")
            found = (
                self.frame[keys]
                .astype(object)
                .merge(q.astype(dict.fromkeys(keys, object)), "left", keys)
            )
            q, se = found["q"].to_numpy(), found["se"].to_numpy() if "se" in found else se
        return replace(
            self,
            q=cell_values(self.frame, q, "catchability"),
            q_se=cell_values(self.frame, se, "se"),
        )

    def with_response(self, y: np.ndarray, **columns: np.ndarray) -> Self:
        """The same samples with other catches: totals, or one for each pass of each row."""
        by_pass = np.reshape(y, (len(self.frame), -1))
        added = {name: np.reshape(values, by_pass.shape)[:, 0] for name, values in columns.items()}
        return replace(
            self,
            frame=self.frame.assign(**added),
            count=np.nansum(by_pass, 1),
            by_pass=by_pass if by_pass.shape[1] == self.passes.max() else None,
        )

    @cached_property
    def species(self) -> pd.Index:
        return pd.Index(self.frame["species"].unique())

    @cached_property
    def rows(self) -> dict[Hashable, slice]:
        """Where each species lies in `frame`."""
        starts = np.searchsorted(
            pd.factorize(self.frame["species"])[0], np.arange(len(self.species) + 1)
        )
        return dict(zip(self.species, map(slice, starts, starts[1:]), strict=True))

    def of(self, species: Hashable) -> Self:
        """The catches of one species."""
        if species not in self.rows:
            raise no_such("species", species, self.species)
        rows = self.rows[species]
        arrays = (self.count, self.area, self.passes, self.q, self.q_se)
        by_pass = None if self.by_pass is None else self.by_pass[rows, : self.passes[rows].max()]
        return type(self)(self.frame.iloc[rows], *(array[rows] for array in arrays), by_pass)  # type: ignore[call-arg]

    def require_catchability(self) -> None:
        complaint = "has no catchability. Give one, or fit one from passes or trials"
        refuse_cells(self.frame, np.isnan(self.q), complaint)

    def totals(self) -> Surveys:
        """Each sample as a site with one visit, whose response is the whole catch."""
        self.require_catchability()
        exposure = {AREA: self.area, CATCHABILITY: over_passes(self.q, self.passes)}
        frame = self.frame.assign(_count=self.count, _season=1, _place=self._places(), **exposure)
        return Surveys.from_long(frame, "_count", "_place", "_season", species="species")

    def removals(self) -> Surveys:
        """Each sample and species as a site, with one visit for each pass."""
        if self.by_pass is None or self.by_pass.shape[1] < 2:
            raise InputError("A removal model needs the catch of each of two or more passes.")
        frame = self.frame.assign(
            _season=1, _place=self._places(len(self.species) > 1), **{AREA: self.area}
        )
        frame = frame.take(np.arange(len(frame)).repeat(self.by_pass.shape[1]))
        return Surveys.from_long(
            frame.assign(_count=self.by_pass.ravel()), "_count", "_place", "_season"
        )

    def _places(self, by_species: bool = False) -> pd.Categorical:
        """Site names that sort in the order of `frame`."""
        if by_species:
            names = self.frame["sample"].astype(str) + " / " + self.frame["species"].astype(str)
            return pd.Categorical(names, names)
        return pd.Categorical.from_codes(*labels(self.frame["sample"]))

    def __repr__(self) -> str:
        covariates = ", ".join(map(str, self.frame.columns.drop(["sample", "species"])))
        return (
            f"Catches: {len(self.species):,} species, {self.frame['sample'].nunique():,} samples, "
            f"{self.count.sum():,.0f} fish, {np.sum(self.count == 0):,} zero catches\n"
            f"Columns: {covariates or 'none'}"
        )


RULES: dict[str, tuple[Any, str]] = {
    "area": (lambda x: x > 0, "an area must be above 0"),
    "catchability": (lambda x: (x > 0) & (x <= 1), "a catchability must be above 0 and at most 1"),
    "s2": (lambda x: x >= 0, "a variance cannot be negative"),
    "se": (lambda x: x >= 0, "a standard error cannot be negative"),
    "passes": (
        lambda x: np.isin(x, range(1, MAX_PASSES + 1)),
        f"passes run from 1 to {MAX_PASSES}",
    ),
}


def over_passes(q: Any, passes: Any) -> Any:
    """The chance of catching a fish in any of several passes."""
    with np.errstate(divide="ignore"):
        return -np.expm1(passes * np.log1p(-q))


def whole_numbers(column: pd.Series) -> np.ndarray:
    values = numbers(column)
    refuse(column, (values < 0) | (values % 1 > 0), "a count must be a whole number, 0 or more")
    return values


def _check(column: pd.Series, rule: str, allow_blank: bool = False) -> np.ndarray:
    values, (holds, message) = numbers(column), RULES[rule]
    refuse(column, ~holds(values) & ~(allow_blank & np.isnan(values)), message)
    return values


def cell_values(table: pd.DataFrame, given: Any, rule: str) -> np.ndarray:
    """A column, a number or an array, checked, for every sample and species."""
    if isinstance(given, str):
        require(table, [given])
    values = table[given] if isinstance(given, str) else np.asarray(given, float)
    if np.shape(values) not in ((), (len(table),)):
        raise InputError(f"{rule} needs one value, or one for each of the {len(table):,} rows.")
    column = pd.Series(values, table.index, name=given if isinstance(given, str) else rule)
    refuse_cells(table, np.isnan(numbers(column)), f"has no value for {show(column.name)}")
    return _check(column, rule)


def refuse_cells(table: pd.DataFrame, bad: Iterable[bool], complaint: str) -> None:
    if len(rows := np.flatnonzero(np.asarray(bad))):
        cell: Mapping[str, Any] = table.iloc[rows[0]]
        raise InputError(
            f"Species {show(cell['species'])} in sample {show(cell['sample'])} {complaint}."
        )


def _passes_shown(table: pd.DataFrame, made: np.ndarray, cells: Cells, by_row: bool) -> np.ndarray:
    """The passes of each cell, from the last that each sample records. Empty passes leave no trace."""
    own, most = made[cells.sample], max(made.max(), 1)
    if np.isin(made, (0, most)).all():
        return np.full(len(own), most)
    unsure = own == 0
    if by_row:  # unless the zeros are written out
        unsure |= (own < most) & (np.sum(cells.of_row >= 0) < own.sum())
    refuse_cells(
        table,
        unsure,
        "may have had passes that caught nothing. Say how many were made with `passes`",
    )
    return own


def _pass_numbers(frame: pd.DataFrame, pass_number: str | None, n_columns: int) -> np.ndarray:
    if pass_number is None:
        return np.ones(len(frame), int)
    if n_columns > 1:
        raise InputError(
            "Give passes as columns in `count` or as rows with `pass_number`, not both."
        )
    return _check(frame[pass_number], "passes").astype(int)
