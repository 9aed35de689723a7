"""Is a species there at all, or are its reports all errors?

The null model has no occupied site, and errors that cluster by site. It lies on a boundary and
leaves other parameters undefined, so the likelihood ratio gets its p-value from simulation.
"""

import math
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxocc.data.surveys import Surveys
from jaxocc.errors import InputError
from jaxocc.inference.fitting import refuse_impossible
from jaxocc.inference.optimiser import Outcome
from jaxocc.inference.progress import progress
from jaxocc.inference.randomness import seeds
from jaxocc.inference.search import Climber, Search, drive
from jaxocc.models.component import Spec, parameter
from jaxocc.models.heterogeneity import LogitNormal
from jaxocc.models.identification import PROOFS, direct_evidence, has_false_positives, in_words
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.links import LOGIT
from jaxocc.models.model import Predictors
from jaxocc.models.observations import Scores
from jaxocc.models.occupancy import Occupancy
from jaxocc.models.rows import select
from jaxocc.models.states import Dynamic, State
from jaxocc.summary import Report, Summary

# For one normal site effect, and for each of several. The data and every simulation use the same.
NODES, FEWER_NODES = 49, 21
BATCH = 10  # simulations between looks at whether the test is settled


@dataclass(frozen=True, repr=False)
class PhantomCheck(Report):
    """`verdict` is "present", "absent" (below `threshold`) or "inconclusive".

    `upper` is the one-sided upper limit on the share of sites that were ever occupied. `statistic`
    is twice the log of the likelihood ratio, and `failed` counts simulations that could not be fitted.
    """

    verdict: str
    reason: str
    p_value: float
    upper: float
    threshold: float
    statistic: float
    replicates: int
    failed: int

    def summary(self) -> Summary:
        lines = [self.reason]
        if self.replicates:
            failed = f", of which {self.failed} failed" if self.failed else ""
            lines.append(f"p = {self.p_value:.3g} from {self.replicates} simulations{failed}.")
        if self.upper < 1:
            lines.append(f"Upper limit on the share of sites ever occupied: {self.upper:.3g}.")
        return Summary(f"Phantom check: {self.verdict}", lines)


@dataclass(frozen=True)
class _Ever(State):
    """A share `ever` of the sites is occupied at some time, and a share `first` of those at the start."""

    ever: Spec = parameter(start=0.03)
    first: Spec = parameter(start=0.7)
    epsilon: Spec = parameter(start=0.1, level="transition")

    is_dynamic: ClassVar = True

    def initial(self, ever: Array, first: Array, epsilon: Array) -> Array:
        return Dynamic().initial(ever * first if len(epsilon) else ever)

    def transition(self, ever: Array, first: Array, epsilon: Array) -> Array:
        gamma = -jnp.expm1(
            jnp.log1p(-ever * (1 - first) / (1 - ever * first)) / max(len(epsilon), 1)
        )
        return Dynamic().transition(jnp.broadcast_to(gamma, epsilon.shape), epsilon)


@dataclass(frozen=True)
class _Detectable(Occupancy):
    """Occupancy in which detection at an occupied site is never below `floor`."""

    floor: float = field(default=0.0, kw_only=True)

    def natural(self, predictors: Predictors) -> dict[str, Array]:
        values, name = super().natural(predictors), _detection(self)
        return values | {name: self.floor + (1 - self.floor) * values[name]}

    def check(self, surveys: Surveys) -> None:
        """The user's own model has been checked."""

    def is_symmetric(self, selection: Any) -> bool:
        return False

    @classmethod
    def like(cls, model: Occupancy, floor: float) -> Self:
        specs = {name: each.spec for name, each in model.parameters.items()}
        state = _Ever(
            first=1.0 if specs.get("gamma") == 0 or not model.state.is_dynamic else "~ 1",
            epsilon=0.0 if specs.get("epsilon", 0) == 0 else "~ 1",
        )
        effects = list(model.effects)
        errors = model.observation.rates[1] if model.observation.rates else "noise"
        if not any(errors in each.targets for each in effects):
            single = (e for e in effects if isinstance(e, LogitNormal) and len(e.targets) == 1)
            if normal := next(single, None):
                effects[effects.index(normal)] = normal.replace(on=(*normal.targets, errors))
            else:
                effects.append(LogitNormal(errors))
        nodes = NODES if sum(len(each.targets) for each in effects) == 1 else FEWER_NODES
        effects = [
            each.replace(nodes=nodes) if isinstance(each, LogitNormal) else each for each in effects
        ]
        bounded = cls(state, model.observation, effects, known=model.known, floor=floor)
        if isinstance(fixed := specs[name := _detection(model)], str):
            return bounded
        if fixed < floor:
            raise InputError(f"{name} is fixed at {fixed}, which is below min_p.")
        return bounded.replace(**{name: (fixed - floor) / (1 - floor)})


def _detection(model: Any) -> str:
    return model.observation.rates[0] if model.observation.rates else "p"


def phantom_check(
    model: Occupancy,
    surveys: Surveys,
    min_p: float | None = None,
    threshold: float = 0.05,
    *,
    alpha: float = 0.05,
    replicates: int = 199,
    seed: int = 0,
) -> PhantomCheck:
    """Judge whether a reported species is present, absent below a threshold, or neither.

    `min_p` is the least chance that one visit detects the species where it is. Without such a
    bound, absence cannot be told from a species that is everywhere but seldom found. "absent" means
    that fewer than `threshold` of the sites were ever occupied, which need not be none.

    The model's observation formulas, site effects and known states are used as given, and the
    errors get a site effect if they have none. Occupancy and its rates of change are taken as the
    same for all sites and seasons; a gamma or epsilon fixed at 0 stays so.
    """
    if not isinstance(model, Occupancy) or not (
        has_false_positives(model) or isinstance(model.observation, Scores)
    ):
        raise InputError(
            "phantom_check needs a model that allows false positives, such as FalsePositives."
        )
    if model.parameters[name := _detection(model)].link is not LOGIT:
        raise InputError(f"phantom_check needs {name} to be a probability, for min_p to bound it.")
    if not all(0 < value < 1 for value in (threshold, alpha, 0.5 if min_p is None else min_p)):
        raise InputError("min_p, threshold and alpha must each lie between 0 and 1.")
    if (replicates + 1) * alpha < 1:
        raise InputError(
            f"A test at alpha = {alpha} needs at least {math.ceil(1 / alpha) - 1} replicates."
        )
    model.check(model.surveys(surveys))
    bounded = _Detectable.like(model, min_p or 0.0)
    selection = select([bounded], surveys)
    selection.warn()
    likelihood = Likelihood.bind(bounded, selection)

    ((null, best),) = drive([_null_and_best(likelihood)])
    refuse_impossible(likelihood, best)
    statistic = 2 * (best.loglik - null.loglik)
    upper = drive([_upper_limit(likelihood, best, alpha)])[0] if min_p else 1.0
    proofs = {
        kind: count for kind, count in direct_evidence(model, selection).items() if kind in PROOFS
    }
    if proofs:
        reason = f"The data hold proof: {in_words(proofs)}."
        return PhantomCheck("present", reason, 0.0, upper, threshold, math.inf, 0, 0)

    p_value, done, failed = _p_value(likelihood, null, statistic, alpha, replicates, seed)
    rates = model.observation.rates
    error_rate = (
        LOGIT.inverse(_fixed(likelihood, 0.0).values(null.theta)[rates[1]]).mean() if rates else 0
    )
    verdict = "inconclusive"
    if p_value <= alpha:
        verdict = "present"
        reason = "Reports cluster more than errors do, even errors that favour some sites."
    elif min_p is None:
        reason = "Absence is not identifiable without min_p, a lower bound on detection."
    elif error_rate >= min_p:
        reason = "Reports are as common as min_p everywhere, so they may all be true or all false."
    elif upper < threshold:
        verdict = "absent"
        reason = (
            f"Errors could explain any reports, and under {100 * threshold:g}% of the sites can "
            "have been occupied."
        )
    else:
        reason = (
            f"Errors could explain any reports, but so could occupancy of up to {100 * upper:.3g}%."
        )
    return PhantomCheck(verdict, reason, p_value, upper, threshold, statistic, done, failed)


def _fixed(likelihood: Likelihood, ever: float) -> Likelihood:
    return likelihood.of(likelihood.model.replace(ever=ever))


def _null_and_best(likelihood: Likelihood, matters: float = 0.0) -> Search[tuple[Outcome, Outcome]]:
    """The optimum with no site occupied, and the optimum overall. `ever` is theta's first coordinate.

    The first gets a second start only if the statistic reaches a size that `matters`.
    """
    empty, free = Climber(_fixed(likelihood, 0.0)), Climber(likelihood)
    (null,) = yield [empty.run(empty.constant())]
    starts = [free.constant(), free.constant(), np.append(LOGIT(0.005), empty.released(null.theta))]
    starts[1][0] = LOGIT(0.3)
    best = max((yield [free.run(start) for start in starts]), key=_height)
    if not 2 * (best.loglik - null.loglik) < matters:
        (again,) = yield [empty.run(empty.released(best.theta[1:]))]
        null = max(null, again, key=_height)
    return null, best if _height(best) > _height(null) else null._replace(
        theta=np.append(-20, null.theta)
    )


def _height(outcome: Outcome) -> float:
    return outcome.loglik if math.isfinite(outcome.loglik) else -math.inf


def _p_value(
    likelihood: Likelihood,
    null: Outcome,
    statistic: float,
    alpha: float,
    replicates: int,
    seed: int,
) -> tuple[float, int, int]:
    """The Monte Carlo p-value, the simulations made and those that failed.

    Simulation stops once the p-value can no longer end at or below alpha.
    """
    if statistic < 0.01:
        return 1.0, 0, 0
    empty, waiting, ratios = _fixed(likelihood, 0.0), seeds(seed, replicates), np.zeros(0)
    with progress(replicates, "Simulating phantoms") as bar:
        while waiting and (np.sum(~(ratios < statistic)) + 1) / (replicates + 1) <= alpha:
            batch, waiting = waiting[:BATCH], waiting[BATCH:]
            drawn = [empty.simulated(null.theta, each).of(likelihood.model) for each in batch]
            pairs = drive([_null_and_best(each, statistic) for each in drawn], quiet=True)
            ratios = np.append(ratios, [2 * (best.loglik - base.loglik) for base, best in pairs])
            bar.update(len(batch))
    extreme = np.sum(~(ratios < statistic))  # a failure counts against presence
    return float((extreme + 1) / (len(ratios) + 1)), len(ratios), int(np.isnan(ratios).sum())


def _upper_limit(likelihood: Likelihood, best: Outcome, alpha: float) -> Search[float]:
    """The largest share ever occupied that the profile likelihood does not reject, one-sided."""
    from scipy.special import ndtri

    def profile(logits: np.ndarray) -> Search[np.ndarray]:
        climbers = [Climber(_fixed(likelihood, float(LOGIT.inverse(logit)))) for logit in logits]
        runs = []
        for climber in climbers:
            # Sites that are hard to find, and occupied only briefly, hide best.
            hidden = climber.constant()
            for name, value in {
                _detection(likelihood.model): -3,
                "first": -1,
                "epsilon": 2,
            }.items():
                hidden[climber.likelihood.parts[name]] = climber.likelihood.predictors[
                    name
                ].constant(value)
            runs += [climber.run(hidden), climber.run(climber.released(best.theta[1:]))]
        return np.reshape([_height(outcome) for outcome in (yield runs)], (-1, 2)).max(1)

    grid = np.sort(np.append(np.linspace(-7, 5, 13), np.clip(best.theta[0], -15, 4.9)))
    heights = yield from profile(grid)
    cutoff = max(best.loglik, heights.max()) - ndtri(alpha) ** 2 / 2
    last = np.flatnonzero(heights >= min(cutoff, heights.max()))[-1]
    if last == len(grid) - 1:
        return 1.0
    low, high = grid[last : last + 2]
    for _ in range(6):
        middle = (low + high) / 2
        low, high = (
            (middle, high)
            if (yield from profile(np.array([middle])))[0] >= cutoff
            else (low, middle)
        )
    return float(LOGIT.inverse(high))
