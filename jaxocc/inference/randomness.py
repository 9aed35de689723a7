"""Seeds."""

from numbers import Integral

import numpy as np

from jaxocc.errors import InputError


def seeds(seed: int | None, count: int) -> list[int]:
    """Independent seeds that follow from one; None gives fresh ones every time."""
    if not isinstance(count, Integral) or count < 0:
        raise InputError(
            "The number of replicates, draws or chains must be a whole number above 0."
        )
    return np.random.default_rng(seed).integers(2**62, size=count).tolist()
