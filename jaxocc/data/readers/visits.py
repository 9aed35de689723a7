"""Which columns of a wide table are visits, and which season each belongs to."""

import itertools
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.columns import is_number, listing, numbers, refuse
from jaxocc.data.readers.roles import plain, usual
from jaxocc.data.readers.table import UNNAMED
from jaxocc.errors import InputError

Seasons = int | Sequence[Hashable] | Mapping[Any, int] | None
Family = dict[str, tuple[int, ...]]  # columns with one stem, and the numbers in their names

RESPONSES = {"y", "det", "detected", "detection", "detections"}
VISITS = {"", "v", "count", *usual("visit", "season")}
ADVICE = "Give `y=`: the response column, a list of the visit columns, or the stem of their names."


def families(columns: Iterable[str]) -> dict[str, Family]:
    """Numbered columns by stem: y1, y2 under "y"; 1997-1, 1997-2, and dates, under ""."""
    found: dict[str, Family] = defaultdict(dict)
    stems: dict[str, str] = {}
    for name in columns:
        if re.fullmatch(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}", name):
            found[""][name] = ()
        elif match := re.fullmatch(r"(\D*?)[\W_]*(\d{1,9})(?:(\D+)(\d{1,9}))?\W*", name):
            between = plain(match[3] or "")
            stem = match[1] + ("" if between in VISITS else f"_{between}")
            found[stems.setdefault(plain(stem), stem)][name] = tuple(
                int(number) for number in match.group(2, 4) if number
            )
    return {stem: _in_order(family) for stem, family in found.items() if len(family) > 1}


def _is_run(family: Family) -> bool:
    steps = sorted(key[0] for key in family.values() if len(key) == 1)
    return len(steps) == len(family) and all(np.diff(steps) == 1)


def _has_seasons(family: Family) -> bool:
    return all(len(key) == 2 for key in family.values())


def _in_order(family: Family) -> Family:
    """By number, unless the numbers are codes, such as 991 for the first visit of 1999."""
    wraps = _has_seasons(family) and {0, 99} <= {key[0] for key in family.values()}
    if _is_run(family) or (_has_seasons(family) and not wraps):
        return dict(sorted(family.items(), key=lambda item: item[1]))
    return family


def holds_counts(frame: pd.DataFrame, columns: Iterable[str], most: float = np.inf) -> bool:
    return all(
        is_number(frame[name])
        and not np.any(((x := frame[name].to_numpy(float)) < 0) | (x > most) | (x > np.floor(x)))
        for name in columns
    )


def visit_columns(frame: pd.DataFrame, found: dict[str, Family], free: list[str]) -> list[str]:
    """The visits among the `free` columns, if their names and values leave no doubt."""
    if free and all(re.fullmatch(rf"{UNNAMED}\d+", name) for name in free):
        for name in free:
            values = numbers(frame[name])
            odd = ~np.isin(values, (0, 1)) & ~np.isnan(values)
            refuse(frame[name], odd, f"without a header it may be a covariate. {ADVICE[:-1]}")
        return free

    counted = [stem for stem in found if holds_counts(frame, found[stem])]
    stems = [stem for stem in found if plain(stem) in RESPONSES]
    if not stems:
        stems = [
            stem
            for stem in found
            if plain(stem) in VISITS
            and (holds_counts(frame, found[stem], 1) or not set(counted) - {stem})
        ]
    if not stems and len(counted) == 1 and holds_counts(frame, found[counted[0]], 1):
        others = [name for name in free if name not in found[counted[0]]]
        stems = [] if any(holds_counts(frame, [name], 1) for name in others) else counted
    if len(stems) != 1:
        raise InputError(f"Cannot tell which of {listing(free, 12)} hold the visits. {ADVICE}")

    columns = found[stems[0]]
    numbered = {name for family in found.values() for name in family}
    places = [free.index(name) for name in columns]
    for place, name in enumerate(free):
        between = min(places) < place < max(places) and stems[0] not in RESPONSES
        alike = stems[0] and re.match(rf"{re.escape(plain(stems[0]))}\d", plain(name))
        stray = name not in numbered and (alike or (between and holds_counts(frame, [name], 2)))
        mislabelled = not stems[0] and name not in columns and re.search(r"-\d+$", name)
        if stray or (mislabelled and holds_counts(frame, [name], 1)):
            raise InputError(f"Column {name!r} may be a visit or a covariate. {ADVICE}")
    return list(columns)


def named_seasons(family: Family, seasons: Seasons) -> dict[Any, int] | None:
    """The visits in each season, if the names of the columns show them."""
    if _has_seasons(family):
        runs = itertools.groupby(key[0] for key in family.values())
        return {season: len(list(run)) for season, run in runs}
    if seasons is None and all(family.values()) and not _is_run(family):
        raise InputError(
            f"The numbers in {listing(family)} have gaps, so they may stand for seasons. Give "
            "`seasons=`, which is 1 for a single season."
        )
    return None


def schedule(
    columns: Sequence[Any], seasons: Seasons, own: Mapping[Any, int] | None = None
) -> dict[Any, Sequence[Any]]:
    """The columns of each season. `own` has the visits a season that the file itself states."""
    total = len(columns)
    sizes: dict[Any, Any]
    if isinstance(seasons, Mapping):
        sizes = dict(seasons)
    elif seasons is None:
        sizes = dict(own or {1: total})
    elif isinstance(seasons, int | np.integer):
        sizes = _sizes(range(1, min(int(seasons), total + 1) + 1), total, own)
        sizes = dict(own or sizes)
    elif isinstance(seasons, str) or not isinstance(seasons, Iterable):
        raise InputError("`seasons` must be a count, a list of names, or visits by season.")
    elif _are_sizes(names := list(seasons), total):
        sizes = {k + 1: size for k, size in enumerate(names)}
    else:
        sizes = _sizes(names, total, own)
    if not all(isinstance(n, int | np.integer) and n >= 0 for n in sizes.values()):
        raise InputError("A mapping in `seasons` gives the number of visits in each season.")
    if sum(sizes.values()) != total:
        raise InputError(
            f"The seasons have {sum(sizes.values())} visits, but the file has {total}."
        )
    ends = itertools.accumulate(sizes.values())
    return {name: columns[end - sizes[name] : end] for name, end in zip(sizes, ends, strict=True)}


def _are_sizes(values: list[Any], total: int) -> bool:
    whole = all(isinstance(value, int | np.integer) for value in values)
    counting = values == list(range(1, len(values) + 1)) and total % max(len(values), 1) == 0
    return whole and sum(values) == total and not counting


def _sizes(names: Sequence[Any], total: int, own: Mapping[Any, int] | None) -> dict[Any, int]:
    advice = "give the visits in each season, as in `seasons={2019: 3, 2020: 4}`"
    if own and set(own) <= set(names):
        return {name: own.get(name, 0) for name in names}
    if own and len(own) != len(names):
        raise InputError(f"The file has {len(own)} seasons. To split it otherwise, {advice}.")
    if len(set(names)) < len(names) or not names or (not own and total % len(names)):
        raise InputError(f"{total} visits do not split evenly into those seasons; {advice}.")
    return dict(
        zip(names, own.values() if own else itertools.repeat(total // len(names)), strict=False)
    )
