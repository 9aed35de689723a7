"""Present, absent or inconclusive: the phantom check on simulated surveys."""

import numpy as np
import pytest
from scipy import stats

import jaxocc as jo
from tests.support import grid, long

ERRORS = jo.Occupancy(jo.Dynamic(), jo.FalsePositives())


def reports(occupied, seed, clustering=0.0):
    frame, rng = grid(320, 3, 3), np.random.default_rng(seed)
    errors = 0.006 * np.exp(clustering * rng.normal(size=320) - clustering**2 / 2).repeat(9)
    return long(
        frame.assign(y=rng.random(len(frame)) < np.where(frame["site"] < occupied, 0.6, errors))
    )


@pytest.mark.slow
def test_verdicts_over_several_seasons():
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
        jo.phantom_check(ERRORS.replace(observation=jo.Detection()), surveys, 0.3)


@pytest.mark.slow
def test_clustered_errors_are_seldom_called_present():
    verdicts = [
        jo.phantom_check(ERRORS, reports(0, seed, 1.5), 0.3, replicates=39, seed=seed).verdict
        for seed in range(40)
    ]
    assert verdicts.count("present") <= 5  # 5% of 40, plus two standard errors


def test_verdicts_in_one_season():
    model = jo.Occupancy(jo.Static(), jo.FalsePositives())

    def check(psi, fp, *args, sites=300, **options):
        truth = model.replace(psi=psi, p=0.6, fp=fp)
        surveys = jo.simulate(truth, long(grid(sites, 1, 8)), seed=1)
        return jo.phantom_check(model, surveys, *args, replicates=19, **options)

    phantom = check(0.0, 0.01, 0.3)
    assert phantom.verdict == "absent" and phantom.upper < 0.05 < phantom.p_value
    assert "not identifiable" in check(0.0, 0.01).reason
    assert "under 2.5% of" in check(0.0, 0.0, 0.3, threshold=0.025).reason
    assert check(0.0, 0.01, 0.3, threshold=1e-3).verdict == "inconclusive"
    assert "all be true or all false" in check(1.0, 0.01, 0.3).reason
    present = check(0.3, 0.01, 0.3)
    assert (present.verdict, present.p_value, present.replicates) == ("present", 0.05, 19)
    assert 0.27 < present.upper < 0.42


def test_the_upper_limit_for_an_unreported_species_has_a_closed_form():
    surveys, model = long(grid(300, 1, 8)), jo.Occupancy(jo.Static(), jo.FalsePositives())
    exact = -np.expm1(-(stats.norm.ppf(0.05) ** 2) / 2 / 300) / (1 - 0.7**8)
    assert exact <= jo.phantom_check(model, surveys, 0.3).upper < 1.02 * exact


def test_one_confirmed_report_proves_presence():
    frame = grid(300, 1, 8)
    frame.loc[5, "y"] = 2
    check = jo.phantom_check(jo.Occupancy(jo.Static(), jo.ConfirmedDetections()), long(frame))
    assert check.verdict == "present" and "1 certain detection." in repr(check)
    assert "simulations" not in repr(check)


@pytest.mark.slow
def test_phantom_check_takes_scores():
    model = jo.Occupancy(jo.Static(), jo.Scores(noise_sd=1.0, call_sd=1.0, gap=4.0))
    for psi, verdict in [(0.0, "absent"), (0.3, "present")]:
        truth = model.replace(psi=psi, p=0.4, noise=-2.0)
        surveys = jo.simulate(truth, long(grid(100, 1, 6)), seed=0)
        assert jo.phantom_check(model, surveys, 0.3, replicates=19).verdict == verdict
