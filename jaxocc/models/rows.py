"""Which rows of the data a set of models can use."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxocc.data.columns import show
from jaxocc.data.selection import Need, Selection
from jaxocc.data.surveys import TRIAL_STATE, Surveys
from jaxocc.errors import InputError
from jaxocc.models.model import Model


def select(
    models: list[Model],
    data: Any,
    keep_unsurveyed: bool = False,
    like: Selection | None = None,
    also: Sequence[Iterable[Need]] = ((), ()),
) -> Selection:
    """The rows that all of these models can use, sharing the work done for `like` if they can.

    `also` lists further columns that the visits, and the trials, must have.
    """
    for model in models:
        if not isinstance(model, Model):
            raise InputError(
                f"Expected a model such as Occupancy(...), but got {type(model).__name__}."
            )
    if len({model.view() for model in models}) > 1:
        raise InputError(
            "These models describe different responses, so they cannot be fitted together."
        )
    surveys = models[0].surveys(data)
    if len(surveys.species) > 1:
        raise InputError(
            f"The data hold {len(surveys.species)} species. Choose one, as in "
            f".of({show(surveys.species[0])}), or use fit_species."
        )
    for model in models:
        model.check(surveys)
    selection = _rows(models, surveys, also[0], like, keep_unsurveyed=keep_unsurveyed)
    selection.data = data
    if surveys.trials:
        needs: list[Need] = [*also[1], ("season", TRIAL_STATE)]
        selection.trials = _rows(models, surveys.trials, needs, like and like.trials, trials=True)
    return selection


def _rows(
    models: list[Model],
    surveys: Surveys,
    also: Iterable[Need],
    like: Selection | None,
    trials: bool = False,
    keep_unsurveyed: bool = False,
) -> Selection:
    covariates = [need for model in models for need in model.covariates(trials)]
    columns = [each for model in models for each in model.named_columns(trials)]
    needs = covariates + [(each.level, str(each.name)) for each in columns if not each.is_optional]
    needs += also
    unshared = {each.name for each in columns} - {name for _, name in covariates}
    informative = [str(each.name) for each in columns if each.is_optional and each.level != "visit"]
    breadth = max(model.breadth for model in models)
    selection = like and like.sibling(surveys, needs, unshared)
    selection = selection or Selection(surveys, needs, keep_unsurveyed, informative, breadth)
    selection.data = surveys
    return selection
