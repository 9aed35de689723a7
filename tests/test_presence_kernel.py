import itertools

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxocc as jo
from tests.support import shared


def summed_log_odds(mean, k, q, s2):
    """Equation 6, term by term in extended precision."""
    spread = 1 + mean / k
    n = np.arange(
        1, int(mean + 15 * np.sqrt(mean * spread) + 60 * spread + 60), dtype=np.longdouble
    )
    prior = np.cumsum(np.log((1 + (n - 1) / k) * mean / (1 + np.longdouble(mean) / k) / n))
    terms = prior + np.log1p(-q) * n / (1 + s2 * q * (1 - q) * n)
    return float(terms.max() + np.log(np.exp(terms - terms.max()).sum()))


def test_reference_sums():
    table = pd.read_csv(shared("reference/presence_reference.csv"))
    arguments = [table[name] for name in ("mean", "k", "q", "s2")]
    np.testing.assert_allclose(
        jo.presence_probability(*arguments), table["p_present_given_zero"], rtol=1e-11
    )
    np.testing.assert_allclose(jo.presence_log_odds(*arguments), table["log_odds"], atol=1e-10)


def test_accuracy_and_gradients_up_to_the_poisson_limit():
    rng = np.random.default_rng(0)
    k = np.where(rng.random(400) < 0.15, np.inf, 10 ** rng.uniform(-2, 9, 400))
    mean = np.minimum(10 ** rng.uniform(-4, 4.5, 400), 500 * k)
    q, s2 = 1 / (1 + np.exp(rng.uniform(-7, 7, 400))), 10 ** rng.uniform(-6, 1, 400)
    # In half of the cases, a few fish and a missed school explain the zero about equally well.
    balance = (
        -np.log1p(-q) / (np.minimum(k, 1e12) * np.log1p(mean / np.minimum(k, 1e12))) - 1 / mean
    )
    s2[::2] = np.where(balance > 0, balance / (q * (1 - q)), s2)[::2]
    expected = [summed_log_odds(*case) for case in zip(mean, k, q, s2, strict=True)]
    np.testing.assert_allclose(jo.presence_log_odds(mean, k, q, s2), expected, atol=1e-9, rtol=0)
    gradients = jax.grad(lambda *a: jo.presence_probability(*a).sum(), (0, 1, 2, 3))(mean, k, q, s2)
    assert np.isfinite(gradients).all()


@pytest.mark.parametrize("k", [0.02, 3.0, 1e4, 1e9, 1e15, np.inf])
def test_closed_form(k):
    with mpmath.workdps(60):
        mean, q, size = mpmath.mpf(2.5), mpmath.mpf(0.3), mpmath.mpf(min(k, 1e30))
        expected = float(1 - ((size + mean * q) / (size + mean)) ** size)
    assert jo.presence_probability(2.5, k, 0.3) == pytest.approx(expected, rel=1e-13)
    assert jax.jit(jo.presence_probability)(2.5, k, 0.3, 0.0) == pytest.approx(expected, rel=1e-11)


def test_gradients_equal_differences_of_the_sum():
    point = np.array([40.0, 0.6, 0.2, 0.4])
    gradient = jax.grad(lambda x: jo.presence_log_odds(*x))(point)
    steps = np.diag(1e-5 * point)
    expected = [
        (summed_log_odds(*point + h) - summed_log_odds(*point - h)) / (2 * h.sum()) for h in steps
    ]
    np.testing.assert_allclose(gradient, expected, rtol=1e-7)


@pytest.mark.parametrize("s2", [0.0, 0.5])
def test_edges(s2):
    mean, q = np.array([0.0, 5.0, 5.0]), np.array([0.3, 1.0, 0.0])
    np.testing.assert_allclose(
        jo.presence_probability(mean, 2.0, q, s2), [0, 0, 1 - (2 / 7) ** 2], rtol=1e-11
    )
    assert np.isfinite(
        jax.grad(lambda *a: jo.presence_probability(a[0], 2.0, a[1], s2).sum(), (0, 1))(mean, q)
    ).all()


@pytest.mark.parametrize(
    ("name", "value"), [("mean", -1), ("mean", np.nan), ("k", 0), ("q", 1.2), ("s2", -0.1)]
)
def test_bad_arguments_never_give_a_number(name, value):
    arguments = {"mean": 3.0, "k": 1.0, "q": 0.2, "s2": 0.1} | {name: float(value)}
    with pytest.raises(jo.InputError, match=f"{name} must be"):
        jo.presence_probability(**arguments)
    assert np.isnan(jax.jit(jo.presence_probability)(*arguments.values()))


@given(st.lists(st.sampled_from([0.0, 1.0]) | st.floats(0, 1), min_size=5, max_size=5))
def test_richness_equals_enumeration(p):
    expected = np.zeros(6)
    for present in itertools.product([0, 1], repeat=5):
        expected[sum(present)] += np.prod(np.where(present, p, 1 - np.array(p)))
    np.testing.assert_allclose(jo.richness_distribution(p), expected, atol=1e-14)


def test_richness_of_the_catch_in_batches_and_under_grad():
    caught = jo.catch_probability(np.array([[3, 0], [1, 2]]), np.array([0.5, 1.0]))
    np.testing.assert_allclose(jo.richness_distribution(caught), [[0.125, 0.875, 0], [0, 0.5, 0.5]])
    slope = jax.grad(lambda p: jo.richness_distribution(p) @ np.arange(4))(
        np.array([0.0, 0.4, 1.0])
    )
    np.testing.assert_allclose(slope, 1)
