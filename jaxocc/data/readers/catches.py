"""Catches from a file, long or wide."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from jaxocc.data.catches import Catches
from jaxocc.data.columns import listing
from jaxocc.data.readers.cells import MARKS
from jaxocc.data.readers.files import File
from jaxocc.data.readers.roles import find, lower_case, need, plain, spelled, usual
from jaxocc.data.readers.table import Dialect, read_table
from jaxocc.data.readers.visits import families
from jaxocc.errors import InputError


def read_catches(
    path: File,
    *,
    count: str | Sequence[str] | None = None,
    sample: str | None = None,
    species: str | Sequence[str] | None = None,
    samples: File | pd.DataFrame | None = None,
    sheet: str | int = 0,
    header: int | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8",
    match_case: bool = False,
    **options: Any,
) -> Catches:
    """Catches from a CSV, TSV or Excel table.

    A long table has columns for the sample, the species, and the count or pass1, pass2 and so on.
    For a wide one, `species` lists the column of each species. Columns named area, catchability
    (or q), catchability_se, pass and passes take those roles. `samples` is a table or a file with
    one row a sample. The other `options` are those of `Catches.from_long`, and the arguments about
    the file are those of `read_surveys`.
    """
    dialect = Dialect(sheet, header, decimal, encoding, match_case)
    taxa = [species] if isinstance(species, str) else usual("species")
    frame = read_table(path, [*([sample] if sample else usual("sample")), *taxa], dialect)
    frame = lower_case(frame, "sample", "species")
    key = need("sample", sample, frame)
    if samples is not None and not isinstance(samples, pd.DataFrame):
        table = read_table(samples, [key], dialect._replace(sheet=0, header=None))
        samples = table.rename(columns={spelled(key, table): key})
    columns = [*frame, *(name for name in getattr(samples, "columns", ()) if name not in frame)]
    for role in ("area", "catchability", "catchability_se", "passes", "pass_number"):
        given = options.get(role)
        if isinstance(given, str | None) and (found := find(role, given, columns)):
            options[role] = found
    options["samples"] = samples

    if not isinstance(species, str | None):
        return Catches.from_wide(frame, [spelled(name, frame) for name in species], key, **options)
    taxon, counts = find("species", species, frame), _counts(frame, count)
    if not counts:
        raise InputError(
            f"Cannot tell which of {listing(frame, 12)} hold the catch. Give `count=`, or list "
            "the column of each species in `species=`."
        )
    if taxon is None and "pass_number" not in options and frame[key].duplicated().any():
        taxon = need("species", None, frame)
    if taxon is not None:
        frame[taxon] = frame[taxon].mask(frame[taxon].astype(str).str.casefold().isin(MARKS))
    return Catches.from_long(frame, counts, key, taxon, **options)


def _counts(frame: pd.DataFrame, count: str | Sequence[str] | None) -> list[str]:
    if count is not None:
        return [spelled(name, frame) for name in ([count] if isinstance(count, str) else count)]
    stems = {"pass", *usual("count")}
    found = [list(family) for stem, family in families(frame).items() if plain(stem) in stems]
    found += [[total]] if (total := find("count", None, frame)) else []
    return found[0] if len(found) == 1 else []
