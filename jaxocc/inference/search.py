"""The search for the highest optimum.

A search is a generator that yields lists of runs and is sent their outcomes, so that the runs of
many searches can be carried out together.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxocc.inference.curvature import Optimum
from jaxocc.inference.optimiser import Outcome, Run
from jaxocc.inference.progress import progress
from jaxocc.inference.running import maximise
from jaxocc.models.likelihood import Likelihood

Result = TypeVar("Result")
Search = Generator[list[Run], list[Outcome], Result]

ROUGH = 1e-4  # the tolerance for runs that only look for a better optimum
SAME = 5e-3  # rough optima this close in log-likelihood count as one
WELL_DETERMINED = 0.25  # with all link-scale standard errors below this, one start has sufficed
WEAK = 0.7  # and with one above this, a few starts have not
ROUNDS = 5
CLOSE = 5.0  # the data cannot firmly choose between optima this close in log-likelihood
INTERIOR = 4.0  # a linear predictor within this of zero still feels the gradient
# A rough guess at the information that one row gives, which sets the length of the first steps.
INFORMATION = {"site": 0.15, "transition": 0.04, "season": 0.1, "visit": 0.08}


def drive(searches: Sequence[Search[Result]], quiet: bool = False) -> list[Result]:
    """Advance searches together until each has returned."""
    results: dict[int, Result] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    with progress(len(searches), "Fitting", quiet) as bar:
        while replies:
            asked = {}
            for number, reply in replies.items():
                try:
                    asked[number] = searches[number].send(reply)
                except StopIteration as stop:
                    results[number] = stop.value
                    bar.update()
            outcomes = iter(maximise([run for runs in asked.values() for run in runs]))
            replies = {number: [next(outcomes) for _ in runs] for number, runs in asked.items()}
            bar.update(0)
    return [results[number] for number in range(len(searches))]


class Climber:
    """Starts and runs for one likelihood."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood = likelihood
        self.described = likelihood.model.parameters
        self.is_symmetric = likelihood.model.is_symmetric(likelihood.selection)
        self.scales = np.concatenate(
            [
                np.full(each.rank, self._information(name) ** -0.5)
                for name, each in likelihood.predictors.items()
            ]
        )
        if likelihood.penalty is not None:
            typical = np.where(likelihood.random_members.any(0), 3.0, self.scales**-2)
            self.scales = (typical + likelihood.penalty[1]) ** -0.5

    def _information(self, name: str) -> float:
        predictor = self.likelihood.predictors[name]
        rows = max(predictor.size, predictor.layout.n_sites)
        return rows * INFORMATION.get(predictor.level, 0.15)

    def run(self, start: np.ndarray, tolerance: float = ROUGH, curvature: bool = False) -> Run:
        return Run(self.likelihood, start, np.diag(self.scales), tolerance, curvature)

    def constant(self, shift: Callable[[], float] = float) -> np.ndarray:
        """Every parameter at its typical value, shifted on the link scale."""
        return np.concatenate(
            [
                each.constant(self.likelihood.typical[name] + shift())
                for name, each in self.likelihood.predictors.items()
            ]
        )

    def restricted(
        self, start: np.ndarray, constant: Sequence[str], held: Sequence[str] = ()
    ) -> Run:
        """A run in a nested model, with some parameters the same everywhere and some held."""
        directions = []
        for name, part in self.likelihood.parts.items():
            own = np.diag(self.scales)[:, part]
            if name in constant:
                directions.append(own @ self.likelihood.predictors[name].ones[:, None])
            elif name not in held:
                directions.append(own)
        basis = np.hstack([np.zeros((len(start), 0)), *directions])
        return Run(self.likelihood, start, basis[:, basis.any(0)], ROUGH)

    def random(self, rng: np.random.Generator, boldness: float) -> np.ndarray:
        """A start around the typical values, with covariate effects up to about `boldness`."""
        start = self.constant(lambda: 1.2 * rng.normal())
        for name, part in self.likelihood.parts.items():
            ones = self.likelihood.predictors[name].ones
            slopes = (
                rng.normal(size=len(ones)) * rng.uniform(0, boldness) / np.sqrt(max(len(ones), 1))
            )
            start[part] += slopes - ones * (ones @ slopes)
        return start

    def released(self, theta: np.ndarray) -> np.ndarray:
        """A start near `theta` with no parameter at a boundary, where it could be stuck."""
        values = self.likelihood.values(theta)
        for name, each in self.described.items():
            if each.link.name != "identity":
                centre = 0 if each.link.name == "logit" else self.likelihood.typical[name]
                values[name] = np.clip(values[name], centre - INTERIOR, centre + INTERIOR)
        return self.likelihood.nearest(values)

    def relabelled(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The cost of unconventional labels at `theta`, and a start with conventional ones."""
        if not self.is_symmetric:
            return 0.0, theta
        likelihood = self.likelihood
        cost, values = likelihood.model.relabel(likelihood.selection, likelihood.values(theta))
        if not cost:
            return 0.0, theta
        return cost, likelihood.nearest(
            {name: np.clip(each, -20, 20) for name, each in values.items()}
        )

    def merit(self, outcome: Outcome) -> float:
        if not np.isfinite(outcome.loglik):
            return -np.inf
        return outcome.loglik - self.relabelled(outcome.theta)[0]

    def explore(self, runs: list[Run]) -> Search[list[Outcome]]:
        """Carry out runs, and again from the mirror image of any that ends with swapped labels."""
        outcomes = yield runs
        mirrors = [self.relabelled(outcome.theta) for outcome in outcomes]
        again = [self.run(start) for cost, start in mirrors if cost]
        mirrored = iter((yield again) if again else [])
        pairs = (
            [outcome, next(mirrored)] if cost else [outcome]
            for outcome, (cost, _) in zip(outcomes, mirrors, strict=True)
        )
        return [max(pair, key=self.merit) if pair[1:] else pair[0] for pair in pairs]

    def settle(self, outcome: Outcome) -> Search[Optimum]:
        """Climb the last of the way, until the curvature gives a clear verdict."""
        if outcome.information.shape != (self.likelihood.size,) * 2:
            return (yield from self.finish(outcome.theta))
        optimum = Optimum(outcome)
        for _ in range(8):
            if optimum.is_settled or not optimum.is_finite:
                break
            starts = [optimum.theta + optimum.newton_step()]
            if optimum.is_rising.any():  # a saddle
                starts += [optimum.theta + sign * optimum.axes[:, 0] for sign in (-0.5, 0.5)]
            basis = optimum.basis()
            outcomes = yield [Run(self.likelihood, start, basis, 1e-11, True) for start in starts]
            best = max(outcomes, key=self.merit)
            if not self.merit(best) > self.merit(optimum.outcome) - 1e-9 - 1e-13 * abs(best.loglik):
                (best,) = yield [Run(self.likelihood, optimum.theta, basis, 1e-11, True)]
            optimum = Optimum(best)
        return optimum

    def finish(self, start: np.ndarray) -> Search[Optimum]:
        (outcome,) = yield [self.run(start, 1e-8, curvature=True)]
        return (yield from self.settle(outcome))

    def resume(self, optimum: Optimum) -> Search[Optimum]:
        """Climb from the optimum of a slightly different likelihood."""
        (outcome,) = yield [Run(self.likelihood, optimum.theta, optimum.basis(), 1e-9, True)]
        resumed = yield from self.settle(outcome)
        resumed.passed_over = optimum.passed_over
        return resumed

    def improve(self, optimum: Optimum, outcomes: list[Outcome]) -> Search[Optimum]:
        """The optimum, or the best of these outcomes if that is better."""
        best = max(outcomes, key=self.merit, default=optimum.outcome)
        if self.merit(best) <= self.merit(optimum.outcome) + 1e-6:
            return optimum
        return (yield from self.settle(best))

    def prefer_orderly(self, optimum: Optimum, outcomes: list[Outcome]) -> Search[Optimum]:
        """A separate optimum that is nearly as high, if only there the states keep their meaning."""
        likelihood = self.likelihood

        def is_orderly(outcome: Outcome) -> bool:
            return likelihood.model.is_orderly(likelihood.values(outcome.theta))

        close = {
            round(each.loglik, 1): each
            for each in outcomes
            if SAME < optimum.loglik - each.loglik < CLOSE
        }
        if not close or is_orderly(optimum.outcome):
            return optimum
        # A run held at a boundary is a separate optimum only if it returns there when released.
        again = yield [
            self.run(self.released(each.theta)) for each in close.values() if is_orderly(each)
        ]
        if not (
            orderly := [
                each for each in again if optimum.loglik - each.loglik < CLOSE and is_orderly(each)
            ]
        ):
            return optimum
        chosen = yield from self.settle(max(orderly, key=self.merit))
        chosen.passed_over = optimum.loglik
        return chosen

    def nested(self, start: np.ndarray) -> Search[list[Run]]:
        """Runs from the optima of the simpler models that lie inside this one."""
        runs = []
        for name, part in self.likelihood.parts.items():
            predictor, described = self.likelihood.predictors[name], self.described[name]
            if predictor.rank and described.vanishes is not None:
                edge = start.copy()
                edge[part] = predictor.constant(
                    np.clip(described.link(described.vanishes), -25, 25)
                )
                runs.append(self.restricted(edge, (), held=[name]))
            if predictor.rank > 1:
                level = start.copy()
                level[part] = predictor.ones * (predictor.ones @ start[part])
                runs.append(self.restricted(level, [name]))
        outcomes = yield runs
        return [self.run(outcome.theta) for outcome in outcomes]

    def first(self) -> Search[Optimum]:
        """Climb from the optimum of the model without covariates."""
        start = self.constant()
        if any(each.rank > 1 for each in self.likelihood.predictors.values()):
            (outcome,) = yield [self.restricted(start, list(self.likelihood.predictors))]
            stuck = np.abs(outcome.theta - start).max() > INTERIOR
            start = self.released(outcome.theta) if stuck else outcome.theta
        outcomes = yield from self.explore([self.run(start, 1e-8, curvature=True)])
        return (yield from self.settle(max(outcomes, key=self.merit)))


def search(
    likelihood: Likelihood, starts: int | None = None, seed: int = 0, is_pilot: bool = False
) -> Search[Optimum]:
    """Find the highest optimum, with as many starts as the likelihood turns out to need.

    A well-determined fit gets one start. Any other gets a few more, and if they disagree or the
    fit is weak, rounds of many until the best optimum has been reached several times.
    """
    climber, rng = Climber(likelihood), np.random.default_rng(seed)
    # A clear optimum on a sample leaves only a short climb.
    if not is_pilot and (thin := likelihood.thinned()):
        found = yield from search(thin, starts, seed, is_pilot=True)
        if found.is_converged and found.largest_error < WELL_DETERMINED / 4:
            optimum = yield from climber.resume(found)
            if optimum.is_converged and optimum.largest_error < WELL_DETERMINED:
                return optimum
    optimum = yield from climber.first()
    if (
        not optimum.is_finite
        or not likelihood.size
        or (is_pilot and optimum.largest_error > WELL_DETERMINED)
    ):
        return optimum

    def randomly(count: int, boldness: float = 1.5) -> list[Run]:
        return [climber.run(climber.random(rng, boldness)) for _ in range(count)]

    if starts is not None:
        return (
            yield from climber.improve(optimum, (yield from climber.explore(randomly(starts - 1))))
        )
    multimodal = likelihood.model.is_multimodal()
    if optimum.is_converged and optimum.largest_error < WEAK:
        if optimum.largest_error < WELL_DETERMINED and not multimodal:
            return optimum
        outcomes = yield from climber.explore(randomly(4 if multimodal else 2))
        if all(abs(outcome.loglik - optimum.loglik) < SAME for outcome in outcomes):
            return optimum
        optimum = yield from climber.improve(optimum, outcomes)

    merits, seen = np.zeros(0), []
    for number in range(ROUNDS):
        runs = yield from climber.nested(climber.random(rng, 1.5) if number else climber.constant())
        runs += [climber.run(climber.released(optimum.theta)), *randomly(4), *randomly(4, 6.0)]
        outcomes = yield from climber.explore(runs)
        before, optimum = optimum.loglik, (yield from climber.improve(optimum, outcomes))
        seen += outcomes
        merits = np.append(merits, [climber.merit(outcome) for outcome in outcomes])
        reached = np.mean(merits > climber.merit(optimum.outcome) - SAME)
        if optimum.loglik < before + SAME and reached * (number + 1) > 0.6:
            break
    return (yield from climber.prefer_orderly(optimum, seen))
