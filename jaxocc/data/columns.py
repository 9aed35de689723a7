"""Checks on single columns, with errors that name the column and the row."""

import difflib
from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.errors import InputError

MISSING = ("", "na", "nan", "n/a", "-", ".")


def show(value: Any) -> str:
    """A label or value as the user would type it."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return repr(value) if isinstance(value, str) else str(value)


def listing(values: Iterable[Any], most: int = 6) -> str:
    shown = [show(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def no_such(kind: str, name: Hashable, known: Iterable[Hashable]) -> InputError:
    """The error for an unknown name, with the likeliest spelling."""
    spellings = {str(other).casefold(): other for other in known}
    close = difflib.get_close_matches(str(name).casefold(), spellings, n=1)
    if close:
        return InputError(f"No {kind} {show(name)}. Did you mean {show(spellings[close[0]])}?")
    return InputError(
        f"No {kind} {show(name)}; the choices are: {listing(spellings.values(), 20) or 'none'}."
    )


def require(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Check that `frame` is a table with rows, and has each of these columns."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Expected a pandas DataFrame, but got {type(frame).__name__}.")
    if frame.columns.has_duplicates:
        raise InputError(
            f"Two columns are named {show(frame.columns[frame.columns.duplicated()][0])}."
        )
    for name in names:
        if not isinstance(name, Hashable):
            raise InputError(f"Expected the name of one column, but got a {type(name).__name__}.")
        if name not in frame.columns:
            raise no_such("column", name, frame.columns)
    if len(frame) == 0:
        raise InputError("The table has no rows.")


def refuse(column: pd.Series, bad: Any, rule: str) -> None:
    """Raise for the first row that `bad` marks, if there is one."""
    rows = np.flatnonzero(bad)
    if len(rows):
        value = column.iloc[rows[0]]
        found = "no value" if pd.isna(value) else show(value)
        others = f" ({len(rows) - 1} more rows are like it)" if len(rows) > 1 else ""
        raise InputError(
            f"Column {show(column.name)} has {found} in row {show(column.index[rows[0]])}{others}: "
            f"{rule}."
        )


def is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "biuf"


def numbers(column: pd.Series) -> np.ndarray:
    """The column as finite floats, with NaN where it is blank or marked as missing."""
    if is_number(column):
        values = column.to_numpy(float, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(column)
        text = pd.Series(distinct, dtype=object).astype(str).str.strip().str.casefold()
        parsed = pd.to_numeric(text.replace({"true": "1", "false": "0"}), errors="coerce")
        unreadable = np.append(parsed.isna() & ~text.isin(MISSING), False)
        refuse(column, unreadable[codes], "it must be a number, or blank if missing")
        values = np.append(parsed.to_numpy(float), np.nan)[codes]
    refuse(column, np.isinf(values), "it must be finite")
    return values


def labels(column: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Codes and sorted distinct values of a column that identifies rows."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind == "i" and len(column):
        values = column.to_numpy()
        if values.min() >= 0 and (high := int(values.max())) < 2 * len(values) + 10_000:
            seen = np.zeros(high + 1, bool)  # a table look-up is several times faster than hashing
            seen[values] = True
            return (np.cumsum(seen, dtype=np.int32) - 1)[values], pd.Index(
                np.flatnonzero(seen), dtype=column.dtype
            )
    codes, distinct = pd.factorize(column, sort=True)
    refuse(column, codes < 0, "every row needs one")
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    if not is_number(distinct):
        stripped = distinct.astype(str).str.strip()
        refuse(column, (stripped == "")[codes], "every row needs a name here")
        if stripped.has_duplicates:
            alike = stripped.duplicated(keep=False)
            refuse(
                column, alike[codes], f"{listing(distinct[alike], 2)} differ only in spaces or type"
            )
    return codes, distinct


def run_starts(sorted_keys: np.ndarray) -> np.ndarray:
    """Where each run of equal keys begins."""
    return np.flatnonzero(np.append(True, sorted_keys[1:] != sorted_keys[:-1])[: len(sorted_keys)])


def rank_in_run(sorted_keys: np.ndarray) -> np.ndarray:
    """0, 1, 2, ... within each run of equal keys."""
    starts = run_starts(sorted_keys)
    return np.arange(len(sorted_keys)) - np.repeat(starts, np.diff(starts, append=len(sorted_keys)))
