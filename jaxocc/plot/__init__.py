"""Figures. Each function draws on the axes it is given, or on new ones, and returns them."""

from jaxocc.plot.estimates import effect, trend
from jaxocc.plot.fish import calibration, richness

__all__ = ["calibration", "effect", "richness", "trend"]
