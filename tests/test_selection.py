"""Choosing among models, and judging phantoms."""

import numpy as np
import pytest

import jaxocc as jo
from tests.support import grid, long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))
ERRORS = jo.Occupancy(jo.Dynamic(), jo.FalsePositives())


def test_stages_find_the_best_of_all_combinations():
    frame = simulated(300)
    frame.loc[3, "wind"] = np.nan
    detection, dynamics = (
        {"p": ["~ 1", "~ wind", "~ wind + x"]},
        {"psi": ["~ 1", "~ x"], "gamma": ["~ 1", "~ rain", 0.0]},
    )
    general = MODEL.replace(gamma="~ C(season) + rain")
    with pytest.warns(jo.DataWarning):
        stages = jo.select_in_stages(general, long(frame), [detection, dynamics], within=4)
    everything = jo.select_in_stages(general, long(frame.dropna()), [detection | dynamics])
    assert stages.best.model == everything.best.model
    assert stages.best.loglik == pytest.approx(everything.best.loglik)
    assert [len(table) for table in stages.tables[:2]] == [3, 6] and len(stages.fits) < len(
        everything.fits
    )


def test_subsets_respect_hierarchy():
    models = jo.subsets(MODEL.replace(p="~ wind + I(wind**2) + `a b` + offset(x)"), ["p", "psi"])
    assert len(set(models)) == 12
    assert {model.observation.p for model in models if "wind" not in model.observation.p} == {
        "~ `a b` + offset(x)",
        "~ offset(x)",
    }
    with pytest.raises(jo.InputError, match="more than 5,000"):
        jo.subsets(
            MODEL.replace(p="~ a + b + c + d + e + f + g", psi="~ a + b + c + d + e + f + g")
        )


def reports(occupied, seed, clustering=0.0):
    frame, rng = grid(320, 3, 3), np.random.default_rng(seed)
    errors = 0.006 * np.exp(clustering * rng.normal(size=320) - clustering**2 / 2).repeat(9)
    return long(
        frame.assign(y=rng.random(len(frame)) < np.where(frame["site"] < occupied, 0.6, errors))
    )


def test_phantom_verdicts():
    absent = jo.phantom_check(ERRORS, reports(0, 1), min_p=0.3, threshold=0.05, seed=0)
    assert absent.verdict == "absent" and 0 < absent.upper < 0.05 and "absent" in str(absent)
    assert (
        jo.phantom_check(ERRORS, reports(0, 1), 0.3, threshold=absent.upper / 2).verdict
        == "inconclusive"
    )
    present = jo.phantom_check(ERRORS, reports(30, 1), 0.3, replicates=39)
    assert (
        present.verdict == "present"
        and present.p_value == 1 / 40
        and 30 / 320 < present.upper < 0.2
    )


def test_absence_needs_a_bound_on_detection_and_a_certain_record_settles_it():
    unbounded = jo.phantom_check(ERRORS, reports(0, 1), replicates=19)
    assert unbounded.verdict == "inconclusive" and "not identifiable" in unbounded.reason
    surveys = reports(0, 1)
    one = surveys.with_response(np.r_[2, surveys.y[1:]])
    assert (
        jo.phantom_check(ERRORS.replace(observation=jo.ConfirmedDetections()), one, 0.3).verdict
        == "present"
    )
    with pytest.raises(jo.InputError, match="allows false positives"):
        jo.phantom_check(MODEL, surveys, 0.3)


def test_the_upper_limit_with_no_reports_is_the_binomial_one():
    model = jo.Occupancy(jo.Static(), jo.FalsePositives())
    check = jo.phantom_check(model, long(grid(200, 1, 4)), min_p=0.3)
    assert check.upper == pytest.approx((1 - np.exp(-2.7055 / 2 / 200)) / (1 - 0.7**4), rel=0.02)


@pytest.mark.slow
def test_clustered_errors_are_seldom_called_present():
    verdicts = [
        jo.phantom_check(ERRORS, reports(0, seed, 1.5), 0.3, replicates=39, seed=seed).verdict
        for seed in range(40)
    ]
    assert verdicts.count("present") <= 5  # 5% of 40, plus two standard errors
