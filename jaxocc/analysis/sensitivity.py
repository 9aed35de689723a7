"""How conclusions move with assumptions, covariates and single sites."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such
from jaxocc.errors import InputError
from jaxocc.inference.fit import Fit, require_fit
from jaxocc.inference.fitting import fit_likelihoods
from jaxocc.inference.implicit import Differentiable, Optimised
from jaxocc.inference.progress import progress
from jaxocc.models.observations import Detection, FalsePositives
from jaxocc.models.occupancy import Occupancy
from jaxocc.summary import Report, Summary

Quantity = str | tuple[str, str] | Callable[..., Any]


@dataclass(frozen=True, repr=False)
class Sensitivity(Report):
    """Derivatives of one quantity, with the model refitted.

    `elasticities` has a row for each fixed value, column and covariate: the per cent change in the
    quantity when all of that input's values rise by 1%, and the `derivative` when all rise by one
    unit. `rows` has the derivative for each single value of a column or covariate. `sites` has the
    derivative in each site's weight: leaving a site out of the fit changes the quantity by about minus
    that. A mean over sites still counts it.
    """

    name: str
    value: float
    elasticities: pd.DataFrame
    rows: dict[str, pd.DataFrame]
    sites: pd.Series
    notes: list[str]

    def influential(self, count: int = 10) -> pd.DataFrame:
        """The sites that move the quantity most, and roughly what it would be without each in the fit."""
        top = self.sites.loc[self.sites.abs().nlargest(count).index]
        return top.to_frame().assign(without=self.value - top)

    def summary(self) -> Summary:
        tables = {"Elasticities": self.elasticities, "Most influential sites": self.influential(5)}
        return Summary(
            f"Sensitivity of {self.name} = {self.value:.4g}", [], tables, {"Notes": self.notes}
        )


def sensitivity(fit: Fit, quantity: Quantity | None = None, **assumed: float) -> Sensitivity:
    """Exact derivatives of a quantity, through the optimum.

    `quantity` is a parameter (its mean), a (parameter, term) pair, "occupancy" (the mean of the
    smoothed states), "trend" (its last season less its first), "presence" (the mean over zero
    catches), or a JAX function of an `Optimised`. That function also gets any `assumed` values by
    name, and the derivatives include them; "presence" takes `s2`.
    """
    refit = Differentiable(fit)
    name, function = _function(
        fit, quantity or ("occupancy" if fit.model.has_states else "presence")
    )
    selection = fit.likelihood.selection
    assumed = {key: float(value) for key, value in assumed.items()}

    for key in (
        () if callable(quantity) else assumed.keys() - ({"s2"} if name == "presence" else set())
    ):
        raise InputError(
            f"{name} takes no {key}. To assume a parameter's value, fix it in the model."
        )

    def value_of(optimised: Optimised, extra: dict[str, Any]) -> Any:
        result = function(optimised, **extra)
        if np.size(result) != 1:
            raise InputError("The quantity must be one number.")
        return result.reshape(())

    value, ((weights, fixed, columns, shifts), extra) = refit.derivatives(value_of, assumed)
    if not np.isfinite(value):
        raise InputError(
            "The quantity, or the optimum, is not smooth enough here for a derivative."
        )

    inputs: dict[str, Any] = {
        key: ("assumed", given, (fixed | extra)[key])
        for key, given in (refit.fixed | assumed).items()
    }
    rows = {}
    for key, slopes in columns.items():
        inputs[key] = "column", refit.columns[key], slopes
        rows[key] = selection.keys(fit.model.columns[key].level).assign(derivative=slopes)
    for key, slopes in shifts.items():
        level = refit.covariates[key]
        inputs[key] = "covariate", _covariate(fit, key, level), slopes
        rows[key] = refit.units(key).assign(derivative=slopes)
    table = pd.DataFrame(
        [
            (
                kind,
                np.mean(given),
                np.sum(slopes),
                np.sum(given * slopes) / value if value else np.nan,
            )
            for kind, given, slopes in inputs.values()
        ],
        pd.Index(list(inputs), name="input"),
        ["kind", "value", "derivative", "elasticity"],
    )
    at_edge = [
        key
        for key, each in fit.model.parameters.items()
        if not each.formula and key not in refit.fixed
    ]
    notes = [
        f"{key} is fixed at the end of its range, where it has no two-sided derivative."
        for key in at_edge
    ]
    sites = pd.Series(weights, selection.sites.rename("site"), name="derivative")
    return Sensitivity(
        name,
        float(value),
        table.sort_values("elasticity", key=np.abs, ascending=False),
        rows,
        sites,
        notes,
    )


def _covariate(fit: Fit, name: str, level: Any) -> np.ndarray:
    """A covariate at its level. One that only transitions read is 0 in the last season, where unused."""
    selection = fit.likelihood.selection
    if (level, name) in selection.needs:
        return selection.table(level, [name])[name].to_numpy(float)
    values = np.zeros((len(selection.sites), selection.n_seasons))
    values[:, :-1] = (
        selection.table("transition", [name])[name].to_numpy(float).reshape(len(values), -1)
    )
    if ("visit", name) in selection.needs:
        values.ravel()[selection.cells] = selection.table("visit", [name])[name]
    return values.ravel()


def _function(fit: Fit, quantity: Quantity) -> tuple[str, Callable[..., Any]]:
    if callable(quantity):
        return getattr(quantity, "__name__", "the quantity").replace(
            "<lambda>", "the quantity"
        ), quantity
    if isinstance(quantity, tuple | list):
        name, term = quantity
        if term not in (terms := fit.predictor(name).design.terms):
            raise no_such(f"term of {name} called", term, terms)
        return f"{name} {term}", lambda optimised: optimised.coef[name][terms.index(term)]

    def presence(optimised: Optimised, s2: Any = None) -> Any:
        return optimised.presence(s2)[fit.likelihood.selection.y == 0].mean()

    functions: dict[str, Callable[..., Any]] = {
        "occupancy": lambda optimised: optimised.smoothed.mean(),
        "trend": lambda optimised: (optimised.smoothed[:, -1] - optimised.smoothed[:, 0]).mean(),
        "presence": presence,
    }
    if quantity not in functions | fit.model.parameters:
        raise no_such("quantity", quantity, [*functions, *fit.model.parameters])
    return quantity, functions.get(quantity, lambda optimised: optimised[quantity].mean())


class TippingPoint(NamedTuple):
    """`value` is the first at which the conclusion fails, or NaN if none tried does.

    `holds` and `fails` are the fits on its two sides, and `path` lists every value tried.
    """

    parameter: str
    value: float
    holds: Fit
    fails: Fit | None
    path: pd.DataFrame

    def __repr__(self) -> str:
        if self.fails is None:
            return f"The conclusion holds for every {self.parameter} tried, to {self.path.index.max():.3g}."
        return f"The conclusion is overturned at {self.parameter} = {self.value:.4g}."


def tipping_point(
    fit: Fit,
    conclusion: Callable[[Fit], Any],
    parameter: str = "fp",
    start: float = 0.0,
    stop: float = 0.5,
) -> TippingPoint:
    """The assumed value of a parameter, nearest to `start`, that overturns a conclusion.

    `conclusion` takes a fit and says whether it holds, as in
    `lambda fit: fit.coef.loc[("psi", "forest"), "lower"] > 0`. Every value is confirmed by a full
    refit, so boundaries do no harm. `Detection` is taken as `FalsePositives` with fp = 0.
    """
    require_fit(fit, "tipping_point")
    model = fit.model
    if parameter == "fp" and isinstance(model, Occupancy) and type(model.observation) is Detection:
        model = model.replace(observation=FalsePositives(model.observation.p))
    tried: dict[float, tuple[Fit, bool]] = {}

    def holds(value: float) -> bool:
        (refit,) = fit_likelihoods([fit.likelihood.of(model.replace(**{parameter: float(value)}))])
        verdict = conclusion(refit)
        if not isinstance(verdict, bool | np.bool_):
            raise InputError("The conclusion must be true or false, such as `estimate > 0`.")
        tried[value] = refit, bool(verdict)
        bar.update()
        return bool(verdict)

    with progress(40, "Refitting") as bar:
        if not holds(start):
            raise InputError(f"The conclusion does not hold even at {parameter} = {start:g}.")
        near, far = start, np.nan
        for value in start + (stop - start) * np.geomspace(1e-3, 1, 25):
            if not holds(value):
                far = value
                break
            near = value
        while abs(far - near) > 1e-4 * abs(far - start) and len(tried) < 60:
            middle = (near + far) / 2
            near, far = (middle, far) if holds(middle) else (near, middle)
    path = pd.DataFrame(
        [(verdict, refit.loglik, refit.problem_tags) for refit, verdict in tried.values()],
        pd.Index(list(tried), name=parameter),
        ["holds", "loglik", "problems"],
    )
    return TippingPoint(
        parameter,
        float(far),
        tried[near][0],
        tried[far][0] if far in tried else None,
        path.sort_index(),
    )
