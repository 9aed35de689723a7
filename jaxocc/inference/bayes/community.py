"""Many species at once, each borrowing strength from the others."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxocc.errors import InputError, Problem
from jaxocc.inference.bayes import pooling
from jaxocc.inference.bayes.nuts import Plan, mixing, run_chains, sampling_problems
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.inference.bayes.prior import EFFECT_SD, build_prior
from jaxocc.inference.estimates import checked_level
from jaxocc.inference.progress import progress
from jaxocc.inference.species import species_likelihoods
from jaxocc.kernels.compiling import program
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.links import LOGIT
from jaxocc.models.model import Model
from jaxocc.models.rows import select
from jaxocc.models.sums import is_collective
from jaxocc.summary import Report, Summary


@dataclass(frozen=True)
class Community:
    """Every species follows `model`, with coefficients drawn from normal distributions that they share.

    `fit` approximates the posterior in seconds, and `sample` draws from it. `unseen` allows for
    up to that many further species that were never detected; make it well above their likely number.
    That needs `sample`.
    """

    model: Model
    unseen: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model) or self.unseen not in range(10_001):
            raise InputError(
                "Community takes a model, and a number of unseen species from 0 to 10,000."
            )


@dataclass(frozen=True, eq=False, repr=False)
class CommunityFit(Report, Mapping[Hashable, Posterior]):
    """A mapping from each species to its posterior.

    `coef` has the community's mean coefficients, and `sd` their spread between species. `belongs`
    is shaped (draws, unseen species): whether each is in the community.
    """

    species: dict[Hashable, Posterior]
    coef: pd.DataFrame
    sd: pd.DataFrame
    problems: list[Problem]
    unseen: list[Posterior]
    belongs: np.ndarray

    def __getitem__(self, species: Hashable) -> Posterior:
        return self.species[species]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.species)

    def __len__(self) -> int:
        return len(self.species)

    def table(self) -> pd.DataFrame:
        """Every species' coefficients."""
        return pd.concat(
            {name: each.coef for name, each in self.items()}, names=["species"]
        ).reset_index()

    def size(self, level: float = 0.95) -> pd.Series:
        """The number of species in the community, with those that were never detected."""
        return _whole_numbers(len(self) + self.belongs.sum(1, keepdims=True), level).iloc[0]

    def richness(self, level: float = 0.95, draws: int = 200, seed: int = 0) -> pd.DataFrame:
        """The number of species at each site in each season, beside the number `reported`."""
        members, rng = [*self.values(), *self.unseen], np.random.default_rng(seed)
        if not members[0].model.has_states:
            raise InputError(
                "For fish, richness comes from presence(community, catches).richness()."
            )
        surveys, n_draws = members[0].surveys, len(members[0].thetas)
        shape = (len(surveys.sites), len(surveys.seasons))
        chosen = rng.choice(n_draws, min(draws, n_draws), replace=False)
        counts = np.zeros((len(chosen), *shape), np.int16)
        expected = np.zeros(shape)
        reported = np.zeros(shape, int)
        belongs = np.hstack([np.ones((n_draws, len(self)), bool), self.belongs])
        with progress(len(members), "Richness") as bar:
            for member, included in zip(members, belongs.T, strict=True):
                likelihood = member.on(None)
                sites = likelihood.selection.site_rows
                reported += (
                    np.bincount(member.surveys.cells, member.surveys.y > 0, np.prod(shape)).reshape(
                        shape
                    )
                    > 0
                )
                for place in np.flatnonzero(included[chosen]):
                    chance = likelihood.each_site(
                        "occupancy", "season", member.thetas[chosen[place]]
                    )["smoothed"].reshape(-1, shape[1])
                    expected[sites] += chance / len(chosen)
                    counts[place, sites] += rng.random(chance.shape) < chance
                bar.update()
        keys = pd.MultiIndex.from_product(
            [surveys.sites, surveys.seasons], names=["site", "season"]
        ).to_frame(index=False)
        table = _whole_numbers(counts.reshape(len(chosen), -1), level).assign(
            estimate=expected.ravel()
        )
        return keys.assign(reported=reported.ravel()).join(table)[expected.ravel() > 0]

    def summary(self) -> Summary:
        first = next(iter(self.values()))
        lines = [f"{len(self):,} species", first._headline()]
        if self.unseen:
            size = self.size()
            lines.append(
                "With those never detected: {estimate:.1f} species ({lower:.0f} to {upper:.0f})".format(
                    **size
                )
            )
        tables = {
            "Community means (link scale, 95% limits)": self.coef,
            "Standard deviations between species": self.sd,
        }
        return Summary(
            f"Community: {first.model.label()}",
            lines,
            tables,
            {"Priors": first.priors, "Problems": self.problems},
        )


def _whole_numbers(draws: np.ndarray, level: float) -> pd.DataFrame:
    lower, upper = np.quantile(
        draws, [(1 - checked_level(level)) / 2, (1 + level) / 2], axis=0, method="inverted_cdf"
    )
    return pd.DataFrame(
        {"estimate": draws.mean(0), "se": draws.std(0), "lower": lower, "upper": upper}
    )


class _Members:
    """A community bound to data, with its Laplace approximation."""

    def __init__(self, community: Community, data: Any, priors: Mapping[str, Any] | None) -> None:
        model, self.species = community.model, species_likelihoods(community.model, data)
        widest = max(self.species.values(), key=lambda each: len(each.selection.rows))
        if len(self.species) < 2 or not widest.size or widest.random_members.size:
            raise InputError(
                "A community needs two or more species, and coefficients but no random intercepts."
            )
        for name, each in self.species.items():
            # Coefficients must mean the same.
            if each.selection.designs is not widest.selection.designs:
                self.species[name] = Likelihood.bind(model, each.selection, like=widest)
        self.first, self.unseen = widest, []
        if community.unseen:
            if not (model.has_states and model.observation.responses):  # type: ignore[attr-defined]
                raise InputError(
                    "Unseen species need an occupancy model of reports. For fish, list them in `pool`."
                )
            silent = widest.selection.data.with_response(widest.selection.surveys.y * 0)
            self.unseen = [
                Likelihood.bind(model, select([model], silent, like=widest.selection))
            ] * community.unseen
        self.prior, lines = build_prior(widest, priors)
        self.lines = [
            *(f"mean of {line}" if ":" in line else line for line in lines),
            f"standard deviations between species: half-normal({EFFECT_SD})",
        ]
        self.pooling, self.converged = pooling.approximate(
            list(self.species.values()), self.unseen, self.prior
        )

    def result(
        self,
        z: np.ndarray,
        diverged: np.ndarray,
        method: str,
        problems: list[Problem],
        belongs: Any,
    ) -> CommunityFit:
        mean, log_sd, logit, thetas = (
            np.asarray(each) for each in _positions(self.pooling, z.reshape(diverged.size, -1))
        )
        likelihoods, first = [*self.species.values(), *self.unseen], self.first
        members = [
            Posterior(each, own.mean(0), [], own, diverged, self.lines, method)
            for each, own in zip(likelihoods, thetas.swapaxes(0, 1), strict=True)
        ]
        shown = {
            "mean": mean @ first.to_terms.T,
            "sd": np.sqrt(np.exp(2 * log_sd) @ first.to_terms.T**2),
        }
        tables = []
        for values in shown.values():
            lower, upper = np.quantile(values, [0.025, 0.975], axis=0)
            columns = {
                "estimate": values.mean(0),
                "se": values.std(0),
                "lower": lower,
                "upper": upper,
            }
            tables.append(
                pd.DataFrame(columns | mixing(values.reshape(*diverged.shape, -1)), first.index)
            )
        count = len(self.species)
        if method == "NUTS":
            shown |= {
                str(name): own.thetas @ first.to_terms.T
                for name, own in zip(self.species, members, strict=False)
            }
            varying = np.tile(first.to_terms.any(1), len(shown))
            names = np.array(
                [
                    f"{parameter} {term} ({whose})"
                    for whose in shown
                    for parameter, term in first.index
                ]
            )
            problems += sampling_problems(
                np.hstack(list(shown.values()))[:, varying].reshape(*diverged.shape, -1),
                diverged,
                names[varying].tolist(),
            )
        included = belongs(logit, thetas)[:, count:]
        if self.unseen and np.quantile(included.mean(1), 0.975) > 0.9:
            problems.append(
                Problem("Nearly all of the `unseen` species may belong. Allow for more.", "unseen")
            )
        return CommunityFit(
            dict(zip(self.species, members, strict=False)),
            tables[0],
            tables[1],
            problems,
            members[count:],
            included,
        )


@program()
def _positions(approximation: pooling.Pooling, z: jax.Array) -> Any:
    return jax.lax.map(approximation.position, z)[:4]


def fit_community(community: Community, data: Any, seed: int, draws: int = 1000) -> CommunityFit:
    if community.unseen:
        raise InputError(
            "The number of unseen species has a long tail that the approximation misses. Use sample."
        )
    members = _Members(community, data, None)
    problems = (
        []
        if members.converged
        else [Problem("The approximation did not settle. Use sample.", "convergence")]
    )
    z = np.random.default_rng(seed).normal(size=(draws, members.pooling.size))
    return members.result(
        z,
        np.zeros((1, draws), bool),
        "Normal approximation",
        problems,
        lambda _, thetas: np.ones(thetas.shape[:2], bool),
    )


def sample_community(
    community: Community,
    data: Any,
    priors: Mapping[str, Any] | None,
    warmup: int | None,
    chains: int,
    draws: int,
    seed: int,
) -> CommunityFit:
    members = _Members(community, data, priors)
    likelihoods, first = [*members.species.values(), *members.unseen], members.first
    is_unseen = np.arange(len(likelihoods)) >= len(members.species)
    # An unseen species most likely does not belong, and then its data say nothing.
    approximation = members.pooling
    members.pooling = approximation = approximation._replace(
        bends=approximation.bends * ~is_unseen[:, None, None],
        pulls=approximation.pulls * ~is_unseen[:, None],
    )
    target = pooling.Target(approximation, pooling.stack(likelihoods), members.prior, is_unseen)
    plan = Plan(warmup or 300, "diagonal", 0.85)
    z, diverged = run_chains(
        pooling.density,
        first.structure,
        target,
        approximation.size,
        plan,
        chains,
        draws,
        seed,
        any(is_collective(each.groups) for each in likelihoods),
    )

    def belongs(logit: np.ndarray, thetas: np.ndarray) -> np.ndarray:
        logliks = (
            np.asarray(pooling.logliks_of_draws(first.structure, target.species, thetas))
            if members.unseen
            else 0
        )
        return np.random.default_rng(seed).random(thetas.shape[:2]) < LOGIT.inverse(
            logit[:, None] + logliks
        )

    return members.result(z, diverged, "NUTS", [], belongs)
