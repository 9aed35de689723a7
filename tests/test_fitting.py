"""Safe defaults: optima, boundaries, confounding, labels and compilation."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxocc as jo
from jaxocc.inference import search
from tests.support import compilations, grid, kinds, long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))
STATIC = jo.Occupancy(jo.Static(), jo.Detection())
TRUTH = {"psi": [0.2, 1], "gamma": [-1, 0.6], "epsilon": [np.log(1 / 3)], "p": [0.5, -0.7]}


def test_intervals_cover_the_truth():
    truth, covered, shares = np.concatenate(list(TRUTH.values())), [], []
    for seed in range(150):
        frame = simulated(seed=seed)
        fit = jo.fit(MODEL, long(frame))
        covered.append((fit.coef["lower"] < truth) & (truth < fit.coef["upper"]))
        trend, share = fit.trend(), frame.groupby("season")["z"].mean()
        shares.append((trend["smoothed_lower"] <= share) & (share <= trend["smoothed_upper"]))
    assert 0.93 < np.mean(covered) < 0.97
    assert 0.92 < np.mean(shares) < 0.98


def test_simulation_follows_the_model_and_keeps_missing_visits():
    frame = grid(4000, 4, 3)
    frame.loc[::11, "y"] = np.nan
    drawn = jo.simulate(MODEL, long(frame), TRUTH, seed=3)
    np.testing.assert_array_equal(np.isnan(drawn.y), frame["y"].isna())
    assert not drawn.frame.query("true_state == 0")["y"].any()
    fit = jo.fit(MODEL, drawn)
    assert np.all(
        np.abs(fit.coef["estimate"] - np.concatenate(list(TRUTH.values()))) < 3.5 * fit.coef["se"]
    )
    np.testing.assert_array_equal(
        jo.simulate(fit, seed=1).y, jo.simulate(MODEL, drawn, fit.coef["estimate"], seed=1).y
    )
    assert not np.array_equal(jo.simulate(fit).y, jo.simulate(fit).y, equal_nan=True)
    with pytest.raises(
        jo.InputError, match="gamma needs a finite coefficient for each of 'Intercept', 'rain'"
    ):
        jo.simulate(MODEL, drawn, TRUTH | {"gamma": 1})


def test_order_of_rows_and_columns_changes_nothing():
    frame = simulated()
    shuffled = frame.sample(frac=1, random_state=1).iloc[:, ::-1]
    pd.testing.assert_frame_equal(
        jo.fit(MODEL, long(frame)).coef, jo.fit(MODEL, long(shuffled)).coef
    )


def test_units_change_nothing():
    frame, model = simulated(), MODEL.replace(psi="~ x + I(x**2)")
    scaled = jo.fit(model, long(frame))
    raw = jo.fit(model, long(frame.assign(x=5e6 + 4e4 * frame["x"], wind=1e-9 * frame["wind"])))
    assert raw.loglik == pytest.approx(scaled.loglik, abs=1e-6)
    assert raw.problems == []
    assert raw.coef["se"].iloc[2] * 4e4**2 == pytest.approx(scaled.coef["se"].iloc[2], rel=1e-4)
    np.testing.assert_allclose(
        raw.predict("psi").iloc[:, 1:], scaled.predict("psi").iloc[:, 1:], atol=1e-5
    )


def test_offsets():
    surveys = long(simulated())
    plain = jo.fit(MODEL, surveys)
    shifted = jo.fit(MODEL.replace(p="~ wind + offset(2 * wind) + offset(1 + 0 * x)"), surveys)
    np.testing.assert_allclose(
        shifted.coef.loc["p", "estimate"], plain.coef.loc["p", "estimate"] - [1, 2], atol=1e-4
    )
    known = jo.fit(MODEL.replace(p="~ 0 + offset(wind)"), surveys)
    assert known.n_params == 5
    np.testing.assert_allclose(known.predict("p")["estimate"], expit(surveys.frame["wind"]))


def test_confounded_terms_are_named():
    frame = simulated()
    fit = jo.fit(MODEL.replace(psi="~ x + feet"), long(frame.assign(feet=frame["x"] / 0.3048)))
    (problem,) = fit.problems
    assert problem.kind == "confounded" and "'x', 'feet'" in problem
    assert fit.coef.loc["psi", "se"].isna().tolist() == [False, True, True]
    assert fit.aic == pytest.approx(jo.fit(MODEL, long(frame)).aic)
    new = fit.predict("psi", pd.DataFrame({"x": [0.3048, 1], "feet": [1, 1]}))
    assert new["estimate"].isna().tolist() == [False, True]


def test_one_visit_confounds_occupancy_with_detection():
    fit = jo.fit(STATIC, long(simulated(seasons=1, visits=1)))
    assert kinds(fit) == {("confounded", None)}
    assert "psi: 'Intercept'; p: 'Intercept'" in fit.problems[0]
    assert fit.coef["se"].isna().all() and fit.trend()["projected_lower"].isna().all()


def test_a_boundary_gets_no_wald_interval():
    frame = simulated()
    frame.loc[frame["season"] == 2, "y"] = 0
    fits = jo.fit_many([MODEL.replace(p="~ C(season)"), MODEL], long(frame))
    assert kinds(fits[0]) == {("boundary", "p")}
    assert fits[0].converged
    assert fits[0].coef.index[fits[0].coef["se"].isna()].tolist() == [("p", "C(season)[T.2]")]
    assert fits[0].predict("p", pd.DataFrame({"season": [1, 2]}))["lower"].isna().tolist() == [
        False,
        True,
    ]
    assert "boundary" in str(fits[0]) and "boundary" in fits[0]._repr_html_()
    assert jo.compare(fits)["problems"].tolist() == ["boundary (p)", ""]


@pytest.mark.parametrize("y", [0, 1])
def test_a_species_never_or_always_seen(y):
    fit = jo.fit(MODEL, long(grid(120, 4, 3).assign(y=y)))
    assert {kind for kind, _ in kinds(fit)} >= {"boundary", *["undetected"] * (not y)}
    assert fit.coef["se"].isna().all() and fit.trend()["projected_upper"].isna().all()


def test_failed_convergence_is_named(monkeypatch):
    maximise = search.maximise
    monkeypatch.setattr(
        search,
        "maximise",
        lambda runs: maximise([run._replace(budget=1, start=0 * run.start) for run in runs]),
    )
    fit = jo.fit(MODEL, long(simulated()))
    assert not fit.converged and ("convergence", None) in kinds(fit)


@pytest.mark.parametrize("seed", range(6))
def test_no_model_ends_below_one_nested_in_it(seed):
    surveys = long(simulated(sites=40, seed=seed, fp=0.02))
    full = jo.Occupancy(jo.Dynamic("~ x", "~ C(season)", "~ rain"), jo.FalsePositives("~ wind"))
    nested = [
        full.replace(**change)
        for change in ({"fp": 0.0}, {"gamma": "~ 1"}, {"epsilon": 0.0}, {"p": "~ 1"})
    ]
    assert (
        jo.fit(full, surveys).loglik > max(jo.fit(model, surveys).loglik for model in nested) - 1e-4
    )
    first, *others = jo.fit_many([full, *nested], surveys, starts=1)
    assert first.loglik > max(fit.loglik for fit in others) - 1e-4


def test_false_positives_without_confirmation_keep_their_labels():
    model = jo.Occupancy(jo.Static(), jo.FalsePositives())
    for seed in range(20):
        fit = jo.fit(model, long(simulated(300, 1, 6, seed, fp=0.08)))
        assert fit.coef.loc["p", "estimate"].item() > fit.coef.loc["fp", "estimate"].item() + 1
    assert "only the assumption p > fp" in fit.notes[0] and "assumption" in str(fit)


def test_each_stratum_keeps_its_labels():
    model = jo.Occupancy(
        jo.Static("~ C(stratum)"), jo.FalsePositives("~ C(stratum)", "~ C(stratum)")
    )
    for seed in range(4):
        frame = simulated(300, 1, 6, seed, fp=0.1)
        fit = jo.fit(model, long(frame.assign(stratum=frame["site"] % 4)), starts=20)
        assert (fit.predict("p")["estimate"] > fit.predict("fp")["estimate"]).all()


@pytest.mark.parametrize("observation", [jo.Detection(), jo.FalsePositives()])
def test_an_absent_species_with_a_few_false_detections_is_flagged(observation):
    for seed in range(10):
        frame = grid(300, 1, 6)
        frame["y"] = np.random.default_rng(seed).random(len(frame)) < 0.01
        assert ("phantom", None) in kinds(
            jo.fit(jo.Occupancy(jo.Static(), observation), long(frame))
        )
    frame["y"] = (frame["site"] < 5) & (frame["visit"] < 4)
    assert ("phantom", None) not in kinds(
        jo.fit(jo.Occupancy(jo.Static(), observation), long(frame))
    )


def test_missing_covariates_drop_the_same_visits_from_every_model():
    frame = simulated()
    frame.loc[[5, 17, 40], "wind"] = np.nan
    simple = MODEL.replace(p="~ 1")
    with pytest.warns(jo.DataWarning, match="'wind' in 3") as caught:
        fits = jo.fit_many([MODEL, simple], long(frame))
    assert caught[0].filename == __file__
    assert [fit.dropped.index.tolist() for fit in fits] == [[5, 17, 40]] * 2
    same_rows = jo.fit(simple, long(frame.dropna()))
    assert fits[1].loglik == pytest.approx(same_rows.loglik)
    assert len(jo.compare([fits[0], same_rows])) == 2
    with pytest.raises(jo.InputError, match="different rows"):
        jo.compare([fits[0], jo.fit(simple, long(frame))])


def test_compare():
    fits = jo.fit_many({"null": MODEL.replace(gamma="~ 1"), "rain": MODEL}, long(simulated()))
    table = jo.compare(fits)
    k, loglik = table["n_params"], table["loglik"]
    np.testing.assert_allclose(table["aicc"], -2 * loglik + 2 * k * 120 / (120 - k - 1))
    assert table["aicc"].is_monotonic_increasing and table["aicc"]["rain"] == fits["rain"].aicc
    by_aic = jo.compare(fits, "AIC")
    np.testing.assert_allclose(
        by_aic["weight"],
        np.exp(loglik - k - loglik.max()) / np.exp(loglik - k - loglik.max()).sum(),
    )
    assert jo.compare(fits, n=1000)["n"].eq(1000).all()


def test_new_formulas_and_similar_data_compile_nothing():
    surveys = long(simulated(150, 6, 5))
    models = [
        MODEL.replace(gamma=gamma, p=p)
        for gamma in ("~ 1", "~ C(season) + x", 0.0)
        for p in ("~ 1", "~ bs(wind, df=5) + C(visit)", "~ offset(x)")
    ]
    with compilations() as compiled:
        jo.compare(jo.fit_many(models, surveys))
        assert len(compiled) == 1
        fit = jo.fit(MODEL, long(simulated(141, 6, 5, seed=1)))
        str(fit), fit.predict("p")
        assert len(compiled) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jo.Detection(p=1.5), "must lie between 0 and 1"),
        (lambda: jo.Detection(p=float("nan")), "must lie between"),
        (lambda: jo.Detection(p=None), "must be a formula"),
        (lambda: jo.Occupancy(jo.Detection(), jo.Static()), "in that order"),
        (lambda: MODEL.replace(gama="~ 1"), "Did you mean 'gamma'"),
        (lambda: jo.fit(MODEL, simulated()), "Expected Surveys"),
        (lambda: jo.fit(STATIC, long(simulated())), "describes one season"),
        (lambda: jo.fit(MODEL, long(simulated(seasons=1))), "needs several seasons"),
        (lambda: jo.fit(MODEL, long(simulated().assign(y=np.nan))), "No visit has a response"),
        (lambda: jo.fit(MODEL.replace(p="~ y"), long(simulated())), "cannot be a covariate"),
    ],
)
def test_misuse_is_explained(make, message):
    with pytest.raises(jo.InputError, match=message):
        make()
