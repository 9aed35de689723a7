"""A CSV, TSV or Excel table, from wherever it starts in its file."""

import contextlib
import csv
import itertools
import re
import tempfile
import warnings
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.data.columns import is_number, refuse, require
from jaxocc.data.readers import cells
from jaxocc.data.readers.files import (
    END_OF_FILE,
    File,
    check_size,
    existing,
    sheet_text,
    text_pieces,
)
from jaxocc.data.readers.header import Row, find_header
from jaxocc.data.readers.roles import plain
from jaxocc.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls")
HEAD_ROWS, HEAD_PIECES = 200, 30  # the part from which the layout is worked out
MAX_COLUMNS = 100_000
UNNAMED = "column"  # columns without a header are column1, column2, ...
MISSING_SPELLINGS = [spelling for mark in cells.MARKS for spelling in (mark, mark.upper())]


class Dialect(NamedTuple):
    """How a file is written, where that cannot be seen."""

    sheet: str | int = 0
    header: int | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    match_case: bool = False


def read_table(path: File, verbatim: Collection[str], dialect: Dialect) -> pd.DataFrame:
    """The table, indexed by row number. Columns in `verbatim` hold names, and stay as typed."""
    file = existing(path)
    if dialect.decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {dialect.decimal!r}.")
    if file.suffix.lower() not in WORKBOOKS:
        return _read(file, "\t;,|", verbatim, dialect)
    with tempfile.TemporaryDirectory() as folder:
        sheet = Path(folder, file.name)
        sheet.write_text(sheet_text(file, dialect.sheet, dialect.decimal or "."), "utf-8")
        return _read(sheet, ",", verbatim, dialect._replace(encoding="utf-8"))


def _read(file: Path, separators: str, verbatim: Collection[str], dialect: Dialect) -> pd.DataFrame:
    start = "".join(itertools.islice(text_pieces(file, dialect.encoding), HEAD_PIECES))
    lines = start.split("\n", HEAD_ROWS)[:HEAD_ROWS]
    separator, rows = max((_head(lines, each) for each in separators), key=_regularity)
    check_size(width := max(map(len, rows), default=0), MAX_COLUMNS, "columns")
    if not any(sum(map(bool, row)) > 1 for row in rows):
        advice = "Give its `sheet`" if separators == "," else "Separate cells by commas or tabs"
        raise InputError(f"{file.name} has no table in its first {HEAD_ROWS} rows. {advice}.")
    rows = [row + [""] * (width - len(row)) for row in rows]
    header, skipped = find_header(rows, dialect.header)

    # A first column without a name holds the names of the rows.
    titles = header or [""] * width
    first = next(k for k in range(width) if titles[k] or any(row[k] for row in rows[skipped:]))
    wanted = set(map(plain, verbatim))
    kept = {
        k
        for k, name in enumerate(titles)
        if plain(name or f"{UNNAMED}{k + 1}") in wanted or (k == first and header and not name)
    }
    sample = (cell for row in rows[skipped:] for k, cell in enumerate(row) if k not in kept)
    decimal = dialect.decimal or cells.decimal_mark(sample, separator)
    if header is None and any(re.match(r"0\d|\d+\.\d*0$", row[first]) for row in rows[skipped:]):
        kept.add(first)

    body = _body(file, dialect.encoding, rows[skipped:], separator, decimal, kept, skipped)
    for k, column in body.items():
        if not is_number(column):
            named = column.rename(titles[k] or f"{UNNAMED}{k + 1}")
            body[k] = (
                cells.names(named, dialect.match_case)
                if k in kept
                else cells.typed(named, decimal, dialect.decimal is not None, dialect.match_case)
            )
    return _tidy(body, titles, first, header is not None)


def _head(lines: list[str], separator: str) -> tuple[str, list[Row]]:
    """The first rows under one separator."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows = []
    with contextlib.suppress(csv.Error):  # an endless cell: under this separator, the table ends
        for row in reader:
            rows.append([cells.clean(cell) for cell in row])
    return separator, rows


def _regularity(head: tuple[str, list[Row]]) -> int:
    """The most rows that split into the same number of cells."""
    return max(Counter(len(row) for row in head[1] if len(row) > 1).values(), default=0)


def _body(
    file: Path,
    encoding: str,
    rows: list[Row],
    separator: str,
    decimal: str | None,
    kept: set[int],
    skipped: int,
) -> pd.DataFrame:
    """Plain numbers are read here, at speed. Anything else is left as text."""
    require(pd.DataFrame(rows), [])
    heads = list(zip(*rows, strict=True))
    numbered = {k for k in kept if cells.are_integers(heads[k])}
    if sum(map(_pads_a_number, text_pieces(file, encoding))):  # this also checks all of the text
        numbered = set()
    types: dict[int, Any] = {
        k: "category" if len(set(head)) < len(head) / 10 and k not in kept else object
        for k, head in enumerate(heads)
        if k not in numbered and (k in kept or not decimal or any(map(cells.is_word, set(head))))
    }
    missing = {
        k: [END_OF_FILE, *([""] if k in kept else MISSING_SPELLINGS)] for k in range(len(heads))
    }
    body = _parse(file, encoding, separator, missing, decimal, types, skipped)
    if any(body[k].dtype.kind != "i" for k in numbered):  # names further down are not integers
        types |= dict.fromkeys(numbered, object)
        body = _parse(file, encoding, separator, missing, decimal, types, skipped)
    return body


def _pads_a_number(text: str) -> bool:
    """Whether any cell starts like 007. If none does, numbered sites can skip the slow text path."""
    codes = np.frombuffer(f"\n{text}".encode(), np.uint8)
    before, zero, after = codes[:-2], codes[1:-1] == ord("0"), codes[2:]
    in_number = before - ord("-") < 14  # a sign, point, digit or colon
    starts = before[zero & (after - ord("0") < 10) & ~in_number]
    return not set(b'\n\t ",;|+').isdisjoint(starts.tolist())


def _parse(
    file: Path,
    encoding: str,
    separator: str,
    missing: dict[int, list[str]],
    decimal: str | None,
    types: dict[int, Any],
    skipped: int,
) -> pd.DataFrame:
    try:
        with (
            file.open(encoding=encoding) as stream,
            warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning),
        ):
            # Given the name, pandas uses several cores, but it skips rows wrongly if they end in CR.
            stream.read(2**20)
            source = file if stream.newlines in ("\n", "\r\n") else stream
            stream.seek(0)
            body = pd.read_csv(
                source,
                encoding=encoding,
                compression=None,
                header=None,
                skiprows=skipped,
                sep=separator,
                names=list(missing),
                decimal=decimal or ".",
                dtype=types,
                na_values=missing,
                keep_default_na=False,
                skip_blank_lines=False,
                skipinitialspace=True,
                low_memory=decimal != ",",  # a chunk read as numbers would come back with points
            )
    except pd.errors.ParserError as error:
        reason = str(error).rpartition("error: ")[2].strip()
        reason = re.sub(r"at row (\d+)", lambda m: f"at row {int(m[1]) + 1}", reason).replace(
            "line ", "row "
        )
        raise InputError(f"Look for a stray {separator!r} or quotation mark: {reason}.") from None
    return body.set_axis(pd.RangeIndex(skipped + 1, skipped + 1 + len(body)))


def _tidy(body: pd.DataFrame, titles: Row, first: int, has_header: bool) -> pd.DataFrame:
    """Name the columns, and drop the empty rows and the empty, unnamed columns."""
    if all(column.hasnans for _, column in body.items()):
        body = body.dropna(how="all")
        whole = [k for k, column in body.items() if _is_whole(column)]
        body = body.astype(dict.fromkeys(whole, "int64"))
    used = [bool(name) or body[k].notna().any() for k, name in enumerate(titles)]
    if not has_header and any(used):  # a visit that nobody made still takes its place
        last = len(used) - used[::-1].index(True)
        used[first:last] = [True] * (last - first)
    for k in itertools.compress(range(first + 1, len(titles)), used[first + 1 :]):
        if has_header and not titles[k]:
            refuse(body[k].rename(k + 1), body[k].notna(), "that column has no name in the header")
    body.columns = [name or f"{UNNAMED}{k + 1}" for k, name in enumerate(titles)]
    body = body if all(used) else body.loc[:, used]
    require(body, [])
    last_row = body.iloc[-1:, 0]
    refuse(last_row, [plain(last_row.iloc[0]) in ("total", "totals")], "remove the row of totals")
    return body


def _is_whole(column: pd.Series) -> bool:
    """Whether only empty rows made this a column of floats."""
    return column.dtype.kind == "f" and ((column.abs() < 2**53) & (column == column.round())).all()
