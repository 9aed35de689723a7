import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from jaxocc.kernels import Bernoulli, draw_states, forward, log_prob_of_visits, smooth
from jaxocc.kernels.logs import LOG_ZERO, safe_log
from tests.support import enumerate_paths

jitted_forward, jitted_smooth = jax.jit(forward), jax.jit(smooth)


def chain(seed, states, seasons, spread=2.0, zeros=False):
    rng = np.random.default_rng(seed)
    transition = rng.dirichlet(np.ones(states), (seasons - 1, states))
    if zeros:
        transition = np.triu(transition) / np.triu(transition).sum(-1, keepdims=True)
    return (
        rng.dirichlet(np.ones(states)),
        transition,
        -spread * rng.exponential(size=(seasons, states)),
    )


@given(
    st.integers(0, 10**6),
    st.sampled_from([(2, 1), (2, 5), (4, 3)]),
    st.sampled_from([1, 3000]),
    st.booleans(),
)
def test_recursion_equals_enumeration(seed, size, spread, zeros):
    arrays = chain(seed, *size, spread, zeros)
    paths, joint = enumerate_paths(*arrays)
    weights = np.exp(joint - logsumexp(joint))
    expected = [[weights[path == state].sum() for state in range(size[0])] for path in paths.T]
    assert jitted_forward(*arrays) == pytest.approx(logsumexp(joint), rel=1e-13)
    np.testing.assert_allclose(jitted_smooth(*arrays), expected, atol=1e-11)


def test_vmap_equals_a_last_axis_of_sites():
    sites = [
        np.stack(parts, -1) for parts in zip(*(chain(seed, 3, 4) for seed in range(5)), strict=True)
    ]
    np.testing.assert_allclose(jax.vmap(forward, -1)(*sites), forward(*sites), rtol=1e-14)


def test_gradient_equals_finite_differences():
    arrays = chain(1, 3, 4)
    for place, gradient in enumerate(jax.grad(forward, (0, 1, 2))(*arrays)):
        step = 1e-6 * np.random.default_rng(place).normal(size=gradient.shape)
        moved = [
            [a + sign * step if i == place else a for i, a in enumerate(arrays)] for sign in (1, -1)
        ]
        difference = (jitted_forward(*moved[0]) - jitted_forward(*moved[1])) / 2
        assert np.sum(gradient * step) == pytest.approx(float(difference), rel=1e-6)


def test_a_state_far_behind_can_still_win():
    evidence = np.array([[0, -5000], [-np.inf, -1.0]])
    arrays = np.array([0.5, 0.5]), np.eye(2)[None], evidence
    assert forward(*arrays) == pytest.approx(np.log(0.5) - 5001)
    assert all(np.isfinite(part).all() for part in jax.grad(forward, (0, 1, 2))(*arrays))


def test_draws_are_joint():
    arrays = chain(3, 2, 3, zeros=True)
    paths, joint = enumerate_paths(*arrays)
    keys = jax.random.split(jax.random.key(0), 40_000)
    draws = np.asarray(jax.vmap(lambda key: draw_states(key, *arrays))(keys))
    shares = (draws[:, None] == paths).all(2).mean(0)
    np.testing.assert_allclose(shares, np.exp(joint - logsumexp(joint)), atol=0.008)
    assert not shares[np.isinf(joint)].any()


def test_thousands_of_visits_do_not_underflow():
    y = jnp.tile(jnp.array([1.0, 0.0, jnp.nan]), 3001)
    value, slope = jax.value_and_grad(lambda p: log_prob_of_visits(Bernoulli(p), y))(0.2)
    assert value == pytest.approx(3001 * np.log(0.2 * 0.8))
    assert slope == pytest.approx(3001 * (1 / 0.2 - 1 / 0.8))


def test_the_logarithm_is_exact_and_so_are_its_derivatives():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.exp(rng.uniform(-700, 700, 5000)), rng.uniform(0.5, 2, 5000), [1.0]])
    np.testing.assert_allclose(safe_log(x), np.log(x), rtol=1e-15)
    assert safe_log(0.0) == LOG_ZERO and np.isnan(safe_log(np.array([np.nan, np.inf]))).all()

    def looped(x):  # inside a loop, a second derivative sees the arithmetic itself
        return jax.lax.scan(lambda total, _: (safe_log(total), None), x, length=2)[0]

    for point in (1.4, 3.0, 1e9):
        expected = -(1 + np.log(point)) / (point * np.log(point)) ** 2
        np.testing.assert_allclose(jax.hessian(looped)(point), expected, rtol=1e-12)
