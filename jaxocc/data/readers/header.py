"""Where a table starts, and what its columns are called."""

import re
from itertools import pairwise
from statistics import median_high

from jaxocc.data.readers.cells import is_word
from jaxocc.data.readers.roles import plain, usual
from jaxocc.errors import InputError

Row = list[str]


def find_header(rows: list[Row], header: int | None) -> tuple[Row | None, int]:
    """The column names, if there are any, and the number of rows above the data.

    `rows` are the first rows of the file, all of one width. `header` is the row of the names,
    counted from 1, or 0 if there is none.
    """
    rows = [
        [cell[:-2] if cell.endswith(".0") and cell[:-2].isdecimal() else cell for cell in row]
        for row in rows
    ]
    places = [place for place, row in enumerate(rows) if any(row)]
    if header is not None and header != 0:
        if header - 1 not in places:
            raise InputError(f"`header` is {header!r}, but that row holds no names.")
        above = rows[header - 2] if header > 1 else [""] * len(rows[0])
        return _under_seasons(above, rows[header - 1]) or rows[header - 1], header

    width = median_high(_extent(rows[place]) for place in places[len(places) // 2 :])
    titles = [_is_title(rows[place], width) for place in places[:-1]]
    first = [*titles, False].index(False)
    start = places[first]
    if header == 0:
        return None, start
    following = [place for place in places[first + 1 :] if not _is_title(rows[place], width)]
    for upper, lower in pairwise([*places[:first][-1:], start, *following[:1]]):
        if names := _under_seasons(rows[upper], rows[lower]):
            return names, lower + 1
    if _is_header(rows[start], [rows[place] for place in places[first + 1 :]], start + 1):
        return rows[start], start + 1
    if first and 2 * sum(map(bool, rows[places[first - 1]])) > width:
        raise InputError(
            f"Row {places[first - 1] + 1} has fewer names than the rows below it have cells. Name "
            "every column, or give `header=0` if that row is a title."
        )
    return None, start


def _extent(row: Row) -> int:
    return max(place for place, cell in enumerate(row, 1) if cell)


def _is_title(row: Row, width: int) -> bool:
    filled = [cell for cell in row if cell]
    if not any(map(is_word, filled)):
        return False
    if len(filled) > 1 and any(plain(cell) in ("site", "sample") for cell in filled):
        return 2 * len(filled) <= width and filled[0].endswith(":")
    return _extent(row) < width or filled[0].startswith("# ") or len(filled) == 1 < width


def _runs(row: Row) -> list[list[int]]:
    """The places of each run of cells numbered 1, 2, 3 and so on."""
    runs: list[list[int]] = []
    for place, cell in enumerate(row):
        match = re.fullmatch(r"\D*([0-9]{1,6})", cell)
        number = int(match[1]) if match else 0
        if number == 1:
            runs.append([place])
        elif runs and runs[-1][-1] == place - 1 and number == len(runs[-1]) + 1:
            runs[-1].append(place)
    return runs


def _under_seasons(above: Row, row: Row) -> Row | None:
    """Names such as 1997-1, if `row` numbers the visits and `above` labels each run of them."""
    runs = _runs(row)
    labels = [{above[place] for place in run} - {""} for run in runs]
    if len(runs) < 2 or max(map(len, runs)) < 2 or any(len(label) != 1 for label in labels):
        return None
    if len(set().union(*labels) - {"0"}) < len(runs):
        return None
    names = [cell or over for cell, over in zip(row, above, strict=True)]
    for run, (label,) in zip(runs, labels, strict=True):
        for visit, place in enumerate(run, 1):
            names[place] = f"{label}-{visit}"
    return names


def _is_header(row: Row, below: list[Row], number: int) -> bool:
    first = next(place for place in range(len(row)) if any(each[place] for each in [row, *below]))
    lead, rest = row[first], [cell for cell in row[first + 1 :] if cell]
    if any(map(is_word, rest)) or plain(lead) in usual("site", "sample"):
        return True
    if is_word(lead) and not any(is_word(each[first]) for each in below):
        return True
    cells = [lead, *rest] if lead.isdecimal() else rest
    if len(cells) < 2 or cells[0] == "0" or not all(cell.isdecimal() for cell in cells):
        return False
    if [float(cell) for cell in cells] != [float(cells[0]) + k for k in range(len(cells))]:
        return False
    if not any(cells[-1] in each[first + 1 :] for each in below):
        return True
    raise InputError(
        f"Row {number} may number the visits or hold data. Give `header={number}` or `header=0`."
    )
