"""PRESENCE's .pao: sizes, histories, site covariates, visit covariates, seasons, title, labels."""

import re
from collections import deque

import pandas as pd

from jaxocc.data.columns import numbers
from jaxocc.data.readers.cells import names, typed
from jaxocc.data.readers.files import MAX_VISITS, check_size
from jaxocc.data.readers.histories import Histories, visit_names
from jaxocc.errors import InputError

Lines = deque[tuple[int, str]]


def read_pao(text: str, decimal: str | None) -> Histories:
    lines = deque((k, line) for k, line in enumerate(text.split("\n"), 1) if line.strip())
    sites, count = _integers(lines, "the numbers of sites and visits", r"[1-9]\d*[\s,]+[1-9]\d*")
    check_size(sites * count, MAX_VISITS, "visits")
    visits = visit_names(count)
    blocks = [_block(lines, sites, visits, decimal)]
    for name in visits:
        numbers(blocks[0][name])

    by_visit = {}
    for level in ("site", "visit"):
        for _ in range(_integers(lines, f"the number of {level} covariates")[0] if lines else 0):
            name = _next(lines, f"the name of a {level} covariate")[1].strip()
            if level == "visit":
                by_visit[name] = visit_names(count, name)
            columns = by_visit[name] if level == "visit" else [name]
            blocks.append(_block(lines, sites, columns, decimal).set_axis(blocks[0].index))
    seasons = _seasons(lines, count) if lines else None
    frame = pd.concat(blocks, axis=1).assign(site=_labels(lines, sites))
    return Histories(frame, visits, seasons, by_visit)


def _next(lines: Lines, what: str) -> tuple[int, str]:
    if not lines:
        raise InputError(f"The file ends before {what}.")
    return lines.popleft()


def _integers(lines: Lines, what: str, pattern: str = r"\d+") -> list[int]:
    row, line = _next(lines, what)
    if not re.fullmatch(pattern, line.strip()) or re.search(r"\d{16}", line):
        raise InputError(f"Row {row} should hold {what}, but has {line.strip()[:60]!r}.")
    return [int(number) for number in re.findall(r"\d+", line.partition(";")[0])]


def _block(lines: Lines, sites: int, columns: list[str], decimal: str | None) -> pd.DataFrame:
    """One row a site. Between tabs, a cell may be blank."""
    rows = {}
    for site in range(sites):
        row, line = _next(lines, f"{columns[0]!r} of site {site + 1}")
        cells = line.split()
        if len(cells) != len(columns):
            cells = line.split("\t" if "\t" in line else ",")
        if len(cells) < len(columns) or "".join(cells[len(columns) :]).strip():
            raise InputError(
                f"Row {row} should hold {len(columns)} values for site {site + 1} of {sites}, "
                f"from {columns[0]!r} on, but has {line.strip()[:60]!r}."
            )
        rows[row] = cells[: len(columns)]
    table = pd.DataFrame(list(rows.values()), list(rows), columns)
    told = decimal is not None
    return pd.DataFrame({k: typed(table[k], decimal or ".", told, True) for k in columns})


def _seasons(lines: Lines, count: int) -> dict[int, int] | None:
    """The visits of each season, or one number for them all. A semicolon starts other settings."""
    row = lines[0][0]
    sizes = _integers(lines, "the visits in each season", r"\d+([\s,]+\d+)*[\s,]*(;.*)?")
    if len(sizes) == 1 and sizes[0]:
        sizes *= count // sizes[0]
    if sum(sizes) != count:
        raise InputError(f"The seasons in row {row} do not add up to {count} visits.")
    return dict(enumerate(sizes, 1)) if len(sizes) > 1 else None


def _labels(lines: Lines, sites: int) -> object:
    """Site labels follow the title, which may be blank, and come before the visit labels."""
    rest = [line.strip() for _, line in lines]
    if len(rest) < max(sites, 2):
        return range(1, sites + 1)
    start = 0 if len(rest) == sites or rest[sites] == "1-1" else 1
    return names(pd.Series(rest[start : start + sites]), match_case=True).array
