import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import jaxocc as jo
from benchmarks import communities
from tests.support import compilations, grid, long, shared
from tests.test_fish import catches_of
from tests.test_fish import community as fish

MODEL = jo.Occupancy(jo.Static("~ x"), jo.Detection())


def birds(count=30, sites=60, seed=0, level=-1.5):
    """Simulated surveys of a community, and each species' true coefficients."""
    rng, frame = np.random.default_rng(seed), grid(sites, 1, 3, seed)
    truth, parts = rng.normal([level, 0.8, -0.3], [1.2, 0.5, 0.6], (count, 3)), []
    for species, (intercept, slope, detection) in enumerate(truth):
        z = (rng.random(sites) < expit(intercept + slope * frame["x"][::3])).to_numpy().repeat(3)
        parts.append(
            frame.assign(species=species, z=z, y=z & (rng.random(len(frame)) < expit(detection)))
        )
    return pd.concat(parts, ignore_index=True), truth


def test_species_share_designs_and_do_not_disturb_each_other():
    frame = birds(5, level=0)[0]
    frame["y"] &= frame["species"] != 2
    surveys = long(frame.drop(index=3), species="species")
    alone = jo.fit(MODEL, surveys.of(3))
    with compilations() as compiled:
        fits = jo.fit_species(MODEL, surveys)
    assert (
        not compiled
        and fits[3].likelihood.predictors["psi"] is fits[4].likelihood.predictors["psi"]
    )
    pd.testing.assert_frame_equal(fits[3].coef, alone.coef)
    assert fits[0].loglik == jo.fit(MODEL, surveys.of(0)).loglik
    assert fits.status["problems"].str.contains("undetected").tolist() == [
        False,
        False,
        True,
        False,
        False,
    ]
    assert len(fits.table()) == 15


def test_laplace_agrees_with_nuts_and_both_beat_separate_fits(tmp_path):
    frame, truth = birds()
    surveys = long(frame, species="species")
    fast = jo.fit(jo.Community(MODEL), surveys)
    exact = jo.sample(jo.Community(MODEL), surveys, chains=2, draws=500)
    assert fast.problems == [] and exact.coef["r_hat"].max() < 1.02
    for table in ("coef", "sd"):
        assert np.all(
            np.abs(getattr(fast, table)["estimate"] - getattr(exact, table)["estimate"])
            < getattr(exact, table)["se"]
        )
    assert np.all(np.abs(exact.coef["estimate"] - truth.mean(0)) < 2.5 * exact.coef["se"])

    rare = frame.groupby("species")["y"].sum().between(1, 12).to_numpy()

    def error(fits):
        estimates = np.array([each.coef["estimate"] for each in fits.values()])
        return np.mean((expit(estimates) - expit(truth))[rare] ** 2)

    assert max(error(fast), error(exact)) < 0.5 * error(jo.fit_species(MODEL, surveys))
    richness = exact.richness(draws=100)
    known = frame.query("visit == 1").groupby("site")["z"].sum().to_numpy()
    assert np.mean((richness["lower"] <= known) & (known <= richness["upper"])) > 0.9
    assert richness["reported"].mean() < 0.9 * known.mean() and richness[
        "estimate"
    ].mean() == pytest.approx(known.mean(), rel=0.1)
    jo.save(exact, tmp_path / "community")
    assert str(jo.load(tmp_path / "community")[4]) == str(exact[4])


@pytest.mark.slow
def test_species_never_detected():
    frame = birds(80, 30, level=-2.5)[0]
    seen = frame[frame.groupby("species")["y"].transform("any")]
    community, surveys = jo.Community(MODEL, unseen=70), long(seen, species="species")
    with pytest.raises(jo.InputError, match="Use sample"):
        jo.fit(community, surveys)
    size = jo.sample(community, surveys, chains=2, draws=400).size()
    assert (
        seen["species"].nunique() < 70
        and seen["species"].nunique() < size["lower"] <= 80 <= size["upper"]
    )


def test_seasons_false_positives_and_fish():
    model = jo.Occupancy(jo.Dynamic(), jo.ConfirmedDetections())
    rng, means = np.random.default_rng(0), np.array([0, -1.5, -1, 0.5, -3, 0])
    drawn = [
        jo.simulate(
            model,
            jo.Surveys.planned(80, 3, 4),
            dict(zip(model.parameters, rng.normal(means, 0.4), strict=True)),
            seed=each,
        ).frame.assign(species=each)
        for each in range(12)
    ]
    fit = jo.fit(jo.Community(model), long(pd.concat(drawn), species="species"))
    assert (
        np.all(np.abs(fit.coef["estimate"] - means) < 3 * fit.coef["se"])
        and len(fit.richness(draws=20)) == 320
    )

    frame = fish(species=8)
    catches = catches_of(
        frame[(frame["species"] > 0) | (frame["sample"] % 2 == 0)].query(
            "count > 0 or species > 0"
        ),
        region="gear",
    )
    pooled = jo.fit(jo.Community(jo.NegativeBinomial("~ depth")), catches)
    assert pooled.coef["estimate"].tolist()[1:] == pytest.approx([-0.8, np.log(0.5)], abs=0.2)
    scores = jo.validate(jo.presence(pooled, catches), frame[frame["species"] > 0]).scores.iloc[0]
    assert scores["expected"] == pytest.approx(scores["present"], rel=0.25)


@pytest.mark.slow
def test_real_communities_converge():
    """The Swiss birds take NUTS ten minutes: `python -m benchmarks communities` samples those."""
    shared("data")
    posterior = jo.sample(*communities.hubbard_brook())
    assert "r_hat" not in {problem.kind for problem in posterior.problems}
    assert jo.fit(*communities.swiss_birds()).problems == []
