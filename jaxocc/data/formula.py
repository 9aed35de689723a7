"""From a formula and a table to a design matrix, the same way in training and in prediction."""

import warnings
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.transforms import C

from jaxocc.data.columns import MISSING, is_number, labels, listing, numbers, refuse, require, show
from jaxocc.data.syntax import ARITHMETIC, MAX_COLUMNS, Parsed, parse
from jaxocc.errors import InputError

LONG = 200_000  # rows


def _levels(values: Any, *args: Any, **kwargs: Any) -> Any:
    """formulaic's C, several times faster on a column that is already categorical."""
    column = pd.Series(values).astype("category")
    _check_level_count(column)
    return C(column, *args, **kwargs)


CONTEXT = {
    **ARITHMETIC,
    "np": SimpleNamespace(**ARITHMETIC, pi=np.pi),
    "C": _levels,
    "offset": lambda values: values * 1.0,
}


@dataclass(frozen=True, eq=False)
class Design:
    """A formula together with what it learned from its training rows: levels, knots and scales."""

    text: str
    terms: tuple[str, ...]  # the names of the coefficients
    spec: Any  # formulaic's ModelSpec; None for a lone intercept
    factors: dict[str, bool]  # columns that held levels in training, and whether by their type
    is_offset: np.ndarray  # for each of formulaic's columns
    groups: dict[str, pd.Index]  # the levels that have random intercepts, whose terms come last

    @property
    def columns(self) -> tuple[str, ...]:
        return parse(self.text).columns

    @property
    def has_offset(self) -> bool:
        return bool(self.is_offset.any())

    @staticmethod
    def learn(text: str, table: pd.DataFrame) -> tuple["Design", np.ndarray | None]:
        """The design, and its `matrix` for the training rows if learning had to make it."""
        parsed = parse(text)
        groups = {name: labels(table[name])[1] for name in parsed.groups}
        random = tuple(
            f"(1 | {name})[{level}]" for name, levels in groups.items() for level in levels
        )
        if len(random) > MAX_COLUMNS:
            raise InputError(
                f"{text!r} has {len(random):,} random intercepts; the limit is {MAX_COLUMNS:,}."
            )
        if [str(term) for term in parsed.formula] == ["1"]:
            design = Design(text, ("Intercept", *random), None, {}, np.zeros(1, bool), groups)
            return design, None
        factors = {
            name: not is_number(table[name])
            for name in parsed.fixed
            if _is_factor(table[name], parsed)
        }
        is_sample = len(table) > LONG and not parsed.has_memory
        if is_sample:  # only the levels are to be learned, and a few rows hold them all
            firsts = [
                np.flatnonzero(~table[name].duplicated())[: MAX_COLUMNS + 1] for name in factors
            ]
            table = table.take(np.unique(np.concatenate([[0], *firsts])))
        values = _evaluate(text, parsed.formula, table, factors)
        names = np.array(values.model_spec.column_names, object)
        if len(names) > MAX_COLUMNS:
            raise InputError(
                f"{text!r} has {len(names):,} coefficients; the limit is {MAX_COLUMNS:,}."
            )
        is_offset = np.array([name.startswith("offset(") for name in names])
        design = Design(
            text, (*names[~is_offset], *random), values.model_spec, factors, is_offset, groups
        )
        return design, None if is_sample else design._finish(values, table)

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """One row for each term, then the offset if there is one; one column for each table row."""
        if self.spec is None:
            return self._finish(np.ones((len(table), 1)), table)
        require(table, parse(self.text).fixed)
        return self._finish(_evaluate(self.text, self.spec, table, self.factors), table)

    def _finish(self, values: Any, table: pd.DataFrame) -> np.ndarray:
        matrix = np.asarray(values, float).T
        if not np.isfinite(matrix).all():
            term, row = np.argwhere(~np.isfinite(matrix))[0]
            given = ", ".join(
                f"{name} = {show(table[name].iloc[row])}" for name in parse(self.text).fixed
            )
            raise InputError(
                f"{self.spec.column_names[term]} in {self.text!r} is {matrix[term, row]} in row "
                f"{show(table.index[row])}, where {given}."
            )
        if not (self.has_offset or self.groups):
            return matrix
        # A group that is new, or not given, is a typical one.
        random = [
            np.arange(len(levels))[:, None]
            == (levels.get_indexer(table[name]) if name in table else np.full(len(table), -1))
            for name, levels in self.groups.items()
        ]
        offset = [matrix[self.is_offset].sum(0)] if self.has_offset else []
        return np.vstack([matrix[~self.is_offset], *random, *offset])


def _check_level_count(column: pd.Series) -> None:
    if (count := len(column.cat.categories)) > MAX_COLUMNS:
        raise InputError(
            f"Column {show(column.name)} has {count:,} levels; the limit is {MAX_COLUMNS:,}."
        )


def _is_factor(column: pd.Series, parsed: Parsed) -> bool:
    """Whether a column gives levels. A stray word must not turn measurements into levels."""
    if column.name in parsed.labels:
        return True
    if column.dtype.kind in "mM":
        raise InputError(
            f"Column {show(column.name)} holds dates or times. Make a number of it, such as the "
            "day of the year."
        )
    if column.name not in parsed.bare or is_number(column := column.infer_objects()):
        return False
    if isinstance(column.dtype, pd.CategoricalDtype):
        return True
    distinct = pd.Series(column.dropna().unique()).astype(str).str.strip()
    distinct = distinct[~distinct.str.casefold().isin(MISSING)]
    numeric = pd.to_numeric(distinct.str.replace(",", "."), errors="coerce").notna()
    if numeric.mean() > 0.5:
        suspects = distinct[~numeric] if not numeric.all() else distinct
        refuse(
            column,
            column.astype(str).str.strip().isin(suspects),
            f"the column is text, but looks like numbers. Convert it, or write C({column.name}) "
            "if they are names",
        )
    return True


def _evaluate(text: str, recipe: Any, table: pd.DataFrame, factors: dict[str, bool]) -> Any:
    """Run formulaic on checked columns, with no row dropped and no name taken from elsewhere."""
    parsed = parse(text)
    columns: dict[str, Any] = {}
    for name in parsed.fixed:
        column = table[name]
        if name in factors:
            missing = column.isna()
            if factors[name] or not is_number(column):
                column = column.astype("category").cat.remove_unused_categories()
                _check_level_count(column)
            columns[name] = column.array
        else:
            columns[name] = numbers(column)
            missing = np.isnan(columns[name])
        refuse(column, missing, f"{text!r} needs one")
    clean = pd.DataFrame(columns, index=pd.RangeIndex(len(table)), copy=False)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error", DataMismatchWarning)
        try:
            return recipe.get_model_matrix(
                clean, context=CONTEXT, output="numpy", na_action="ignore"
            )
        except DataMismatchWarning as mismatch:
            _refuse_new_levels(recipe, table, factors)
            raise InputError(
                f"{text!r} met a level that it was not fitted to. {mismatch}"
            ) from None
        except (FormulaicError, ValueError, TypeError, ArithmeticError) as error:
            cause = error.__cause__ or error
            raise InputError(f"Cannot evaluate {text!r}: {cause}") from None


def _refuse_new_levels(spec: Any, table: pd.DataFrame, factors: dict[str, bool]) -> None:
    for expression, (_, state) in getattr(spec, "encoder_state", {}).items():
        for name in factors:
            if "categories" in state and expression.removeprefix("C(").startswith(name):
                known = state["categories"]
                refuse(table[name], ~table[name].isin(known), f"the fit saw only {listing(known)}")
