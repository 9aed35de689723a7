import numpy as np
import pandas as pd
import pytest

import jaxocc as jo
from tests.support import long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))


@pytest.fixture
def frame():
    return simulated()


def changed(frame, row, **values):
    frame = frame.astype(
        dict.fromkeys([name for name, value in values.items() if isinstance(value, str)], object)
    )
    frame.loc[row, list(values)] = list(values.values())
    return frame


def test_wide_equals_long(frame):
    wide = frame.pivot(
        index=["site", "x"], columns=["season", "visit"], values=["y", "wind", "rain"]
    )
    wide.columns = [f"{name}{season}.{visit}" for name, season, visit in wide.columns]
    wide = wide.reset_index().sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)

    def columns(name):
        return {
            season: [f"{name}{season}.{visit}" for visit in (1, 2, 3)] for season in (1, 2, 3, 4)
        }

    covariates = {
        "visit_covariates": {"wind": dict(reversed(columns("wind").items()))},
        "season_covariates": {"rain": [f"rain{season}.1" for season in (1, 2, 3, 4)]},
    }
    flat = [name for names in columns("y").values() for name in names]
    expected = jo.fit(MODEL, long(frame)).coef
    by_season = jo.Surveys.from_wide(wide, columns("y"), "site", **covariates)
    pd.testing.assert_frame_equal(jo.fit(MODEL, by_season).coef, expected)
    covariates["visit_covariates"] = {"wind": [name.replace("y", "wind") for name in flat]}
    for seasons in (4, list("dcba")):
        surveys = jo.Surveys.from_wide(wide, flat, "site", seasons=seasons, **covariates)
        pd.testing.assert_frame_equal(jo.fit(MODEL, surveys).coef, expected)


def test_wide_with_a_row_for_each_site_and_season():
    wide = pd.DataFrame(
        {"plot": list("aab"), "year": [2001, 2003, 2004], "v1": [0, 1, "-"], "v2": [1, None, 3]}
    )
    surveys = jo.Surveys.from_wide(wide, site="plot", season="year")
    assert surveys.seasons.tolist() == [2001, 2002, 2003, 2004]
    np.testing.assert_array_equal(surveys.y, [0, 1, 1, np.nan, np.nan, 3])
    with pytest.raises(
        jo.InputError, match=r"'v2' has 3 at site 'b', season 2004, visit 2 \(row 2\)"
    ):
        jo.fit(jo.Occupancy(jo.Dynamic(), jo.Detection()), surveys)
    with pytest.raises(jo.InputError, match=r"'plot' has 'a' in row 1.*already has a row"):
        jo.Surveys.from_wide(wide, ["v1", "v2"], "plot")
    with pytest.raises(jo.InputError, match="do not split evenly"):
        jo.Surveys.from_wide(wide, ["v1", "v2"], seasons=3)


@pytest.mark.parametrize(
    ("seasons", "expected"),
    [
        ([2018, 2019, 2021, 2022], [2018, 2019, 2020, 2021, 2022]),
        ([2000, 2005, 2010, 2020], [2000, 2005, 2010, 2015, 2020]),
        (["8", "9", "10", "11"], [8, 9, 10, 11]),
        ([1.0, 2.0, 3.0, 4.0], [1, 2, 3, 4]),
    ],
)
def test_whole_seasons_run_on_their_common_step(frame, seasons, expected):
    assert (
        long(frame.assign(season=np.array(seasons)[frame["season"] - 1])).seasons.tolist()
        == expected
    )


def test_named_seasons_need_an_order(frame):
    order = ["spring", "summer", "autumn", "winter"]
    named = frame.assign(season=np.array(order)[frame["season"] - 1])
    with pytest.raises(jo.InputError, match=r"seasons=\[\.\.\.\]"):
        long(named)
    model = MODEL.replace(gamma="~ C(season)", p="~ C(season)")
    expected = jo.fit(model, long(frame)).coef.to_numpy()
    ordered = named.assign(season=pd.Categorical(named["season"], order, ordered=True))
    for surveys in (long(named, seasons=order), long(ordered)):
        fit = jo.fit(model, surveys)
        np.testing.assert_allclose(fit.coef, expected)
        assert fit.coef.loc["gamma"].index.tolist() == [
            "Intercept",
            "C(season)[T.summer]",
            "C(season)[T.autumn]",
        ]


def test_a_missing_season_row_invents_no_covariate(frame):
    def without(season):
        return long(frame[(frame["site"] != 7) | (frame["season"] != season)])

    with pytest.raises(
        jo.InputError, match=r"'rain' changes by season, but site 7 has no value for season 2"
    ):
        jo.fit(MODEL, without(2))
    assert jo.fit(MODEL, without(4)).converged
    blank = frame.assign(y=frame["y"].mask((frame["site"] == 7) & (frame["season"] == 1)))
    by_site = MODEL.replace(gamma="~ x + season")
    assert jo.fit(by_site, without(1)).loglik == pytest.approx(jo.fit(by_site, long(blank)).loglik)


def test_tables_of_covariates(frame):
    frame["snow"] = frame["season"] ** 2.0
    model = MODEL.replace(gamma="~ snow")
    blank = frame.assign(y=frame["y"].mask(frame["season"] == 2))
    surveys = long(
        frame[frame["season"] != 2].drop(columns=["x", "snow"]),
        site_covariates=frame.groupby("site")[["x"]].first()[::-1],
        season_covariates=pd.DataFrame({"season": [3, 2, 1], "snow": [9.0, 4, 1]}),
    )
    pd.testing.assert_frame_equal(jo.fit(model, surveys).coef, jo.fit(model, long(blank)).coef)


def test_a_site_without_its_covariate_is_left_out(frame):
    with pytest.warns(jo.DataWarning, match="'x' in 12"):
        fit = jo.fit(MODEL, long(frame.assign(x=frame["x"].mask(frame["site"] == 3))))
    assert fit.loglik == pytest.approx(jo.fit(MODEL, long(frame[frame["site"] != 3])).loglik)
    assert set(fit.dropped["site"]) == {3} and 3 not in set(fit.states()["site"])


def test_first_occupancy_takes_the_first_season_of_a_seasonal_covariate(frame):
    fit = jo.fit(MODEL.replace(psi="~ rain"), long(frame))
    first = frame.assign(x=frame.groupby("site")["rain"].transform("first"))
    assert fit.loglik == pytest.approx(jo.fit(MODEL, long(first)).loglik)
    assert "first season" in fit.notes[0]


@pytest.mark.parametrize(
    ("rows", "values", "message"),
    [
        (14, {"x": 9.0}, r"'x' must have one value for a site.*site 1.*row 14"),
        ([15, 16, 17], {"x": 9.0}, r"'x' must have one value for a site.*site 1.*row 15"),
        (14, {"rain": 9.0}, r"'rain' must have one value for a site in a season.*row 14"),
        (
            14,
            {"visit": 2},
            r"'visit' repeats a visit: site 1, season 1, visit 2 \(row 13\) is also in row 14",
        ),
        (
            14,
            {"y": 2.0},
            r"'y' has 2 at site 1, season 1, visit 3 \(row 14\): Detection takes only 0, 1",
        ),
        (14, {"y": -1.0}, "'y' has -1 at"),
        (14, {"y": 0.5}, "'y' has 0.5 at"),
        (14, {"y": "yes"}, "'y' has 'yes' in row 14"),
        (14, {"y": np.inf}, "'y' has inf in row 14"),
        (14, {"wind": np.inf}, "'wind' has inf in row 14"),
        (14, {"wind": "calm"}, "'wind' has 'calm' in row 14"),
        (14, {"site": np.nan}, "'site' has no value in row 14"),
        (14, {"site": "1 "}, "differ only in spaces"),
        (14, {"season": np.nan}, "'season' has no value in row 14"),
        (14, {"season": 20012}, "mistyped season"),
    ],
)
def test_bad_values_name_their_column_and_row(frame, rows, values, message):
    with pytest.raises(jo.InputError, match=message):
        jo.fit(MODEL, long(changed(frame, rows, **values)))


def test_bad_tables(frame):
    with pytest.raises(jo.InputError, match=r"No column 'Y'\. Did you mean 'y'"):
        long(frame, "Y")
    with pytest.raises(jo.InputError, match="no rows"):
        long(frame.iloc[:0])
    with pytest.raises(jo.InputError, match="Pass season='season'"):
        jo.Surveys.from_long(frame)
    both = long(
        pd.concat([frame.assign(bird="wren"), frame.assign(bird="tit", y=0)]), species="bird"
    )
    with pytest.raises(jo.InputError, match="2 species"):
        jo.fit(MODEL, both)
    np.testing.assert_array_equal(both.of("wren").y, frame["y"])


def test_column_types_and_names_do_not_matter(frame):
    before, expected = frame.copy(), jo.fit(MODEL, long(frame))
    other = frame.convert_dtypes().astype({"site": "category", "y": "boolean"})
    other = other.rename(columns={"site": "plot", "season": "year", "y": "seen"}).set_axis(
        [0] * len(frame)
    )
    fit = jo.fit(MODEL, jo.Surveys.from_long(other, "seen", "plot", "year"))
    pd.testing.assert_frame_equal(fit.coef, expected.coef)
    pd.testing.assert_frame_equal(frame, before)
