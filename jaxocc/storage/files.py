"""Saving and loading: a zip file of one JSON document and plain arrays."""

import contextlib
import json
import os
import secrets
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates
from jaxocc.kernels.devices import require_memory
from jaxocc.storage.objects import Reader, Writer
from jaxocc.storage.tables import Arrays

VERSION = 1
MANIFEST = "jaxocc.json"
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    LookupError,
    ValueError,
    TypeError,
    AttributeError,
    RuntimeError,
    MemoryError,
)


@contextlib.contextmanager
def atomically(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that replaces `path` only once it is complete."""
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{secrets.token_hex(4)}")
    try:
        with partial.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def save(result: Any, path: str | os.PathLike[str]) -> None:
    """Save a fit, bootstrap, posterior or community, or a list or mapping of them, with its data."""
    if not isinstance(path, str | os.PathLike):
        raise InputError("Give the result first and then the path, as in save(fit, 'fit.jaxocc').")
    with atomically(path) as file:
        write(result, file)


def write(result: Any, file: IO[bytes]) -> None:
    writer = Writer()
    try:
        content = writer.encode(result)
    except TypeError as error:
        raise InputError(
            f"Cannot save that {type(result).__name__}: {error}. Save a fit or a posterior."
        ) from None
    manifest = {"format": "jaxocc", "version": VERSION, "content": content, "data": writer.data}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, json.dumps(manifest))
        for number, array in enumerate(writer.arrays.items):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def load(path: str | os.PathLike[str], classes: Iterable[type] = ()) -> Any:
    """Load what `save` wrote. No code in the file is run, and formulas are checked like any others.

    `classes` lists any model components of your own that it uses.
    """
    with open(path, "rb") as file:
        try:
            return read(file, classes)
        except InputError as error:
            raise InputError(f"Cannot load {path}. {error}") from None
        except DAMAGE as error:
            raise InputError(f"{path} is damaged, or was not saved by jaxocc ({error}).") from None


def read(file: IO[bytes], classes: Iterable[type] = ()) -> Any:
    with zipfile.ZipFile(file) as archive:
        require_memory(sum(member.file_size for member in archive.infolist()), "Unpacking it")
        manifest = json.loads(archive.read(MANIFEST))
        if (version := manifest["version"]) > VERSION:
            raise InputError(
                f"It has format version {version}, but this jaxocc reads up to {VERSION}. Upgrade jaxocc."
            )
        members = (archive.open(f"{number}.npy") for number in range(len(archive.namelist()) - 1))
        arrays = Arrays([np.lib.format.read_array(each, allow_pickle=False) for each in members])
    return Reader(arrays, manifest["data"], classes).decode(manifest["content"])


def export(
    tables: Estimates | pd.DataFrame | Mapping[str, pd.DataFrame], path: str | os.PathLike[str]
) -> None:
    """Write tables to an Excel workbook, one a sheet; or a fit's coefficients, problems and notes.

    Text stays text, even if it begins with =.
    """
    if Path(path).suffix.lower() != ".xlsx":
        raise InputError("export writes Excel workbooks, so the name must end in .xlsx.")
    if isinstance(tables, Estimates):
        remarks = pd.DataFrame(
            {"remark": [tables.model.label(), *map(str, tables.problems), *tables.notes]}
        )
        tables = {"coefficients": tables.coef, "remarks": remarks}
    sheets = tables if isinstance(tables, Mapping) else {"table": tables}
    with atomically(path) as file, pd.ExcelWriter(file, engine="openpyxl") as workbook:
        for name, table in sheets.items():
            table.to_excel(
                workbook, sheet_name=name, index=any(table.index.names), merge_cells=False
            )
            for row in workbook.sheets[name].iter_rows():
                for cell in row:
                    if cell.data_type in "fe":
                        cell.data_type = "s"
