"""Data drawn from a model, by the same distributions that give its likelihood."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates
from jaxocc.inference.randomness import seeds
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select


def simulate(
    source: Model | Estimates,
    surveys: Any = None,
    coefficients: Mapping[str, Any] | pd.Series | None = None,
    *,
    seed: int | None = None,
) -> Any:
    """Simulate the responses of surveys, from a fit or from a model.

    Each visit that has a response gets a new one, and the column `true_state` holds the state
    behind it. A fit uses its own surveys unless given others. A model needs `surveys`, and
    link-scale `coefficients` for each parameter that has a formula, as a list or by term.

    >>> import jaxocc as jo
    >>> model = jo.Occupancy(jo.Static(psi=1.0), jo.Detection(p=1.0))
    >>> jo.simulate(model, jo.Surveys.planned(sites=2, visits=2)).y.tolist()
    [1.0, 1.0, 1.0, 1.0]
    """
    first, second = seeds(seed, 2)
    fitted = source if isinstance(source, Estimates) else None
    model = source.model if isinstance(source, Estimates) else source
    if surveys is not None:
        likelihood = planned_likelihood(model, surveys, fitted.likelihood if fitted else None)
    elif fitted:
        likelihood = fitted.likelihood
    else:
        raise InputError(
            "To simulate from a model, give surveys too, such as Surveys.planned(100, 4)."
        )
    if fitted and coefficients is None:
        theta = fitted.generating(1, first)[0]
    else:
        theta = likelihood.theta({} if coefficients is None else coefficients)
    return likelihood.draw(theta, second)


def planned_likelihood(model: Model, data: Any, like: Likelihood | None = None) -> Likelihood:
    """A model bound to the visits of some surveys, whatever was seen on them."""
    if isinstance(data, Surveys):
        data = replace(_blank(data), trials=data.trials and _blank(data.trials))
    selection = select([model], data)
    selection.warn(stacklevel=4)
    return Likelihood.bind(model, selection, like)


def _blank(surveys: Surveys) -> Surveys:
    return surveys.with_response(np.where(np.isnan(surveys.y), np.nan, 0))
