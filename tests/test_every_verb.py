"""Any model meets any verb: it works, or says plainly why it cannot."""

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxocc as jo
from tests.support import grid, long

STATIC, DYNAMIC = jo.Static("~ x"), jo.Dynamic("~ x")
TRUTH = {"psi": [0.3, 0.8], "mean": [1, 0.5], "p": 0.5, "fp": -3, "noise": -2, "gap": 1.5, "r": -1}
TRUTH |= {"gamma": -1, "epsilon": -1, "shift2": 1}
FOR_OCCUPANCY = {"states", "trend", "draw_states", "occupied_sites", "cumulative_detection"}
FOR_SEASONS = {"dynamics", "forecast"}
NOT_FOR_COUNTS = FOR_OCCUPANCY | FOR_SEASONS | {"phantom_check"}
FOR_FITS = {"profile", "bootstrap", "cross_validate", "sensitivity", "tipping_point", "average"}

# Each model, and the verbs that have no meaning for it.
MODELS = {
    "static": (jo.Occupancy(STATIC, jo.Detection()), {*FOR_SEASONS, "phantom_check"}),
    "checked": (jo.Occupancy(DYNAMIC, jo.CheckedDetections()), set()),
    "seasonal": (jo.Occupancy(jo.SeasonalOccupancy("~ x"), jo.Detection()), {"phantom_check"}),
    "index": (
        jo.Occupancy(DYNAMIC, jo.CallingIndex(damping2=0.3), jo.LogitNormal(sigma=1.0)),
        set(),
    ),
    "mixture": (jo.Occupancy(DYNAMIC, jo.Detection(), jo.Mixture("p")), {"phantom_check"}),
    "scores": (jo.Occupancy(STATIC, jo.Scores()), {*FOR_SEASONS, "cumulative_detection"}),
    "abundance": (
        jo.Occupancy(jo.Abundance("~ x"), jo.IndividualDetection()),
        {*FOR_SEASONS, "phantom_check"},
    ),
    "counts": (jo.NegativeBinomial("~ x"), NOT_FOR_COUNTS),
    "two-part": (jo.TwoPart("~ x", 1.0, "~ x"), NOT_FOR_COUNTS),
    "removal": (jo.Removal(prior=jo.NegativeBinomial("~ x")), NOT_FOR_COUNTS),
}


def verbs(model, truth, folder):
    first, last = "psi" if "psi" in truth and "mean" not in truth else "mean", list(truth)[-1]
    end = 0.6 if model.parameters[last].link.name == "logit" else 1.2
    return {
        "summary": lambda fit: (str(fit), fit._repr_html_()),
        "predict": lambda fit: [fit.predict(name) for name in model.parameters],
        "states": lambda fit: fit.states(),
        "trend": lambda fit: jo.plot.trend(fit),
        "draw_states": lambda fit: fit.draw_states(2, seed=0),
        "occupied_sites": jo.occupied_sites,
        "cumulative_detection": jo.cumulative_detection,
        "dynamics": jo.dynamics,
        "forecast": jo.forecast,
        "derive": lambda fit: jo.derive(fit, lambda beta: beta[first].sum()),
        "simulate": lambda fit: jo.simulate(fit, seed=0),
        "compare": lambda fit: jo.plot.weights(jo.compare([fit])),
        "average": lambda fit: jo.average([fit], first),
        "cross_validate": lambda fit: jo.cross_validate([fit], 2),
        "goodness_of_fit": lambda fit: jo.plot.misfits(jo.goodness_of_fit(fit, 3)),
        "residuals": lambda fit: jo.plot.residuals(jo.residuals(fit, replicates=5)),
        "profile": lambda fit: jo.profile(fit, first),
        "bootstrap": lambda fit: jo.bootstrap(fit, 4).predict(first),
        "sensitivity": lambda fit: jo.sensitivity(fit, first),
        "tipping_point": lambda fit: jo.tipping_point(fit, lambda _: True, last, 0.5, end),
        "effect": lambda fit: jo.plot.effect(fit, first, "x"),
        "save": lambda fit: (jo.save(fit, folder / "fit"), jo.load(folder / "fit").coef),
        "export": lambda fit: jo.export(fit, folder / "fit.xlsx"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_every_verb_works_or_says_why_not(name, tmp_path):
    model, meaningless = MODELS[name]
    if is_occupancy := isinstance(model, jo.Occupancy):
        blank = long(grid(300, 3 if model.state.is_dynamic else 1, 4))
    else:
        samples = grid(300, 1, 1)[["site", "x"]].assign(a=0, b=0, c=0)
        blank = jo.Catches.from_long(samples, list("abc"), "site", None, 2.0, 0.4)
    truth = {key: TRUTH.get(key, 0) for key, each in model.parameters.items() if each.formula}
    data = jo.simulate(model, blank, truth, seed=0)

    def refused(calls, *arguments):
        names = set()
        for verb, call in calls.items():
            try:
                call(*arguments)
            except jo.InputError:
                names.add(verb)
            plt.close("all")
        return names

    on_results = verbs(model, truth, tmp_path)
    on_models = {
        "phantom_check": lambda: jo.phantom_check(model, data, 0.3, alpha=0.5, replicates=1),
        "presence": lambda: jo.presence(model, data, draws=5).richness(),
        "expected_precision": lambda: jo.expected_precision(model, blank, truth).coef,
        "power": lambda: jo.power(model, blank, truth, lambda fit: fit.converged, 2),
    }
    fit, posterior = jo.fit(model, data), jo.sample(model, data, chains=1, draws=30, warmup=60)
    assert np.isfinite(fit.coef["se"]).all()
    assert refused(on_models) | refused(on_results, fit) == meaningless | (
        {"presence"} if is_occupancy else set()
    )
    assert refused(on_results, posterior) == meaningless - {"phantom_check"} | FOR_FITS
    jax.clear_caches()  # ten families' programs would not fit in a small machine
