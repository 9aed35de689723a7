"""One model for many species, or many data sets."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from jaxocc.data.columns import no_such, show
from jaxocc.errors import InputError
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select


class SpeciesFits(Mapping[Hashable, Fit]):
    """A mapping from each species to its fit."""

    def __init__(self, fits: dict[Hashable, Fit]) -> None:
        self._fits = fits

    def __getitem__(self, species: Hashable) -> Fit:
        return self._fits[species]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fits)

    def __len__(self) -> int:
        return len(self._fits)

    @cached_property
    def status(self) -> pd.DataFrame:
        """One row for each species."""
        rows = [
            (
                int((fit.likelihood.selection.y != 0).sum()),
                fit.n_params,
                fit.loglik,
                fit.aic,
                fit.converged,
                fit.problem_tags,
            )
            for fit in self.values()
        ]
        columns = ["detections", "n_params", "loglik", "aic", "converged", "problems"]
        return pd.DataFrame(rows, pd.Index(self, name="species"), columns)

    @cached_property
    def coef(self) -> pd.DataFrame:
        """Every coefficient, by species, parameter and term."""
        return pd.concat({name: fit.coef for name, fit in self.items()}, names=["species"])

    def table(self) -> pd.DataFrame:
        """The coefficients as a tidy table, with each species' status."""
        return self.coef.reset_index().join(self.status[["converged", "problems"]], on="species")

    def __repr__(self) -> str:
        return repr(self.status)

    def _repr_html_(self) -> str:
        return self.status._repr_html_()


def fit_species(
    model: Model | Mapping[Any, Model], data: Any, *, starts: int | None = None, seed: int = 0
) -> SpeciesFits:
    """Fit a model to each species of surveys or catches, in one batch.

    `model` may map each species to a model of its own. Species with the same visits and covariates
    share their design matrices.
    """
    likelihoods = species_likelihoods(model, data)
    fits = fit_likelihoods(list(likelihoods.values()), starts, seed)
    return SpeciesFits(dict(zip(likelihoods, fits, strict=True)))


def species_likelihoods(
    model: Model | Mapping[Any, Model], data: Any
) -> dict[Hashable, Likelihood]:
    if not hasattr(data, "of") or data.species.hasnans:
        raise InputError("Expected Surveys or Catches built with a species column.")
    for species in data.species.difference(list(model)) if isinstance(model, Mapping) else ():
        raise no_such("model for species", species, model)  # type: ignore[arg-type]
    triples = (
        (
            f"Species {show(species)}",
            model[species] if isinstance(model, Mapping) else model,
            data.of(species),
        )
        for species in data.species
    )
    return dict(zip(data.species, _bind_each(triples), strict=True))


def fit_each(
    model: Model, datasets: Iterable[Any], *, starts: int | None = None, seed: int = 0
) -> list[Fit]:
    """Fit one model to each of many data sets, such as simulated replicates, in one batch."""
    triples = ((f"Data set {number}", model, data) for number, data in enumerate(datasets))
    return fit_likelihoods(_bind_each(triples), starts, seed)


def _bind_each(triples: Iterable[tuple[str, Model, Any]]) -> list[Likelihood]:
    likelihoods: list[Likelihood] = []
    for name, model, data in triples:
        try:
            selection = select(
                [model], data, like=likelihoods[-1].selection if likelihoods else None
            )
            likelihoods.append(Likelihood.bind(model, selection))
        except InputError as error:
            raise InputError(
                str(error) if str(error).startswith(name) else f"{name}: {error}"
            ) from None
    for lacking in [each.selection for each in likelihoods if each.selection.lacking][:1]:
        lacking.warn(stacklevel=5)
    return likelihoods
