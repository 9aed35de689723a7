"""The design of McClintock et al. (2010), and the simulation studies on it at a small size."""

import importlib

import numpy as np
import pytest

import jaxocc as jo
from tests.support import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "paper_replication" / "mcclintock_2010")
    return importlib.import_module


def test_the_design_is_the_published_one(load):
    experiment = load("experiment")
    frame = experiment.design()
    assert frame.groupby("treatment")["site"].nunique().to_dict() == {
        "CO": 120,
        "SP": 100,
        "SL": 100,
    }
    assert (frame.groupby(["site", "season"]).ngroups, len(frame)) == (960, 3000)
    truth = experiment.published("table2_bias").query("parameter == 'psi1'")
    for species, psi in truth.groupby("species_code")["true_value"].first().items():
        rows = experiment.design(species)
        assert rows.groupby("site")["occupied"].first().mean() == pytest.approx(psi, abs=0.005)
        true, false = experiment.listen(species, 3)
        assert (false.sum(1) == experiment.ERRORS[species]).all()
        assert not false[:, rows["occupied"]].any() and not true[:, ~rows["occupied"]].any()


def test_the_peeper_without_false_positives_is_exact(load):
    experiment = load("experiment")
    (surveys,) = experiment.with_responses("PSCR", experiment.listen("PSCR", 1)[0])
    psi = jo.fit(jo.Occupancy(jo.Dynamic(), jo.Detection()), surveys).predict("psi").iloc[0]
    assert psi["estimate"] == pytest.approx(20 / 220, abs=1e-6)
    assert psi["se"] == pytest.approx(np.sqrt(20 * 200 / 220**3), abs=1e-5)


def test_only_the_model_with_both_errors_recovers_occupancy(load):
    table = load("studies").recovery(25).xs(1, level="season")
    errors = table["bias"] / table["bias_se"]
    assert abs(errors["both errors"]) < 3 and table.loc["both errors", "coverage"] >= 0.8
    assert errors["standard"] > 3 and errors["no site effect"] < -3


def test_phantoms_are_told_from_common_species(load):
    table = load("studies").phantoms(15, replicates=19).loc["turnover"]
    nulls = table.loc[0].sum()
    assert nulls["data_sets"] == 8 and nulls["absent"] >= 6
    assert table.loc[(30, 0.0), "present"] == 1 and not table["failed_simulations"].any()
