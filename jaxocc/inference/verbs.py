"""`fit`, for every kind of model."""

from typing import Any, overload

from jaxocc.inference.bayes.community import Community, CommunityFit, fit_community
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_all
from jaxocc.models.model import Model


@overload
def fit(model: Community, surveys: Any, *, seed: int = 0) -> CommunityFit: ...
@overload
def fit(model: Model, surveys: Any, *, starts: int | None = None, seed: int = 0) -> Fit: ...
def fit(model: Any, surveys: Any, *, starts: int | None = None, seed: int = 0) -> Any:
    """Maximise the likelihood of a model, or approximate the posterior of a `Community`.

    By default there are as many starts as the likelihood turns out to need. `starts` asks for a
    set number instead, and `seed` chooses the random ones. Look at the result's `problems`.
    """
    if isinstance(model, Community):
        return fit_community(model, surveys, seed)
    return fit_all([model], surveys, starts, seed)[0]
