"""From catches and a prior to each species' probability of presence."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np

from jaxocc.analysis.fish.cells import Cells
from jaxocc.analysis.fish.result import Presence
from jaxocc.data.catches import Catches, cell_values, over_passes, refuse_cells
from jaxocc.data.columns import no_such, require, show
from jaxocc.errors import InputError
from jaxocc.inference.estimates import Estimates, checked_level
from jaxocc.inference.fit import Fit
from jaxocc.inference.randomness import seeds
from jaxocc.inference.refitting import refit_all, refit_run, without_sites
from jaxocc.inference.species import fit_species
from jaxocc.models.catchability import Removal
from jaxocc.models.links import LOG, LOGIT
from jaxocc.models.priors import Poisson, TwoPart, as_catches


def presence(
    prior: Any,
    catches: Catches,
    *,
    leave_one_out: bool | None = None,
    s2: Any = None,
    target_area: Any = None,
    catchability: Estimates | None = None,
    level: float = 0.95,
    draws: int = 500,
    seed: int = 0,
) -> Presence:
    """The probability that each species is in each sample, given its catch.

    `prior` is a count model, which is fitted to each species; or a mapping from species to models;
    or fits or posteriors of those; or one fit of `Removal` with a prior, which all species share.
    When it is fitted here, each probability comes from a refit without that sample, unless
    `leave_one_out=False`.

    `catchability` is a fit of `CatchTrials` or `Removal`, which then gives q and s2. Otherwise q
    comes from the catches, and `s2` (a number or a column) is 0: independent capture.
    `target_area` (a number or a column) is by default the area fished. The limits carry the
    uncertainty of both the prior and catchability, through `draws` sets of plausible values.
    """
    catches = as_catches(catches)
    if draws < 1:
        raise InputError(f"draws must be at least 1, but is {draws}.")
    if catchability is not None:
        if not (isinstance(catchability, Estimates) and "q" in catchability.model.parameters):
            raise InputError("catchability must be a fit of CatchTrials or Removal.")
        catches = catches.with_catchability(
            LOGIT.inverse(_Rows(catchability, catches, ["q"]).at()["q"])
        )
    fits, fitted_here = _fits(prior, catches)
    if catchability is not None and not fitted_here:
        fits = _under_catchability(fits, catches)
    structures = {_prior_of(fit.model) for fit in fits.values()}
    if len(structures) > 1:
        raise InputError("All species must have the same kind of prior; their formulas may differ.")
    structure = structures.pop()
    target = (
        catches.area if target_area is None else cell_values(catches.frame, target_area, "area")
    )
    if isinstance(structure, TwoPart):
        refuse_cells(
            catches.frame,
            target > catches.area,
            "has a target area larger than the area fished, about which TwoPart says nothing",
        )
    given_s2 = None if s2 is None else cell_values(catches.frame, s2, "s2")
    uncertain = (catches.count == 0) | (target < catches.area)

    *species_seeds, gear_seed = seeds(seed, len(fits) + 1)
    if isinstance(prior, Estimates):  # species that share a fit share its errors
        species_seeds = species_seeds[:1] * len(fits)
    members = []
    for (name, rows), own_seed in zip(catches.rows.items(), species_seeds, strict=True):
        own_s2 = None if given_s2 is None else given_s2[rows]
        members.append(
            _Species(fits[name], catches.of(name), catchability, own_s2, target[rows], own_seed)
        )
    if fitted_here if leave_one_out is None else leave_one_out:
        _leave_out(members, [uncertain[rows] for rows in catches.rows.values()])
    cells = jax.tree.map(lambda *parts: np.concatenate(parts), *(each.cells() for each in members))

    def plausible() -> np.ndarray:
        gear = catchability.plausible(draws, gear_seed) if catchability else None
        parts = [
            each.plausible(draws, gear).take(uncertain[rows]).presence(structure)
            for each, rows in zip(members, catches.rows.values(), strict=True)
        ]
        return np.concatenate(parts, axis=1)

    return Presence(catches, fits, structure, cells, uncertain, plausible, checked_level(level))


def _fits(prior: Any, catches: Catches) -> tuple[Mapping[Hashable, Estimates], bool]:
    if isinstance(prior, Estimates):
        if len(catches.species) > 1 and not isinstance(prior.model, Removal):
            raise InputError("One fit describes one species. Give the result of fit_species.")
        prior = dict.fromkeys(catches.species, prior)
    if not (
        isinstance(prior, Mapping) and all(isinstance(each, Estimates) for each in prior.values())
    ):
        for model in prior.values() if isinstance(prior, Mapping) else [prior]:
            _prior_of(model)
        return fit_species(prior, catches), True
    for species in catches.species.difference(list(prior)):
        raise no_such("fit for species", species, prior)
    return {species: prior[species] for species in catches.species}, False


def _under_catchability(
    fits: Mapping[Hashable, Estimates], catches: Catches
) -> Mapping[Hashable, Estimates]:
    """The fits, made again if they took these very catches to have another q."""

    def is_stale(species: Hashable, fit: Estimates) -> bool:
        old, new = fit.likelihood.selection.data, catches.of(species)
        is_same = "q" not in fit.model.parameters and np.array_equal(old.count, new.count)
        return is_same and not np.allclose(old.q, new.q)

    if not any(is_stale(*pair) for pair in fits.items()):
        return fits
    if not all(isinstance(fit, Fit) for fit in fits.values()):
        raise InputError(
            "These results rest on another q. Give the catches this one with with_catchability first."
        )
    return fit_species({species: fit.model for species, fit in fits.items()}, catches)


def _prior_of(given: Any) -> Poisson:
    model = given.prior if isinstance(given, Removal) else given
    if not isinstance(model, Poisson):
        raise InputError(
            "presence needs a model of abundance, such as NegativeBinomial('~ depth') or "
            f"Removal(prior=NegativeBinomial()), not {given!r:.60}."
        )
    return model.structure().replace(expand_to=None)


class _Rows:
    """Some of a fit's linear predictors, for the rows of some catches."""

    def __init__(self, fit: Estimates, catches: Catches, names: list[str]) -> None:
        self.fit, self.rows = fit, {}
        for name in names:
            predictor = fit.likelihood.predictors[name]
            require(catches.frame, predictor.design.columns)
            for column in predictor.design.columns:
                refuse_cells(
                    catches.frame, catches.frame[column].isna(), f"has no value for {show(column)}"
                )
            *self.rows[name], estimable = predictor.rows(catches.frame)
            refuse_cells(
                catches.frame, ~estimable, f"has covariates for which {name} cannot be estimated"
            )

    def at(self, theta: np.ndarray | None = None, by_row: bool = False) -> dict[str, np.ndarray]:
        """The predictors for one `theta`, for a stack of them, or with one for each row."""
        theta, parts = self.fit.theta if theta is None else theta, self.fit.likelihood.parts
        return {
            name: offset
            + (
                (theta[:, parts[name]].T * rows).sum(0)
                if by_row
                else theta[..., parts[name]] @ rows
            )
            for name, (rows, offset) in self.rows.items()
        }


class _Species:
    """One species' cells, at the estimates and at plausible values."""

    def __init__(
        self,
        fit: Estimates,
        catches: Catches,
        gear: Estimates | None,
        s2: Any,
        target: Any,
        seed: int,
    ) -> None:
        self.fit, self.catches, self.s2, self.target, self.seed = fit, catches, s2, target, seed
        self.own = _Rows(fit, catches, list(fit.model.parameters))
        self.gear = gear and _Rows(gear, catches, ["q", "s2"])
        self.thetas = np.tile(fit.theta, (len(catches.frame), 1))
        if "q" not in fit.model.parameters:
            catches.require_catchability()

    def cells(self, own: Any = None, gear: Any = None) -> Cells:
        own, catches = own or self.own.at(self.thetas, by_row=True), self.catches
        known = {"q": LOGIT(catches.q), "s2": LOG(np.zeros(len(catches.q)))}
        values = known | (gear or (self.gear.at() if self.gear else {})) | own
        q, s2 = LOGIT.inverse(values.pop("q")), LOG.inverse(values.pop("s2"))
        return Cells(
            values,
            catches.count,
            catches.area,
            catches.passes,
            q,
            s2 if self.s2 is None else self.s2,
            self.target,
        )

    def plausible(self, draws: int, gear_thetas: np.ndarray | None) -> Cells:
        catches, centre = self.catches, self.own.at(self.thetas, by_row=True)
        own = self.own.at(self.fit.plausible(draws, self.seed))
        if self.fit.is_regular:  # centre each sample's draws on its own refit
            own = {name: own[name] + centre[name] - whole for name, whole in self.own.at().items()}
        if self.gear:
            gear = self.gear.at(gear_thetas)
        else:
            error = catches.q_se / np.maximum(catches.q * (1 - catches.q), 1e-12)
            gear = {
                "q": LOGIT(catches.q)
                + error * np.random.default_rng([self.seed, 1]).normal(size=(draws, 1))
            }
        if "q" not in own and np.any(catches.q_se > 0) | bool(self.gear):
            # The catches fix q x mean, so a higher q would have given a lower fitted mean.
            change = np.log(
                over_passes(LOGIT.inverse(gear["q"]), catches.passes)
                / over_passes(catches.q, catches.passes)
            )
            rows = self.own.rows["mean"][0]
            own["mean"] = own["mean"] - change @ np.linalg.pinv(rows) @ rows
        return self.cells(own, gear)


def _leave_out(members: list[_Species], wanted: list[np.ndarray]) -> None:
    """Give each wanted cell the coefficients of a refit without its sample."""
    places = []
    for member, cells in zip(members, wanted, strict=True):
        fit, samples = member.fit, member.catches.frame["sample"]
        if not isinstance(fit, Fit):
            raise InputError(
                "leave_one_out refits by maximum likelihood, so it cannot use a posterior."
            )
        if len(fit.likelihood.selection.data.species) > 1:
            raise InputError("leave_one_out needs a fit for each species. Give the model itself.")
        sites = fit.likelihood.selection.sites.get_indexer(samples)
        if fit.likelihood.selection.y.any() and fit.n_params:
            run = refit_run(fit, 1e-13)
            places += [
                (member, run, row, sites[row]) for row in np.flatnonzero(cells & (sites >= 0))
            ]
    runs = (
        run._replace(likelihood=without_sites(run.likelihood, site)) for _, run, _, site in places
    )
    for (member, _, row, _), outcome in zip(
        places, refit_all(runs, len(places), "Leaving out"), strict=True
    ):
        member.thetas[row] = np.nan if outcome is None else outcome.theta
