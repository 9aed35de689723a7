"""Agreement with values computed outside the package, under default settings."""

import json
import warnings

import numpy as np
import pytest

import jaxocc as jo
from tests.support import case_model, case_surveys, reference_cases, shared


@pytest.mark.parametrize("case", reference_cases("occupancy"))
def test_reference_fit(case):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jo.DataWarning)
        fit = jo.fit(case_model(case), case_surveys(case))
    assert fit.converged
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-3)
    assert fit.n_params == case["n_params"]
    assert [each.parameter for each in fit.problems if each.kind != "optima"] == case.get(
        "boundary", []
    )
    assert fit.coef["se"].isna().sum() == len(case.get("boundary", []))
    for name, expected in case.get("coef", {}).items():
        ours = fit.coef.loc[name]
        assert np.all(
            np.abs(ours["estimate"] - expected["estimate"]) < 0.02 * np.array(expected["se"])
        )
        np.testing.assert_allclose(ours["se"], expected["se"], rtol=0.02)
    if "sigma" in case:
        assert fit.predict("sigma")["estimate"].item() == pytest.approx(case["sigma"], rel=1e-3)
    if "trend" in case:
        trend = fit.trend()
        for kind, expected in case["trend"].items():
            np.testing.assert_allclose(trend[kind], expected, atol=1e-4)


@pytest.mark.parametrize("together", [True, False])
def test_crossbill_candidates(together):
    cases = json.loads(shared("reference/candidates.json").read_text())
    models, surveys = [case_model(case) for case in cases], case_surveys(cases[0])
    fits = (
        jo.fit_many(models, surveys) if together else [jo.fit(model, surveys) for model in models]
    )
    pairs = list(zip(fits, cases, strict=True))
    assert all(fit.loglik > case["unmarked_loglik"] - 1e-6 for fit, case in pairs)
    assert sum(fit.loglik > case["loglik"] - 1e-3 for fit, case in pairs) >= 31
