"""Averaging over a standard normal."""

import numpy as np


def normal_nodes(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced nodes and their log weights.

    For the sharp functions that many visits make, these beat Gauss-Hermite nodes. The range grows
    with the count, to keep the errors from the tails and from the spacing in step.
    """
    nodes = np.linspace(-1, 1, count) * min(7.0, 1.15 * np.sqrt(count - 1))
    log_weights = -(nodes**2) / 2
    return nodes, log_weights - np.log(np.exp(log_weights).sum())
