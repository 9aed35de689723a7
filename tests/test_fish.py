"""Count models, catchability and presence, against direct sums, outside values and simulation."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, optimize, stats
from scipy.special import expit

import jaxocc as jo
from jaxocc.inference.refitting import refit_all
from tests.support import kinds, shared

PRIOR = jo.NegativeBinomial("~ depth")
FISH = np.arange(4000)


def community(seed=0, samples=120, species=5, q=0.25):
    """Simulated catches, drawn here and not by the package."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        itertools.product(range(species), range(samples)), columns=["species", "sample"]
    )
    for name, values in {
        "depth": rng.normal(size=samples),
        "area": rng.uniform(0.5, 2, samples),
    }.items():
        frame[name] = np.tile(values, species)
    mean = frame["area"] * np.exp(0.5 + frame["species"] % 4 * 0.7 - 0.8 * frame["depth"])
    frame["present"] = rng.negative_binomial(0.5, 0.5 / (0.5 + mean))
    return frame.assign(count=rng.binomial(frame["present"], q), q=q, gear=frame["sample"] % 2)


def catches_of(frame, **options):
    return jo.Catches.from_long(frame, **{"area": "area", "catchability": "q"} | options)


def abundance(prior, mean):
    plain = (
        stats.poisson.pmf(FISH, mean)
        if not hasattr(prior, "k")
        else stats.nbinom.pmf(FISH, prior.k, prior.k / (prior.k + mean))
    )
    if isinstance(prior, jo.TwoPart):
        return np.r_[1 - prior.psi, prior.psi * plain[1:] / (1 - plain[0])]
    return plain if not hasattr(prior, "psi") else prior.psi * plain + (1 - prior.psi) * (FISH == 0)


FIXED = [
    jo.Poisson(3.0),
    jo.NegativeBinomial(3.0, 0.4),
    jo.ZeroInflated(3.0, 0.4, 0.6),
    jo.TwoPart(3.0, 0.4, 0.6),
]
TWO = pd.DataFrame({"sample": [1, 2], "species": "x", "count": [0, 2], "area": 2.0, "q": 0.3})


@pytest.mark.parametrize("prior", FIXED, ids=lambda prior: type(prior).__name__)
@pytest.mark.slow
def test_likelihood_presence_and_sampler_equal_direct_sums(prior):
    catches, mass = catches_of(TWO, passes=2), abundance(prior, 6)
    joint = mass * stats.binom.pmf([[0], [2]], FISH, 0.51)
    assert jo.fit(prior, catches).loglik == pytest.approx(np.log(joint.sum(1)).sum())
    for s2, target in itertools.product([0, 0.7], [2.0, 0.5]):
        joint[0] = mass * 0.7 ** (2 * FISH / (1 + FISH * s2 * 0.21))
        expected = 1 - joint @ (1 - target / 2) ** FISH / joint.sum(1)
        np.testing.assert_allclose(
            jo.presence(prior, catches, s2=s2, target_area=target).probability, expected, rtol=1e-9
        )

    many = pd.DataFrame({"sample": range(30_000), "species": "x", "count": 0})
    drawn = jo.simulate(prior, catches_of(many, area=2.0, catchability=0.3), seed=0)
    np.testing.assert_allclose(
        np.bincount(drawn.frame["true_state"].astype(int))[:8] / 30_000, mass[:8], atol=0.007
    )
    assert drawn.count.mean() == pytest.approx(0.3 * mass @ FISH, rel=0.04)


def test_a_target_larger_than_the_area_fished():
    one = pd.DataFrame({"sample": [1], "species": "x", "count": 0, "area": 421, "q": 0.21})
    chance = jo.presence(
        jo.NegativeBinomial(0.002, 0.239), catches_of(one), target_area=1000
    ).probability.item()
    fished = 0.239 + 0.002 * 0.21 * 421
    assert chance == pytest.approx(1 - (fished / (fished + 0.002 * (1000 - 0.21 * 421))) ** 0.239)
    prior = jo.ZeroInflated(0.002, 0.239, 0.6)
    expected = 1 - abundance(prior, 2)[0] / abundance(prior, 0.002 * 421 * 0.21)[0]
    assert jo.presence(
        prior, catches_of(one), target_area=1000
    ).probability.item() == pytest.approx(expected)
    with pytest.raises(jo.InputError, match="TwoPart says nothing"):
        jo.presence(FIXED[3], catches_of(one), target_area=1000)


def test_reference_negative_binomial_and_leave_one_out():
    case = json.loads(shared("reference/counts.json").read_text())["creek_chub"]
    catches = catches_of(pd.read_csv(shared("reference/surveys/creek_chub.csv")))
    result = jo.presence(
        jo.NegativeBinomial("~ temperature + width"), catches, leave_one_out=True, s2=0.0
    )
    fit, expected = result.fits["creek chub"], pd.Series(case["leave_one_out_presence"])
    assert fit.loglik == pytest.approx(case["loglik"], abs=1e-6)
    np.testing.assert_allclose(
        fit.coef["estimate"], [*case["estimate"], np.log(case["k"])], atol=1e-4
    )
    np.testing.assert_allclose(
        result.table.set_index("sample")["probability"][expected.index], expected, atol=1e-6, rtol=0
    )


def test_reference_removal():
    case = json.loads(shared("reference/counts.json").read_text())["ovenbird_removal"]
    frame = pd.read_csv(shared("data/ovenbird_removal.csv"))
    catches = jo.Catches.from_long(frame, [f"pass{n}" for n in (1, 2, 3, 4)], "site", None)
    fit = jo.fit(jo.Removal(prior=jo.Poisson("~ ufc + trba")), catches)
    theirs = np.array(
        [
            *case["estimate"],
            np.log(case["q"] / (1 - case["q"])),
        ]
    )
    assert float(fit.likelihood(theirs)) == pytest.approx(case["loglik"], abs=1e-6)

    # unmarked stops 0.003 short of the optimum on these raw units, so a second optimiser decides.
    def loss(scaled):
        beta, q = scaled[:3] / [1, 100, 100], expit(scaled[3])
        mean = np.exp(beta[0] + frame[["ufc", "trba"]].to_numpy() @ beta[1:])
        return -stats.poisson.logpmf(
            catches.by_pass, np.outer(mean, q * (1 - q) ** np.arange(4))
        ).sum()

    best = optimize.minimize(loss, theirs * [1, 100, 100, 1])
    assert fit.loglik == pytest.approx(-best.fun, abs=1e-6)
    np.testing.assert_allclose(fit.coef["estimate"] * [1, 100, 100, 1], best.x, atol=1e-3)
    assert np.all(np.abs(fit.coef["estimate"] - theirs) < 0.1 * fit.coef["se"])


def test_leaving_out_equals_fitting_without_the_sample():
    frame = community(species=1)
    zero = frame.index[frame["count"] == 0][3]
    without = jo.fit(PRIOR, catches_of(frame.drop(zero)))
    expected = jo.presence(without, catches_of(frame.loc[[zero]])).probability.item()
    assert jo.presence(PRIOR, catches_of(frame)).probability[zero] == pytest.approx(
        expected, abs=1e-6
    )
    assert (
        jo.presence(PRIOR, catches_of(frame), leave_one_out=False).probability[zero]
        < expected - 1e-5
    )


@pytest.mark.parametrize("prior", [jo.ZeroInflated("~ depth"), jo.TwoPart("~ depth")])
def test_recovery_from_simulation(prior):
    truth = {"mean": [3, -0.5], "k": [0.5], "psi": [0.4]}
    fit = jo.fit(
        prior, jo.simulate(prior, catches_of(community(samples=1500, species=1)), truth, seed=1)
    )
    assert fit.problems == []
    assert np.all(
        np.abs(fit.coef["estimate"] - np.concatenate(list(truth.values()))) < 3 * fit.coef["se"]
    )


def test_the_papers_fit_biases_k_and_cannot_be_compared():
    catches = catches_of(community(samples=1500, species=1))
    exact, paper = jo.fit(PRIOR, catches), jo.fit(PRIOR.replace(expand_to=1.0), catches)
    assert paper.predict("k")["estimate"][0] < 0.6 * 0.5 < exact.predict("k")["lower"][0] < 0.5
    with pytest.raises(jo.InputError, match="different"):
        jo.compare([exact, paper])


def test_species_caught_once_or_never_and_infinite_k():
    frame = community(species=4)
    frame["count"] *= frame["species"] == 3
    frame.loc[125, "count"] = 1
    frame.loc[frame["species"] == 2, ["count", "area"]] = np.c_[np.arange(120) % 3, np.ones(120)]
    result = jo.presence(PRIOR, catches_of(frame.assign(area=1.0)))
    never, once, even, usual = result.fits.values()
    assert ("undetected", None) in kinds(never) and ("sparse", None) in kinds(once)
    assert kinds(even) == {("boundary", "k")} and usual.problems == []
    table = (
        result.table[~result.table["caught"]].groupby("species")[["probability", "upper"]].median()
    )
    assert np.isfinite(result.table.iloc[:, 3:]).all(axis=None)
    assert table["probability"][0] < 1e-6 and 0.005 < table["upper"][0] < 0.1
    poisson = jo.presence(jo.Poisson("~ depth"), result.catches.of(2))
    np.testing.assert_allclose(result.probability[240:360], poisson.probability, atol=1e-6)


def test_limits_cover_the_true_probability_when_q_is_uncertain_too():
    covered = {0.0: [], 0.06: []}
    for seed in range(60):
        frame = community(seed, species=1)
        truth = jo.presence_probability(
            frame["area"] * np.exp(0.5 - 0.8 * frame["depth"]), 0.5, 0.25
        )
        frame["q"] = expit(np.log(1 / 3) + 0.32 * np.random.default_rng(seed + 99).normal())
        for se, results in covered.items():
            table = jo.presence(
                PRIOR, catches_of(frame, catchability_se=se), leave_one_out=False
            ).table
            results.append(
                ((table["lower"] < np.asarray(truth)) & (np.asarray(truth) < table["upper"]))[
                    ~table["caught"]
                ].mean()
            )
    assert np.mean(covered[0.0]) < 0.88 < 0.91 < np.mean(covered[0.06])


@pytest.mark.slow
def test_richness_is_unbiased_and_its_limits_cover():
    rows = []
    for seed in range(20):
        frame = community(seed, samples=121, species=16)
        rows.append(
            jo.validate(jo.presence(PRIOR, catches_of(frame)), frame).richness.loc["combined"]
        )
    means = pd.DataFrame(rows).mean()
    assert means["pct_known_in_full_90ci"] > 88
    assert means["model_richness_mean"] == pytest.approx(means["known_richness_mean"], rel=0.02)


@pytest.fixture(scope="module")
def result():
    return jo.presence(PRIOR, catches_of(community()))


def test_guilds_samples_and_further_passes(result):
    chance = result.table.pivot(index="sample", columns="species", values="probability")
    np.testing.assert_allclose(result.richness()["estimate"], chance.sum(axis=1))
    np.testing.assert_allclose(result.guild([0, 2])["probability"], chance[0] * chance[2])
    np.testing.assert_allclose(
        result.guild([0, 2], at_least=1)["probability"], 1 - (1 - chance[0]) * (1 - chance[2])
    )
    np.testing.assert_allclose(
        result.anywhere([3, 4])["probability"], 1 - (1 - chance.loc[[3, 4]]).prod()
    )
    assert result.anywhere(by="gear").shape == (10, 3)
    assert (result.catch_richness() @ np.arange(6)).mean() == pytest.approx(
        result.richness()["caught"].mean(), rel=0.03
    )
    cells = result.cells.take(result.catches.count == 0)
    mean, k = cells.area * np.exp(cells.predictors["mean"]), np.exp(cells.predictors["k"])
    expected = 1 - ((k + mean * 0.25) / (k + mean * (1 - 0.75**3))) ** k
    np.testing.assert_allclose(result.next_passes(2)["probability"], expected)


def test_continuity_corrected_limits():
    p = np.array([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.5])
    frame = pd.DataFrame(
        {"sample": 1, "species": range(16), "count": [0] * 9 + [1] * 7, "area": 1, "q": 0.5}
    )
    priors = {name: jo.Poisson(-2 * np.log1p(-p[min(name, 8)])) for name in range(16)}
    row = jo.presence(priors, catches_of(frame)).richness().iloc[0]
    np.testing.assert_allclose(row, [7, 9.3, 7, 11, 7.340, 11.442], atol=5e-4)


@pytest.mark.parametrize("s2", [0, 0.3])
def test_effort_is_the_least_that_is_enough(s2):
    def chance(passes=1, area=1.0):
        catches = catches_of(TWO[:1].assign(area=area), passes=int(passes))
        return jo.presence(FIXED[1], catches, s2=s2, target_area=1.0).probability.item()

    needed = {
        by: jo.effort(3.0, 0.4, 0.3, 0.1, by, s2=s2)["needed"].item()
        for by in ("passes", "samples", "area")
    }
    assert chance(needed["passes"]) < 0.1 < chance(needed["passes"] - 1)
    assert chance(area=needed["area"]) < 0.1 < chance(area=needed["area"] * 0.999)
    assert needed["samples"] == np.ceil(needed["area"])


def test_effort_says_when_none_can(result):
    answer = jo.effort(3.0, 0.4, 0.3, 0.05, area=1, target_area=4).iloc[0]
    assert np.isnan(answer["needed"]) and answer["verdict"].startswith("no number of passes can")
    assert jo.effort(50.0, 0.4, 0.3, 0.01, "area", s2=3)["verdict"][0].startswith("no effort up to")
    table = result.effort(0.3)
    assert (table["needed"] == 1).equals(table["probability"] < 0.3)


def test_validation(result):
    frame = community()
    validation = jo.validate(result, frame[frame["present"] > 0], by="gear")
    judged = frame["sample"].isin(frame.loc[frame["present"] > 0, "sample"])
    zero = (frame["count"] == 0) & judged
    there, chance = frame.loc[zero, "present"] > 0, result.probability[zero]
    assert validation.zero_catches.index.tolist() == [0, 1, "combined"]
    assert validation.zero_catches.loc["combined"].tolist() == pytest.approx(
        [
            zero.sum(),
            100 * (chance[there] >= 0.5).mean(),
            100 * (chance[~there] < 0.5).mean(),
            100 * ((chance >= 0.5) == there).mean(),
        ]
    )
    assert validation.scores.loc["combined", "brier"] == pytest.approx(
        np.mean((chance - there) ** 2)
    )
    assert validation.scores.loc["combined", "log_score"] == pytest.approx(
        -stats.bernoulli.logpmf(there, chance).mean()
    )
    bins = validation.calibration(4)
    assert ((bins["lower"] < bins["predicted"]) & (bins["predicted"] < bins["upper"])).sum() >= 3


def test_selection_by_deviance_and_runs_test():
    frame = community(samples=400, species=3)
    frame["noise"] = np.random.default_rng(5).normal(size=400)[frame["sample"]]
    fits = jo.select_by_deviance(
        jo.NegativeBinomial("~ depth * noise"), catches_of(frame), alpha=0.01
    )
    assert [fit.model.mean for fit in fits.values()] == ["~ depth"] * 3
    assert jo.runs_test(fits[2]).p_value > 0.05
    assert (
        jo.runs_test(
            jo.fit(jo.NegativeBinomial(), catches_of(frame).of(2)), order="present"
        ).p_value
        < 0.01
    )

    signs = np.array([1, 1, 1, 0, 0, 0, 0, 1, 0])
    small = pd.DataFrame(
        {"sample": range(9), "species": "x", "count": 9 * signs, "area": 1, "q": 0.5}
    )
    runs = [
        1 + np.count_nonzero(np.diff(np.isin(range(9), high)))
        for high in itertools.combinations(range(9), 4)
    ]
    assert jo.runs_test(jo.fit(jo.Poisson(), catches_of(small))) == pytest.approx(
        (4, np.mean(runs), 2 * np.mean(np.array(runs) <= 4))
    )


@pytest.mark.slow
def test_catch_trials():
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(
        {"known": rng.integers(0, 200, 600), "species": rng.choice(5, 600), "caught": 0}
    )
    model = jo.CatchTrials("~ species")
    trials = jo.simulate(model, trials, {"q": [-1.5, 0.2], "s2": np.log(0.4)}, seed=1)
    fit = jo.fit(model, trials)
    assert np.all(np.abs(fit.coef["estimate"] - [-1.5, 0.2, np.log(0.4)]) < 3 * fit.coef["se"])
    q, s2 = (fit.predict(name)["estimate"] for name in ("q", "s2"))
    expected = stats.betabinom.logpmf(
        trials["caught"], trials["known"], 1 / (s2 * (1 - q)), 1 / (s2 * q)
    ).sum()
    assert fit.loglik == pytest.approx(expected)

    frame = community(samples=40).drop(columns="q")
    fitted = jo.presence(PRIOR, catches_of(frame, catchability=None), catchability=fit, draws=100)
    frame["q"] = fit.predict("q", frame)["estimate"]
    given = jo.presence(PRIOR, catches_of(frame), s2=s2[0])
    np.testing.assert_allclose(fitted.table["probability"], given.probability, atol=1e-6)
    with pytest.raises(jo.InputError, match="more than the known"):
        jo.fit(model, trials.assign(known=1))


@pytest.mark.slow
def test_removal_with_varying_q():
    frame = community(samples=150, species=2).drop(columns=["q", "count"]).assign(a=0, b=0, c=0)
    blank = jo.Catches.from_long(frame, ["a", "b", "c"], area="area")
    joint = jo.Removal("~ species", "~ 1", jo.NegativeBinomial())
    drawn = jo.simulate(joint, blank, {"mean": 4, "k": 0, "q": [0, 0.5], "s2": -1.5}, seed=2)
    fit = jo.fit(joint.replace(prior=None), drawn)
    assert np.all(np.abs(fit.coef["estimate"] - [0, 0.5, -1.5]) < 3 * fit.coef["se"])

    def split(u, catch):
        shares = expit(u) * expit(-u) ** np.arange(3)
        return stats.multinomial.pmf(catch, catch.sum(), shares / shares.sum()) * stats.norm.pdf(
            u, 0, 0.5
        )

    few = jo.Catches.from_long(
        pd.DataFrame(drawn.by_pass[:4], columns=list("abc")).reset_index(),
        list("abc"),
        "index",
        None,
    )
    expected = sum(
        np.log(integrate.quad(split, -4, 4, args=(catch,))[0]) for catch in drawn.by_pass[:4]
    )
    assert jo.fit(jo.Removal(0.5, 0.25), few).loglik == pytest.approx(expected, abs=1e-6)
    assert np.isfinite(jo.presence(jo.Removal(prior=PRIOR), drawn).table["upper"]).all()


def test_one_removal_fit_serves_every_species():
    frame = community(samples=60, species=2).drop(columns=["q", "count"]).assign(a=0, b=0)
    joint = jo.Removal(prior=jo.NegativeBinomial("~ species"))
    blank = jo.Catches.from_long(frame, ["a", "b"], area="area")
    drawn = jo.simulate(joint, blank, {"mean": [1, 1], "k": -0.5, "q": 0}, seed=0)
    fit = jo.fit(joint, drawn)
    mean, k, q = (fit.predict(name, frame)["estimate"].to_numpy() for name in ("mean", "k", "q"))
    expected = jo.presence_probability(mean * drawn.area, k, 1 - (1 - q) ** 2)
    np.testing.assert_allclose(
        jo.presence(fit, drawn).table["probability"], np.where(drawn.count, 1, expected)
    )
    with pytest.raises(jo.InputError, match="a fit for each species"):
        jo.presence(fit, drawn, leave_one_out=True)


def test_a_failed_refit_blanks_only_its_own_sample(monkeypatch):
    def first_fails(*arguments):
        return [None, *refit_all(*arguments)[1:]]

    monkeypatch.setattr("jaxocc.analysis.fish.presence.refit_all", first_fails)
    frame = community(species=2)
    result, failed = jo.presence(PRIOR, catches_of(frame)), frame["count"].idxmin()
    assert "1 refits failed" in result.problems[-1]
    for table in (result.richness().drop(columns="caught"), result.guild([0, 1])):
        assert table.loc[failed].isna().all() and table.drop(failed).notna().all(axis=None)
    with pytest.warns(jo.DataWarning, match=f"left out: {failed}"):
        assert jo.validate(result, frame).richness["n_samples"].item() == 119


def test_validation_names_species_that_it_cannot_judge(result):
    with pytest.warns(jo.DataWarning, match="not in the sample's pool: 'chbu'"):
        jo.validate(result, community().replace({"species": {4: "chbu"}}))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda result: result.next_passes(-2), "passes must be at least 1"),
        (lambda result: result.guild([]), "at least one species"),
        (lambda result: result.anywhere([]), "samples is empty"),
        (lambda result: jo.presence(PRIOR, result.catches, draws=0), "draws must be"),
        (lambda result: jo.presence("~ depth", result.catches), "a model of abundance"),
        (lambda result: jo.presence(jo.Removal(), result.catches), "a model of abundance"),
        (lambda result: jo.presence(jo.Poisson(expand_to=0), result.catches), "expand_to must"),
        (lambda result: jo.validate(result, community(), threshold=50), "threshold must"),
        (lambda result: jo.plot.richness(result.richness_distribution()), "one sample's"),
    ],
)
def test_mistakes_get_plain_errors(result, mistake, message):
    with pytest.raises(jo.InputError, match=message):
        mistake(result)
