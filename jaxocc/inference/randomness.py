"""Seeds."""

import numpy as np


def seeds(seed: int | None, count: int) -> list[int]:
    """Independent seeds that follow from one; None gives fresh ones every time."""
    return np.random.default_rng(seed).integers(2**62, size=count).tolist()
