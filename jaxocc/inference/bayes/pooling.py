"""The mathematics of a community: each species' theta is Normal(mean, diag(sd^2)).

Near its optimum, a species' log-likelihood is close to pull @ theta - theta @ bend @ theta / 2.
Given the community's mean and sd, its theta is then normal. Writing theta as that normal's mean
plus its root times a standard normal gives a fast approximation; for NUTS, it gives coordinates
that are centred for common species and non-centred for rare ones.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.linalg import solve_triangular

from jaxocc.inference.bayes.prior import EFFECT_SD, Prior
from jaxocc.inference.fitting import refuse_impossible
from jaxocc.inference.progress import progress
from jaxocc.inference.running import maximise
from jaxocc.inference.search import Climber
from jaxocc.kernels.compiling import program
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.sums import total_loglik

ROUNDS = 60


class Pooling(NamedTuple):
    """Species that may be in the community but were never detected come last."""

    mean: Any
    mean_root: Any
    log_sd: Any
    log_sd_error: Any
    bends: Any  # (species, theta, theta)
    pulls: Any
    inclusion: Any  # the logit of the chance that a possible species belongs, and its sd

    @property
    def size(self) -> int:
        return self.pulls.size + 2 * len(self.mean) + 1

    def position(self, z: Array) -> tuple[Array, Array, Array, Array, Array]:
        """From standard normals: the mean, log sd, logit of inclusion, each theta, and the log Jacobian."""
        size = len(self.mean)
        mean = self.mean + self.mean_root @ z[:size]
        log_sd = self.log_sd + self.log_sd_error * z[size : 2 * size]
        precision = jnp.exp(-2 * log_sd)
        roots = jnp.linalg.cholesky(self.bends + jnp.diag(precision))
        half = solve_triangular(roots, (self.pulls + precision * mean)[..., None], lower=True)
        thetas = solve_triangular(
            roots, half + z[2 * size + 1 :].reshape(half.shape), lower=True, trans=1
        )
        jacobian = -jnp.log(jnp.diagonal(roots, axis1=1, axis2=2)).sum()
        return (
            mean,
            log_sd,
            self.inclusion[0] + self.inclusion[1] * z[2 * size],
            thetas[..., 0],
            jacobian,
        )


def approximate(
    species: list[Likelihood], unseen: list[Likelihood], prior: Prior
) -> tuple[Pooling, bool]:
    """The approximation, and whether it converged."""
    members = [*species, *unseen[:1]]
    climbers, data = [Climber(each) for each in members], jax.device_put(stack(members))
    thetas = np.array([climber.constant() for climber in climbers])
    mean, precision = thetas.mean(0), np.ones(thetas.shape[1])
    counts, share, chance = np.ones(len(members)), 0.5, 0.2
    with progress(ROUNDS, "Pooling species") as bar:
        for _ in range(ROUNDS):
            runs = [
                climber.run(theta, 1e-6, True)._replace(
                    likelihood=climber.likelihood.penalised(mean, precision)
                )
                for climber, theta in zip(climbers, thetas, strict=True)
            ]
            outcomes = maximise(runs)
            for member, outcome in zip(members, outcomes, strict=True):
                refuse_impossible(member, outcome)
            thetas = np.array([outcome.theta for outcome in outcomes])
            information = np.array([outcome.information for outcome in outcomes])
            bends, pulls, evidence = _quadratics(
                members[0].structure, data, thetas, information, mean, precision
            )
            for _ in range(100 if unseen else 0):
                share = (len(species) + len(unseen) * chance + 1) / (len(species) + len(unseen) + 2)
                chance = share * evidence[-1] / (share * evidence[-1] + 1 - share)
                counts[-1] = len(unseen) * chance
            before = np.append(mean, precision**-0.5)
            for _ in range(5):  # few enough that the quadratics still hold
                mean, covariance, precision, log_sd_error = _pool(
                    bends, pulls, counts, precision, prior
                )
            bar.update()
            if converged := bool(np.abs(np.append(mean, precision**-0.5) - before).max() < 5e-3):
                break
    repeats = np.array([1] * len(species) + [len(unseen)] * bool(unseen))
    inclusion = np.array(
        [
            np.log(share / (1 - share)),
            (repeats.sum() * share * (1 - share)) ** -0.5 if unseen else 1.0,
        ]
    )
    hyper = mean, np.linalg.cholesky(covariance), -np.log(precision) / 2, log_sd_error
    return (
        Pooling(*hyper, bends.repeat(repeats, 0), pulls.repeat(repeats, 0), inclusion),
        converged,
    )


def _positive(matrices: np.ndarray) -> np.ndarray:
    sizes, axes = np.linalg.eigh(matrices)
    return axes * np.maximum(sizes, 0)[:, None] @ axes.swapaxes(1, 2)


def _quadratics(
    structure: Model,
    data: "Species",
    modes: np.ndarray,
    information: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each species' bend, pull and marginal likelihood.

    A rare species' posterior is skewed, so its mode and curvature only guide an importance sample,
    and the quadratic is the one that gives that sample's mean and covariance.
    """
    size = modes.shape[1]
    half = np.linalg.qr(np.random.default_rng(0).normal(size=(count := max(64, 12 * size), size)))[
        0
    ]
    normals = np.vstack([half, -half]) * np.sqrt(count)  # of mean 0 and covariance 1, exactly
    roots = np.linalg.cholesky(
        np.linalg.inv(_positive(information - np.diag(precision)) + np.diag(precision))
    )
    thetas = modes + np.einsum("sij,dj->dsi", roots, normals)
    logs = (
        np.asarray(logliks_of_draws(structure, data, thetas))
        - (thetas - mean) ** 2 @ precision / 2
        + (normals**2).sum(1, keepdims=True) / 2
    )
    weights = np.exp(logs - logs.max(0))
    evidence = np.exp(
        logs.max(0)
        + np.log(weights.mean(0))
        + np.linalg.slogdet(roots)[1]
        + np.log(precision).sum() / 2
    )
    weights /= weights.sum(0)
    centres = np.einsum("ds,dsi->si", weights, thetas)
    covariances = np.einsum("ds,dsi,dsj->sij", weights, thetas - centres, thetas - centres)
    # What few draws miss.
    covariances += roots @ roots.swapaxes(1, 2) * (weights**2).sum(0)[:, None, None]
    bends = _positive(np.linalg.inv(covariances) - np.diag(precision))
    return bends, np.einsum("sij,sj->si", bends, centres) + precision * (centres - mean), evidence


def _pool(
    bends: np.ndarray, pulls: np.ndarray, counts: np.ndarray, precision: np.ndarray, prior: Prior
) -> tuple[np.ndarray, ...]:
    """One EM step: the mean and its covariance, the precisions, and the errors of their log sds."""
    own_precision, own_pull = prior.normal()
    covariances = np.linalg.inv(bends + np.diag(precision))
    shrink, carried = precision[:, None] * covariances, covariances @ bends
    covariance = np.linalg.inv(own_precision + np.tensordot(counts, shrink @ bends, 1))
    mean = covariance @ (own_pull + np.einsum("s,sij,sj->i", counts, shrink, pulls))
    gaps = np.einsum("sij,sj->si", covariances, pulls + precision * mean) - mean
    spread = counts @ (
        gaps**2 + np.einsum("sii->si", covariances + carried @ covariance @ carried.swapaxes(1, 2))
    )
    free = counts.sum() - 1  # for the mode of each log sd under its half-normal prior
    variance = EFFECT_SD**2 * (np.sqrt(free**2 + 4 * spread / EFFECT_SD**2) - free) / 2
    return (
        mean,
        covariance,
        1 / variance,
        (2 * counts @ np.einsum("sii->si", carried) ** 2 + 2) ** -0.5,
    )


class Species(NamedTuple):
    """The data of all species. Those of the same shapes are stacked, with their places in the list;
    what they all share has a first axis of length 1."""

    batches: tuple[tuple[Any, Any], ...]
    pinned: Any
    placing: Any  # from theta to slots

    def logliks(self, structure: Model, thetas: Array) -> Array:
        slots, values = self.pinned + thetas @ self.placing.T, jnp.zeros(len(thetas))
        for places, groups in self.batches:
            axes = jax.tree.map(lambda each: 0 if len(each) > 1 else None, groups)
            own = jax.tree.map(lambda each: each if len(each) > 1 else each[0], groups)
            each_species = jax.vmap(functools.partial(total_loglik, structure), (0, axes))
            values = values.at[places].set(each_species(slots[places], own))
        return values


def stack(species: list[Likelihood]) -> Species:
    alike: dict[Any, list[int]] = {}
    for place, each in enumerate(species):
        alike.setdefault(tuple(map(np.shape, jax.tree.leaves(each.groups))), []).append(place)

    def stacked(first: Any, *others: Any) -> np.ndarray:
        return np.stack([first] if all(each is first for each in others) else [first, *others])

    batches = tuple(
        (np.array(places), jax.tree.map(stacked, *(species[place].groups for place in places)))
        for places in alike.values()
    )
    return Species(batches, species[0].pinned, species[0].placing)


@program(0)
def logliks_of_draws(structure: Model, species: Species, thetas: Array) -> Array:
    return jax.lax.map(functools.partial(species.logliks, structure), thetas)


class Target(NamedTuple):
    pooling: Pooling
    species: Species
    prior: Prior
    is_unseen: Any


def density(structure: Model, target: Target, z: Array) -> Array:
    mean, log_sd, logit, thetas, jacobian = target.pooling.position(z)
    logliks = log_sigmoid(logit) + target.species.logliks(structure, thetas)
    logliks = jnp.where(target.is_unseen, jnp.logaddexp(logliks, log_sigmoid(-logit)), logliks)
    # With no unseen species, inclusion is not in the model, and its coordinate is a plain normal.
    inclusion = jnp.where(
        target.is_unseen.any(),
        log_sigmoid(logit) + log_sigmoid(-logit),
        -len(thetas) * log_sigmoid(logit) - logit**2 / 2,
    )
    pooled = -(((thetas - mean) * jnp.exp(-log_sd)) ** 2).sum() / 2 - len(thetas) * log_sd.sum()
    half_normal = (log_sd - (jnp.exp(log_sd) / EFFECT_SD) ** 2 / 2).sum()
    order = jax.vmap(target.prior.log_order)(thetas).sum()
    return (
        logliks.sum()
        + inclusion
        + pooled
        + half_normal
        + target.prior.log_prob(mean)
        + order
        + jacobian
    )
