"""Derivatives through the optimum against refits, and survey design against closed forms."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit

import jaxocc as jo
from jaxocc.inference.optimiser import Run
from jaxocc.inference.running import maximise
from tests.support import long, simulated
from tests.test_fish import catches_of, community

MODEL = jo.Occupancy(
    jo.Dynamic("~ x", "~ rain + x"),
    jo.FalsePositives("~ wind + I(wind**2) + offset(0.1 * rain)", 0.03),
)
STATIC = jo.Occupancy(jo.Static(), jo.Detection())


def exact(model, data, weights=None):
    """A refit taken to rounding error, so that differences of refits mean something."""
    fit = jo.fit(model, data, starts=1)
    likelihood = fit.likelihood if weights is None else fit.likelihood.weighted(weights)
    theta = fit.theta
    for _ in range(6):
        (outcome,) = maximise([Run(likelihood, theta, fit.root, curvature=True, budget=1)])
        theta = theta + np.linalg.solve(outcome.information, outcome.gradient)
    object.__setattr__(fit, "theta", theta)
    return fit


def difference(function, step=1e-4):
    return (function(step) - function(-step)) / (2 * step)


def test_derivatives_equal_refitting():
    frame = simulated(fp=0.03)
    result = jo.sensitivity(jo.fit(MODEL, long(frame)))

    def occupancy(model=MODEL, data=frame, weights=None):
        fit = exact(model, long(data), weights)
        return fit.likelihood.each_site("occupancy", "season", fit.theta)["smoothed"].mean()

    assert result.value == pytest.approx(occupancy())
    assert result.elasticities.loc["fp", "derivative"] == pytest.approx(
        difference(lambda h: occupancy(MODEL.replace(fp=0.03 + h)), 1e-5), rel=1e-5
    )
    assert result.sites[9] == pytest.approx(
        difference(lambda h: occupancy(weights=1 + h * (np.arange(120) == 9))), rel=1e-5
    )
    cases = {
        "x": (9, frame["site"] == 9),
        "rain": (38, (frame["site"] == 9) & (frame["season"] == 3)),
        "wind": (112, frame.index == 112),
    }
    for name, (row, rows) in cases.items():
        expected = difference(
            lambda h, name=name, rows=rows: occupancy(
                data=frame.assign(**{name: frame[name] + h * rows})
            )
        )
        assert result.rows[name]["derivative"].iloc[row] == pytest.approx(expected, rel=1e-5)
    scaled = difference(lambda h: occupancy(data=frame.assign(rain=frame["rain"] * (1 + h))))
    assert result.elasticities.loc["rain", "elasticity"] == pytest.approx(
        scaled / result.value, rel=1e-5
    )
    top = result.influential(1)
    assert top["without"].item() - result.value == pytest.approx(
        occupancy(weights=np.arange(120) != top.index[0]) - result.value, rel=0.5
    )


@pytest.mark.slow
def test_presence_in_q_k_and_s2():
    frame = community(species=1)

    def presence(q=0.25, k=0.5, s2=0.3):
        catches = catches_of(frame.assign(q=q))
        return (
            jo.presence(exact(jo.NegativeBinomial("~ depth", k), catches), catches, s2=s2)
            .probability[frame["count"] == 0]
            .mean()
        )

    table = jo.sensitivity(
        jo.fit(jo.NegativeBinomial("~ depth", 0.5), catches_of(frame)), s2=0.3
    ).elasticities
    for name, value in {"q": 0.25, "k": 0.5, "s2": 0.3}.items():
        assert table.loc[name, "derivative"] == pytest.approx(
            difference(lambda h, name=name, value=value: presence(**{name: value + h})), rel=1e-5
        )


def test_a_fit_inside_the_users_own_grad():
    surveys = long(simulated(fp=0.03))
    refit = jo.differentiable(jo.fit(MODEL, surveys))
    value, slope = jax.jit(
        jax.value_and_grad(lambda fp: refit(fixed={"fp": fp}).coef["psi"][1] ** 2)
    )(0.06)

    def square(h):
        return exact(MODEL.replace(fp=0.06 + h), surveys).coef["estimate"].iloc[1] ** 2

    assert (value, slope) == pytest.approx((square(0), difference(square, 1e-5)), rel=1e-5)
    with pytest.raises(jo.InputError, match="not linear in 'wind'"):
        refit(shifts={"wind": 1.0})


def test_a_boundary_is_refused_with_the_reason():
    fit = jo.fit(STATIC, long(simulated(seasons=1).assign(y=lambda rows: rows["z"])))
    with pytest.raises(jo.InputError, match="p is on the boundary"):
        jo.sensitivity(fit)


def test_tipping_point():
    fit = jo.fit(STATIC, long(simulated(200, 1, 5)))

    def common(fit):
        return fit.predict("psi")["estimate"][0] > 0.45

    tip = jo.tipping_point(fit, common)
    at = [
        jo.fit(jo.Occupancy(jo.Static(), jo.FalsePositives(fp=tip.value * factor)), fit.surveys)
        for factor in (0.99, 1.01)
    ]
    assert [common(each) for each in at] == [
        True,
        False,
    ] and tip.fails.model.observation.fp == tip.value
    assert jo.tipping_point(fit, lambda _: True, stop=0.1).fails is None


def variance(psi, p, visits):
    """Of occupancy, for one site (MacKenzie and Royle 2005)."""
    ever = 1 - (1 - p) ** visits
    return psi * (1 - psi + (1 - ever) / (ever - visits * p * (1 - p) ** (visits - 1)))


TRUTH = {"psi": logit(0.4), "p": logit(0.3)}


def test_expected_precision():
    expected = jo.expected_precision(STATIC, jo.Surveys.planned(500, 4), TRUTH)
    assert expected.predict("psi")["se"][0] == pytest.approx(
        np.sqrt(variance(0.4, 0.3, 4) / 500), rel=0.02
    )
    assert (
        jo.expected_precision(STATIC, jo.Surveys.planned(500, 1), TRUTH).problems[0].kind
        == "confounded"
    )


def test_power_agrees_with_the_information():
    model, truth = STATIC.replace(psi="~ x"), TRUTH | {"psi": [0, 0.35]}
    surveys = jo.Surveys.planned(pd.DataFrame({"x": np.resize([-1, 1], 300)}), 4)
    z = 0.35 / jo.expected_precision(model, surveys, truth).coef["se"].iloc[1]
    result = jo.power(model, surveys, truth, ("psi", "x"), 300)
    assert result.power == pytest.approx(stats.norm.cdf(z - 1.96), abs=3 * result.se)


@pytest.mark.slow
def test_allocation():
    table = jo.allocate(STATIC, TRUTH, 10_000, site_cost=5, visit_cost=5, visits=[2, 6])
    np.testing.assert_allclose(
        table["se"], np.sqrt(variance(0.4, 0.3, table["visits"]) / table["sites"]), rtol=0.04
    )
    assert table[["visits", "sites"]].to_numpy().tolist() == [[6, 285], [2, 666]]

    model = STATIC.replace(observation=jo.CheckedDetections())
    costs = {"site_cost": 5, "visit_cost": 5, "visits": [4], "confirmed": [0.05, 1.0]}
    best = [
        jo.allocate(model, TRUTH | {"fp": -3}, 1e4, confirmation_cost=cost, **costs)["confirmed"][0]
        for cost in (1, 5000)
    ]
    assert best == [1.0, 0.05]

    table = jo.allocate_fishing(
        jo.NegativeBinomial(k=0.5),
        {"mean": np.log(0.02)},
        5000,
        sample_cost=20,
        pass_cost=0.1,
        areas=[50, 400],
        passes=[1, 3],
        catchability=0.3,
    )
    caught = 0.02 * table["area"] * (1 - 0.7 ** table["passes"])
    np.testing.assert_allclose(
        table["se"], 0.02 * np.sqrt((1 / caught + 2) / table["samples"]), rtol=0.03
    )
