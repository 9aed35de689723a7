"""Dates and times, in any spelling that has one meaning."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jaxocc.data.columns import refuse

YEAR_FIRST = r"^(\d{4})[-/.:](\d\d?)[-/.:](\d\d?)(?!\d)"
YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)(?!\d),?(.*)$"
MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[A-Za-z]*\.?"
DAY = r"\d\d?(?:st|nd|rd|th)?"
COMPLETE = rf"\d{{4}}-\d\d?-\d|\d{{8}}(?:$|[ T])|(?:\w+,? )?(?:{DAY}\W*{MONTH}|{MONTH}\W*{DAY}\W)\W*\d{{4}}"
ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)$"


class Times(NamedTuple):
    seconds: np.ndarray  # since 1970, on the local clock
    whole_day: np.ndarray  # no time of day was given


def times(column: pd.Series, dayfirst: bool | None, timezone: str | None) -> Times:
    refuse(column, column.isna(), "every row needs a date")
    if column.dtype.kind == "M" and column.dt.tz is None:
        seconds = _seconds(column)
        return Times(seconds, np.full(len(column), not np.any(seconds % 86_400)))
    codes, distinct = pd.factorize(column)
    text = pd.Series(distinct.astype(str)).str.strip()
    text = _year_first(
        text.str.replace(YEAR_FIRST, r"\1-\2-\3", regex=True), dayfirst, column, codes
    )
    advice = "write dates with the year in full, as in 2024-03-31 or 2024-03-31 14:05"
    refuse(column, ~text.str.match(COMPLETE).to_numpy(bool)[codes], advice)
    named = text.str.contains(r":\d\d.*(?<![A-Za-z])(?![AP]M|UTC|GMT)[A-Z]{2,5}$")
    refuse(column, named.to_numpy(bool)[codes], "write its time zone as an offset, such as -05:00")
    zoned = text.str.contains(ZONE).to_numpy(bool)
    if timezone is None:
        refuse(column, zoned[codes], "give `timezone=`, the zone whose midnight starts a day")

    parsed = pd.to_datetime(text, format="ISO8601", errors="coerce", utc=True)
    if (rest := parsed.isna()).any():
        others = pd.to_datetime(text[rest], format="mixed", errors="coerce", utc=True)
        parsed = pd.concat([parsed[~rest], others]).sort_index()
    refuse(column, parsed.isna().to_numpy()[codes], f"there is no such date; {advice}")
    seconds = _seconds(parsed.dt.tz_localize(None))
    if zoned.any():
        seconds[zoned] = _seconds(parsed[zoned].dt.tz_convert(timezone).dt.tz_localize(None))
    whole_day = ~text.str.contains(":").to_numpy(bool) & (seconds % 86_400 == 0)
    return Times(seconds[codes], whole_day[codes])


def _seconds(column: pd.Series) -> np.ndarray:
    return column.to_numpy().astype("datetime64[s]").astype(np.int64)


def _year_first(
    text: pd.Series, dayfirst: bool | None, column: pd.Series, codes: np.ndarray
) -> pd.Series:
    """Rewrite 31/03/2024 and 03/31/2024. A day past the 12th settles the order of its column."""
    parts = text.str.extract(YEAR_LAST)
    if parts[0].isna().all():
        return text
    first, second, short = parts[0].astype(float), parts[1].astype(float), parts[2].str.len() == 2
    if dayfirst is None:
        dayfirst = bool((first > 12).any())
        unsettled = dayfirst == (second > 12).any()
        refuse(
            column,
            (short | (unsettled & first.notna() & (first != second))).to_numpy(bool)[codes],
            "the order of day and month is unclear. Give `dayfirst=True` or `dayfirst=False`",
        )
    day, month = (parts[0], parts[1]) if dayfirst else (parts[1], parts[0])
    refuse(column, (month.astype(float) > 12).to_numpy()[codes], "there is no such month")
    year = parts[2].mask(
        short, ("20" + parts[2]).mask(parts[2].astype(float) > 68, "19" + parts[2])
    )
    return (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]).fillna(text)
