"""Putting into words what is wrong with an optimum."""

from collections.abc import Iterator

import numpy as np

from jaxocc.data.columns import listing
from jaxocc.errors import Problem
from jaxocc.inference.curvature import Optimum
from jaxocc.models.likelihood import Likelihood

SATURATED = 7.0  # a flat linear predictor beyond this is on its way to the boundary
ROWS = {"site": "sites", "transition": "transitions", "season": "site-seasons", "visit": "visits"}


def moves_along(directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which linear functions of theta (columns of `rows`) change along orthonormal directions."""
    return np.linalg.norm(directions.T @ rows, axis=0) > 3e-3 * np.linalg.norm(rows, axis=0)


def diagnose(likelihood: Likelihood, optimum: Optimum) -> list[Problem]:
    problems = []
    if not optimum.is_converged:
        text = "The search did not converge, so the estimates may not be at a maximum."
        problems.append(Problem(text, "convergence"))
    if optimum.passed_over is not None:
        text = (
            f"A second optimum is slightly higher (log-likelihood {optimum.passed_over:.2f}). It was "
            "passed over because there a weak report counts against presence. Giving `starts` "
            "returns the highest optimum found, whatever it means."
        )
        problems.append(Problem(text, "optima"))
    problems += likelihood.model.problems(likelihood, optimum.theta)
    problems += _aliases(likelihood)
    if optimum.flat.size:
        problems += _flat(likelihood, optimum)
    if optimum.largest_error > 0.5:
        problems += _weak(likelihood, optimum)
    return problems


def _aliases(likelihood: Likelihood) -> Iterator[Problem]:
    for name, predictor in likelihood.predictors.items():
        for alias in predictor.aliases.T:
            terms = [predictor.design.terms[place] for place in np.flatnonzero(alias)]
            if len(terms) == 1:
                text = f"In {name}, the term {listing(terms)} is zero in every row."
            else:
                text = f"In {name}, {listing(terms, 12)} are confounded: the last adds nothing."
            yield Problem(f"{text} It is left out.", "confounded", name)


def _spread(likelihood: Likelihood, name: str, directions: np.ndarray) -> np.ndarray:
    """For each row, how far a parameter's predictor moves along these directions in all."""
    predictor = likelihood.predictors[name]
    own = directions[likelihood.parts[name]]
    return np.sqrt(sum((predictor.combine(each) ** 2 for each in own.T), np.zeros(predictor.size)))


def _flat(likelihood: Likelihood, optimum: Optimum) -> Iterator[Problem]:
    undetermined: dict[str, list[str]] = {}
    for name, predictor in likelihood.predictors.items():
        part, link = likelihood.parts[name], likelihood.model.parameters[name].link
        loose = moves_along(optimum.flat[part], predictor.to_terms.T)
        terms = [
            term for term, is_loose in zip(predictor.design.terms, loose, strict=True) if is_loose
        ]
        if not terms:
            continue
        values = predictor.values(optimum.theta[part])
        spread = _spread(likelihood, name, optimum.flat)
        values -= likelihood.typical[name] if link.name == "log" else 0
        moving = spread > 0.03 * spread.max()
        at_edge = moving & (np.abs(values) > SATURATED) & (link.name != "identity")
        if at_edge.any():
            edges = [link.lower] * bool(any(values[at_edge] < 0)) + [link.upper] * bool(
                any(values[at_edge] > 0)
            )
            where = (
                ""
                if at_edge.all()
                else f" in {at_edge.sum():,} of {len(values):,} {ROWS[predictor.level]}"
            )
            yield Problem(
                f"{name} is on the boundary, at {' or '.join(f'{edge:g}' for edge in edges)}{where}, so "
                f"there is no standard error for {listing(terms, 12)}.",
                "boundary",
                name,
            )
        if np.sum(spread[moving & ~at_edge] ** 2) > 0.05 * np.sum(spread**2):
            undetermined[name] = terms
    if undetermined:
        named = "; ".join(f"{name}: {listing(terms, 12)}" for name, terms in undetermined.items())
        yield Problem(
            "These terms are confounded, or the data say nothing about them, so other values fit "
            f"equally well. {named}.",
            "confounded",
            next(iter(undetermined)) if len(undetermined) == 1 else None,
        )


def _weak(likelihood: Likelihood, optimum: Optimum) -> Iterator[Problem]:
    for name, predictor in likelihood.predictors.items():
        if predictor.rank and likelihood.model.parameters[name].link.name == "logit":
            values = predictor.values(optimum.theta[likelihood.parts[name]])
            vague = 1.96 * _spread(likelihood, name, optimum.root) > np.abs(values) + 4.6
            if vague.mean() > 0.05:
                yield Problem(
                    f"{name} is barely estimable: its 95% interval runs from under 0.01 to over 0.99 "
                    f"in {vague.mean():.0%} of {ROWS.get(predictor.level, 'rows')}.",
                    "weak",
                    name,
                )
