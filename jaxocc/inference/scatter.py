"""Plausible coefficients for a fit whose likelihood is far from normal."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxocc.inference.search import Climber
from jaxocc.kernels.compiling import program
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.sums import Blocks, loglik_value

PRIOR_SD = 2.0  # of each coordinate on the link scale, around typical values
STEPS, CHAINS = 300, 50


def scatter(
    likelihood: Likelihood,
    theta: np.ndarray,
    root: np.ndarray,
    count: int,
    seed: int,
) -> np.ndarray:
    """Draws from the likelihood times a weak prior, by short random walks from around the optimum."""
    climber, rng = Climber(likelihood), np.random.default_rng(seed)
    firm = np.linalg.pinv(root)
    covariance = np.linalg.inv(firm.T @ firm + np.eye(len(theta)) / PRIOR_SD**2)
    size, free = len(likelihood.pinned), likelihood.free
    steps = np.zeros((size, size))
    steps[np.ix_(free, free)] = np.linalg.cholesky(covariance) * 2 / np.sqrt(len(theta))
    start, centre = likelihood.slots(climber.released(theta)), likelihood.slots(climber.constant())
    noise = rng.normal(size=(STEPS, CHAINS, len(theta))) * rng.choice(
        [0.3, 1.0], (STEPS, CHAINS, 1)
    )
    moves = noise @ steps[:, free].T
    walks = _walk(
        likelihood.structure,
        likelihood.groups,
        start,
        centre,
        moves,
        -rng.exponential(size=(STEPS, CHAINS)),
    )
    kept = np.asarray(walks)[STEPS // 3 :, :, free].reshape(-1, len(theta))
    return kept[rng.choice(len(kept), count, replace=count > len(kept))]


@program(0)
def _walk(
    structure: Model, groups: Blocks, start: Array, centre: Array, moves: Array, thresholds: Array
) -> Array:
    def step(
        state: tuple[Array, Array], drawn: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (slots, height), (move, threshold) = state, drawn
        trial = slots + move
        reached = jax.vmap(lambda each: loglik_value(structure, each, groups))(trial)
        reached -= (((trial - centre) / PRIOR_SD) ** 2).sum(1) / 2
        accept = reached - height > threshold
        slots = jnp.where(accept[:, None], trial, slots)
        return (slots, jnp.where(accept, reached, height)), slots

    first = jnp.broadcast_to(start, moves.shape[1:]), jnp.full(moves.shape[1], -jnp.inf)
    return lax.scan(step, first, (moves, thresholds))[1]
