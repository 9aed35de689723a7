"""Heterogeneity and every kind of information about false positives, against enumeration."""

from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit, logsumexp

import jaxocc as jo
from tests.support import bernoulli, enumerate_site, grid, kinds, long, simulated

STATE = jo.Dynamic(0.4, 0.2, 0.3)


def small(responses, seed=0):
    frame, rng = grid(6, 3, 3, seed), np.random.default_rng(seed)
    frame["y"] = rng.choice(responses, len(frame)).astype(float)
    return frame.assign(y=frame["y"].mask(rng.random(len(frame)) < 0.2))


def enumerated(frame, visit, effects=((1.0,),)):
    """The log-likelihood and P(occupied), where each effect is a weight and arguments of `visit`."""
    total, states = 0, []
    for _, rows in frame.groupby("site"):
        rows = {name: np.array(column) for name, column in rows.items()}
        parts = [
            enumerate_site(
                rows, [1, 2, 3], 0.4, 0.2, 0.3, lambda r, z, e=effect: visit(r, z, *e[1:])
            )
            for effect in effects
        ]
        joint = np.log([effect[0] for effect in effects]) + [part[0] for part in parts]
        total += logsumexp(joint)
        states.append(np.exp(joint - logsumexp(joint)) @ [part[1] for part in parts])
    return total, np.ravel(states)


def assert_enumeration(model, surveys, expected, tolerance=1e-9):
    fit = jo.fit(model, surveys)
    assert fit.loglik == pytest.approx(expected[0], abs=tolerance)
    np.testing.assert_allclose(fit.states()["probability"], expected[1], atol=tolerance)
    return fit


def binary(rows, z, u=0, v=0):
    return bernoulli(rows["y"], expit(logit(0.6) + u) if z else expit(logit(0.1) + v))


def normal(size, count=120):
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return list(zip(weights / weights.sum(), size * nodes, strict=True))


@pytest.mark.parametrize(
    ("heterogeneity", "effects"),
    [
        (jo.LogitNormal("p", 1.5), normal(1.5)),
        (jo.LogitNormal("fp", 1.2), [(w, 0, v) for w, v in normal(1.2)]),
        (
            jo.LogitNormal(("p", "fp"), 0.8, 0.5),
            [(w * x, u, v) for w, u in normal(0.8, 24) for x, v in normal(0.5, 16)],
        ),
        (
            jo.Mixture("p", 3, share2=0.7, shift2=1.0, share3=0.4, shift3=0.5),
            [(0.3, 0), (0.42, 1), (0.28, 1.5)],
        ),
        (
            jo.Mixture(("p", "fp"), share2=0.25, shift2=2.0, other2=-1.0),
            [(0.75, 0, 0), (0.25, 2, -1)],
        ),
        (
            [jo.LogitNormal("p", 1.0), jo.Mixture("fp", share2=0.1, shift2=2.0)],
            [(w * x, u, v) for w, u in normal(1.0, 60) for x, v in [(0.9, 0), (0.1, 2)]],
        ),
    ],
    ids=["p", "fp", "both", "three classes", "joint classes", "two families"],
)
def test_heterogeneity_equals_enumeration(heterogeneity, effects):
    frame = small((0, 0, 1))
    model = jo.Occupancy(STATE, jo.FalsePositives(0.6, 0.1), heterogeneity)
    fit = assert_enumeration(model, long(frame), enumerated(frame, binary, effects), 1e-6)
    if len(effects) == 3:
        np.testing.assert_allclose(
            fit.draw_states(1500, seed=0).mean(0).ravel(), fit.states()["probability"], atol=0.05
        )


def test_the_integral_refines_itself_for_long_histories():
    frame = grid(8, 1, 400)
    frame["y"] = np.random.default_rng(0).random(len(frame)) < expit(2 * frame["x"])
    fit = jo.fit(
        jo.Occupancy(jo.Static(1.0), jo.Detection(0.5), jo.LogitNormal("p", 2.0)), long(frame)
    )
    u, seen = np.linspace(-8, 8, 20001), frame.groupby("site")["y"].sum().to_numpy()[:, None]
    joint = (
        seen * np.log(expit(2 * u)) + (400 - seen) * np.log(expit(-2 * u)) + stats.norm.logpdf(u)
    )
    assert fit.loglik == pytest.approx(logsumexp(joint, 1, b=u[1] - u[0]).sum(), abs=1e-3)
    assert fit.model.heterogeneity.nodes > 49


def test_calling_index_equals_enumeration():
    frame = small((0, 0, 0, 1, 2, 3))
    shares = [[0.9, 0.1 * 0.86, 0.1 * 0.14, 0], [0.4, 0.6 * 0.3, 0.6 * 0.7 * 0.5, 0.6 * 0.7 * 0.5]]
    model = jo.Occupancy(STATE, jo.CallingIndex(0.6, 0.1, b2=0.7, b3=0.5, damping2=0.2))
    assert_enumeration(
        model, long(frame), enumerated(frame, lambda r, z: np.take(shares[z], r["y"].astype(int)))
    )


def test_checked_detections_equal_enumeration():
    frame = small((0, 0, 0, 1, 2, 3))
    shares = [[0.9, 0.07, 0, 0.03], [0.36, 0.64 * 0.7, 0.18, 0.012]]
    model = jo.Occupancy(STATE, jo.CheckedDetections(0.6, 0.1, 0.3))
    assert_enumeration(
        model, long(frame), enumerated(frame, lambda r, z: np.take(shares[z], r["y"].astype(int)))
    )


def test_scores_equal_enumeration():
    frame = small(np.linspace(-3, 4, 50))
    frame["heard"] = np.random.default_rng(1).choice([np.nan, np.nan, np.nan, 0, 1], len(frame))

    def density(rows, z):
        call = 0.3 * z * stats.norm.pdf(rows["y"], 2, 0.8) * (rows["heard"] != 0)
        return call + (1 - 0.3 * z) * stats.norm.pdf(rows["y"], -1, 1.2) * (rows["heard"] != 1)

    model = jo.Occupancy(STATE, jo.Scores(0.3, -1.0, 3.0, 1.2, 0.8, label="heard"))
    assert_enumeration(model, long(frame), enumerated(frame, density))


def test_known_states_and_trials_equal_enumeration():
    frame = small((0, 0, 1)).fillna({"y": 0})
    frame["truth"] = np.nan
    frame.loc[[0, 13, 30], "truth"] = [1, 0, 1]

    def visit(rows, z, u):
        return binary(rows, z, u) * (rows["truth"] != 1 - z)

    trials = pd.DataFrame({"y": [1, 0, 1, 0, 1], "state": [1, 1, 1, 0, 0], "clip": list("aabab")})
    weights, u = np.transpose(normal(1.0))
    p = expit(logit(0.6) + u)
    calibration = np.log(weights @ (p * (1 - p)) * (weights @ p) * 0.9 * 0.1)
    total, states = enumerated(frame, visit, normal(1.0))
    model = jo.Occupancy(
        STATE, jo.FalsePositives(0.6, 0.1), jo.LogitNormal("p", 1.0), known="truth"
    )
    fit = assert_enumeration(
        model, long(frame).with_trials(trials, group="clip"), (total + calibration, states), 1e-7
    )
    assert fit.n_sites == 6 and fit.identifiability.basis == "data"
    with pytest.raises(jo.InputError, match="different rows"):
        jo.compare([fit, jo.fit(model, long(frame))])


def test_impossible_responses_name_their_site():
    frame = small((0, 0, 1)).assign(truth=np.nan)
    frame.loc[28, ["y", "truth"]] = 2, 0
    with pytest.raises(jo.InputError, match="site 3 is impossible"):
        jo.fit(jo.Occupancy(jo.Dynamic(), jo.ConfirmedDetections(), known="truth"), long(frame))
    with pytest.raises(jo.InputError, match="has 4 at site 3"):
        jo.fit(jo.Occupancy(jo.Dynamic(), jo.CallingIndex()), long(frame.replace({"y": {2: 4}})))
    trials = pd.DataFrame({"y": [1, 2], "state": [1, 0]})
    with pytest.raises(jo.InputError, match="row 1 of the trials is impossible"):
        jo.fit(
            jo.Occupancy(jo.Dynamic(), jo.ConfirmedDetections()), long(frame).with_trials(trials)
        )


def test_abundance_raises_its_own_truncation():
    frame = grid(5, 1, 6)
    frame["y"] = np.random.default_rng(0).random(30) < 0.6
    fit = jo.fit(jo.Occupancy(jo.Abundance(90.0), jo.IndividualDetection(0.01)), long(frame))
    n, seen = np.arange(1000), frame.groupby("site")["y"].sum().to_numpy()[:, None]
    joint = stats.poisson.pmf(n, 90) * (1 - 0.99**n) ** seen * 0.99 ** (n * (6 - seen))
    assert fit.loglik == pytest.approx(np.log(joint.sum(1)).sum(), abs=1e-6)
    np.testing.assert_allclose(fit.states()["abundance"], joint @ n / joint.sum(1), rtol=1e-6)
    assert jo.simulate(fit, seed=0).frame["true_state"].min() > 50


def test_occupancy_by_season_is_the_same_model():
    surveys = long(simulated(300))
    usual = jo.fit(
        jo.Occupancy(jo.Dynamic("~ 1", "~ C(season)", "~ C(season)"), jo.Detection()), surveys
    )
    seasonal = jo.fit(
        jo.Occupancy(jo.SeasonalOccupancy("~ C(season)", "~ C(season)"), jo.Detection()), surveys
    )
    assert seasonal.loglik == pytest.approx(usual.loglik, abs=1e-5)
    pd.testing.assert_frame_equal(seasonal.trend(), usual.trend(), atol=1e-4)

    declining = jo.simulate(
        jo.Occupancy(jo.Dynamic(0.8, 0.0, 0.3), jo.Detection(0.9)), surveys, seed=0
    )
    usual, seasonal = jo.fit_many([usual.model, seasonal.model], declining)
    assert seasonal.loglik == pytest.approx(usual.loglik, abs=0.05)
    assert ("boundary", "gamma") in kinds(seasonal)


BOTH = {"psi": 0, "gamma": -1.5, "epsilon": -1.2, "p": 0.3, "fp": -3}


@pytest.mark.parametrize(
    ("observation", "heterogeneity", "truth"),
    [
        (
            jo.CallingIndex(),
            jo.LogitNormal("p"),
            BOTH | {"b2": 0.5, "b3": 0, "damping2": -1, "sigma": 0},
        ),
        (
            jo.CheckedDetections(),
            jo.Mixture("p"),
            BOTH | {"p": -1, "b": -1, "share2": 0, "shift2": 1},
        ),
        (jo.FalsePositives("~ wind"), None, BOTH | {"p": [0.3, -0.5]}),
        (
            jo.Scores(label="heard"),
            None,
            {
                "psi": 0,
                "gamma": -1.5,
                "epsilon": -1.2,
                "p": -1,
                "noise": 40,
                "gap": 3,
                "noise_sd": 2,
                "call_sd": 1.8,
            },
        ),
    ],
    ids=["calling index", "checked", "trials", "scores"],
)
def test_recovery_from_simulation(observation, heterogeneity, truth):
    frame = grid(600, 3, 4)
    frame["heard"] = np.where(frame.index % 30, np.nan, 0)
    model, surveys = jo.Occupancy(jo.Dynamic(), observation, heterogeneity), long(frame)
    if isinstance(observation, jo.FalsePositives):
        surveys = surveys.with_trials(grid(300, 1, 1).assign(state=np.arange(300) % 2))
    drawn = jo.simulate(model, surveys, truth, seed=1)
    fit = jo.fit(model, drawn)
    assert fit.problems == [] and fit.identifiability.basis == "data"
    assert np.all(
        np.abs(fit.coef["estimate"] - np.hstack(list(truth.values()))) < 3 * fit.coef["se"]
    )
    assert drawn.trials is None or 0.4 < drawn.trials.frame.query("state == 1")["y"].mean() < 0.7


def test_identifiability_says_what_it_rests_on():
    def judged(visits, observation, heterogeneity=None):
        return jo.fit(
            jo.Occupancy(jo.Static(), observation, heterogeneity),
            long(simulated(400, 1, visits, fp=0.08)),
        ).identifiability

    assumed = judged(6, jo.FalsePositives())
    assert (
        assumed.basis == "assumption"
        and "Without turnover" in assumed.reason
        and "trials" in assumed.advice
    )
    assert judged(2, jo.FalsePositives()).basis == "nothing"
    assert judged(6, jo.Detection()) is None


@pytest.mark.slow
def test_peepers_have_a_higher_optimum_in_which_the_states_are_muddled():
    frame = jo.datasets.massachusetts_peepers()
    model = jo.Occupancy(
        jo.Dynamic(), jo.ConfirmedDetections("~ day + I(day**2)"), jo.LogitNormal("p")
    )
    chosen, highest = (
        jo.fit(model, long(frame, "confirmed"), starts=starts) for starts in (None, 4)
    )
    assert kinds(chosen) == {("optima", None), ("boundary", "epsilon"), ("boundary", "fp")}
    assert f"{highest.loglik:.2f}" in chosen.problems[0] and highest.loglik > chosen.loglik + 3
    assert "no report is known to be false" in chosen.identifiability.reason

    psi, gamma, epsilon, *beta, fp, b, log_sigma = highest.coef["estimate"]
    weights, u = np.transpose(normal(np.exp(log_sigma)))
    moves, total = np.array([expit([-gamma, gamma]), expit([epsilon, -epsilon])]), 0
    for _, rows in frame.groupby("site"):
        y = rows["confirmed"].to_numpy()
        p = expit(np.polyval(beta[::-1], rows["day"].to_numpy()) + u[:, None])
        occupied = np.select([y == 0, y == 1], [1 - p, p * expit(-b)], p * expit(b))
        visits = np.stack(np.broadcast_arrays(np.take([expit(-fp), expit(fp), 0], y), occupied), 1)
        chances = expit([-psi, psi])
        for season in range(2001, 2008):
            chances = (chances * visits[..., rows["season"] == season].prod(-1)) @ moves
        total += np.log(weights @ chances.sum(1))
    assert highest.loglik == pytest.approx(total, abs=2e-3)
    silent = (
        highest.states()
        .groupby("site")["probability"]
        .mean()[frame.groupby("site")["confirmed"].max() == 0]
    )
    weak = (
        highest.states()
        .groupby("site")["probability"]
        .mean()[frame.groupby("site")["confirmed"].max() == 1]
    )
    assert silent.mean() > weak.mean()


@pytest.mark.parametrize(
    "observation",
    [
        jo.FalsePositives(),
        jo.CheckedDetections(),
        jo.CallingIndex(classes=4, certain=0),
        jo.Scores(),
        jo.IndividualDetection(),
    ],
    ids=lambda each: type(each).__name__,
)
def test_built_in_observations_keep_the_contract(observation):
    assert (jo.check_observation(observation) < 0.016).all(axis=None)


def test_the_contract_check_finds_mistakes():
    def written(distribution, responses=(0, 1)):
        body = {
            "__annotations__": {"p": jo.Spec},
            "p": jo.parameter(),
            "responses": responses,
            "distribution": distribution,
        }
        return dataclass(frozen=True)(type("Mine", (jo.Observation,), body))()

    class Lopsided(jo.Bernoulli):
        def sample(self, key):
            return jo.Bernoulli(self.probabilities[1] * 0.9).sample(key)

    with pytest.raises(jo.InputError, match=r"normalisation in state 1 is off by 0\.5"):
        jo.check_observation(written(lambda _, state, p: jo.Categorical(1 + 0 * p, state * p)))
    with pytest.raises(jo.InputError, match="sampler in state 1"):
        jo.check_observation(written(lambda _, state, p: Lopsided(state * p)))
    with pytest.raises(jo.InputError, match="gradient in state 0 is off by nan"):
        jo.check_observation(written(lambda _, state, p: jo.Bernoulli((state * p) ** 0.5)))
    jo.check_observation(written(lambda _, state, p: dist.Gamma(2 + state, p), None))


@dataclass(frozen=True)
class Counts(jo.Observation):
    calls: jo.Spec = jo.parameter("log", start=3.0)
    noise: jo.Spec = jo.parameter("log", start=0.3)

    def distribution(self, state, calls, noise):
        return dist.Poisson(jo.either(state, calls, noise))


def test_counts_are_not_mistaken_for_scores_or_probabilities():
    class Rated(Counts):
        rates = ("calls", "noise")

    surveys = jo.simulate(
        jo.Occupancy(jo.Static(0.4), Counts(3.0, 0.3)), long(grid(60, 1, 3)), seed=0
    )
    assert jo.fit(jo.Occupancy(jo.Static(), Counts()), surveys).identifiability is None
    for observation, message in [(Counts(), "allows false"), (Rated(), "calls to be a prob")]:
        with pytest.raises(jo.InputError, match=message):
            jo.phantom_check(jo.Occupancy(jo.Static(), observation), surveys)
