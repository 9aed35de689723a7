"""What tells occupied sites from empty ones, when both can be reported."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxocc.data.selection import Selection
from jaxocc.data.surveys import TRIAL_STATE
from jaxocc.errors import Problem
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.model import Identifiability, Model, Predictors
from jaxocc.models.observations import CheckedDetections, Scores

if TYPE_CHECKING:
    from jaxocc.models.occupancy import Occupancy

SPARSE = 0.1  # reports on a smaller share of visits than this might all be errors
REVERSED = 1e6  # the likelihood given up to avoid labels that are the wrong way round overall
PROOFS = ("certain detections", "site-seasons known to be occupied")
MEASURES = ("site-seasons known to be empty", "trials without it")  # of false reports
FEW = 10  # with less direct evidence than this, more is worth having


def has_false_positives(model: "Occupancy") -> bool:
    rates = model.observation.rates
    return rates is not None and model.parameters[rates[1]].spec != 0


def direct_evidence(model: "Occupancy", selection: Selection) -> dict[str, int]:
    """How much there is of each kind of data that fixes which state is which."""
    columns = {name: each.read(selection) for name, each in model.observation.columns.items()}
    counts = {"certain detections": model.observation.is_certain(selection.y, **columns).sum()}
    if model.known:
        known = model.columns["known"].read(selection)
        counts["site-seasons known to be occupied"] = np.sum(known == 1)
        counts["site-seasons known to be empty"] = np.sum(known == 0)
    if selection.trials:
        states = selection.trials.table("visit", [TRIAL_STATE])[TRIAL_STATE]
        counts["trials with the species"] = np.sum(states == 1)
        counts["trials without it"] = np.sum(states == 0)
    return {kind: int(count) for kind, count in counts.items() if count}


def in_words(evidence: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} " + (re.sub(r"s\b", "", kind, count=1) if count == 1 else kind)
        for kind, count in evidence.items()
    )


def is_symmetric(model: "Occupancy", selection: Selection) -> bool:
    return has_false_positives(model) and not direct_evidence(model, selection)


def relabel(
    model: "Occupancy", selection: Selection, predictors: Predictors
) -> tuple[float, Predictors]:
    assert model.observation.rates
    true, false = model.observation.rates
    inverse = model.parameters[true].link.inverse
    gap = inverse(predictors[true]) - inverse(predictors[false])
    by_cell = np.bincount(selection.cells, gap, selection.layout.size("season"))
    by_cell = by_cell.reshape(-1, selection.n_seasons)
    by_season = by_cell.sum(0)
    swapped = np.where(by_cell == 0, by_season, by_cell) < 0
    visits = swapped.ravel()[selection.cells]
    # A season or a stratum can be swapped by itself, at little or no cost in likelihood.
    cost = REVERSED * (gap.sum() < 0) + 2 * np.sum(by_season < 0) + 0.1 * swapped.mean()
    if not cost:
        return 0.0, predictors
    rates = {
        true: np.where(visits, predictors[false], predictors[true]),
        false: np.where(visits, predictors[true], predictors[false]),
    }
    return float(cost), predictors | model.state.swap(swapped, predictors) | rates


def is_orderly(model: "Occupancy", predictors: Predictors) -> bool:
    """Whether, on an average visit, the weakest report speaks more for presence than silence does.

    This extends p > fp to graded reports. Where it fails, the empty state has become a home for
    sites with weak reports, while sites with none at all are called occupied.
    """
    observation: Any = model.observation
    if not (has_false_positives(model) and observation.responses):
        return True
    values = {
        name: each.link.inverse(predictors[name]).mean()
        for name, each in observation.parameters.items()
    }
    values |= {name: each.default for name, each in observation.columns.items()}
    empty, occupied = (
        observation.distribution(state, **values).log_prob(np.arange(2.0)) for state in (0, 1)
    )
    return bool(np.diff(np.asarray(occupied)) >= np.diff(np.asarray(empty)))


def rival(model: "Occupancy", selection: Selection) -> tuple[Model, Problem] | None:
    state, rates = model.state, model.observation.rates
    if not selection.y.any() or not any(each.formula for each in state.parameters.values()):
        return None
    if rates and has_false_positives(model):
        if not state.empty or direct_evidence(model, selection).keys() & PROOFS:
            return None
        simpler = model.replace(**state.empty, **({} if selection.trials else {rates[0]: 0.5}))
    elif np.mean(selection.y != 0) < SPARSE and state.full and not model.known:
        simpler = model.replace(**state.full)
    else:
        return None
    return simpler, Problem(
        "Reports cluster at sites no more than errors would. The species may be absent and "
        "misreported, or widespread and seldom reported, so do not rely on the estimate of "
        "occupancy. phantom_check can judge.",
        "phantom",
    )


def problems(model: "Occupancy", likelihood: Likelihood, theta: np.ndarray) -> list[Problem]:
    selection = likelihood.selection
    if not selection.y.any():
        text = "The species was never detected, so absence cannot be told from poor detection."
        return [Problem(text, "undetected")]
    if (
        is_symmetric(model, selection)
        and relabel(model, selection, likelihood.values(theta))[0] >= REVERSED
    ):
        text = "No optimum was found at which occupied sites are reported more than empty ones."
        return [Problem(text, "labels")]
    return []


def judge(model: "Occupancy", selection: Selection, found: list[Problem]) -> Identifiability | None:
    """Whether data, an assumption or nothing separates the sources of error."""
    rates, scored = model.observation.rates, isinstance(model.observation, Scores)
    if not (has_false_positives(model) or scored or model.effects):
        return None
    evidence = direct_evidence(model, selection)
    confirm = "check some detections, run trials of known state, or survey sites of known state"
    reasons, advice, basis = [], [], "data"

    if evidence:
        reasons.append(f"The data separate true reports from false ones: {in_words(evidence)}.")
        if sum(evidence.values()) < FEW:
            advice.append(f"add to that little direct evidence: {confirm}")
        elif set(evidence) <= {"trials with the species", "trials without it"}:
            reasons.append("That holds if the trials' error rates carry over to the field.")
    elif rates and has_false_positives(model):
        basis, (true, false) = "assumption", rates
        assumed = (
            f"{true} > {false}" if model.parameters[false].formula else f"of the value of {false}"
        )
        reasons.append(
            f"No detection is confirmed, so only the assumption {assumed} identifies which sites "
            "are occupied."
        )
        rates_of_change = [
            model.parameters[name].spec for name in ("gamma", "epsilon") if name in model.parameters
        ]
        at_edge = {each.parameter for each in found if each.kind == "boundary"}
        if not any(rates_of_change) or {"gamma", "epsilon"} <= at_edge:
            reasons.append(
                "Without turnover, a species that is everywhere, with two classes of detection, "
                "fits just as well."
            )
        else:
            reasons.append("Sites that differ in detection can pass for false positives.")
        advice.append(confirm)
    elif scored:
        basis = "assumption"
        reasons.append(
            "No report is certain, so only the assumed distributions tell calls from noise."
        )
        advice.append("label some clips, above all those with high scores")

    if model.effects:
        basis = basis if reasons else "assumption"
        families = " and ".join(type(each).__name__ for each in model.effects)
        reasons.append(
            f"How many sites are occupied but all but undetectable rests on the assumed {families} family."
        )
        advice.append("make more visits to each site, and compare another family")
        measured = evidence.keys() & MEASURES or isinstance(model.observation, CheckedDetections)
        if evidence and has_false_positives(model) and not measured:
            reasons.append(
                "So does the rate of false reports, since no report is known to be false."
            )
            advice.append("run trials without the species, or survey sites known to be empty")
    if any(each.kind in ("confounded", "labels") for each in found):
        basis = "nothing"
        reasons.insert(0, "The model is not identified at this estimate: see its problems.")
        advice.insert(0, "simplify the model, or add visits within seasons")
    return Identifiability(basis, " ".join(reasons), "; ".join(advice))
