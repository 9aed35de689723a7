"""numpyro's NUTS, compiled once and run with one thread for each chain."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.errors import InputError, Problem
from jaxocc.inference.progress import progress
from jaxocc.inference.randomness import seeds
from jaxocc.inference.running import side_by_side
from jaxocc.kernels.compiling import program
from jaxocc.kernels.devices import require_memory

SEGMENT = 50  # iterations between looks at the clock
MOST_R_HAT, LEAST_ESS = 1.01, 100  # the latter for each chain


class Plan(NamedTuple):
    warmup: int
    mass: str  # what warm-up learns besides the step size: "nothing", "diagonal" or "dense"
    acceptance: float


@program(0, 1, 2)
def _advance(
    density: Callable, structure: Any, plan: Plan, data: Any, state: Any, start: Array, seed: Array
) -> tuple[Any, tuple[Array, Array]]:
    from numpyro.infer.hmc import hmc
    from numpyro.infer.util import ParamInfo

    initialise, step = hmc(lambda z: -density(structure, data, z), algo="NUTS")
    # A start of hopeless energy is left at once, and saves compiling the gradient a second time.
    fresh = initialise(
        ParamInfo(start, jnp.full((), 1e300), jnp.zeros_like(start)),
        plan.warmup,
        step_size=0.5,
        adapt_mass_matrix=plan.mass != "nothing",
        dense_mass=plan.mass == "dense",
        target_accept_prob=plan.acceptance,
        trajectory_length=None,
        rng_key=jax.random.PRNGKey(seed),
    )
    if state is None:
        return fresh, (start, start)

    def iterate(state: Any, _: None) -> tuple[Any, tuple[Array, Array]]:
        state = step(state)
        return state, (state.z, state.diverging)

    state = jax.tree.map(lambda new, old: jnp.where(state.i == 0, new, old), fresh, state)
    return jax.lax.scan(iterate, state, length=SEGMENT)


def run_chains(
    density: Callable,
    structure: Any,
    data: Any,
    size: int,
    plan: Plan,
    chains: int,
    draws: int,
    seed: int,
    collective: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Draws of z, shaped (chains, draws, size), and which of them diverged.

    `density(structure, data, z)` should be roughly that of a standard normal.
    """
    if chains < 1 or draws < 4 or plan.warmup < 1:
        raise InputError("Sampling needs at least 1 chain, 4 draws and 1 warm-up iteration.")
    total, stop = plan.warmup + draws, threading.Event()
    require_memory(64 * chains * total * size, "Keeping and checking these draws")
    shapes = _advance.eval_shape(density, structure, plan, data, None, np.zeros(size), 0)[0]  # type: ignore[attr-defined]
    blank = jax.tree.map(lambda each: np.zeros(each.shape, each.dtype), shapes)

    def run(own_seed: int, place: Callable) -> list[np.ndarray]:
        own = place(jax.device_put(data))
        state, kept, start = blank, [], np.random.default_rng(own_seed).normal(size=size)
        for _ in range(0, total, SEGMENT):
            if stop.is_set():
                break
            state, segment = _advance(density, structure, plan, own, state, start, own_seed)
            kept.append(jax.device_get(segment))
            bar.update(SEGMENT)
        return [np.concatenate(parts)[plan.warmup : total] for parts in zip(*kept, strict=True)]

    with progress(chains * -(-total // SEGMENT) * SEGMENT, "Sampling") as bar:
        try:
            positions, diverged = zip(
                *side_by_side(run, seeds(seed, chains), collective), strict=True
            )
        finally:
            stop.set()  # an interrupt must not leave chains running
    return np.array(positions), np.array(diverged)


def mixing(draws: np.ndarray) -> dict[str, np.ndarray]:
    """The bulk effective sample size and split R-hat of (chains, draws, ...), from normalised ranks."""
    from numpyro.diagnostics import effective_sample_size, gelman_rubin
    from scipy.special import ndtri

    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, half : 2 * half]])

    def normalised(values: np.ndarray) -> np.ndarray:
        flat = values.reshape(len(values) * half, -1)
        ranks = flat.argsort(0).argsort(0)
        return ndtri((ranks + 0.625) / (len(flat) + 0.25)).reshape(values.shape)

    bulk, tails = normalised(halves), normalised(np.abs(halves - np.median(halves, (0, 1))))
    most = halves[..., 0].size * np.log10(halves[..., 0].size) if halves.size else 0
    ess = effective_sample_size(bulk)
    return {
        "ess": np.where((ess < 0) | (ess > most), most, ess),
        "r_hat": np.maximum(gelman_rubin(bulk), gelman_rubin(tails)),
    }


def sampling_problems(draws: np.ndarray, diverged: np.ndarray, names: list[str]) -> list[Problem]:
    measures, problems = mixing(draws), []
    if count := int(diverged.sum()):
        text = f"{count:,} of {diverged.size:,} transitions diverged, so part of the posterior may be missed."
        problems.append(Problem(text, "divergence"))
    worst, least = measures["r_hat"].argmax(), measures["ess"].argmin()
    if not (r_hat := measures["r_hat"][worst]) <= MOST_R_HAT:
        text = f"The chains disagree: R-hat is {r_hat:.3f} for {names[worst]}. Take more draws."
        problems.append(Problem(text, "r_hat"))
    if not (ess := measures["ess"][least]) >= LEAST_ESS * len(draws):
        text = f"The effective sample size is only {ess:.0f} for {names[least]}. Take more draws."
        problems.append(Problem(text, "ess"))
    return problems
