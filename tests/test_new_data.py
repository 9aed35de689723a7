"""A fit meets rows that it has not seen: new levels, folds, sites and seasons. All are simulated."""

import numpy as np
import pandas as pd
import pytest

import jaxocc as jo
from tests.support import long, simulated
from tests.test_fish import catches_of, community

MODEL = jo.Occupancy(jo.Dynamic("~ x"), jo.Detection())


def test_numbered_categories_stay_levels():
    frame = simulated()
    observer = frame.index % 3 + 101
    numbered, named = (
        jo.fit(MODEL.replace(p="~ who + wind"), long(frame.assign(who=who)))
        for who in (pd.Categorical(observer), observer.map("no. {}".format))
    )
    new = pd.DataFrame({"who": [103, 101], "wind": 0.5})
    pd.testing.assert_frame_equal(
        numbered.predict("p", new), named.predict("p", new.assign(who=["no. 103", "no. 101"]))
    )
    pd.testing.assert_frame_equal(*(jo.cumulative_detection(each, 2) for each in (numbered, named)))
    with pytest.raises(jo.InputError, match="999"):
        numbered.predict("p", new.assign(who=999))


def test_categorical_seasons_are_levels_and_keep_their_gaps():
    frame = simulated().query("season != 3")
    model = MODEL.replace(p="~ season")
    levels = jo.fit(model, long(frame.assign(season=pd.Categorical(frame["season"], ordered=True))))
    assert levels.loglik == pytest.approx(
        jo.fit(model.replace(p="~ C(season)"), long(frame)).loglik
    )
    assert list(levels.trend().index) == [1, 2, 3, 4] and len(levels.coef.loc["p"]) == 3


def test_a_level_that_leaves_with_its_sites_is_never_predicted():
    frame = simulated()
    fit = jo.fit(MODEL.replace(psi="~ C(region)"), long(frame.assign(region=frame["site"] // 40)))
    with pytest.raises(jo.InputError, match=r"one fold inform the term .* of psi"):
        jo.cross_validate(fit, "region")
    assert np.isfinite(jo.cross_validate(fit, 5)["elpd"]).all()

    fish = community(species=1)
    lone = fish.query("count == 0")["sample"].iloc[0]
    result = jo.presence(
        jo.NegativeBinomial("~ pool"), catches_of(fish.assign(pool=fish["sample"] == lone))
    )
    assert np.flatnonzero(np.isnan(result.probability)).tolist() == [lone]
    assert "alone in its class" in result.problems[-1]


@pytest.mark.parametrize("seasons", [[1, 4], [3, 4], [2], [4, 6]])
def test_new_surveys_run_on_the_seasons_of_the_fit(seasons):
    fit, new = jo.fit(MODEL, long(simulated())), simulated(5, 6, seed=1)
    new = new[new["season"].isin(seasons)]
    expected = fit.states(long(new, seasons=range(1, max(seasons) + 1)))
    pd.testing.assert_frame_equal(fit.states(long(new)), expected)
    assert len(expected) == 5 * max(seasons)
    with pytest.raises(jo.InputError, match="not in the fit's run"):
        fit.states(long(new.assign(season=new["season"] - 9)))


def test_a_forecast_takes_every_step_to_the_seasons_asked_for():
    fit = jo.fit(MODEL, long(simulated()))
    pd.testing.assert_frame_equal(
        jo.forecast(fit, [6, 9]), jo.forecast(fit, np.int64(5)).loc[[6, 9]]
    )
    for wrong in ([3], [-1], "next", 0):
        with pytest.raises(jo.InputError):
            jo.forecast(fit, wrong)


def test_a_forecast_takes_covariates_of_the_last_season_and_of_both_kinds():
    frame, snow = simulated(), pd.DataFrame({"season": range(1, 6), "snow": [0, 1, 5, 2, 3.0]})
    frame["rain"] = frame["rain"].where(frame["season"] < 4, 1.0)
    model, future = (
        MODEL.replace(gamma="~ rain", epsilon="~ snow"),
        snow[3:].assign(rain=[1.0, -1.0]),
    )
    whole = jo.fit(model, long(frame, season_covariates=snow[:4]))
    blank = frame.assign(rain=frame["rain"].where(frame["season"] < 4))
    short = jo.fit(model, long(blank, season_covariates=snow[:3]))
    pd.testing.assert_frame_equal(jo.forecast(short, 2, future), jo.forecast(whole, 2, future[1:]))
    with pytest.raises(jo.InputError, match=r"'rain' changes.*newdata"):
        jo.forecast(short, 2, future.rename(columns={"rain": "rian"}))
    with pytest.raises(jo.InputError, match="not in the surveys"):
        jo.forecast(short, 2, future.assign(site=999))


def test_a_parameter_is_not_mixed_with_its_namesake():
    surveys = long(simulated())
    fits = jo.fit_many([MODEL, MODEL.replace(state=jo.SeasonalOccupancy())], surveys)
    with pytest.raises(jo.InputError, match="different things"):
        jo.average(fits, "psi", pd.DataFrame({"x": [0.0]}))
    with pytest.raises(jo.InputError, match="not nested"):
        jo.likelihood_ratio(*fits)


def test_fits_made_under_another_catchability_are_made_again():
    prior, catches = jo.NegativeBinomial("~ depth"), catches_of(community(species=2, samples=40))
    gear = jo.fit(jo.CatchTrials(s2=0.0), pd.DataFrame({"known": [100, 100], "caught": [9, 11]}))
    given, direct = (
        jo.presence(each, catches, catchability=gear, leave_one_out=False).probability
        for each in (jo.fit_species(prior, catches), prior)
    )
    np.testing.assert_allclose(given, direct)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda fit: jo.compare(fit, fit),
        lambda fit: jo.compare([fit], c_hat="high"),
        lambda fit: fit.predict(fit.surveys.frame),
        lambda fit: long(fit.surveys.frame, seasons=4),
        lambda fit: long(fit.surveys.frame, ["y", "z"]),
        lambda fit: jo.save("fit.jaxocc", fit),
        lambda fit: jo.goodness_of_fit(fit, fit.surveys),
        lambda fit: jo.bootstrap(fit, 1e1),
        lambda fit: jo.sensitivity(fit, "psi", fp=0.05),
        lambda fit: jo.dynamics([fit]),
        lambda fit: jo.occupied_sites(fit.model),
        lambda _: jo.Surveys.from_wide(pd.DataFrame({"y1": [0], "y2": [1], "forest": [1]})),
    ],
)
def test_slips_get_plain_errors(mistake):
    with pytest.raises(jo.InputError):
        mistake(jo.fit(MODEL, long(simulated())))
