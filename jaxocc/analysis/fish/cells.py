"""What is known of each sample and species, and the probabilities that follow."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax import Array

from jaxocc.data.catches import over_passes
from jaxocc.kernels.compiling import program
from jaxocc.models.model import Predictors
from jaxocc.models.priors import Poisson

SIZES = (256, 8192)  # points are padded to one of these, so that little is compiled


class Cells(NamedTuple):
    """Arrays that broadcast together, with cells on the last axis."""

    predictors: Predictors
    catch: Any
    area: Any
    passes: Any
    q: Any  # in one pass
    s2: Any
    target: Any

    def take(self, cells: np.ndarray) -> Self:
        return jax.tree.map(lambda values: values[..., cells], self)

    def presence(self, prior: Poisson) -> np.ndarray:
        """P(present in the target area | catch)."""
        q = over_passes(self.q, self.passes)
        # The fish form the same groups in every pass, so equation 8 keeps its s2 q (1 - q).
        s2 = self.s2 * self.q * (1 - self.q) / np.maximum(q * (1 - q), 1e-300)
        target = None if np.all(self.target == self.area) else self.target
        arguments = self.predictors, self.catch, self.area, q, s2 if np.any(s2) else None, target
        return _in_chunks(lambda *chunk: _call(prior, "presence", *chunk), arguments)

    def log_prob(self, prior: Poisson) -> np.ndarray:
        """log P(catch), for independent capture."""
        arguments = self.predictors, self.catch, self.area, over_passes(self.q, self.passes)
        return _in_chunks(lambda *chunk: _call(prior, "log_prob", *chunk), arguments)

    def expected_catch(self, prior: Poisson) -> np.ndarray:
        arguments = self.predictors, self.area, over_passes(self.q, self.passes)
        return _in_chunks(lambda *chunk: _call(prior, "expected_catch", *chunk), arguments)


@program(0, 1)
def _call(prior: Poisson, method: str, *arguments: Any) -> Array:
    return getattr(prior, method)(*arguments)


def _in_chunks(function: Callable[..., Array], arguments: tuple) -> np.ndarray:
    leaves, tree = jax.tree.flatten(arguments)
    leaves = list(np.broadcast_arrays(*leaves))
    result = np.empty(leaves[0].shape)
    size = SIZES[result.size > 4 * SIZES[0]]
    for start in range(0, result.size, size):
        parts = [leaf.flat[start : start + size].astype(float) for leaf in leaves]
        chunk = function(*jax.tree.unflatten(tree, [np.resize(part, size) for part in parts]))
        result.flat[start : start + size] = np.asarray(chunk)[: len(parts[0])]
    return result
