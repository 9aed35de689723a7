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

from jaxocc.kernels.logs import LOG_ZERO, log_sum_exp, safe_log


def _filter(initial: Array, transition: Array, log_evidence: Array) -> tuple[Array, Array]:
    """log P(z_t, visits up to t): for the last season, and stacked for those before it."""

    def step(joint: Array, season: tuple[Array, Array]) -> tuple[Array, Array]:
        moves, evidence = season
        # Scale by the likeliest state that can reach each new state, so none is lost to underflow.
        scale = lax.stop_gradient(jnp.where(moves > 0, joint[:, None], LOG_ZERO).max(0))
        weight = jnp.exp(jnp.minimum(joint[:, None] - scale, 300))
        return scale + safe_log((moves * weight).sum(0)) + evidence, joint

    log_evidence = jnp.where(log_evidence < LOG_ZERO, LOG_ZERO, log_evidence)
    first = safe_log(jnp.asarray(initial, float)) + log_evidence[0]
    if len(log_evidence) == 1:
        return first, first[None][:0]
    batch = jnp.broadcast_shapes(first.shape, transition.shape[2:])
    return lax.scan(step, jnp.broadcast_to(first, batch), (transition, log_evidence[1:]))


def forward(initial: Array, transition: Array, log_evidence: Array) -> Array:
    """log P(all visits), summed over every path of states. Impossible data give about -1e30."""
    return log_sum_exp(_filter(initial, transition, log_evidence)[0])


def smooth(initial: Array, transition: Array, log_evidence: Array) -> Array:
    """P(z_t = s | all visits), shaped (T, S, ...): the gradient of `forward` in the evidence."""
    batch = jnp.broadcast_shapes(initial.shape, transition.shape[2:], log_evidence.shape[1:])
    log_evidence = jnp.broadcast_to(log_evidence, (len(log_evidence), *batch))
    return jax.grad(lambda evidence: forward(initial, transition, evidence).sum())(log_evidence)


def draw_states(key: Array, initial: Array, transition: Array, log_evidence: Array) -> Array:
    """One joint draw of the states given all visits, shaped (T, ...).

    With `log_evidence` all zero, this simulates the state process.
    """
    last, earlier = _filter(initial, transition, log_evidence)
    noise = jax.random.gumbel(key, (len(log_evidence), *last.shape))
    final = jnp.argmax(last + noise[-1], axis=0)
    if len(log_evidence) == 1:
        return final[None]

    def step(after: Array, season: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        joint, moves, gumbel = season
        into = (moves * jax.nn.one_hot(after, len(joint), axis=0)).sum(1)
        state = jnp.argmax(joint + safe_log(into) + gumbel, axis=0)
        return state, state

    _, states = lax.scan(step, final, (earlier, transition, noise[:-1]), reverse=True)
    return jnp.concatenate([states, final[None]])
