"""What the MARK and PRESENCE readers return."""

from typing import NamedTuple

import pandas as pd


class Histories(NamedTuple):
    """A wide table with a column `site`, and what its file says about the other columns."""

    frame: pd.DataFrame
    visits: list[str]
    seasons: dict[int, int] | None  # visits in each
    visit_covariates: dict[str, list[str]]


def visit_names(count: int, stem: str = "visit") -> list[str]:
    return [f"{stem} {number}" for number in range(1, count + 1)]
