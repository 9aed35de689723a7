"""Real fish: after a zero catch on pass 1, do passes 2 and 3 find the species?

    JAXOCC_SHARED=<folder that holds data/neon_fish> python -m benchmarks.neon_fish

The data are three-pass electrofishing visits by the National Ecological Observatory Network
(product DP1.20107.001, CC0). Streams in alphabetical order go by turns to the halves "choice" and
"test". The first half alone chooses the model and gives its coefficients.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

import jaxocc as jo

PASSES = ["pass1", "pass2", "pass3"]
VISIT_COLUMNS = {
    "reachID": "visit",
    "siteID": "stream",
    "namedLocation": "reach",
    "passStartTime": "time",
    "approx_area_m2": "area",
}

HISTORY = "~ usual + prevalence + here + lately + seasonal + others"
WIDER, CLUMPING, GEAR = f"{HISTORY} + nearby", "~ usual + prevalence", "~ usual + others"
NEARBY = jo.NegativeBinomial(WIDER, f"{CLUMPING} + nearby")
CANDIDATES = {  # every model that was tried
    "usual catch only": jo.Removal(prior=jo.NegativeBinomial("~ usual")),
    "history": jo.Removal(prior=jo.NegativeBinomial(HISTORY)),
    "history, k varies": jo.Removal(prior=jo.NegativeBinomial(HISTORY, CLUMPING)),
    "history, k and q vary": jo.Removal(GEAR, prior=jo.NegativeBinomial(HISTORY, CLUMPING)),
    "history, all of it in k": jo.Removal(GEAR, prior=jo.NegativeBinomial(HISTORY, HISTORY)),
    "zero-inflated": jo.Removal(prior=jo.ZeroInflated(HISTORY, CLUMPING, HISTORY)),
    "two-part": jo.Removal(GEAR, prior=jo.TwoPart(HISTORY, "~ prevalence", WIDER)),
    "nearby": jo.Removal(GEAR, prior=NEARBY),
    "nearby, with s2": jo.Removal(GEAR, "~ 1", NEARBY),
    "nearby, all of it in k": jo.Removal(GEAR, prior=NEARBY.replace(k=WIDER)),
    "nearby, all of it in k, more in q": jo.Removal(
        f"{GEAR} + prevalence", prior=NEARBY.replace(k=WIDER)
    ),
}
BASELINES = {
    "catch / q, as the paper": jo.NegativeBinomial(expand_to=1000),
    "exact likelihood": jo.NegativeBinomial(),
}


def read(folder: Path) -> pd.DataFrame:
    """A row for each visit and each species that pass 1 caught in two or more visits to its stream."""
    visits = pd.read_csv(folder / "reaches.csv", parse_dates=["passStartTime"])
    visits = visits[list(VISIT_COLUMNS)].rename(columns=VISIT_COLUMNS).dropna(subset="area")
    fish = pd.read_csv(folder / "catches.csv").query("taxonRank in ('species', 'subspecies')")
    fish = fish.rename(columns={"reachID": "visit", "taxonID": "taxon"})[
        ["visit", "taxon", *PASSES]
    ]
    seen = fish.query("pass1 > 0").merge(visits).value_counts(["stream", "taxon"], sort=False)
    pairs = seen[seen >= 2].index.to_frame(index=False)
    cells = pairs.merge(visits).merge(fish, "left").fillna(dict.fromkeys(PASSES, 0))
    cells = cells.sort_values(["stream", "taxon", "visit"], ignore_index=True)
    return cells.assign(
        pair=cells["stream"] + " " + cells["taxon"],
        half=np.where(cells.groupby("stream").ngroup() % 2, "test", "choice"),
        found=cells["pass2"] + cells["pass3"] > 0,
        cell=cells.index,
    )


def pooled_catchability(cells: pd.DataFrame) -> float:
    return jo.fit(jo.Removal(), as_one_species(cells, PASSES)).predict("q")["estimate"].iloc[0]


def baseline(cells: pd.DataFrame, prior: jo.Poisson, q: float) -> pd.Series:
    """The paper's design: a prior for each stream and species, from pass 1 of the other visits."""
    catches = jo.Catches.from_long(cells, "pass1", "visit", "pair", "area", q, region="stream")
    later = jo.presence(prior, catches).next_passes(2)
    return later["probability"].set_axis(catches.frame.loc[later.index, "cell"].astype(int))


def as_one_species(cells: pd.DataFrame, passes: list[str]) -> jo.Catches:
    """Catches in which all species share one regression."""
    return jo.Catches.from_long(cells, passes, "cell", None, "area")


def with_history(cells: pd.DataFrame) -> pd.DataFrame:
    """Add predictors, none of which reads a visit's own counts of the species.

    `usual` is the species' log catch per m2 on the stream's other visits, and `prevalence` the log
    odds that those visits caught it. `here`, `lately` and `seasonal` say how far the catch differs
    from the usual in this reach, near this date, and near this time of year. `nearby` is prevalence
    weighted toward close dates and this reach. `others` is how far the other species' first pass on
    this visit exceeds their usual catch.
    """
    parts = []
    for _, own in cells.groupby("pair"):
        total = own[PASSES].sum(axis=1).to_numpy()
        area = own["area"].to_numpy()
        reach = own["reach"].to_numpy()
        days = ((own["time"] - own["time"].min()) / pd.Timedelta(days=1)).to_numpy()
        apart, other = np.abs(days[:, None] - days), 1 - np.eye(len(own))
        density = (other @ total + 0.5) / (other @ area)
        share = (other @ (total > 0) + 0.5) / len(own)
        weights = {
            "here": reach[:, None] == reach,
            "lately": np.exp(-apart / 180),
            "seasonal": np.cos(np.pi * apart / 365.25) ** 2,
        }
        columns = {"usual": np.log(density), "prevalence": np.log(share / (1 - share))}
        for name, near in weights.items():
            near = near * other
            columns[name] = np.log((near @ total + 0.5) / (density * (near @ area) + 0.5))
        near = other * weights["lately"] * (1 + 2 * weights["here"])
        nearby = (near @ (total > 0) + share) / (near.sum(1) + 1)
        columns["nearby"] = np.log(nearby / (1 - nearby))
        parts.append(own.assign(**columns))
    cells = pd.concat(parts)
    first = pd.DataFrame(
        {
            "seen": np.log1p(cells["pass1"]),
            "due": np.log1p(np.exp(cells["usual"]) * cells["area"] / 2),
            "n": 1,
        }
    )
    rest = first.groupby(cells["visit"]).transform("sum") - first
    return cells.assign(others=(rest["seen"] - rest["due"]) / (rest["n"] + 1))


def predict(model: jo.Removal, known: pd.DataFrame, cells: pd.DataFrame) -> pd.Series:
    """The chance of a later find for the zero catches in `cells`, from a fit to `known`."""
    fit = jo.fit(model, as_one_species(known, PASSES), starts=1)
    zeros = as_one_species(cells.query("pass1 == 0"), PASSES[:1])
    return jo.presence(fit, zeros).next_passes(2).set_index("sample")["probability"]


def across_streams(model: jo.Removal, cells: pd.DataFrame) -> pd.Series:
    """Predict each stream from a fit to the others."""
    streams = [own for _, own in cells.groupby("stream") if (own["pass1"] == 0).any()]
    return pd.concat(predict(model, cells.drop(own.index), own) for own in streams)


def skill(chance: np.ndarray, found: np.ndarray) -> float:
    """The share of the constant rate's Brier score that is removed."""
    return 1 - ((chance - found) ** 2).mean() / found.var()


def score(chance: pd.Series, cells: pd.DataFrame) -> dict[str, float]:
    found = cells.loc[chance.index, "found"].to_numpy()
    return {
        "zero catches": len(found),
        "found": found.sum(),
        "expected": chance.sum(skipna=False),
        "skill": skill(chance.to_numpy(), found),
        "auc": (chance.rank()[found].mean() - (found.sum() + 1) / 2) / (~found).sum(),
    }


def score_limits(chance: pd.Series, cells: pd.DataFrame, resamples: int = 2000) -> pd.DataFrame:
    """90% limits from resampling whole streams, with the predictions held as they are."""
    scored = cells.loc[chance.index]
    streams = list(scored.groupby("stream").indices.values())
    values = []
    for picks in np.random.default_rng(0).integers(len(streams), size=(resamples, len(streams))):
        rows = np.concatenate([streams[pick] for pick in picks])
        own, found = chance.to_numpy()[rows], scored["found"].to_numpy()[rows]
        values.append({"expected / found": own.sum() / found.sum(), "skill": skill(own, found)})
    return pd.DataFrame(values).quantile([0.05, 0.95])


def choose(cells: pd.DataFrame) -> tuple[str, pd.DataFrame]:
    """The most skilful candidate whose total is within 15% of the finds, and the scores of all."""
    rows = {name: score(across_streams(model, cells), cells) for name, model in CANDIDATES.items()}
    scores = pd.DataFrame.from_dict(rows, orient="index")
    calibrated = (scores["expected"] / scores["found"]).between(0.85, 1.15)
    return scores.loc[calibrated, "skill"].idxmax(), scores


def held_out(model: jo.Removal, cells: pd.DataFrame) -> pd.Series:
    """Predict both halves, each stream from the other streams of the choice half."""
    choice, test = (cells[cells["half"] == half] for half in ("choice", "test"))
    return pd.concat([across_streams(model, choice), predict(model, choice, test)])


def by_half(chance: pd.Series, cells: pd.DataFrame) -> pd.DataFrame:
    parts = dict(iter(chance.groupby(cells["half"]))) | {"all": chance}
    return pd.DataFrame([score(part, cells) for part in parts.values()], list(parts))


def main() -> None:
    if not os.environ.get("JAXOCC_SHARED"):
        raise SystemExit("Set JAXOCC_SHARED to the folder that holds data/neon_fish.")
    cells = with_history(read(Path(os.environ["JAXOCC_SHARED"]) / "data" / "neon_fish"))
    q = pooled_catchability(cells)
    print(f"{cells['pair'].nunique()} pairs of a stream and a species; pooled q = {q:.3f}")
    for half, streams in cells.groupby("half")["stream"].unique().items():
        print(f"{half}: {' '.join(streams)}")

    best, scores = choose(cells[cells["half"] == "choice"])
    chances = {name: baseline(cells, prior, q) for name, prior in BASELINES.items()}
    chances[best] = held_out(CANDIDATES[best], cells)
    tables = {
        "Candidates, on the choice half": scores,
        f"The baselines and the chosen model, {best!r}": pd.concat(
            {name: by_half(chance, cells) for name, chance in chances.items()}
        ),
        "Limits for the chosen model, on the test half": score_limits(
            chances[best][cells["half"] == "test"], cells
        ),
    }
    for title, table in tables.items():
        print(f"\n{title}\n{table.round(3).to_string()}")


if __name__ == "__main__":
    main()
