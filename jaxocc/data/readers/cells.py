"""From the text in cells to numbers and names."""

import functools
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxocc.data.columns import MISSING, listing, refuse

MARKS = (*MISSING, "#n/a", "null", "--", "\N{EN DASH}", "\N{EM DASH}")
MINUS = "\N{MINUS SIGN}"
GAPS = " '\N{RIGHT SINGLE QUOTATION MARK}"
WRITTEN_WITH = {
    mark: re.compile(
        rf"[-+{MINUS}]?(?=[{mark}]?[0-9])([0-9]*|[1-9][0-9]{{0,2}}([{other}{GAPS}][0-9]{{3}})+)"
        rf"([{mark}][0-9]*)?([eE][-+]?[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}


def clean(cell: str) -> str:
    """Without the differences that cannot be seen: stray spaces, and how accents are stored."""
    return unicodedata.normalize("NFC", " ".join(cell.split()))


@functools.lru_cache(4096)
def readings(cell: str) -> str:
    """The decimal marks under which a cell is a number: both for 12 and for 1,234."""
    return "".join(mark for mark, pattern in WRITTEN_WITH.items() if pattern.fullmatch(cell))


@functools.lru_cache(4096)
def is_word(cell: str) -> bool:
    return cell.casefold() not in MARKS and not readings(cell)


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The decimal mark that these cells show, or that goes with their separator."""
    seen = {(readings(cell), "," in cell) for cell in set(cells)}
    if separator != "," and ((",", True) in seen or (separator == ";" and (".,", True) in seen)):
        return ","
    return "." if separator != ";" or (".", False) in seen else None


def typed(column: pd.Series, decimal: str | None, told: bool, match_case: bool) -> pd.Series:
    """Numbers if every cell is one, else true and false, else text.

    `told` says that the user gave `decimal`, so that the other mark must separate thousands.
    """
    codes, text = _distinct(column)
    folded = text.str.casefold()
    present = ~folded.isin(MARKS)
    if present.any() and folded[present].isin(["true", "false"]).all():
        values = (folded == "true").astype(float).where(present)
        result = _spread(values, codes, column)
        return result if result.hasnans else result.astype(bool)
    if not any(map(is_word, text)):
        return _spread(
            _numbers(text.where(present, ""), decimal, told, column, codes), codes, column
        )
    if not match_case and folded.duplicated().any():  # the commonest spelling stands for all
        uses = pd.Series(np.bincount(codes + 1, minlength=len(text) + 1)[1:])
        text = text[uses.groupby(text).transform("sum").groupby(folded).transform("idxmax")]
        text = text.set_axis(folded.index)
    return _spread(text.where(present), codes, column)


def are_integers(cells: Iterable[str]) -> bool:
    """Whether each cell is blank, or an integer that would be written back just as it is."""
    return bool(re.fullmatch(r"(?:(?:0|[1-9][0-9]{0,14})?\n)*+", "\n".join([*cells, ""])))


def names(column: pd.Series, match_case: bool) -> pd.Series:
    """Names as typed, less stray spaces. They become integers only if that loses nothing."""
    codes, text = _distinct(column)
    if are_integers(cells := text.tolist()):
        whole = np.array([int(cell or -1) for cell in cells] + [-1])[codes]
        return pd.Series(whole, column.index, name=column.name).where(whole >= 0)
    distinct = pd.Index([cell for cell in sorted(dict.fromkeys(cells)) if cell], dtype=str)
    codes = np.append(distinct.get_indexer(text), -1)[codes]
    joined = "".join(cells)
    mixed = not (match_case or joined.isupper() or joined.islower())
    if mixed and (folded := distinct.str.casefold()).has_duplicates:
        alike = folded == folded[folded.duplicated()][0]
        refuse(
            column,
            np.append(alike, False)[codes],
            f"{listing(distinct[alike])} differ only in letter case. Correct that, or give "
            "`match_case=True` if they are different",
        )
    return pd.Series(pd.Categorical.from_codes(codes, distinct), column.index, name=column.name)


def _distinct(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = pd.factorize(column)
    cells = list(map(str, distinct.tolist()))
    is_clean = re.fullmatch(r"[!-~]*", "".join(cells))
    return codes, pd.Series(cells if is_clean else list(map(clean, cells)), dtype=str)


def _spread(values: pd.Series, codes: np.ndarray, like: pd.Series) -> pd.Series:
    source = values.array if values.dtype.kind == "O" else values.to_numpy()
    spread = pd.api.extensions.take(source, codes, allow_fill=True)
    return pd.Series(spread, like.index, name=like.name)


def _numbers(
    text: pd.Series, decimal: str | None, told: bool, column: pd.Series, codes: np.ndarray
) -> pd.Series:
    options = [readings(cell) for cell in text]
    proven = {option for option in options if len(option) == 1}
    if len(proven) == 1 and not told:
        decimal, told = proven.pop(), True
    unclear = [
        len(option) == 2 and not told and bool(set(cell) & set(".,") - {decimal})
        for cell, option in zip(text, options, strict=True)
    ]
    refuse(
        column,
        np.array([*unclear, False])[codes],
        "its mark may be for decimals or for thousands. Give `decimal='.'` or `decimal=','`",
    )
    rewrite = {
        mark: str.maketrans(f"{mark}{MINUS}", ".-", other + GAPS) for mark, other in (".,", ",.")
    }
    cleaned = [
        cell.translate(rewrite[option if len(option) == 1 else decimal or "."])
        for cell, option in zip(text, options, strict=True)
    ]
    return pd.to_numeric(pd.Series(cleaned, dtype=object), errors="coerce")
