import numpy as np
import pandas as pd
import pytest

import jaxocc as jo
from tests.support import long, simulated


@pytest.fixture(scope="module")
def frame():
    frame = simulated()
    names = np.random.default_rng(0).choice(["ann", "bo", "<cy>"], len(frame))
    return frame.assign(observer=names, **{"wind speed": frame["wind"] + 5})


def fitted(frame, p):
    return jo.fit(jo.Occupancy(jo.Dynamic(), jo.Detection(p)), long(frame))


@pytest.mark.parametrize(
    "formula",
    [
        "~ scale(wind) + I(center(x)**2)",
        "~ bs(wind, df=4) + poly(x, 2)",
        "~ cr(wind, df=3, constraints='center')",
        "~ observer * wind + C(season)",
        "~ C(observer, Treatment('bo')) + np.log(`wind speed`)",
        "~ C(visit, contr.sum) + I(observer == 'bo') + sin(2 * np.pi * wind)",
        "~ (x + wind + rain)**2",
    ],
)
def test_prediction_reuses_the_training_transforms(frame, formula):
    fit, few = fitted(frame, formula), frame.iloc[[900, 5]]
    few = few.assign(observer=pd.Categorical(few["observer"], ["bo", "zed", "ann", "<cy>"]))
    assert fit.problems == []
    pd.testing.assert_frame_equal(
        fit.predict("p", few), fit.predict("p").loc[few.index].iloc[:, 3:]
    )


def test_prediction_limits_follow_the_covariance(frame):
    fit = fitted(frame, "~ wind")
    row, covariance = np.array([1, 2.0]), fit.covariance.loc["p", "p"]
    limit = fit.coef.loc["p", "estimate"] @ row + 1.6448536 * np.sqrt(row @ covariance @ row)
    upper = fit.predict("p", pd.DataFrame({"wind": [2]}), level=0.9)["upper"].item()
    assert upper == pytest.approx(1 / (1 + np.exp(-limit)))
    first = fit.trend().iloc[0][["projected", "projected_lower", "projected_upper"]]
    np.testing.assert_allclose(
        first, fit.predict("psi").iloc[0][["estimate", "lower", "upper"]].astype(float), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"observer": ["bo", "dee"]}, "'observer' has 'dee' in row 1: the fit saw only"),
        ({"season": [1, 9]}, "'season' has 9 in row 1: the fit saw only 1, 2, 3, 4"),
        ({"wind": [0, np.nan]}, "'wind' has no value in row 1"),
        ({"wind": ["0", "calm"]}, "'wind' has 'calm' in row 1"),
    ],
)
def test_bad_new_data(frame, new, message):
    fit = fitted(frame, "~ observer + C(season) + scale(wind)")
    with pytest.raises(jo.InputError, match=message):
        fit.predict("p", pd.DataFrame({"observer": "bo", "season": 1, "wind": 0.0} | new))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ wind^2", r"I\(x\*\*2\)"),
        ("~ wind + wind**2", r"I\(x\*\*2\)"),
        ("~ I(wind^2)", r"I\(x\*\*2\)"),
        ("y ~ wind", "write ~ and then"),
        ("wind", "write ~ and then"),
        ("~ wind +", "Cannot use the formula"),
        ("~ 0", "no terms"),
        ("~ factor(visit)", r"use C\(x\)"),
        ("~ I(wind - wind.mean())", r"center\(x\)"),
        ("~ x:offset(wind)", "term of its own"),
        ("~ I(__import__('os').getcwd())", "not available"),
        ("~ I(wind.__class__)", "not available"),
        ("~ np.load('file')", "not available"),
        ("~ I([w for w in wind])", "not available"),
        ("~ I(wind * 9**9**9)", "Cannot use the formula"),
        ("~ bs(wind, df=1000000000)", "100 at most"),
        ("~ frame", "No column 'frame'"),  # a variable of the caller's is not a covariate
        ("~ Wind", "Did you mean 'wind'"),
        ("~ log(wind)", r"log\(wind\) .* is nan in row \d+, where wind = -"),
        ("~ C(wind)", "levels; the limit is 1,000"),
    ],
)
def test_bad_formulas(frame, formula, message):
    with pytest.raises(jo.InputError, match=message):
        fitted(frame, formula)


def test_whole_numbers_do_not_overflow(frame):
    small = frame.assign(day=(frame["wind"] * 20).astype(np.int8))
    as_floats = small.astype({"day": float})
    assert fitted(small, "~ I(day**2)").loglik == fitted(as_floats, "~ I(day**2)").loglik


def test_names_stay_text_in_html(frame):
    html = fitted(frame.replace("bo", "<b>&"), "~ 0 + observer")._repr_html_()
    assert "&lt;b&gt;&amp;" in html and "<cy>" not in html
