"""The hidden Markov recursion behind every occupancy model.

With S states and T seasons, all functions take

    initial       (S, ...)            P(z_1 = s)
    transition    (T - 1, S, S, ...)  P(z_{t+1} = column | z_t = row)
    log_evidence  (T, S, ...)         log P(season t's visits | z_t = s)

where `...` is the same number of batch axes, such as sites, in all three. The recursion is
carried in logarithms, so it stays exact with transitions of 0 and thousands of visits.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxocc.kernels.logs import LOG_ZERO, log_sum_exp, reciprocal, safe_log


def _filter(initial: Array, transition: Array, log_evidence: Array) -> tuple[Array, Array]:
    """log P(last state, all visits), and the `ratios` that lead back from it.

    transition * ratios is P(z_t = row | z_{t+1} = column, visits up to t).
    """

    def floored(evidence: Array) -> Array:
        return jnp.where(evidence < LOG_ZERO, LOG_ZERO, evidence)

    def step(joint: Array, season: tuple[Array, Array]) -> tuple[Array, Array]:
        moves, evidence = season
        # Scale by the likeliest state that can reach each new state, so none is lost to underflow.
        scale = lax.stop_gradient(jnp.where(moves > 0, joint[:, None], LOG_ZERO).max(0))
        weight = jnp.exp(jnp.minimum(joint[:, None] - scale, 300))
        total = (moves * weight).sum(0)
        return scale + safe_log(total) + floored(evidence), weight * reciprocal(total)

    first = safe_log(initial) + floored(log_evidence[0])
    if len(log_evidence) == 1:
        return first, transition
    batch = jnp.broadcast_shapes(first.shape, transition.shape[2:])
    return lax.scan(step, jnp.broadcast_to(first, batch), (transition, log_evidence[1:]))


def _backward(last: Array, transition: Array, ratios: Array) -> Array:
    """The smoothed states, from what `_filter` returns."""

    def step(back: Array, states: Array) -> Array:
        t = len(ratios) - 1 - back
        return states.at[t].set((transition[t] * ratios[t] * states[t + 1]).sum(1))

    states = jnp.broadcast_to(jax.nn.softmax(last, axis=0), (len(ratios) + 1, *last.shape))
    return lax.fori_loop(0, len(ratios), step, states) if len(ratios) else states


@jax.custom_jvp
def _forward(initial: Array, transition: Array, log_evidence: Array) -> Array:
    return log_sum_exp(_filter(initial, transition, log_evidence)[0])


@_forward.defjvp
def _forward_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """The derivatives are the smoothed states and moves, which cost less than autodiff's."""
    (initial, transition, _), (d_initial, d_transition, d_evidence) = primals, tangents
    last, ratios = _filter(*primals)
    states = _backward(last, transition, ratios)
    change = (states[0] * reciprocal(initial) * d_initial).sum(0) + (states * d_evidence).sum(
        (0, 1)
    )
    if len(ratios):
        change += (ratios * states[1:, None] * d_transition).sum((0, 1, 2))
    return log_sum_exp(last), change


def forward(initial: ArrayLike, transition: ArrayLike, log_evidence: ArrayLike) -> Array:
    """log P(all visits), summed over every path of states. Impossible data give about -1e30."""
    return _forward(*(jnp.asarray(each, float) for each in (initial, transition, log_evidence)))


def smooth(initial: Array, transition: Array, log_evidence: Array) -> Array:
    """P(z_t = s | all visits), shaped (T, S, ...)."""
    last, ratios = _filter(initial, transition, log_evidence)
    return _backward(last, jnp.asarray(transition), ratios)


def draw_states(key: Array, initial: Array, transition: Array, log_evidence: Array) -> Array:
    """One joint draw of the states given all visits, shaped (T, ...).

    With `log_evidence` all zero, this simulates the state process.
    """
    last, ratios = _filter(initial, transition, log_evidence)
    noise = jax.random.gumbel(key, (len(log_evidence), *last.shape))
    final = jnp.argmax(last + noise[-1], axis=0)
    if len(log_evidence) == 1:
        return final[None]

    def step(after: Array, season: tuple[Array, Array]) -> tuple[Array, Array]:
        origins, gumbel = season
        chances = (origins * jax.nn.one_hot(after, len(last), axis=0)).sum(1)
        state = jnp.argmax(safe_log(chances) + gumbel, axis=0)
        return state, state

    _, states = lax.scan(step, final, (transition * ratios, noise[:-1]), reverse=True)
    return jnp.concatenate([states, final[None]])
