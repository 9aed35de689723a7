"""The text of a file, or of one sheet in a workbook."""

import csv
import io
import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from jaxocc.data.columns import no_such
from jaxocc.errors import InputError

File = str | os.PathLike[str]

MAX_BYTES = 2_000_000_000
MAX_VISITS = 50_000_000
END_OF_FILE = "\x1a"  # DOS programs write this


def check_size(size: float, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"That makes {size:,.0f} {unit}, past the limit of {limit:,}.")


def existing(path: File) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, but got {type(path).__name__}.")
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"There is no file {str(path)!r}.")
    check_size(file.stat().st_size, MAX_BYTES, "bytes")
    return file


def text_pieces(file: Path, encoding: str, size: int = 2**17) -> Iterator[str]:
    """The text in pieces of about `size` characters that end with a line."""
    try:
        with file.open(encoding=encoding) as stream:
            while piece := stream.read(size) + stream.readline():
                if "\0" in piece:
                    raise InputError(f"{file.name} is not {encoding} text. Give its `encoding`.")
                yield piece.removeprefix("\ufeff").removesuffix(END_OF_FILE)
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"{file.name} is not {encoding} text ({error}). Save it as UTF-8, or give its "
            "`encoding`, such as 'cp1252' or 'utf-16'."
        ) from None


def sheet_text(file: Path, sheet: str | int, decimal: str) -> str:
    """One sheet as comma-separated text, so that it is read like any other table."""
    rows = _xls_rows if file.suffix.lower() == ".xls" else _xlsx_rows
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    try:
        writer.writerows([_cell(value, decimal) for value in row] for row in rows(file, sheet))
    except (InputError, ImportError):
        raise
    except Exception as error:  # a damaged workbook can raise nearly anything
        raise InputError(f"{file.name} is not a readable {file.suffix} file: {error}") from None
    return text.getvalue()


def _cell(value: Any, decimal: str) -> Any:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", decimal)
    return None if value is None else str(value).removesuffix(" 00:00:00")


def _sheet_name(sheet: str | int, names: list[str]) -> str:
    if isinstance(sheet, int) and 0 <= sheet < len(names):
        return names[sheet]
    if sheet not in names:
        raise no_such("sheet", sheet, names)
    return str(sheet)


def _xlsx_rows(file: Path, sheet: str | int) -> Iterator[Iterable[Any]]:
    import openpyxl  # type: ignore[import-untyped]

    with file.open("rb") as stream:
        unpacked = sum(part.file_size for part in zipfile.ZipFile(stream).infolist())
        check_size(unpacked, MAX_BYTES, "bytes when unpacked")
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
        cells = book[_sheet_name(sheet, book.sheetnames)]
        cells.reset_dimensions()  # some programs record them wrongly
        for row in cells.iter_rows():
            yield map(_as_shown, row)


def _as_shown(cell: Any) -> Any:
    """A site typed as 007 is stored as 7, with the format 000."""
    padded = type(cell.value) is int and set(cell.number_format) == {"0"}
    return str(cell.value).zfill(len(cell.number_format)) if padded else cell.value


def _xls_rows(file: Path, sheet: str | int) -> Iterator[Iterable[Any]]:
    import xlrd  # type: ignore[import-untyped]

    book = xlrd.open_workbook(file, logfile=io.StringIO())
    decode = {
        xlrd.XL_CELL_DATE: lambda value: xlrd.xldate_as_datetime(value, book.datemode),
        xlrd.XL_CELL_ERROR: xlrd.error_text_from_code.get,
    }
    for row in book.sheet_by_name(_sheet_name(sheet, book.sheet_names())).get_rows():
        yield [decode[c.ctype](c.value) if c.ctype in decode else c.value for c in row]
