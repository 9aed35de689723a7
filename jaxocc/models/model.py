"""What inference needs from a model."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from jax import Array

from jaxocc.data.selection import Need, Selection
from jaxocc.data.surveys import Surveys
from jaxocc.data.syntax import parse
from jaxocc.errors import InputError, Problem
from jaxocc.models.component import Column, Parameter

if TYPE_CHECKING:
    from jaxocc.models.likelihood import Likelihood

Predictors = dict[str, Any]  # each parameter on its link scale

PROBE = "_probe"  # a column that is 1 when a model should approximate differently, as a check


class Identifiability(NamedTuple):
    """What separates a model's sources of error."""

    basis: str  # "data", "assumption" or "nothing"
    reason: str
    advice: str  # what extra data would help

    def __str__(self) -> str:
        return self.reason + (f" To do better, {self.advice}." if self.advice else "")


class Block(NamedTuple):
    """The data of some sites, which lie on the last axis."""

    design: dict[str, Array]  # for each parameter: (columns, cells)
    columns: dict[str, Array]
    y: Array  # (visits, seasons, sites), NaN where there was no visit
    weight: Array  # (sites,), 0 for padding


class Model(ABC):
    """A likelihood that is a sum over independent sites.

    The methods that take a `Block` are traced by JAX, on `structure()`. The rest run on the host,
    where each predictor is a column of its level's table.
    """

    @property
    @abstractmethod
    def parameters(self) -> dict[str, Parameter]: ...

    @property
    @abstractmethod
    def columns(self) -> dict[str, Column]: ...

    @abstractmethod
    def replace(self, **changes: Any) -> Self:
        """A copy with other formulas or fixed values."""

    @abstractmethod
    def structure(self) -> Self:
        """The model without its formulas. Equal structures share compiled programs."""

    @abstractmethod
    def site_loglik(self, predictors: Predictors, block: Block) -> Array:
        """The log-likelihood of each site."""

    @abstractmethod
    def draw(self, predictors: Predictors, block: Block, key: Array) -> dict[str, Array]:
        """Simulated responses under "y", and any hidden quantities, each shaped like `block.y`."""

    @abstractmethod
    def check(self, surveys: Surveys) -> None:
        """Raise if the model cannot describe these data."""

    @property
    def has_states(self) -> bool:
        return False

    def occupancy(self, predictors: Predictors, block: Block) -> dict[str, Array]:
        """P(occupied) by season and site: "projected" without the visits, "smoothed" with them."""
        raise InputError(f"{type(self).__name__} has no occupancy states.")

    def trajectory(self, predictors: Predictors, block: Block, key: Array) -> Array:
        """A joint draw of each site's states, given its visits."""
        raise InputError(f"{type(self).__name__} has no occupancy states.")

    def surveys(self, data: Any) -> Surveys:
        """The user's data as visits to sites."""
        if not isinstance(data, Surveys):
            raise InputError(
                f"Expected Surveys, but got {type(data).__name__}. "
                "Build them with Surveys.from_long or Surveys.from_wide."
            )
        return data

    def view(self) -> Any:
        """Equal for models that turn the same data into the same surveys."""
        return "surveys"

    def with_response(self, data: Any, y: np.ndarray, **hidden: np.ndarray) -> Any:
        """The user's data with other responses, one for each row of `surveys(data)`."""
        return data.with_response(y, **hidden)

    def typical(self, selection: Selection) -> dict[str, float]:
        """A likely value of each parameter, on its link scale."""
        return {name: float(each.link(each.start)) for name, each in self.parameters.items()}

    def is_multimodal(self) -> bool:
        """Whether even well-determined fits may be local optima."""
        return False

    def is_symmetric(self, selection: Selection) -> bool:
        """Whether only convention tells the hidden labels apart."""
        return False

    def ordered(self, selection: Selection) -> tuple[str, str] | None:
        """For a symmetric model, two parameters of which convention makes the first the larger."""
        return None

    def relabel(self, selection: Selection, predictors: Predictors) -> tuple[float, Predictors]:
        """For a symmetric model: how much likelihood to give up to avoid these labels, which is 0
        if they follow convention, and the same fit under the conventional ones."""
        return 0.0, predictors

    def is_orderly(self, predictors: Predictors) -> bool:
        """Whether the hidden states mean what they are named. Of two close optima, such a one wins."""
        return True

    def rival(self, selection: Selection) -> tuple["Model", Problem] | None:
        """A simpler model, and the problem to report if it fits about as well."""
        return None

    def problems(self, likelihood: "Likelihood", theta: np.ndarray) -> list[Problem]:
        """What is wrong with a fit, beyond what its curvature shows."""
        return []

    def identifiability(
        self, selection: Selection, problems: list[Problem]
    ) -> Identifiability | None:
        return None

    @property
    def breadth(self) -> int:
        """Roughly how many times more is summed for each site than in the simplest model."""
        return 1

    def finer(self) -> Self | None:
        """A more exact version, if the model approximates a sum or an integral and can do better."""
        return None

    def rougher(self) -> Self:
        """A cheaper version, good enough to search for an optimum."""
        return self

    def in_trials(self) -> set[str]:
        """The parameters and columns that also apply to trials of known state."""
        return set()

    def covariates(self, trials: bool = False) -> list[Need]:
        """The columns in the formulas, each with its level."""
        own = [
            each for name, each in self.parameters.items() if not trials or name in self.in_trials()
        ]
        return [
            (each.level, name)
            for each in own
            if each.formula
            for name in parse(each.formula).columns
        ]

    def named_columns(self, trials: bool = False) -> list[Column]:
        own = [
            each for name, each in self.columns.items() if not trials or name in self.in_trials()
        ]
        return [each for each in own if each.name]

    def natural(self, predictors: Predictors) -> dict[str, Array]:
        """Traced predictors on the scale of their parameters."""
        return {
            name: self.parameters[name].link.traced_inverse(predictor)
            for name, predictor in predictors.items()
        }

    def label(self) -> str:
        """A short name for tables, such as "psi(forest) p(.)"."""
        parts = []
        for name, described in self.parameters.items():
            if described.formula is None:
                parts.append(f"{name}={described.spec:g}")
            else:
                terms = described.formula.strip().removeprefix("~").strip()
                parts.append(f"{name}({'.' if terms == '1' else terms})")
        return " ".join(parts)
