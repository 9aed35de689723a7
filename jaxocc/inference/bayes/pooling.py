"""The mathematics of a community: each species' theta is Normal(mean, diag(sd^2)).

Near its optimum, a species' log-likelihood is close to pull @ theta - theta @ bend @ theta / 2.
Given the community's mean and sd, its theta is then normal. Writing theta as that normal's mean
plus its root times a standard normal gives Laplace's approximation; for NUTS, it gives coordinates
that are centred for common species and non-centred for rare ones.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_sigmoid
from jax.scipy.linalg import solve_triangular

from jaxocc.inference.bayes.prior import EFFECT_SD, Prior
from jaxocc.inference.fitting import refuse_impossible
from jaxocc.inference.optimiser import maximise
from jaxocc.inference.progress import progress
from jaxocc.inference.search import Climber
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.sums import total_loglik

ROUNDS = 40


class Pooling(NamedTuple):
    """Species that may be in the community but were never detected come last."""

    mean: Any
    mean_root: Any
    log_sd: Any
    log_sd_error: Any
    bends: Any  # (species, theta, theta)
    pulls: Any
    inclusion: (
        Any  # the logit of the chance that a possible species is in the community, and its sd
    )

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
    species: list[Likelihood], unseen: Likelihood | None, n_unseen: int, prior: Prior
) -> tuple[Pooling, float, bool]:
    """Laplace's approximation, the chance that an unseen species belongs, and whether it converged."""
    members = [*species, *([unseen] if unseen else [])]
    climbers, size = [Climber(each) for each in members], species[0].size
    thetas = np.array([climber.constant() for climber in climbers])
    mean, precision, chance = thetas.mean(0), np.ones(size), 0.2
    own_precision, own_pull = prior.normal()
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
            sizes, axes = np.linalg.eigh(
                np.array([outcome.information for outcome in outcomes]) - np.diag(precision)
            )
            bends = axes * np.maximum(sizes, 0)[:, None] @ axes.swapaxes(1, 2)
            pulls = np.einsum("sij,sj->si", bends, thetas) + precision * (thetas - mean)
            counts, share = np.ones(len(members)), 0.5
            if unseen:
                missed = np.exp(
                    outcomes[-1].loglik
                    + (
                        np.log(precision).sum()
                        - np.linalg.slogdet(bends[-1] + np.diag(precision))[1]
                    )
                    / 2
                )
                for _ in range(100):
                    share = (len(species) + n_unseen * chance + 1) / (len(species) + n_unseen + 2)
                    chance = share * missed / (share * missed + 1 - share)
                counts[-1] = n_unseen * chance

            before = np.append(mean, precision**-0.5)
            for _ in range(5):  # few enough that the quadratics still hold
                covariances = np.linalg.inv(bends + np.diag(precision))
                shrink = precision[:, None] * covariances
                mean_covariance = np.linalg.inv(
                    own_precision + np.tensordot(counts, shrink @ bends, 1)
                )
                mean = mean_covariance @ (
                    own_pull + np.einsum("s,sij,sj->i", counts, shrink, pulls)
                )
                gaps = np.einsum("sij,sj->si", covariances, pulls + precision * mean) - mean
                carried = covariances @ bends
                spread = gaps**2 + np.einsum(
                    "sii->si", covariances + carried @ mean_covariance @ carried.swapaxes(1, 2)
                )
                # The mode of each log sd under its half-normal prior.
                free = counts.sum() - 1
                precision = 2 / (
                    EFFECT_SD**2 * (np.sqrt(free**2 + 4 * (counts @ spread) / EFFECT_SD**2) - free)
                )
            bar.update()
            if converged := bool(np.abs(np.append(mean, precision**-0.5) - before).max() < 3e-3):
                break
    log_sd_error = (2 * counts @ np.einsum("sii->si", carried) ** 2 + 2) ** -0.5
    repeats = np.append(np.ones(len(species), int), [n_unseen] if unseen else []).astype(int)
    inclusion = np.array(
        [
            np.log(share / (1 - share)),
            ((len(species) + n_unseen) * share * (1 - share)) ** -0.5 if unseen else 1.0,
        ]
    )
    pooling = Pooling(
        mean,
        np.linalg.cholesky(mean_covariance),
        -np.log(precision) / 2,
        log_sd_error,
        bends.repeat(repeats, 0),
        pulls.repeat(repeats, 0),
        inclusion,
    )
    return pooling, chance, converged


class Batch(NamedTuple):
    """Species whose data have the same shapes. What they all share has a first axis of length 1."""

    places: Any
    groups: Any


def batches(species: list[Likelihood]) -> tuple[Batch, ...]:
    alike: dict[Any, list[int]] = {}
    for place, each in enumerate(species):
        alike.setdefault(tuple(map(np.shape, jax.tree.leaves(each.groups))), []).append(place)

    def stacked(first: Any, *others: Any) -> np.ndarray:
        return np.stack([first] if all(each is first for each in others) else [first, *others])

    return tuple(
        Batch(np.array(places), jax.tree.map(stacked, *(species[place].groups for place in places)))
        for places in alike.values()
    )


class Target(NamedTuple):
    pooling: Pooling
    batches: tuple[Batch, ...]
    pinned: Any
    placing: Any
    prior: Prior
    is_unseen: Any

    def logliks(self, structure: Model, thetas: Array) -> Array:
        slots, values = self.pinned + thetas @ self.placing.T, jnp.zeros(len(thetas))
        for places, groups in self.batches:
            axes = jax.tree.map(lambda each: 0 if len(each) > 1 else None, groups)
            own = jax.tree.map(lambda each: each if len(each) > 1 else each[0], groups)
            values = values.at[places].set(
                jax.vmap(lambda *a: total_loglik(structure, *a), (0, axes))(slots[places], own)
            )
        return values


def density(structure: Model, target: Target, z: Array) -> Array:
    mean, log_sd, logit, thetas, jacobian = target.pooling.position(z)
    logliks = log_sigmoid(logit) + target.logliks(structure, thetas)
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
