"""Checks for someone who writes an observation model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.errors import InputError
from jaxocc.kernels import log_prob_of_visits
from jaxocc.models.observations import Observation

DRAWS = 20_000
LIMITS = {"normalisation": 1e-4, "sampler": 2.2 / DRAWS**0.5, "gradient": 1e-5}


def check_observation(
    observation: Observation, states: tuple[int, ...] = (0, 1), **values: float
) -> pd.DataFrame:
    """Check an observation model in each state, at its starting values or the given ones.

    Its probabilities must sum to 1, its sampler must follow them (by the largest gap between the
    distribution functions), and its gradients must be finite and equal to finite differences.
    Returns the size of each error, or raises one that says which check failed.
    The response must be discrete or continuous, not a mixture such as a censored time.
    """
    defaults = {name: each.start for name, each in observation.parameters.items()}
    columns = {name: each.default for name, each in observation.columns.items()}
    for name in values.keys() - defaults.keys() - columns.keys():
        raise no_such("parameter", name, defaults | columns)
    point = defaults | columns | values
    table = pd.DataFrame(
        [_errors(observation, state, point) for state in states], pd.Index(states, name="state")
    )
    failures = [
        f"{check} in state {state} is off by {error:.2g}"
        for (state, check), error in table.stack().items()
        if not error < LIMITS[check]
    ]
    if failures:
        raise InputError(f"{type(observation).__name__} fails its checks: {'; '.join(failures)}.")
    return table


def _errors(observation: Observation, state: int, point: dict[str, float]) -> dict[str, float]:
    names = list(observation.parameters)
    centre = np.array([point[name] for name in names], float)

    def distribution(parameters: Any, shape: tuple[int, ...], state: Any = state) -> Any:
        values = point | dict(zip(names, parameters, strict=True))
        return observation.distribution(
            state, **{name: jnp.full(shape, each) for name, each in values.items()}
        )

    drawn = distribution(centre, (DRAWS,), jnp.full(DRAWS, state)).sample(jax.random.key(0))
    draws = np.sort(np.asarray(drawn["y"] if isinstance(drawn, dict) else drawn, float))
    if draws.shape != (DRAWS,):
        raise InputError("The sampler must give one value for each element of its parameters.")
    grid, widths, edges = _support(observation, draws)
    mass = (
        np.nan_to_num(np.exp(distribution(centre, grid.shape).log_prob(jnp.asarray(grid)))) * widths
    )
    gap = np.abs(np.searchsorted(draws, edges, "right") / DRAWS - mass.cumsum()).max()

    some = jnp.append(draws[:: DRAWS // 7], jnp.nan)  # with a visit that was not made
    loglik = jax.jit(
        lambda parameters: log_prob_of_visits(distribution(parameters, some.shape), some)
    )
    steps = np.diag(1e-6 * np.maximum(np.abs(centre), 0.01))
    differences = np.array(
        [(loglik(centre + step) - loglik(centre - step)) / (2 * step.sum()) for step in steps]
    )
    slip = np.abs(np.asarray(jax.grad(loglik)(centre)) - differences) / (1 + np.abs(differences))
    return {
        "normalisation": abs(mass.sum() - 1),
        "sampler": gap,
        "gradient": np.max(slip, initial=0),
    }


def _support(observation: Observation, draws: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray]:
    """Points that cover the responses, their weights, and the upper edge of each."""
    if observation.responses is not None:
        grid = np.sort(np.array(observation.responses, float))
    elif np.all(draws % 1 == 0):
        grid = np.arange(min(0, 3 * draws[0]), 3 * draws[-1] + 50)
    else:
        # Cells follow the draws' quantiles, and reach well past them, but not across 0 or 1.
        span, inner = draws[-1] - draws[0], draws[np.linspace(0, DRAWS - 1, 400).astype(int)]
        low = max(draws[0] - 2 * span, 0) if draws[0] > 0 else draws[0] - 2 * span
        high = 1 if low == 0 and draws[-1] < 1 else draws[-1] + 2 * span
        edges = np.interp(np.linspace(0, 401, 200_001), np.arange(402), np.r_[low, inner, high])
        return (edges[1:] + edges[:-1]) / 2, np.diff(edges), edges[1:]
    return grid, 1.0, grid
