"""Sampling the same likelihood that `fit` maximises, with the hidden states summed out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, overload

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from jaxocc.errors import InputError
from jaxocc.inference.bayes.community import Community, CommunityFit, sample_community
from jaxocc.inference.bayes.nuts import Plan, mixing, run_chains, sampling_problems
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.inference.bayes.prior import EFFECT_SD, Prior, build_prior
from jaxocc.inference.fit import Fit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.inference.mixed import spread_index
from jaxocc.inference.search import Climber
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Model
from jaxocc.models.rows import select
from jaxocc.models.sums import Blocks, is_collective, total_loglik

# Problems a prior only hides.
FROM_DATA = (
    "undetected",
    "phantom",
    "confounded",
    "approximation",
    "sparse",
)


class _Target(NamedTuple):
    """A posterior in coordinates z that make it roughly a standard normal.

    The position, centre + root @ z, is theta followed by the log sd of each random intercept.
    """

    groups: Blocks
    pinned: Any
    placing: Any  # from theta to slots
    prior: Prior
    centre: Any
    root: Any
    members: Any  # (random terms, theta): 1 for the intercepts of each
    information: Any  # what the data say about each of those

    def position(self, z: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
        """theta, the log sds, and the log Jacobian. Intercepts that the data say little about scale
        with their sd, which removes the funnel between them."""
        size = self.members.shape[1]
        whole = self.centre + z @ self.root.T
        theta, log_sd = whole[..., :size], whole[..., size:]
        now, usual = (
            self.information + xp.exp(-2 * each) @ self.members + 1 - self.members.sum(0)
            for each in (log_sd, self.centre[size:])
        )
        return theta * xp.sqrt(usual / now), log_sd, xp.log(usual / now).sum(-1) / 2


def _log_spreads(theta: Array, log_sd: Array, members: Any) -> Array:
    """Random intercepts are normal, and their sds half-normal."""
    normal = -(members @ theta**2) * jnp.exp(-2 * log_sd) / 2 - members.sum(1) * log_sd
    return (normal + log_sd - (jnp.exp(log_sd) / EFFECT_SD) ** 2 / 2).sum()


def _density(structure: Model, target: _Target, z: Array) -> Array:
    theta, log_sd, jacobian = target.position(z)
    loglik = total_loglik(structure, target.pinned + target.placing @ theta, target.groups)
    return (
        loglik
        + target.prior.log_prob(theta)
        + _log_spreads(theta, log_sd, target.members)
        + jacobian
    )


@overload
def sample(model: Community, surveys: Any, **options: Any) -> CommunityFit: ...
@overload
def sample(model: Model, surveys: Any, **options: Any) -> Posterior: ...
def sample(  # type: ignore[misc]
    model: Any,
    surveys: Any,
    seed: int = 0,
    chains: int = 4,
    draws: int = 1000,
    *,
    priors: Mapping[str, Any] | None = None,
    warmup: int | None = None,
    prior_only: bool = False,
) -> Any:
    """Sample the posterior with NUTS; `draws` is for each chain.

    By default, an intercept or a factor's level is uniform on the probability scale, and other
    effects are weakly normal in any units; the summary prints them. `priors` maps a parameter to
    a numpyro distribution for all its coefficients, or to a mapping by term. One that lies within
    the parameter's own range, such as a Beta, is for a level on that scale; any other is for the
    link scale. `prior_only` ignores the responses, for prior predictive checks.
    """
    if isinstance(model, Community):
        if prior_only:
            raise InputError("prior_only is not available for a community.")
        return sample_community(model, surveys, priors, warmup, chains, draws, seed)
    selection = select([model], surveys)
    selection.warn()
    (fit,) = fit_likelihoods([Likelihood.bind(model, selection)], starts=1 if prior_only else None)
    likelihood = fit.likelihood
    if not likelihood.size:
        raise InputError("Every parameter is fixed, so there is nothing to sample.")
    prior, lines = build_prior(likelihood, priors)
    target = _target(fit, prior, prior_only)
    names = [f"{name} {term}" for name, term in [*likelihood.index, *spread_index(likelihood)]]

    # A posterior that is nearly normal needs only a step size. Any other gets a full warm-up.
    thorough = Plan(warmup or 750, "dense" if len(target.centre) <= 50 else "diagonal", 0.93)
    quick = (
        [Plan(warmup or 100, "nothing", 0.75)]
        if fit.is_regular and not prior_only and fit.spreads is None
        else []
    )
    for plan in (*quick, thorough):
        z, diverged = run_chains(
            _density,
            likelihood.structure,
            target,
            len(target.centre),
            plan,
            chains,
            draws,
            seed,
            is_collective(target.groups),
        )
        thetas, log_sds, _ = target.position(z, np)
        shown = np.concatenate([thetas @ likelihood.to_terms.T, log_sds], -1)
        varying = np.ptp(shown, axis=(0, 1)) > 0
        problems = sampling_problems(
            shown[..., varying], diverged, np.array(names)[varying].tolist()
        )
        if not diverged.any() and mixing(z)["ess"].min() > 0.15 * diverged.size:
            break
    problems += [each for each in fit.problems if each.kind in FROM_DATA and not prior_only]
    thetas, spreads = thetas.reshape(-1, likelihood.size), None
    if log_sds.size:
        flat = log_sds.reshape(len(thetas), -1)
        limits = dict(
            zip(("lower", "upper"), np.quantile(flat, [0.025, 0.975], axis=0), strict=True)
        )
        spreads = pd.DataFrame(
            {"estimate": flat.mean(0), "se": flat.std(0)} | limits | mixing(log_sds),
            spread_index(likelihood),
        )
    method = "NUTS, from the prior alone" if prior_only else "NUTS"
    return Posterior(
        likelihood, thetas.mean(0), problems, thetas, diverged, lines, method, spreads=spreads
    )


def _target(fit: Fit, prior: Prior, prior_only: bool) -> _Target:
    likelihood, members = fit.likelihood, fit.likelihood.random_members
    precision, pull = prior.normal()
    firm = np.linalg.pinv(fit.root) * (not prior_only)
    information = firm.T @ firm
    log_sd, sd_error = np.zeros((2, len(members)))
    if fit.spreads is not None:
        log_sd = np.maximum(fit.spreads["estimate"].to_numpy(), -2.5)
        sd_error = np.minimum(fit.spreads["se"].fillna(1).to_numpy(), 1)
        if not prior_only:
            information -= np.diag(likelihood.penalty[1])  # type: ignore[index]
        precision += np.diag(np.exp(-2 * log_sd) @ members)
    bends, axes = np.linalg.eigh(information + precision)
    root = axes / np.sqrt(np.maximum(bends, 0.01))
    anchor = (
        fit.theta
        if fit.is_regular
        else Climber(likelihood).released(fit.theta) * (1 - members.sum(0))
        + fit.theta * members.sum(0)
    )
    centre = anchor + root @ root.T @ (
        pull - precision @ anchor * (1 - members.sum(0) * (not prior_only))
    )

    groups = likelihood.compact
    if prior_only:
        groups = tuple(each._replace(weight=np.zeros(each.weight.shape)) for each in groups)  # type: ignore[arg-type]
    whole = np.diag(np.append(np.zeros(likelihood.size), sd_error))
    whole[: likelihood.size, : likelihood.size] = root
    own = np.maximum(np.diag(information), 0) * members.sum(0)
    return _Target(
        groups,
        likelihood.pinned,
        likelihood.placing,
        prior,
        np.append(centre, log_sd),
        whole,
        members,
        own,
    )


def numpyro_model(
    model: Model, surveys: Any, priors: Mapping[str, Any] | None = None
) -> Callable[[], dict[str, Array]]:
    """The model as a numpyro program, to run with numpyro's own tools or to call inside yours.

    It returns each parameter's link-scale coefficients, and records them as deterministic sites.
    """
    import numpyro
    from numpyro.distributions import ImproperUniform, constraints

    selection = select([model], surveys)
    selection.warn()
    likelihood = Likelihood.bind(model, selection)
    prior, members = build_prior(likelihood, priors)[0], likelihood.random_members

    def program() -> dict[str, Array]:
        size = likelihood.size
        whole = numpyro.sample(
            "theta", ImproperUniform(constraints.real, (), (size + len(members),))
        )
        theta, log_sd = whole[:size], whole[size:]
        numpyro.factor("prior", prior.log_prob(theta) + _log_spreads(theta, log_sd, members))
        numpyro.factor("likelihood", likelihood.at(theta))
        coefficients = likelihood.coefficients(theta).items()
        return {
            name: numpyro.deterministic(name, values)
            for name, values in coefficients
            if len(values)
        }

    return program
