"""Dated records binned into visits. All data here are made up."""

import numpy as np
import pandas as pd
import pytest

import jaxocc as jo
from tests.support import ROOT

FILES = ROOT / "tests" / "fixtures" / "files"
EFFORT = pd.DataFrame({"site": ["a"], "start": "2024-03-01", "end": "2024-03-31"})


def records(*times):
    return pd.DataFrame({"site": "a", "time": times})


def days_seen(table, effort=EFFORT, **options):
    frame = jo.bin_records(table, effort, 1, **options).frame
    return frame["date"][frame["y"] > 0].dt.day.tolist()


def test_files():
    surveys = jo.bin_records(FILES / "records.csv", FILES / "effort.csv")
    fox = surveys.of("fox").frame
    assert list(surveys.sites) == ["007", "NA"] and list(surveys.species) == ["fox", "hare"]
    assert fox["y"].tolist() == [1, 0, 0, 0, 0, 1]
    assert fox["effort"].tolist() == [7, 7, 4, 4, 7, 3]
    assert fox["camera"].tolist() == ["old"] * 2 + ["new"] * 4


@pytest.mark.parametrize("seed", range(10))
def test_equal_to_counting_hour_by_hour(seed):
    rng, origin = np.random.default_rng(seed), pd.Timestamp("2023-12-20")
    site, start = rng.integers(3, size=8), rng.integers(1, 500, 8)
    start[0], days = 1, int(rng.choice([1, 2, 3, 5]))
    end = start + rng.integers(1, 200, 8)
    active = np.zeros((3, 720))
    for k in range(8):
        active[site[k], start[k] : end[k]] += 1
    where, hour = rng.permutation(np.argwhere(active))[:30].T
    seen = np.zeros_like(active)
    seen[where, hour] = 1

    def clock(hours):
        return origin + pd.to_timedelta(hours, "h")

    frame = jo.bin_records(
        pd.DataFrame({"site": where, "time": clock(hour + 0.5)}),
        pd.DataFrame({"site": site, "start": clock(start), "end": clock(end)}),
        days,
        counts=True,
    ).frame
    hours, counts = (part.reshape(3, -1, 24 * days).sum(2) for part in (active, seen))
    np.testing.assert_array_equal(frame[["site", "visit"]] - [0, 1], np.argwhere(hours))
    np.testing.assert_allclose(frame["effort"] * 24, hours[hours > 0])
    np.testing.assert_array_equal(frame["y"], counts[hours > 0])


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14",
        "2024/3/14 9:05",
        "2024:03:14 23:59:59",
        "2024-03-14T10:00:00.5",
        "20240314",
        "14.03.2024",
        "3/14/2024 11:30 PM",
        "14 March 2024",
        "Mar 14, 2024",
        "14-MAR-2024 10:00",
        pd.Timestamp("2024-03-14 10:00"),
        pd.Timestamp("2024-03-14").date(),
    ],
)
def test_dates_with_one_meaning(text):
    assert days_seen(records(text)) == [14]


def test_dates_that_need_telling():
    assert days_seen(records("02/03/2024", "14/03/2024")) == [2, 14]
    assert days_seen(records("02/03/24"), dayfirst=True) == [2]
    assert days_seen(records("03/02/2024"), dayfirst=False) == [2]
    assert days_seen(records("2024-03-14T02:00Z"), timezone="America/Chicago") == [13]
    split = pd.DataFrame({"Site": ["a"], "Date": "2024-03-14", "Time": "23:10"})
    assert days_seen(split) == [14]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (records("02/03/2024"), {}, "row 0.*dayfirst"),
        (records("14/03/2024", "03/15/2024"), {}, "dayfirst"),
        (records("03/14/2024"), {"dayfirst": True}, "no such month"),
        (records("2024-02-30"), {}, "no such date"),
        (records("March 2024"), {}, "year in full"),
        (records(45365), {}, "year in full"),
        (records("2024-03-14T02:00+01:00"), {}, "timezone="),
        (records("2024-03-14 02:00 EST"), {}, "offset"),
        (records("2024-03-14", None), {}, "row 1.*needs a date"),
        (records("2024-03-14", "2024-04-01 00:00"), {}, "row 1.*nothing was deployed"),
        (records("2024-02-29"), {}, "nothing was deployed"),
        (records("2024-03-14").assign(site="b"), {}, "not in the table of effort"),
        (records("2024-03-14"), {"days": 0}, "`days`"),
        (records("2024-03-14"), {"seasons": 2}, "`seasons`"),
        (
            records("2024-03-14"),
            {"days": 1e-4, "seasons": {1: ("1900-01-01", "2200-01-01")}},
            "limit",
        ),
    ],
)
def test_bad_records(table, options, message):
    with pytest.raises(jo.InputError, match=message):
        jo.bin_records(table, EFFORT, **options)


def test_the_edges_of_a_deployment():
    assert days_seen(records("2024-03-01 00:00", "2024-03-31 23:59")) == [1, 31]
    timed = EFFORT.assign(start="2024-03-01 14:00", end="2024-03-05 09:00")
    assert days_seen(records("2024-03-01", "2024-03-05 09:00"), timed) == [1, 5]
    with pytest.raises(jo.InputError, match="end after it starts"):
        jo.bin_records(records("2024-03-01"), EFFORT.assign(end="2024-02-01"))


def test_seasons():
    effort, table = EFFORT.assign(start="2023-12-25"), records("2023-12-26", "2024-03-14")
    yearly = jo.bin_records(table, effort, 10, seasons="year")
    assert yearly.frame.groupby("season")["effort"].sum().to_dict() == {2023: 7, 2024: 91}
    seasons = {"winter": ("2024-01-01", "2024-01-15"), "spring": ("2024-03-10", "2024-05-31")}
    with pytest.warns(jo.DataWarning, match="1 records fall outside"):
        surveys = jo.bin_records(table, effort, 10, seasons=seasons)
    assert list(surveys.seasons) == ["winter", "spring"]
    assert surveys.frame["effort"].tolist() == [10, 5, 10, 10, 2]
    assert surveys.y.tolist() == [0, 0, 1, 0, 0]


def test_a_pool_keeps_species_never_recorded():
    table = records("2024-03-02", "2024-03-20").assign(species=["fox", "person"])
    surveys = jo.bin_records(table, EFFORT, pool=["lynx", "fox"])
    assert {name: surveys.of(name).y.sum() for name in surveys.species} == {"fox": 1, "lynx": 0}
    assert not jo.bin_records(table[:0], EFFORT, pool=["lynx"]).y.any()
