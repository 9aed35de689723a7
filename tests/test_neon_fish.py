"""Real fish: the two baselines, and a model that must beat them on unseen streams."""

import numpy as np
import pandas as pd
import pytest

from benchmarks import neon_fish as neon
from tests.support import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cells():
    return neon.with_history(neon.read(shared("data/neon_fish")))


@pytest.fixture(scope="module")
def chosen(cells):
    return neon.CANDIDATES[neon.choose(cells[cells["half"] == "choice"])[0]]


@pytest.mark.parametrize(
    ("name", "expected", "auc"),
    [("catch / q, as the paper", 122, 0.714), ("exact likelihood", 254, 0.680)],
)
def test_baselines_match_values_computed_elsewhere(cells, name, expected, auc):
    q = neon.pooled_catchability(cells)
    score = neon.score(neon.baseline(cells, neon.BASELINES[name], q), cells)
    assert (cells["pair"].nunique(), score["zero catches"], score["found"]) == (134, 1601, 214)
    assert (round(q, 3), round(score["expected"]), round(score["auc"], 3)) == (0.305, expected, auc)


def test_the_chosen_model_is_calibrated_and_skilful_in_each_half(cells, chosen):
    scores = neon.by_half(neon.held_out(chosen, cells), cells)
    assert scores.loc["all", "zero catches"] == 1601
    np.testing.assert_allclose(scores["expected"], scores["found"], rtol=0.15)
    assert (scores["skill"] > 0.11).all()


@pytest.mark.parametrize("half", ["choice", "test"])
def test_a_visits_own_counts_do_not_move_its_prediction(cells, chosen, half):
    row = cells.query("half == @half and pass1 == 0 and found").index[0]
    changed = cells.copy()
    changed.loc[row, ["pass2", "pass3"]] = 500
    before, after = (neon.held_out(chosen, neon.with_history(each)) for each in (cells, changed))
    assert after[row] == pytest.approx(before[row], abs=1e-9)
    assert (after - before).abs().max() > 0.01

    changed.loc[row, "pass1"] = 500
    pd.testing.assert_series_equal(
        neon.with_history(changed).loc[row].drop(neon.PASSES), cells.loc[row].drop(neon.PASSES)
    )
