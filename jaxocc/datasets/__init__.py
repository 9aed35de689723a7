"""Real data and published tables, as DataFrames.

The frog surveys were made by volunteers of the USGS North American Amphibian Monitoring Program
(NAAMP; Weir and Mossman 2005), and are copied from the R package unmarked 1.5.1. Each row is one
visit to a roadside stop:

    site, season, visit   route and stop, year, and visit in date order
    calling               the calling index: 0 none, 1 separate calls, 2 overlapping, 3 a chorus
    y                     1 if any call was reported
    confirmed             0 none, 1 index 1 (uncertain), 2 index 2 or 3 (taken as certain)
    day, minutes          day of the year, and minutes after sunset
    temperature           of the air, in degrees Celsius

The fish tables are those of Bayley and Peterson (2001), Transactions of the American Fisheries
Society 130:620-633. They hold the values as printed; `note` marks each doubtful one.
"""

from importlib.resources import files

import pandas as pd

_NAAMP_COLUMNS = {
    "RouteNumStopNum": "site",
    "SurveyYear": "season",
    "Pcru": "calling",
    "Pfer": "calling",
    "JulianDate": "day",
    "MinAfterSunset": "minutes",
}


def _read(folder: str, name: str) -> pd.DataFrame:
    with (files(__name__) / folder / f"{name}.csv").open("rb") as file:
        return pd.read_csv(file, dtype={"RouteNumStopNum": str})


def _naamp(name: str) -> pd.DataFrame:
    frame = _read("naamp", name).rename(columns=_NAAMP_COLUMNS).rename(columns=str.lower)
    frame = frame.dropna(subset="calling").astype({"calling": int})
    frame = frame.assign(season=frame.get("season", 2001)).sort_values(["site", "season", "day"])
    frame = frame.assign(
        site=frame["site"].str.replace(r"\.1$", ".10", regex=True),  # stop 10 was saved as a number
        visit=frame.groupby(["site", "season"]).cumcount() + 1,
        y=frame["calling"].clip(upper=1),
        confirmed=frame["calling"].clip(upper=2),
    )
    first = ["site", "season", "visit", "y", "confirmed", "calling"]
    return frame[[*first, *frame.columns.drop(first)]].reset_index(drop=True)


def massachusetts_peepers() -> pd.DataFrame:
    """Spring peepers at 280 NAAMP stops in Massachusetts, 2001 to 2007."""
    return _naamp("massachusetts_peeper_2001_2007")


def delaware_peepers() -> pd.DataFrame:
    """Spring peepers at 130 NAAMP stops in Delaware in 2001, with codes for wind and sky."""
    return _naamp("delaware_peeper_2001")


def delaware_chorus_frogs() -> pd.DataFrame:
    """Upland chorus frogs on the same visits as `delaware_peepers`."""
    return _naamp("delaware_chorus_frog_2001")


def fish_catchability() -> pd.DataFrame:
    """Table 1: the mean chance of catching one fish, for 16 species and 5 gears."""
    return _read("bayley_peterson_2001", "table1_catchability")


def fish_gears() -> pd.DataFrame:
    """Table 1: the passes, samples and mean area of each gear."""
    return _read("bayley_peterson_2001", "table1_gear")


def fish_abundance_models() -> pd.DataFrame:
    """Table 2: each species' regression of log fish per 1,000 m2 on habitat, and its k."""
    return _read("bayley_peterson_2001", "table2_abundance_models")
