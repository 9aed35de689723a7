"""Figures. Each function draws on the axes it is given, or on new ones, and returns them.

An open marker is an estimate without limits: it lies on a boundary, or the data do not fix it.
"""

from jaxocc.plot.checks import calibration, fit_check, misfits, residuals, traces
from jaxocc.plot.curves import curve, effect, trend
from jaxocc.plot.forests import coefficients
from jaxocc.plot.maps import map
from jaxocc.plot.rankings import tornado, weights
from jaxocc.plot.species import richness
from jaxocc.plot.surveys import histories

__all__ = [
    "calibration",
    "coefficients",
    "curve",
    "effect",
    "fit_check",
    "histories",
    "map",
    "misfits",
    "residuals",
    "richness",
    "tornado",
    "traces",
    "trend",
    "weights",
]
