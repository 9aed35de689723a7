"""Simulated surveys with the design, catchabilities and abundance models of Tables 1 and 2."""

import numpy as np
import pandas as pd

import jaxocc as jo

GEARS = jo.datasets.fish_gears().set_index("gear")
TABLE_2 = jo.datasets.fish_abundance_models().set_index(["species_code", "term"])
COEFFICIENTS = TABLE_2["estimate"].unstack()
K = COEFFICIENTS.pop("k")
PRINTED_Q = jo.datasets.fish_catchability().rename(
    columns={"species_code": "species", "mean_catchability": "q"}
)[["species", "gear", "q"]]

# Assumed, because the paper prints none of it: everything from here to the end of `habitat`.
Q = PRINTED_Q.fillna({"q": PRINTED_Q.groupby("gear")["q"].transform("median")})
MEDIAN_DEPTH = pd.Series([0.3, 0.45, 0.25, 0.3, 0.7], GEARS.index)


def habitat(rng):
    """The 121 samples: small lowland streams in summer, with independent covariates."""
    gear = GEARS.index.repeat(GEARS["n_samples"])

    def around(median, spread):
        return np.asarray(median) * rng.lognormal(0, spread, len(gear))

    return pd.DataFrame(
        {
            "sample": range(len(gear)),
            "gear": gear,
            "area": around(GEARS["mean_area_m2"][gear], 0.3) * np.exp(-(0.3**2) / 2),
            "depth_m": around(MEDIAN_DEPTH[gear], 0.35),
            "velocity_m_s": around(0.08, 0.6),
            "turbidity_ntu": around(20, 0.5),
            "temperature_c": rng.normal(24, 3, len(gear)),
            "riffle_prop": rng.beta(0.6, 7, len(gear)),
            "macrophytes_prop": rng.beta(0.4, 4, len(gear)),
            "overhang_prop": rng.beta(1, 2, len(gear)),
        }
    )


def survey(seed):
    """A row for each sample and species, with the fish `present` and the `count` caught."""
    rng = np.random.default_rng(seed)
    frame = habitat(rng).merge(Q)
    slopes, k = COEFFICIENTS.fillna(0).loc[frame["species"]], K[frame["species"]].to_numpy()
    linear = (frame.assign(intercept=1)[slopes.columns] * slopes.to_numpy()).sum(axis=1)
    mean = np.exp(linear) * frame["area"] / 1000
    present = rng.negative_binomial(k, k / (k + mean))
    return frame.assign(present=present, count=rng.binomial(present, frame["q"]))


def priors(**options):
    """Each species' regression, with the covariates that Table 2 gives it."""
    return {
        species: jo.NegativeBinomial("~ " + " + ".join(row.dropna().index), **options)
        for species, row in COEFFICIENTS.drop(columns="intercept").iterrows()
    }


def catches(frame):
    return jo.Catches.from_long(frame.drop(columns="present"), area="area", catchability="q")


def analyses(frame):
    """Leave-one-out presence, three ways."""
    expanded = jo.presence(priors(expand_to=1000), catches(frame))
    # Only the corrected limits of the last are used, and they need no draws.
    standard = catches(frame.assign(area=1000))
    return {
        "exact": jo.presence(priors(), catches(frame)),
        "catch/q": expanded,
        "as the paper": jo.presence(expanded.fits, standard, leave_one_out=True, s2=0.5, draws=2),
    }
