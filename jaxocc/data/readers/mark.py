"""MARK's .inp: a history, a frequency for each group, covariates, and a semicolon."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxocc.data.columns import numbers, rank_in_run, refuse
from jaxocc.data.readers.cells import names
from jaxocc.data.readers.files import MAX_VISITS, check_size
from jaxocc.data.readers.histories import Histories, visit_names
from jaxocc.errors import InputError

TOKEN = re.compile(r"/\*.*?(?:\*/|\Z)|[;\n]|(?:[^\s;/]|/(?!\*))+", re.DOTALL)


def read_inp(
    text: str, groups: int | Sequence[str] | None, covariates: Sequence[str] | None
) -> Histories:
    table, comments = _records(text)
    history = table[0].rename("history")
    length = int(history.str.len().mode()[0])
    refuse(history, ~history.str.fullmatch(r"[0-9.-]+"), "a history holds digits and dots")
    refuse(history, history.str.len() != length, f"the other histories have {length} visits")
    values = np.stack([numbers(table[k].rename(k + 1)) for k in table.columns[1:]], 1)

    if groups is None:
        groups = _count_groups(values) if covariates is None else values.shape[1] - len(covariates)
    count = groups if isinstance(groups, int) else len(groups)
    if covariates is None:
        covariates = [f"cov{k + 1}" for k in range(values.shape[1] - count)]
    if count < 1 or count + len(covariates) != values.shape[1]:
        raise InputError(
            f"Each history is followed by {values.shape[1]} numbers. `groups`, of which there is "
            "at least one, and `covariates` must account for them all."
        )
    for k in range(count):
        bad = ~_are_frequencies(values[:, k])
        refuse(table[k + 1].rename("frequency"), bad, "it must be a whole number, 0 or more")
    check_size(values[:, :count].sum(dtype=float) * length, MAX_VISITS, "visits")
    copies = np.repeat(np.arange(len(table) * count), values[:, :count].astype(int).ravel())
    rows, group = np.divmod(copies, count)

    digits = np.frombuffer("".join(history).encode(), np.uint8).reshape(-1, length) - 48.0
    visits = visit_names(length)
    frame = pd.DataFrame(
        np.hstack([np.where(digits < 0, np.nan, digits), values[:, count:]])[rows],
        table.index[rows],
        [*visits, *covariates],
    )
    if count > 1:
        frame["group"] = np.array(
            visit_names(count, "group") if isinstance(groups, int) else groups
        )[group]
    return Histories(frame.assign(**_sites(comments, rows)), visits, None, {})


def _records(text: str) -> tuple[pd.DataFrame, pd.Series]:
    """The fields of each record, by line, and the comment that shares its line."""
    records: list[list[str]] = []
    lines: list[int] = []
    comments: dict[int, str] = {}
    line, closed = 1, True
    for token in TOKEN.findall(text):
        if token.startswith("/*"):
            if not token[2:].endswith("*/"):
                raise InputError(f"The comment that opens in row {line} is never closed.")
            comments.setdefault(line + token.count("\n"), token[2:-2].strip())
        elif token == ";":
            closed = True
        elif token != "\n":
            if closed:
                records.append([])
                lines.append(line)
            records[-1].append(token)
            closed = False
        line += token.count("\n")
    if not records:
        raise InputError("The file has no histories.")
    usual = max(int(pd.Series(map(len, records)).mode()[0]), 2)
    for record, line in zip(records, lines, strict=True):
        if len(record) != usual or (record is records[-1] and not closed):
            raise InputError(
                f"The record in row {line} has {len(record)} fields. It needs {usual}, starting "
                "with a history and a frequency, and then a semicolon."
            )
    return pd.DataFrame(records, lines), pd.Series([comments.get(k, "") for k in lines], lines)


def _are_frequencies(values: np.ndarray) -> np.ndarray:
    return (values >= 0) & (values == np.floor(values))


def _count_groups(values: np.ndarray) -> int:
    """The file does not say where frequencies end and covariates begin."""
    possible = int(np.cumprod(_are_frequencies(values).all(0)).sum())
    if possible <= 1:
        return 1
    for count in range(1, possible + 1):
        if np.all(values[:, :count].sum(1) == 1):  # one site a record
            return count
    raise InputError(
        f"The {possible} whole numbers after each history may be frequencies of groups, or "
        "covariates. Give `groups=`, as a count or a list of names."
    )


def _sites(comments: pd.Series, rows: np.ndarray) -> dict[str, object]:
    """Comments name the sites if each record has its own. Otherwise sites are numbered."""
    if (comments == "").any() or comments.duplicated().any():
        notes = {"comment": comments.to_numpy()[rows]} if (comments != "").any() else {}
        return {"site": np.arange(1, len(rows) + 1), **notes}
    sites = comments.iloc[rows]
    shared = np.bincount(rows, minlength=1)[rows] > 1
    copies = [
        f" #{k + 1}" if many else "" for k, many in zip(rank_in_run(rows), shared, strict=True)
    ]
    return {"site": names(sites + np.array(copies, object), match_case=True).array}
