"""A tour of jaxocc: frog surveys with false positives, and fish after a zero catch."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxocc as jo

# The paper prints no habitat values and no sample's catch, so this reach and its catch are made up.
REACH = {
    "intercept": 1,
    "depth_m": 0.35,
    "riffle_prop": 0.1,
    "velocity_m_s": 0.1,
    "macrophytes_prop": 0.05,
    "overhang_prop": 0.3,
    "turbidity_ntu": 20,
    "temperature_c": 23,
}
CAUGHT = ["CRC", "STS", "SFS", "BLS", "GSF", "LOS"]
GEAR = "backpack_electrofisher"


def show(table: pd.DataFrame) -> None:
    print(table.to_string(float_format="{:.3f}".format), end="\n\n")


def frogs() -> Figure:
    print("SPRING PEEPERS IN MASSACHUSETTS, 2001-2007")
    print("Real surveys by volunteers of the USGS North American Amphibian Monitoring Program.")
    print("A chorus or overlapping calls count as certain; separate calls may be mistakes.\n")
    frame = jo.datasets.massachusetts_peepers()
    surveys = jo.Surveys.from_long(
        frame, y="confirmed", site="site", season="season", visit="visit"
    )
    by_date = "~ day + I(day**2)"
    full = jo.Occupancy(jo.Dynamic(), jo.ConfirmedDetections(p=by_date))
    models = {
        "false positives, detection by date": full,
        "no false positives, detection by date": full.replace(fp=0.0),
        "false positives, constant detection": full.replace(p="~ 1"),
        "no false positives, constant detection": full.replace(p="~ 1", fp=0.0),
    }
    fits = jo.fit_many(models, surveys)
    show(jo.compare(fits).drop(columns=["position", "aic"]))
    with_errors, without, *_ = fits.values()
    print(with_errors, end="\n\n")
    print("Share of stops occupied")
    trends = {"with false positives": with_errors.trend(), "without": without.trend()}
    limits = ["smoothed", "smoothed_lower", "smoothed_upper"]
    show(pd.concat({name: table[limits] for name, table in trends.items()}, axis=1))
    print("Stops that differ in how easily frogs are heard can look like false positives too.\n")

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    jo.plot.trend(with_errors, ax=left, label="With false positives")
    jo.plot.trend(without, ax=left, label="Without")
    left.set(ylim=(0.6, 1), xlabel="Year", title="Spring peepers in Massachusetts")
    jo.plot.effect(with_errors, "p", "day", ax=right).set(
        xlabel="Day of the year", title="When they are heard"
    )
    return figure


def fish() -> Figure:
    print("FISH AFTER A ZERO CATCH (Bayley and Peterson 2001)")
    print("Their published coefficients and catchabilities, for a made-up reach of 1,000 m2 in")
    print(f"which a backpack electrofisher caught {len(CAUGHT)} of their 16 species.\n")
    models = jo.datasets.fish_abundance_models().pivot(
        index="species_code", columns="term", values="estimate"
    )
    gear = jo.datasets.fish_catchability().query("gear == @GEAR").set_index("species_code")
    models = models.loc[gear.index].fillna(0)
    table = pd.DataFrame(
        {
            "species": gear["common_name"],
            "mean": np.exp(models[list(REACH)] @ pd.Series(REACH)),
            "k": models["k"],
            "q": gear["mean_catchability"],
            "caught": gear.index.isin(CAUGHT),
        }
    ).set_index("species")
    for column, s2 in {"present": 0.0, "present if s2 = 0.5": 0.5}.items():
        missed = jo.presence_probability(table["mean"], table["k"], table["q"], s2)
        table[column] = np.where(table["caught"], 1, missed)
    show(table)
    print("The paper gives no s2 for fish that flee in groups; 0.5 is only an illustration.")
    richness = np.asarray(jo.richness_distribution(table["present"]))
    lower, upper = np.searchsorted(richness.cumsum(), [0.05, 0.95])
    print(f"Expected richness {table['present'].sum():.1f} (90% limits {lower} to {upper}).\n")

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    chances = table.loc[~table["caught"], "present"].sort_values()
    jo.plot.style.axes(left).barh(chances.index, chances, color=jo.plot.style.COLOURS[0])
    left.set(xlim=(0, 1), xlabel="Probability of presence", title="Species that were not caught")
    jo.plot.richness(richness, len(CAUGHT), ax=right).set_title("Richness of the reach")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m jaxocc", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default="jaxocc-figures", help="folder for the figures"
    )
    folder = parser.parse_args().output
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot write figures to {folder}: {error.strerror}")
    for name, example in {"frogs": frogs, "fish": fish}.items():
        example().savefig(folder / f"{name}.png", dpi=150)
    print(f"Figures: {folder / 'frogs.png'} and {folder / 'fish.png'}")


if __name__ == "__main__":
    main()
