"""Figures of presence and richness."""

from typing import Any

import numpy as np

from jaxocc.errors import InputError
from jaxocc.plot.style import COLOURS, Axes, axes


def richness(distribution: Any, caught: int | None = None, *, ax: Axes | None = None) -> Axes:
    """One distribution from `richness_distribution`, and the number of species caught."""
    if np.ndim(distribution) != 1:
        raise InputError("Give one sample's distribution, as in richness_distribution().loc[name].")
    mass, ax = np.asarray(distribution), axes(ax)
    ax.bar(np.arange(len(mass)), mass, color=COLOURS[0])
    if caught is not None:
        ax.axvline(caught, color=COLOURS[1], linestyle="--", label="Species caught")
        ax.margins(y=0.2)
        ax.legend(frameon=False)
    ax.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    ax.set(xlabel="Number of species", ylabel="Probability")
    return ax


def calibration(validation: Any, bins: int = 10, *, ax: Axes | None = None) -> Axes:
    """How often a species was there, against its probability, for the zero catches of `validate`."""
    table, ax = validation.calibration(bins), axes(ax)
    reach = np.abs(table[["lower", "upper"]].to_numpy().T - table["observed"].to_numpy())
    top = min(1.0, 1.05 * table[["predicted", "upper"]].max(axis=None))
    ax.plot([0, top], [0, top], color="0.6", linestyle=":")
    ax.errorbar(table["predicted"], table["observed"], reach, fmt="o", color=COLOURS[0])
    ax.set(xlabel="Probability of presence after a zero catch", ylabel="Share really present")
    return ax
