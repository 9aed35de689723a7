"""Figures that show whether a model, or its sampler, can be trusted."""

from typing import Any

import numpy as np
import pandas as pd

from jaxocc.analysis.fish.validation import Validation
from jaxocc.analysis.goodness import GoodnessOfFit
from jaxocc.analysis.residuals import PredictiveCheck
from jaxocc.data.columns import require
from jaxocc.errors import InputError
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.plot.forests import chosen
from jaxocc.plot.style import COLOURS, GUIDE, Axes, axes, dots, expect, legend, name_rows, plain

BINS = 10  # of a covariate, for mean residuals
MOST_TRACES = 8


def fit_check(result: GoodnessOfFit | PredictiveCheck, *, ax: Axes | None = None) -> Axes:
    """The observed statistic of `goodness_of_fit` or `predictive_check` among its simulated values."""
    expect(
        result, GoodnessOfFit | PredictiveCheck, "the result of goodness_of_fit or predictive_check"
    )
    verdict = f"Observed (p = {result.p_value:.3f}"
    if isinstance(result, GoodnessOfFit):
        observed, name = result.statistic, "Chi-squared"
        verdict += f", c-hat = {result.c_hat:.2f}"
    else:
        observed, name = result.observed, "Statistic"
    values = result.simulated[np.isfinite(result.simulated)]
    if not len(values) or not np.isfinite(observed):
        raise InputError("The statistic is not a finite number. Does it allow for missing visits?")
    bins: Any = min(30, int(np.sqrt(len(values))) + 2)
    if np.all(values % 1 == 0):  # each bar holds equally many whole numbers
        width = np.ptp(values) // bins + 1
        bins = np.arange(values.min() - 0.5, values.max() + width, width)
    ax = axes(ax)
    ax.hist(values, bins, color=COLOURS[5], edgecolor="white", linewidth=0.5, label="Simulated")
    ax.axvline(observed, color=COLOURS[1], linewidth=2, label=verdict + ")")
    ax.set(xlabel=name, ylabel="Simulations")
    legend(ax, above=True)
    return ax


def misfits(result: GoodnessOfFit, most: int = 10, *, ax: Axes | None = None) -> Axes:
    """Observed and expected counts where `goodness_of_fit` found the largest misfits."""
    expect(result, GoodnessOfFit, "the result of goodness_of_fit")
    table, ax = result.table.head(most), axes(ax, most)
    keys = result.table.drop(columns=["observed", "expected", "contribution"])
    keys = keys.loc[table.index, keys.nunique() > 1]
    places = np.arange(len(table))
    ax.hlines(places, table["expected"], table["observed"], "0.75")
    ax.plot(table["expected"], places, "s", color=COLOURS[0], label="Expected")
    ax.plot(table["observed"], places, "o", color=COLOURS[1], label="Observed")
    name_rows(ax, [" | ".join(str(each) for each in row) for row in keys.to_numpy(object)])
    ax.set(xlabel="Number of sites", ylabel=" | ".join(keys.columns))
    legend(ax, above=True)
    return ax


def residuals(table: pd.DataFrame, against: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The table of `residuals` as a normal Q-Q plot, or `against` a column that you joined to it.

    The means over tenths of that column, or over its levels, come with +/- 2 standard errors. Those
    and the Q-Q plot's pointwise 95% band take the residuals as independent.
    """
    expect(table, pd.DataFrame, "the table of residuals", ["residual"])
    require(table, [] if against is None else [against])
    table = table.dropna(subset=["residual", against or "residual"])
    if table.empty:
        raise InputError("No row has both a residual and a value to draw it against.")
    ax, many = axes(ax), len(table) > 2000
    cloud = {"marker": ".", "linestyle": "", "markersize": 2 if many else 4, "rasterized": many}
    if against is None:
        _quantiles(ax, np.sort(table["residual"]), cloud)
    else:
        _against(ax, table[against], table["residual"], cloud)
    ax.set_ylabel("Quantile residual")
    return ax


def _quantiles(ax: Axes, ordered: np.ndarray, cloud: dict[str, Any]) -> None:
    from scipy.special import betaincinv, ndtri

    count = len(ordered)
    normal = ndtri((np.arange(count) + 0.5) / count)
    ranks = np.unique(np.searchsorted(normal, np.linspace(normal[0], normal[-1], 100)))
    lower, upper = ndtri(betaincinv(ranks + 1, count - ranks, [[0.025], [0.975]]))
    ax.fill_between(normal[ranks], lower, upper, color="0.88", linewidth=0)
    ax.plot(normal, ordered, color=COLOURS[0], **cloud)
    ax.axline((0, 0), slope=1, **GUIDE).set_zorder(1.5)
    ax.set_xlabel("Normal quantile")


def _against(ax: Axes, column: pd.Series, values: pd.Series, cloud: dict[str, Any]) -> None:
    if column.dtype.kind in "iuf":
        x = shown = column.to_numpy(float)
        edges = np.quantile(x, np.arange(1, BINS) / BINS)
        groups = x if column.nunique() <= 2 * BINS else np.searchsorted(edges, x)
    else:
        groups, levels = pd.factorize(column, sort=True)
        x, shown = groups, groups + np.random.default_rng(0).uniform(-0.25, 0.25, len(groups))
        ax.set_xticks(range(len(levels)), [plain(level) for level in levels])
    grouped = pd.DataFrame({"x": x, "estimate": values.to_numpy()}).groupby(groups)
    means, reach = grouped.mean(), 2 / np.sqrt(grouped.size())
    ax.plot(shown, values, color="0.75", zorder=1, **cloud)
    ax.axhline(0, **GUIDE).set(color="k", zorder=1.5)
    dots(
        ax,
        means["x"],
        means.assign(lower=means["estimate"] - reach, upper=means["estimate"] + reach),
    )
    ax.set_xlabel(plain(column.name))


def calibration(validation: Validation, bins: int = 10, *, ax: Axes | None = None) -> Axes:
    """How often a species was there, against its probability, for the zero catches of `validate`."""
    expect(validation, Validation, "the result of validate")
    table, ax = validation.calibration(bins), axes(ax)
    top = min(1.0, 1.05 * table[["predicted", "upper"]].max(axis=None))
    ax.plot([0, top], [0, top], **GUIDE)
    dots(ax, table["predicted"], table.assign(estimate=table["observed"]))
    ax.set(xlabel="Probability of presence after a zero catch", ylabel="Share really present")
    return ax


def traces(
    posterior: Posterior,
    parameter: str | None = None,
    term: str | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Each chain's path, with a tick under every divergence. Chains that mix look alike.

    One coefficient is drawn on its link scale. Several each get a lane, scaled to its range; of
    more than eight, those with the highest R-hat.
    """
    expect(posterior, Posterior, "the result of sample, or one species of it")
    if not posterior.method.startswith("NUTS"):
        raise InputError(f"A {posterior.method} has no chains. Use sample.")
    draws = posterior.draws
    r_hat = posterior.coef["r_hat"].reindex(chosen(draws.columns, parameter, term)).dropna()
    r_hat = r_hat[r_hat.rank(method="first", ascending=False) <= MOST_TRACES]
    ax, names = axes(ax, 2 * len(r_hat)), []
    for lane, (name, value) in enumerate(r_hat.items()):
        chains = draws[name].to_numpy().reshape(posterior.diverged.shape)
        if len(r_hat) > 1:
            chains = lane + 0.45 - 0.9 * (chains - chains.min()) / np.ptp(chains)
        for number, chain in enumerate(chains):
            ax.plot(chain, color=COLOURS[number % len(COLOURS)], linewidth=0.4, alpha=0.7)
        names.append(f"{plain(name)}\nR-hat {value:.3f}")
    if len(names) == 1:
        ax.set_ylabel(names[0])
    else:
        ax.set_yticks(range(len(names)), names, fontsize="small")
        ax.set_ylim(len(names) - 0.4, -0.5)
    if len(when := np.nonzero(posterior.diverged)[1]):
        ax.plot(when, 0.02 + 0 * when, "k|", transform=ax.get_xaxis_transform(), label="Divergence")
    ax.set(xlabel="Draw", xmargin=0)
    legend(ax, above=True)
    return ax
