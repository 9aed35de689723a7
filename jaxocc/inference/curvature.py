"""What the shape of the likelihood says about an optimum."""

from functools import cached_property

import numpy as np

from jaxocc.inference.optimiser import Outcome

FLAT = 1e-4  # less information than this is a standard error of over 100 on the link scale
NOISE = 1e-6  # a bound on the relative error of the measured information


class Optimum:
    """An outcome with its information split into firm directions and flat ones.

    The likelihood is flat toward a boundary and along a ridge of confounded terms.
    """

    passed_over: float | None = None  # a higher log-likelihood, at which the states were muddled

    def __init__(self, outcome: Outcome) -> None:
        self.theta, self.loglik, self.outcome = outcome.theta, outcome.loglik, outcome
        self.is_finite = bool(np.isfinite(outcome.information).all() and outcome.loglik > -1e20)
        information = outcome.information if self.is_finite else np.zeros_like(outcome.information)
        self.bends, self.axes = np.linalg.eigh(information)
        self.floors = np.maximum(FLAT, NOISE * np.abs(np.diag(information)) @ self.axes**2)
        self.slopes = np.nan_to_num(outcome.gradient) @ self.axes
        self.is_firm = self.bends > self.floors
        self.is_rising = self.bends < -self.floors

    @cached_property
    def root(self) -> np.ndarray:
        """A square root of the covariance of theta, given the flat directions."""
        return self.axes[:, self.is_firm] / np.sqrt(self.bends[self.is_firm])

    @cached_property
    def flat(self) -> np.ndarray:
        return self.axes[:, ~self.is_firm]

    @property
    def largest_error(self) -> float:
        """The largest standard error of any linear predictor, as a root mean square over its rows."""
        return float(np.maximum(self.bends, FLAT).min(initial=np.inf) ** -0.5)

    @property
    def gain(self) -> float:
        """How much higher the log-likelihood could be, judging by its slope and curvature."""
        return float(np.sum(self.slopes**2 / np.maximum(np.abs(self.bends), self.floors)) / 2)

    @property
    def is_converged(self) -> bool:
        return self.is_finite and self.gain < 1e-4 and not self.is_rising.any()

    @property
    def _is_doubtful(self) -> np.ndarray:
        """Curvature no larger than the remaining slope may vanish along with it."""
        return np.abs(self.bends) < 100 * np.abs(self.slopes).max(initial=0)

    @property
    def is_settled(self) -> bool:
        """Whether more climbing could change neither the estimates nor which directions are flat."""
        undecided = (self._is_doubtful & self.is_firm) | (
            np.abs(self.slopes) > 1e-7
        ) & ~self.is_firm
        return self.is_converged and self.gain < 1e-6 and not undecided.any()

    def newton_step(self) -> np.ndarray:
        sound = self.is_firm & ~self._is_doubtful
        return self.axes[:, sound] @ (self.slopes[sound] / self.bends[sound])

    def basis(self) -> np.ndarray:
        """Directions of one standard error each, in which L-BFGS starts out as Newton's method."""
        return self.axes / np.sqrt(np.maximum(np.abs(self.bends), self.floors / 100))
