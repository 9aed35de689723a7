"""Choosing among models."""

import numpy as np
import pytest

import jaxocc as jo
from tests.support import long, simulated

MODEL = jo.Occupancy(jo.Dynamic("~ x", "~ rain"), jo.Detection("~ wind"))


def test_stages_find_the_best_of_all_combinations():
    frame = simulated(300)
    frame.loc[3, "wind"] = np.nan
    detection = {"p": ["~ 1", "~ wind", "~ wind + x"]}
    dynamics = {"psi": ["~ 1", "~ x"], "gamma": ["~ 1", "~ rain", 0.0]}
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
