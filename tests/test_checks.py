"""Selection, fit tests, intervals and derived quantities."""

import itertools
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit

import jaxocc as jo
from jaxocc.inference import refitting
from tests.support import grid, long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))
CONSTANT = jo.Occupancy(jo.Dynamic(), jo.Detection())
STATIC = jo.Occupancy(jo.Static(), jo.Detection())


@pytest.fixture(scope="module")
def fits():
    return jo.fit_many([MODEL, MODEL.replace(gamma="~ 1"), CONSTANT], long(simulated()))


def test_qaicc_and_averaging(fits):
    table = jo.compare(fits, c_hat=3.0).sort_values("position")
    k = table["n_params"] + 1
    np.testing.assert_allclose(
        table["qaicc"], -2 * table["loglik"] / 3 + 2 * k * 120 / (120 - k - 1)
    )
    new, weights = pd.DataFrame({"rain": [2.0]}), table["weight"].to_numpy()
    each = pd.concat([fit.predict("gamma", new) for fit in fits])
    averaged, mean = jo.average(fits, "gamma", new, c_hat=3.0).iloc[0], weights @ each["estimate"]
    assert averaged["estimate"] == pytest.approx(mean)
    assert averaged["se"] ** 2 == pytest.approx(
        weights @ (3 * each["se"] ** 2 + (each["estimate"] - mean) ** 2)
    )
    assert averaged["lower"] < mean < averaged["upper"]


def test_likelihood_ratios(fits):
    test = jo.likelihood_ratio(fits[0], fits[2])
    assert test[:3] == pytest.approx(
        (2 * (fits[0].loglik - fits[2].loglik), 3, stats.chi2.sf(test.statistic, 3))
    )
    errors = jo.fit(
        MODEL.replace(observation=jo.FalsePositives("~ wind")), long(simulated(fp=0.02))
    )
    edge = jo.likelihood_ratio(jo.fit(MODEL, errors.surveys), errors)
    assert edge.statistic > 0 and edge.p_value == pytest.approx(
        stats.chi2.sf(edge.statistic, 1) / 2
    )
    with pytest.raises(jo.InputError, match="not nested"):
        jo.likelihood_ratio(fits[0], jo.fit(CONSTANT.replace(p="~ x"), fits[0].surveys))


def test_cross_validation_equals_fitting_without_each_fold():
    frame = simulated().assign(region=lambda rows: rows["site"] % 3)
    expected = 0
    for region in range(3):
        trained = jo.fit(MODEL, long(frame[frame["region"] != region]))
        expected += float(
            jo.likelihood(MODEL, long(frame[frame["region"] == region]))(
                trained.coef["estimate"].to_numpy()
            )
        )
    table = jo.cross_validate(jo.fit_many([CONSTANT, MODEL], long(frame)), "region")
    assert table["position"].tolist() == [1, 0] and table["elpd"].iloc[0] == pytest.approx(
        expected, abs=0.01
    )
    assert table["delta"].iloc[1] > 2 * table["delta_se"].iloc[1]


def test_the_statistic_is_mackenzie_and_baileys():
    frame = simulated(seasons=2)
    frame.loc[(frame["site"] < 30) & (frame["visit"] == 2), "y"] = np.nan
    fit = jo.fit(CONSTANT, long(frame))
    p, expected = expit(fit.coef["estimate"].iloc[-1]), 0
    for season, psi in fit.trend()["projected"].items():
        wide = frame[frame["season"] == season].pivot(index="site", columns="visit", values="y")
        for cohort in (wide[:30].dropna(axis=1), wide[30:]):
            for history in itertools.product([0, 1], repeat=cohort.shape[1]):
                chance = psi * stats.bernoulli.pmf(history, p).prod() + (1 - psi) * (
                    not any(history)
                )
                expected += (
                    (cohort == list(history)).all(axis=1).sum() - len(cohort) * chance
                ) ** 2 / (len(cohort) * chance)
    test = jo.goodness_of_fit(fit, replicates=20)
    assert test.statistic == pytest.approx(expected) == test.by_season().sum()
    assert test.c_hat == pytest.approx(expected / test.simulated.mean())


@pytest.mark.parametrize("visits", [5, 1500])
def test_unmodelled_heterogeneity_is_detected(visits):
    truth = jo.Occupancy(jo.Static(0.6), jo.Detection(0.4), jo.LogitNormal("p", 1.5))
    fit = jo.fit(
        STATIC, jo.simulate(truth, jo.Surveys.planned(300 if visits == 5 else 40, visits), seed=0)
    )
    test = jo.goodness_of_fit(fit, replicates=39, seed=1)
    assert test.p_value == 1 / 40 and test.c_hat > 2


@pytest.mark.slow
def test_the_fit_test_rejects_a_true_model_one_time_in_twenty():
    p = np.array(
        [
            jo.goodness_of_fit(jo.fit(MODEL, long(simulated(seed=seed))), 19, seed).p_value
            for seed in range(300)
        ]
    )
    assert 0.025 < np.mean(p <= 0.05) < 0.08 and 0.47 < p.mean() < 0.58


def test_failed_refits_are_counted(fits, monkeypatch):
    verdicts = itertools.cycle([True, True, False])
    monkeypatch.setattr(refitting, "has_converged", lambda *_: next(verdicts))
    resampled = jo.bootstrap(fits[0], 30)
    assert resampled.failed == 10 and "10 of 30 refits failed" in resampled.problems[0]
    assert jo.goodness_of_fit(fits[0], 30).failed == 10


@pytest.mark.parametrize("kind", ["sites", "parametric"])
def test_bootstrap_agrees_with_wald_where_that_holds(kind):
    fit = jo.fit(MODEL, long(simulated(600)))
    resampled = jo.bootstrap(fit, 300, kind)
    np.testing.assert_allclose(resampled.coef["se"], fit.coef["se"], rtol=0.2)
    np.testing.assert_allclose(resampled.coef["estimate"], fit.coef["estimate"])
    np.testing.assert_allclose(resampled.trend(), fit.trend(), atol=0.015)


def test_a_map_from_many_draws_is_made_in_chunks(fits):
    resampled, cells = jo.bootstrap(fits[0], 200), pd.DataFrame({"x": np.linspace(-2, 2, 300_000)})
    tracemalloc.start()
    table = resampled.predict("psi", cells)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 300_000 * 8 / 2
    last = expit(resampled.draws["psi"] @ [1, 2])
    np.testing.assert_allclose(
        table.iloc[-1][["lower", "upper"]], np.quantile(last, [0.025, 0.975])
    )


def test_residuals_are_normal_and_show_a_missing_covariate():
    surveys = long(frame := simulated(600))
    right = jo.residuals(jo.fit(MODEL, surveys), "site")["residual"]
    wrong = jo.residuals(jo.fit(CONSTANT, surveys), "site")["residual"]
    x = frame.groupby("site")["x"].first()
    assert stats.kstest(right, "norm").pvalue > 0.05
    assert abs(np.corrcoef(x, right)[0, 1]) < 0.08 < 0.12 < np.corrcoef(x, wrong)[0, 1]


def test_profile_limits_equal_constrained_optimisation(fits):
    fit = fits[0]
    loss = jax.jit(
        jax.value_and_grad(lambda rest, value: -fit.likelihood(jax.numpy.insert(rest, 3, value)))
    )
    for limit in jo.profile(fit, "gamma").iloc[1][["lower", "upper"]]:
        best = optimize.minimize(loss, np.zeros(6), args=(limit,), jac=True)
        assert 2 * (fit.loglik + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1), abs=2e-3)


def test_profile_limits_at_a_boundary():
    frame = grid(50, 1, 3).assign(y=lambda rows: rows["site"] < 20)
    fit = jo.fit(STATIC, long(frame))
    limits = jo.profile(fit, "p", pd.DataFrame(index=[0])).iloc[0]
    assert limits["upper"] == 1 and limits["lower"] == pytest.approx(
        np.exp(-1.92073 / 60), abs=1e-4
    )
    assert np.isinf(jo.profile(fit)["upper"]).tolist() == [False, True]


def test_dynamics_and_derive(fits):
    def by_hand(beta):
        psi, gamma, epsilon = (
            jax.nn.sigmoid(beta[name][0]) for name in ("psi", "gamma", "epsilon")
        )
        after = psi * (1 - epsilon) + (1 - psi) * gamma
        return {
            "equilibrium": gamma / (gamma + epsilon),
            "growth": after / psi,
            "turnover": (1 - psi) * gamma / after,
            "extinction": epsilon,
        }

    fit = fits[2]
    derived, table = jo.derive(fit, by_hand), jo.dynamics(fit).xs(1, level="season")
    np.testing.assert_allclose(
        table.loc[derived.index, ["estimate", "se"]], derived[["estimate", "se"]], rtol=1e-4
    )
    slope = np.concatenate(
        [
            jax.grad(lambda beta: by_hand(beta)["growth"])(fit.likelihood.coefficients(fit.theta))[
                name
            ]
            for name in CONSTANT.parameters
        ]
    )
    assert derived["se"]["growth"] ** 2 == pytest.approx(slope @ fit.covariance @ slope, rel=1e-4)


def test_occupied_sites_forecasts_and_new_sites(fits):
    fit, frame = fits[0], simulated()
    counts, states = jo.occupied_sites(fit), fit.states()
    np.testing.assert_allclose(counts["estimate"], states.groupby("season")["probability"].sum())
    np.testing.assert_array_equal(
        counts["certain"], frame.groupby(["season", "site"])["y"].max().groupby("season").sum()
    )

    future = pd.DataFrame({"season": [5], "rain": [2.0]})
    chance = states.query("season == 4")["probability"].to_numpy()
    epsilon = fit.predict("epsilon")["estimate"][0]
    for rain in (frame.query("season == 4 and visit == 1"), future):
        chance = (
            chance * (1 - epsilon)
            + (1 - chance) * fit.predict("gamma", rain)["estimate"].to_numpy()
        )
    assert jo.forecast(fit, 2, future)["estimate"][6] == pytest.approx(chance.mean())
    with pytest.raises(jo.InputError, match=r"'rain' changes by season.*season 5"):
        jo.forecast(fit, 2)
    new = fit.states(long(frame.query("site == 7").assign(site="elsewhere")))
    np.testing.assert_allclose(new.iloc[:, 2:], states.query("site == 7").iloc[:, 2:], atol=1e-7)


def test_cumulative_detection(fits):
    new = pd.DataFrame({"wind": [0.0, 1.0]})
    p = fits[0].predict("p", new)[["estimate", "lower", "upper"]].to_numpy()
    table = jo.cumulative_detection(fits[0], [1, 4], new)
    np.testing.assert_allclose(table[["estimate", "lower", "upper"]].iloc[::2], p, rtol=1e-5)
    np.testing.assert_allclose(table["estimate"].iloc[1::2], 1 - (1 - p[:, 0]) ** 4)
    counted = jo.fit(
        jo.Occupancy(jo.Abundance(2.0), jo.IndividualDetection(0.3)), long(grid(5, 1, 2))
    )
    assert jo.cumulative_detection(counted, 3)["estimate"].iloc[2] == pytest.approx(
        np.expm1(-2 * (1 - 0.7**3)) / np.expm1(-2)
    )
