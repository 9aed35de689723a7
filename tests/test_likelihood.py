"""The likelihood and the states against sums over every path."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import jaxocc as jo
from tests.support import bernoulli, enumerate_site, grid, long, simulated

STATE = jo.Dynamic("~ x", "~ rain", "~ 1")


def detection(rows, z, beta):
    return bernoulli(rows["y"], z * expit(beta[0] + beta[1] * rows["wind"]))


def false_positives(rows, z, beta):
    chance = expit(beta[0] + beta[1] * rows["wind"]) if z else expit(beta[2]) * ~rows["expert"]
    return bernoulli(rows["y"], chance)


def confirmed(rows, z, beta):
    p, fp, b = expit(beta[0] + beta[1] * rows["wind"]), expit(beta[2]), expit(beta[3])
    chances = [1 - p, p * (1 - b), p * b] if z else [1 - fp, fp, 0]
    return np.select([rows["y"] == y for y in range(3)], chances)


OBSERVATIONS = {
    detection: jo.Detection("~ wind"),
    false_positives: jo.FalsePositives("~ wind", error_free="expert"),
    confirmed: jo.ConfirmedDetections("~ wind"),
}


def ragged(seed, responses, missing):
    frame, rng = grid(8, 4, 3, seed), np.random.default_rng(seed)
    frame["y"] = rng.choice(responses, len(frame)).astype(float)
    frame["expert"] = rng.random(len(frame)) < 0.3
    gone = (rng.random(len(frame)) < missing) | (frame["season"] == rng.integers(1, 6))
    frame.loc[gone & (frame["site"] > 0), "y"] = np.nan
    return frame[~(gone & (frame["visit"] > 1) & (frame["site"] > 0))]


@pytest.mark.parametrize("truth", OBSERVATIONS)
@given(seed=st.integers(0, 10**6), missing=st.sampled_from([0, 0.4, 0.8]))
def test_likelihood_equals_enumeration(truth, seed, missing):
    frame = ragged(seed, OBSERVATIONS[truth].responses, missing)
    shuffled = frame.sample(frac=1, random_state=seed)
    likelihood = jo.likelihood(jo.Occupancy(STATE, OBSERVATIONS[truth]), long(shuffled))
    beta = np.random.default_rng(seed).normal(size=len(likelihood.index))
    expected = 0
    for _, rows in frame.groupby("site"):
        rain = rows.groupby("season")["rain"].first().to_numpy()[:-1]
        rates = (
            expit(beta[0] + beta[1] * rows["x"].iloc[0]),
            expit(beta[2] + beta[3] * rain),
            expit(beta[4]),
        )
        expected += enumerate_site(rows, range(1, 5), *rates, lambda r, z: truth(r, z, beta[5:]))[0]
    assert likelihood(beta) == pytest.approx(expected, rel=1e-10)


def test_states_use_the_whole_history_and_gaps_take_a_transition():
    frame = ragged(5, (0, 0, 1), 0.3).replace({"season": {1: 2018, 2: 2019, 3: 2021, 4: 2022}})
    frame.loc[frame["site"] == 3, "y"] = np.nan
    fit = jo.fit(jo.Occupancy(jo.Dynamic(0.4, 0.1, 0.3), jo.FalsePositives(0.6, 0.1)), long(frame))
    sites = [
        enumerate_site(
            rows, range(2018, 2023), 0.4, 0.1, 0.3, lambda r, z: bernoulli(r["y"], [0.1, 0.6][z])
        )
        for _, rows in frame.groupby("site")
    ]
    assert fit.loglik == pytest.approx(sum(total for total, _ in sites))
    assert fit.n_sites == 7
    states = fit.states()
    assert states["season"].tolist() == [*range(2018, 2023)] * 8
    np.testing.assert_allclose(states["probability"], np.ravel([z for _, z in sites]), atol=1e-12)
    np.testing.assert_allclose(
        fit.draw_states(1500, seed=1).mean(0).ravel(), states["probability"], atol=0.05
    )


def test_likelihood_works_under_jit_vmap_grad_and_hessian():
    model = jo.Occupancy(STATE, jo.Detection("~ wind"))
    fit = jo.fit(model, long(simulated()))
    likelihood, beta = jo.likelihood(model, fit.surveys), fit.coef["estimate"].to_numpy()
    steps = 1e-5 * np.eye(7)
    batch = jax.jit(jax.vmap(likelihood))
    np.testing.assert_allclose(
        jax.grad(likelihood)(beta + 0.1),
        (batch(beta + 0.1 + steps) - batch(beta + 0.1 - steps)) / 2e-5,
        rtol=1e-6,
    )
    np.testing.assert_allclose(
        fit.covariance, np.linalg.inv(-jax.hessian(likelihood)(beta)), rtol=1e-4, atol=1e-7
    )


def test_exact_zeros_and_ones():
    frame = simulated()
    closed = jo.fit(
        jo.Occupancy(jo.Dynamic(gamma=0.0, epsilon=0), jo.FalsePositives(fp=0.0)), long(frame)
    )
    pooled = jo.fit(
        jo.Occupancy(jo.Static(), jo.Detection()),
        jo.Surveys.from_long(frame.drop(columns="season")),
    )
    assert closed.loglik == pytest.approx(pooled.loglik)
    np.testing.assert_allclose(closed.coef, pooled.coef, atol=1e-4)
    assert closed.predict("gamma")["estimate"].eq(0).all()

    everywhere = jo.fit(jo.Occupancy(jo.Dynamic(1.0, 0.0, 0.0), jo.Detection()), long(frame))
    assert everywhere.predict("p")["estimate"].iloc[0] == pytest.approx(frame["y"].mean(), abs=1e-6)
    with pytest.raises(jo.InputError, match=r"history of site \d+ is impossible"):
        jo.fit(jo.Occupancy(jo.Dynamic(), jo.Detection(p=1.0)), long(frame))


def test_recorders_with_thousands_of_visits_beside_sites_with_few():
    rng = np.random.default_rng(0)
    visits = np.r_[3000, 2500, np.full(60, 2)]
    frame = pd.DataFrame({"site": np.arange(62).repeat(2 * visits)})
    frame["season"] = np.concatenate([np.repeat([1, 2], count) for count in visits])
    frame["y"] = (rng.random(len(frame)) < 0.4) & ~((frame["site"] == 0) & (frame["season"] == 1))
    surveys = jo.Surveys.from_long(frame, season="season")
    likelihood = jo.likelihood(jo.Occupancy(jo.Dynamic(gamma=0.0), jo.Detection()), surveys)
    value, gradient = jax.value_and_grad(likelihood)(np.zeros(3))
    expected = sum(
        enumerate_site(rows, [1, 2], 0.5, 0, 0.5, lambda r, z: bernoulli(r["y"], z / 2))[0]
        for _, rows in frame.groupby("site")
    )
    assert value == pytest.approx(expected)
    assert np.isfinite(gradient).all()
    assert sum(group.y.size for group in likelihood.groups) < 3 * len(frame)


def test_a_users_observation_model_may_be_a_numpyro_distribution():
    @dataclass(frozen=True)
    class Calls(jo.Observation):
        rate: jo.Spec = jo.parameter("log", start=2)
        noise: jo.Spec = jo.parameter("log", start=0.2)
        rates = ("rate", "noise")

        def distribution(self, state, rate, noise):
            return dist.Poisson(jnp.where(state > 0, rate, noise))

    model = jo.Occupancy(jo.Static(), Calls())
    surveys = jo.simulate(
        model, jo.Surveys.planned(400, 3), {"psi": 0, "rate": 1, "noise": -1}, seed=1
    )
    surveys = surveys.with_response(np.where(np.arange(1200) % 7, surveys.y, np.nan))
    fit = jo.fit(model, surveys)
    assert np.all(np.abs(fit.coef["estimate"] - [0, 1, -1]) < 3 * fit.coef["se"])
    psi, rate, noise = fit.coef["estimate"]
    given_state = [
        np.nanprod(stats.poisson.pmf(surveys.y.reshape(-1, 3), np.exp(r)), 1) for r in (noise, rate)
    ]
    assert fit.loglik == pytest.approx(np.log(np.dot([expit(-psi), expit(psi)], given_state)).sum())
