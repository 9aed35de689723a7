"""Probabilities of presence against what was really there."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.result import Presence
from jaxocc.data.columns import listing, numbers, refuse, require
from jaxocc.errors import DataWarning, InputError
from jaxocc.summary import Report, Summary

ALL = "combined"


@dataclass(frozen=True, repr=False)
class Validation(Report):
    """`zero_catches` and `richness` follow Tables 3 and 4 of Bayley and Peterson (2001).

    `scores` judges the probabilities of the zero catches: the Brier score, the log score (mean
    negative log probability; lower is better in both), and skill, the share of the constant rate's
    Brier score that is removed. `outcomes` holds each zero catch.
    """

    zero_catches: pd.DataFrame
    richness: pd.DataFrame
    scores: pd.DataFrame
    outcomes: pd.DataFrame

    def calibration(self, bins: int = 10) -> pd.DataFrame:
        """The share present among zero catches of similar probability, with Wilson's 95% limits."""
        groups = self.outcomes.groupby(
            pd.qcut(
                self.outcomes["probability"].rank(), bins, labels=False, duplicates="drop"
            ).fillna(0)
        )
        table = groups.agg(
            n=("present", "size"), predicted=("probability", "mean"), observed=("present", "mean")
        )
        pull = 1.96**2 / table["n"]
        centre = (table["observed"] + pull / 2) / (1 + pull)
        reach = np.sqrt(pull * table["observed"] * (1 - table["observed"]) + pull**2 / 4) / (
            1 + pull
        )
        return table.assign(lower=centre - reach, upper=centre + reach).reset_index(drop=True)

    def summary(self) -> Summary:
        tables = {
            "Zero catches": self.zero_catches,
            "Richness": self.richness,
            "Scores": self.scores,
        }
        return Summary("Validation against known presence", tables=tables)


def validate(
    result: Presence,
    truth: pd.DataFrame,
    present: str = "present",
    by: str | None = None,
    threshold: float = 0.5,
) -> Validation:
    """Compare a result with known presence, overall and for each value of a column such as the gear.

    `truth` has the columns `sample`, `species` and `present`, which is true or a count above 0. A
    species with no row is absent, and a sample with no row is not judged. A zero catch is called
    present if its probability is at least `threshold`.
    """
    keys, frame = ["sample", "species"], result.catches.frame
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must lie between 0 and 1, but is {threshold}.")
    require(truth, [*keys, present])
    require(frame, [by] if by else [])
    values = numbers(truth[present])
    refuse(truth[present], ~(values >= 0), "it must be true, false or a count")
    refuse(
        truth["species"], truth.duplicated(keys), "that species already has a row in this sample"
    )
    there = pd.MultiIndex.from_frame(truth.loc[values > 0, keys])
    cells = frame[keys].assign(
        caught=result.catches.count > 0,
        probability=result.probability,
        group=frame[by] if by else ALL,
    )
    cells["present"] = pd.MultiIndex.from_frame(cells[keys]).isin(there) | (
        cells["caught"] & (cells["probability"] == 1)
    )
    cells = cells[cells["sample"].isin(truth["sample"])]
    if not len(cells):
        raise InputError("No sample in `truth` is among the catches.")
    judged = there[there.isin(cells["sample"].unique(), level="sample")]
    if len(strangers := judged[~judged.isin(pd.MultiIndex.from_frame(cells[keys]))]):
        warnings.warn(
            f"{len(strangers):,} rows of `truth` were left out, because their species is not in the "
            f"sample's pool: {listing(strangers.unique('species'))}.",
            DataWarning,
            stacklevel=2,
        )
    if failed := cells.loc[cells["probability"].isna(), "sample"].unique().tolist():
        message = f"Samples with a refit that did not converge were left out: {listing(failed)}."
        warnings.warn(message, DataWarning, stacklevel=2)
        cells = cells[~cells["sample"].isin(failed)]
    samples = (
        cells.groupby("sample", observed=True)
        .agg(known=("present", "sum"), group=("group", "first"))
        .join(result.richness())
    )
    zeros = cells[~cells["caught"]]

    def tabulate(table: pd.DataFrame, row: Any) -> pd.DataFrame:
        groups = dict(iter(table.groupby("group", observed=True))) | {ALL: table}
        return pd.DataFrame(
            [row(part) for part in groups.values()], pd.Index(list(groups), name=by)
        )

    def calls(part: pd.DataFrame) -> dict[str, Any]:
        right = 100 * ((part["probability"] >= threshold) == part["present"])
        return {
            "n_zero_catch_events": len(part),
            "pct_correct_when_present": right[part["present"]].mean(),
            "pct_correct_when_absent": right[~part["present"]].mean(),
            "pct_correct_overall": right.mean(),
        }

    return Validation(
        tabulate(zeros, calls),
        tabulate(samples, _richness),
        tabulate(zeros, _scores),
        zeros.drop(columns="caught"),
    )


def _richness(part: pd.DataFrame) -> dict[str, Any]:
    known, limits = part["known"], (part["corrected_lower"], part["corrected_upper"])
    scale = known.where(known > 0)
    return {
        "n_samples": len(part),
        "known_richness_mean": known.mean(),
        "pct_samples_all_caught": 100 * (part["caught"] == known).mean(),
        "catch_richness_mean": part["caught"].mean(),
        "catch_pct_bias": 100 * (part["caught"] / scale - 1).mean(),
        "pct_catch_in_90ci": 100 * part["caught"].between(*limits).mean(),
        "model_richness_mean": part["estimate"].mean(),
        "model_pct_bias": 100 * (part["estimate"] / scale - 1).mean(),
        "pct_known_in_90ci": 100 * known.between(*limits).mean(),
        "pct_known_in_full_90ci": 100 * known.between(part["lower"], part["upper"]).mean(),
    }


def _scores(part: pd.DataFrame) -> dict[str, Any]:
    present, chance = part["present"], part["probability"]
    brier, constant = ((chance - present) ** 2).mean(), present.var(ddof=0)
    with np.errstate(divide="ignore"):
        log_score = -np.log(chance.where(present, 1 - chance)).mean()
    return {
        "present": present.sum(),
        "expected": chance.sum(),
        "brier": brier,
        "log_score": log_score,
        "skill": 1 - brier / constant if constant else np.nan,
    }
