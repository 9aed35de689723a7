"""Posteriors and random intercepts, against grids, published values and calibration."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import jaxocc as jo
from jaxocc.inference.bayes.nuts import sampling_problems
from jaxocc.inference.bayes.prior import build_prior
from tests.support import grid, kinds, long, shared, simulated
from tests.test_fish import catches_of, community

STATIC = jo.Occupancy(jo.Static(), jo.Detection())
POINTS = (np.arange(400) + 0.5) / 400


def site_likelihoods(frame):
    """On a grid of psi and p, shaped (sites, psi, p)."""
    seen, visits = frame.groupby("site")["y"].sum().to_numpy()[:, None, None], frame["visit"].max()
    return POINTS[:, None] * POINTS**seen * (1 - POINTS) ** (visits - seen) + (
        1 - POINTS[:, None]
    ) * (seen == 0)


@pytest.fixture(scope="module")
def posterior():
    return jo.sample(STATIC, long(simulated(30, 1, 4)), seed=1, draws=2000)


def assert_matches_grid(posterior, prior):
    mass = site_likelihoods(posterior.surveys.frame).prod(0) * prior
    for name, margin in {"psi": mass.sum(1) / mass.sum(), "p": mass.sum(0) / mass.sum()}.items():
        row, mean = posterior.predict(name).iloc[0], margin @ POINTS
        assert row[["estimate", "se"]].tolist() == pytest.approx(
            [mean, np.sqrt(margin @ (POINTS - mean) ** 2)], abs=0.006
        )


def test_the_default_posterior_equals_a_grid_with_uniform_priors(posterior):
    assert_matches_grid(posterior, 1)
    assert posterior.problems == [] and list(posterior.coef) == [
        "estimate",
        "se",
        "lower",
        "upper",
        "ess",
        "r_hat",
    ]
    assert "uniform on (0, 1)" in str(posterior) and posterior.thetas.shape == (8000, 2)
    assert posterior.trend()["projected"].item() == pytest.approx(
        posterior.predict("psi")["estimate"][0]
    )


def test_a_users_priors(posterior):
    priors = {"psi": dist.Beta(2, 8), "p": {"Intercept": dist.Normal(1, 0.5)}}
    on_p = stats.norm.pdf(np.log(POINTS / (1 - POINTS)), 1, 0.5) / (POINTS * (1 - POINTS))
    assert_matches_grid(
        jo.sample(STATIC, posterior.surveys, priors=priors),
        np.outer(stats.beta.pdf(POINTS, 2, 8), on_p),
    )


def test_priors_depend_on_neither_units_nor_coding():
    frame = simulated()
    frame["metres"] = 1000 + 300 * frame["wind"]
    likelihoods = [
        jo.likelihood(jo.Occupancy(jo.Dynamic(), jo.Detection(p)), long(frame))
        for p in ("~ C(season) + wind + I(wind**2)", "~ 0 + metres + I(metres**2) + C(season)")
    ]
    first, second = (build_prior(each)[0] for each in likelihoods)
    for theta in np.random.default_rng(0).normal(size=(3, 9)):
        assert first.log_prob(theta) == pytest.approx(
            float(second.log_prob(likelihoods[1].nearest(likelihoods[0].values(theta))))
        )


def test_prior_and_posterior_predictive_checks(posterior):
    prior = jo.sample(STATIC, posterior.surveys, prior_only=True)
    assert stats.kstest(expit(prior.draws["p"]["Intercept"][::8]), "uniform").pvalue > 0.01
    checks = [
        jo.predictive_check(each, lambda surveys: surveys.y.mean(), 300)
        for each in (prior, posterior)
    ]
    assert (
        checks[0].simulated.mean() == pytest.approx(0.25, abs=0.04)
        and 0.3 < checks[1].p_value < 0.7
    )
    assert 0.05 < jo.goodness_of_fit(posterior, 100).p_value < 0.95


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_loo_and_waic_equal_exact_leave_one_out(posterior):
    likelihoods = site_likelihoods(posterior.surveys.frame)
    whole = likelihoods.prod(0)
    exact = np.log(whole.sum() / (whole / likelihoods).sum((1, 2)))
    np.testing.assert_allclose(jo.loo(posterior).sites["elpd"], exact, atol=0.02)
    assert jo.waic(posterior).elpd == pytest.approx(exact.sum(), abs=0.15)
    assert jo.compare({"one": posterior})["elpd"].item() == pytest.approx(jo.loo(posterior).elpd)
    arviz = pytest.importorskip("arviz")
    theirs = arviz.loo(posterior.to_arviz(), pointwise=True, reff=1)
    np.testing.assert_allclose(jo.loo(posterior).sites["pareto_k"], theirs.pareto_k, atol=0.02)


def test_a_posterior_can_be_saved(posterior, tmp_path):
    jo.save(posterior, tmp_path / "posterior")
    assert str(jo.load(tmp_path / "posterior")) == str(posterior)


def test_bad_chains_are_named():
    draws = np.random.default_rng(0).normal(size=(4, 500, 2))
    assert sampling_problems(draws, np.zeros((4, 500), bool), ["a", "b"]) == []
    draws[0, :, 1] += 2
    problems = sampling_problems(draws, np.eye(4, 500, dtype=bool), ["a", "b"])
    assert [each.kind for each in problems] == [
        "divergence",
        "r_hat",
        "ess",
    ] and "for b" in problems[1]


@pytest.mark.slow
def test_the_numpyro_model_can_be_built_on(posterior):
    program = jo.numpyro_model(STATIC, posterior.surveys)

    def extended():
        numpyro.sample("survey", dist.Binomial(20, jax.nn.sigmoid(program()["psi"][0])), obs=3)

    mcmc = numpyro.infer.MCMC(
        numpyro.infer.NUTS(extended), num_warmup=300, num_samples=3000, progress_bar=False
    )
    mcmc.run(jax.random.key(0))
    margin = site_likelihoods(posterior.surveys.frame).prod(0).sum(1) * stats.binom.pmf(
        3, 20, POINTS
    )
    assert expit(mcmc.get_samples()["psi"]).mean() == pytest.approx(
        margin @ POINTS / margin.sum(), abs=0.006
    )


def test_published_water_voles():
    by_season, frame = "~ 0 + C(season)", pd.read_csv(shared("reference/surveys/voles.csv"))
    posterior = jo.sample(
        jo.Occupancy(
            jo.Dynamic("~ 1", by_season, by_season), jo.FalsePositives(by_season, by_season)
        ),
        long(frame),
    )
    means = [0.346, 0.234, 0.274, 0.299, 0.198, 0.703, 0.898, 0.938, 0.038, 0.139, 0.347]
    spreads = np.array(
        [0.058, 0.063, 0.085, 0.089, 0.084, 0.060, 0.038, 0.033, 0.020, 0.032, 0.053]
    )
    chances = expit(posterior.draws)
    assert np.all(np.abs(chances.mean() - means) < 0.25 * spreads) and np.all(
        np.abs(chances.std() - spreads) < 0.25 * spreads
    )


@pytest.mark.slow
def test_fish_presence_from_a_posterior_with_catchability():
    blank = jo.Catches.from_long(
        community(species=1).drop(columns=["q", "count"]).assign(a=0, b=0, c=0),
        list("abc"),
        area="area",
    )
    model = jo.Removal(prior=jo.NegativeBinomial())
    catches = jo.simulate(model, blank, {"mean": 1.5, "k": -0.5, "q": -0.5}, seed=0)
    posterior = jo.sample(model, catches, draws=250)
    row, draws = np.flatnonzero(catches.count == 0)[0], posterior.draws.to_numpy().T
    chances = jo.presence_probability(
        catches.area[row] * np.exp(draws[0]), np.exp(draws[1]), 1 - expit(-draws[2]) ** 3
    )
    table = jo.presence(posterior, catches, draws=1000).table
    np.testing.assert_allclose(
        table.iloc[row, 3:].astype(float), [chances.mean(), *np.quantile(chances, [0.025, 0.975])]
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["false positives", "counts"])
def test_simulation_based_calibration(kind):
    rng, ranks = np.random.default_rng(0), []
    for seed in range(400):
        if kind == "counts":
            model = jo.NegativeBinomial()
            data = catches_of(community(samples=60, species=1))
            priors = {"mean": dist.Normal(2, 1), "k": dist.Normal(0, 1)}
            truth = rng.normal([2, 0])
        else:
            model = jo.Occupancy(jo.Static(), jo.FalsePositives())
            data = jo.Surveys.planned(60, 5)
            priors = None
            while rng.random() > expit(20 * np.diff((truth := rng.logistic(size=3))[:0:-1]).item()):
                pass
        drawn = jo.simulate(model, data, dict(zip(model.parameters, truth, strict=True)), seed=seed)
        draws = jo.sample(model, drawn, seed, chains=1, draws=392, priors=priors, warmup=300).draws
        ranks.append((draws[::8] < truth).sum().to_numpy() // 10)
    for column in np.transpose(ranks):
        assert stats.chisquare(np.bincount(column, minlength=5)).pvalue > 0.005


@pytest.fixture(scope="module")
def observers():
    frame, rng = grid(400, 1, 5), np.random.default_rng(0)
    effects = pd.Series(rng.normal(0, 1, 25))
    frame["observer"] = rng.integers(25, size=len(frame))
    return frame.assign(
        y=rng.random(len(frame)) < expit(effects[frame["observer"]].to_numpy())
    ), effects


def test_random_intercepts_against_exact_integration(observers, tmp_path):
    frame, effects = observers
    fit = jo.fit(jo.Occupancy(jo.Static(1.0), jo.Detection("~ (1 | observer)")), long(frame))
    pooled = jo.Surveys.from_long(frame[["observer", "y"]], site="observer")
    exact = jo.fit(jo.Occupancy(jo.Static(1.0), jo.Detection(), jo.LogitNormal()), pooled)
    assert fit.loglik == pytest.approx(exact.loglik, abs=0.1) and fit.n_params == 2
    np.testing.assert_allclose(
        fit.coef[["estimate", "se"]], exact.coef[["estimate", "se"]], atol=0.02
    )
    assert np.corrcoef(fit.random_effects()["estimate"], effects)[0, 1] > 0.9
    new = fit.predict("p", pd.DataFrame({"observer": [3, 99]}))["estimate"]
    np.testing.assert_allclose(
        new,
        expit(
            fit.coef["estimate"].iloc[0] + np.array([fit.random_effects()["estimate"].iloc[3], 0])
        ),
    )
    jo.save(fit, tmp_path / "fit")
    assert str(jo.load(tmp_path / "fit")) == str(fit)

    posterior = jo.sample(fit.model, fit.surveys, chains=2, draws=500)
    assert not kinds(posterior) & {("divergence", None), ("ess", None)}
    assert np.all(np.abs(posterior.coef["estimate"] - fit.coef["estimate"]) < 0.5 * fit.coef["se"])
