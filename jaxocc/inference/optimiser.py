"""The compiled maximiser: optax's L-BFGS, then the curvature, from one gradient program.

Compiling costs a hundred times more than a typical fit. So the likelihood appears once in the
loop, and everything that differs between formulas, starts and constraints is an argument.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.sums import Blocks, loglik_and_gradient

LONGEST_STEP = 2.0  # on the link scale; longer ones land on plateaus where gradients vanish
GROWTH = 0.25  # or this share of the coefficients' size, so that those on their way to infinity get there
PROBE = 1e-7  # the step over which gradients are differenced for the curvature
MOST_TRIALS = 20  # in one line search


class Run(NamedTuple):
    """A climb from `start` within the span of `basis`, whose columns are about one standard error."""

    likelihood: Likelihood
    start: np.ndarray
    basis: np.ndarray
    tolerance: float = 1e-8  # stop when the log-likelihood promises to rise by less than this
    curvature: bool = False
    budget: int = 1000  # evaluations


class Outcome(NamedTuple):
    theta: np.ndarray
    loglik: float
    gradient: np.ndarray
    information: np.ndarray  # minus the Hessian; empty unless the run asked for it
    evaluations: int


class _Climb(NamedTuple):
    position: Array
    loss: Array
    gradient: Array  # of the loss, in slots
    direction: Array
    slope: Array
    bracket: Array  # step lengths: known too short, next to try, known too long
    trials: Array
    memory: Any
    evaluations: Array
    climbing: Array
    probed: Array
    differences: Array


def climb(structure: Model, groups: Blocks, request: Array) -> Array:
    """From what `request_of` packs to what `outcome_of` unpacks: each array that crosses between
    Python and a device costs as much as several evaluations of a small likelihood."""
    (origin, centre, precision, probes), basis = request[:4, :-3], request[4:, :-3]
    tolerance, budget, n_probes = request[0, -3:]
    lbfgs = optax.scale_by_lbfgs()

    def turn(state: _Climb, position: Array, loss: Array, gradient: Array) -> _Climb:
        """Accept a point, and ask optax for the next direction."""
        pull, memory = gradient @ basis, state.memory
        # A step along which the loss is not convex must not enter the memory.
        convex = (position - memory.params) @ (pull - memory.updates) > 0
        memory = memory._replace(
            params=jnp.where(convex, memory.params, position),
            updates=jnp.where(convex, memory.updates, pull),
        )
        descent, memory = lbfgs.update(pull, memory, position)
        slope = -descent @ pull
        size = jnp.linalg.norm(jnp.where(basis.any(1), origin + basis @ position, 0))
        longest = jnp.maximum(LONGEST_STEP, GROWTH * size) / jnp.linalg.norm(basis @ descent)
        return state._replace(
            position=position,
            loss=loss,
            gradient=gradient,
            direction=-descent,
            slope=slope,
            bracket=jnp.stack([0, jnp.minimum(1, longest), longest]),
            trials=jnp.zeros_like(state.trials),
            memory=memory,
            climbing=-slope > tolerance,
        )

    def step(state: _Climb) -> _Climb:
        short, length, long = state.bracket
        position = state.position + jnp.where(state.climbing, length, 0) * state.direction
        probe = PROBE * ((jnp.arange(len(origin)) == probes[state.probed]) & ~state.climbing)
        slots = origin + basis @ position + probe
        loglik, score = loglik_and_gradient(structure, slots, groups)
        pull = precision * (slots - centre)
        loss, gradient = pull @ (slots - centre) / 2 - loglik, pull - score

        # The weak Wolfe conditions, allowing for rounding error in the loss.
        slope = gradient @ basis @ state.direction
        allowed = state.loss + 1e-4 * length * state.slope + 1e-14 * jnp.abs(state.loss)
        lower = (loss <= allowed) & jnp.isfinite(slope)
        steep = (slope < 0.9 * state.slope) & (length < 0.9 * long) & (state.trials < 8)
        accept = state.climbing & ((lower & ~steep) | (state.evaluations == 0))
        parabola = -state.slope * length**2 / (2 * (loss - state.loss - state.slope * length))
        shorter = jnp.where(parabola > 0.1 * length, parabola, 0.1 * length)
        bracket = jnp.where(
            lower,
            jnp.stack([length, jnp.minimum(4 * length, (length + long) / 2), long]),
            jnp.stack([short, jnp.where(short > 0, (short + length) / 2, shorter), length]),
        )
        retry = state._replace(
            bracket=bracket,
            trials=state.trials + 1,
            climbing=state.climbing & (state.trials < MOST_TRIALS),
            probed=state.probed + ~state.climbing,
            differences=state.differences.at[state.probed].set(gradient),
        )
        state = lax.cond(accept, turn, lambda same, *_: same, retry, position, loss, gradient)
        evaluations = state.evaluations + 1
        return state._replace(
            evaluations=evaluations, climbing=state.climbing & (evaluations < budget)
        )

    zeros, count = jnp.zeros_like(origin), jnp.zeros((), int)
    start = _Climb(
        zeros, zeros[0], zeros, zeros, zeros[0], jnp.zeros(3), count,
        lbfgs.init(zeros), count, jnp.array(True), count, jnp.zeros_like(basis),
    )  # fmt: skip
    end = lax.while_loop(lambda state: state.climbing | (state.probed < n_probes), step, start)
    rows = jnp.vstack([origin + basis @ end.position, -end.gradient, end.differences])
    return jnp.append(rows, jnp.stack([-end.loss, end.evaluations]))


def request_of(run: Run) -> np.ndarray:
    likelihood = run.likelihood
    free, size = likelihood.free, len(likelihood.pinned)
    request = np.zeros((size + 4, size + 3))
    request[0] = *likelihood.slots(run.start), run.tolerance, run.budget, run.curvature * len(free)
    if likelihood.penalty is not None:
        request[1:3, free] = likelihood.penalty
    request[3, : len(free)] = free
    request[4 + free, : run.basis.shape[1]] = run.basis
    return request


def optimum_in(reply: Any, size: int, free: Any, curvature: bool) -> tuple[Any, Any, Any]:
    """theta, its gradient and its information, from a reply of `size` slots that may be traced."""
    rows = reply[:-2].reshape(-1, size)[: 2 + curvature * len(free)]
    rows = rows.take(free, 1)  # contiguous, as a loaded fit's are, so that both round alike
    information = (rows[2:] + rows[1]) / PROBE if curvature else np.zeros((0, 0))
    return rows[0], rows[1], (information + information.T) / 2


def outcome_of(run: Run, reply: np.ndarray) -> Outcome:
    size, free = len(run.likelihood.pinned), run.likelihood.free
    theta, gradient, information = optimum_in(reply, size, free, run.curvature)
    return Outcome(theta, float(reply[-2]), gradient, information, int(reply[-1]))
