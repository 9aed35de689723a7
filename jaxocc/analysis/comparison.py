"""Ranking, testing and averaging models."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.analysis.information import loo
from jaxocc.data.columns import labels, no_such, show
from jaxocc.data.selection import Selection
from jaxocc.errors import InputError
from jaxocc.inference.bayes.posterior import Posterior
from jaxocc.inference.estimates import checked_level
from jaxocc.inference.fit import Fit, small_sample_penalty, wald
from jaxocc.inference.refitting import refits
from jaxocc.models.likelihood import Likelihood
from jaxocc.models.links import EDGE
from jaxocc.models.occupancy import Occupancy

CRITERIA = ("aic", "aicc", "qaic", "qaicc")

Fits = Iterable[Fit] | Mapping[Any, Fit]


def compare(
    fits: Fits, criterion: str = "aicc", n: int | None = None, c_hat: float | None = None
) -> pd.DataFrame:
    """Rank fits of the same observations, best first, with Akaike weights.

    `criterion` is "aicc" or "aic". `n` is the sample size in AICc, by default the number of sites.
    With the `c_hat` of `goodness_of_fit`, it is QAICc or QAIC, which count c-hat as a parameter.
    Posteriors are ranked by `loo` instead.
    `position` is each fit's place in `fits`, and `problems` names the kinds that it has.
    """
    if not isinstance(criterion, str):
        raise InputError("Give the fits as one list, as in compare([first, second]).")
    fits = fits if isinstance(fits, Mapping) else _members(fits)
    if any(isinstance(each, Posterior) for each in _members(fits)):
        return _compare_posteriors(fits)
    names, members = comparable(fits)
    table = pd.DataFrame(
        {
            "position": range(len(members)),
            "n_params": [each.n_params for each in members],
            "loglik": [each.loglik for each in members],
            "aic": [each.aic for each in members],
            "n": (n := members[0].sample_size if n is None else n),
            "aicc": [each.aic + small_sample_penalty(each.n_params, n) for each in members],
        },
        index=pd.Index(names, name="model", tupleize_cols=False),
    )
    if (criterion := criterion.lower()) not in CRITERIA:
        raise no_such("criterion", criterion, CRITERIA)
    if c_hat is not None:
        table["qaic"] = 2 * (table["n_params"] + 1) - 2 * table["loglik"] / _checked(c_hat)
        table["qaicc"] = table["qaic"] + [
            small_sample_penalty(count + 1, n) for count in table["n_params"]
        ]
        criterion = "q" + criterion.removeprefix("q")
    elif criterion not in table:
        raise InputError(f"{criterion} needs c_hat, which goodness_of_fit estimates.")
    if np.isinf(table[criterion]).all():
        raise InputError(f"AICc is undefined: n = {n} is too small for any of these models.")
    table["delta"] = table[criterion] - table[criterion].min()
    support = np.exp(-table["delta"] / 2)
    table["weight"] = support / support.sum()
    table["problems"] = [each.problem_tags for each in members]
    return table.sort_values("delta", kind="stable")


def _compare_posteriors(posteriors: Any) -> pd.DataFrame:
    names, members = comparable(posteriors, Posterior)
    results = [loo(each) for each in members]
    scores = np.array([each.sites["elpd"] for each in results])
    unreliable = [each.unreliable for each in results]
    problems = [each.problem_tags for each in members]
    return rank_by_elpd(names, scores, unreliable=unreliable, problems=problems)


def _members(fits: Any) -> list[Any]:
    return (
        list(fits.values() if isinstance(fits, Mapping) else fits)
        if isinstance(fits, Iterable)
        else [fits]
    )


def comparable(fits: Fit | Fits, kind: type = Fit) -> tuple[list[Any], list[Any]]:
    """The names and fits, once it is sure that their likelihoods are of the same observations."""
    members = _members(fits)
    if not members or not all(isinstance(each, kind) for each in members):
        raise InputError("Expected a list or a mapping of maximum-likelihood fits.")
    names = list(fits) if isinstance(fits, Mapping) else [each.model.label() for each in members]
    first = members[0].likelihood.selection
    for name, each in zip(names, members, strict=True):
        other = each.likelihood.selection
        if other is not first and other.fingerprint != first.fingerprint:
            raise InputError(
                f"{show(names[0])} and {show(name)} were fitted to different rows or responses "
                f"({len(first.rows):,} and {len(other.rows):,} visits), so their likelihoods cannot "
                "be compared. fit_many fits all models to the same rows."
            )
    return names, members


class LikelihoodRatio(NamedTuple):
    statistic: float
    df: int
    p_value: float
    note: str


def likelihood_ratio(first: Fit, second: Fit, c_hat: float = 1.0) -> LikelihoodRatio:
    """Test the smaller of two nested fits against the larger.

    If the smaller holds one parameter on a boundary, the reference is the even mixture of two
    chi-squared distributions; with more, the plain one, which is conservative.
    """
    from scipy.special import chdtrc

    smaller, larger = sorted(comparable([first, second])[1], key=lambda each: each.n_params)
    edges, df = 0, larger.n_params - smaller.n_params
    specs = {name: each.spec for name, each in smaller.model.parameters.items()}
    if (
        isinstance(smaller.model, Occupancy)
        and specs.get("psi") == 0
        and specs.get("gamma", 0) == 0
    ):
        raise InputError(
            "A model with no occupied site leaves other parameters undefined. Use phantom_check."
        )
    for name, predictor in larger.likelihood.predictors.items():
        other = smaller.likelihood.predictors.get(name)
        vanishes = larger.model.parameters[name].vanishes
        if other is None and vanishes is None and predictor.rank:
            raise InputError(
                f"The models are not nested in the usual way: only one has {name}. Use compare."
            )
        if other is None or (not other.rank and abs(other.pinned or 0) == EDGE):
            edges += predictor.rank
        elif predictor.level != other.level or not predictor.spans(other):
            raise InputError(
                f"The models are not nested: they differ both ways in {name}. Use compare."
            )
    if df == 0 or smaller.likelihood.predictors.keys() - larger.likelihood.predictors.keys():
        raise InputError("Neither model is a simpler form of the other. Use compare.")
    statistic = max(2 * (larger.loglik - smaller.loglik), 0) / _checked(c_hat)
    if edges == 1:
        simpler = chdtrc(df - 1, statistic) if df > 1 else float(statistic < 1e-6)
        return LikelihoodRatio(
            statistic, df, float(chdtrc(df, statistic) + simpler) / 2, "on a boundary: a mixture"
        )
    return LikelihoodRatio(
        statistic, df, float(chdtrc(df, statistic)), "on a boundary: conservative" if edges else ""
    )


def average(
    fits: Fits,
    parameter: str,
    newdata: pd.DataFrame | None = None,
    level: float = 0.95,
    **ranking: Any,
) -> pd.DataFrame:
    """Predictions averaged by the weights of `compare`, which takes the other keywords.

    The standard error adds the spread between the models, and is inflated by any `c_hat`. A model
    without one for a row counts as exact there if it has under 1% of the weight.
    """
    members = comparable(fits)[1]
    weights = compare(members, **ranking).sort_values("position")["weight"].to_numpy()[:, None]
    tables = [each.predict(parameter, newdata) for each in members]
    if len({each.predictor(parameter).level for each in members}) > 1:
        raise InputError(f"{parameter} means different things in these models.")
    estimates, errors = (
        np.array([table[column] for table in tables]) for column in ("estimate", "se")
    )
    errors = np.where(np.isnan(errors) & (weights < 0.01), 0, errors)
    mean = (weights * estimates).sum(0)
    error = np.sqrt(
        (weights * (errors**2 * (ranking.get("c_hat") or 1) + (estimates - mean) ** 2)).sum(0)
    )
    link = members[0].model.parameters[parameter].link
    centre = link(np.clip(mean, link.lower, link.upper))
    return tables[0].assign(
        **wald(centre, error / np.maximum(link.slope(centre), 1e-300), link, checked_level(level))
    )


def cross_validate(fits: Fit | Fits, folds: int | str = 10, seed: int = 0) -> pd.DataFrame:
    """Rank fits by how well they predict whole sites that they were not fitted to.

    `folds` counts random folds, or names a column of the sites, such as a region, whose values are
    left out in turn. `elpd` is the summed log probability of the held-out sites, `delta` the gap to
    the best, and `delta_se` its standard error. `failed` counts refits; any makes `elpd` NaN.
    """
    names, members = comparable(fits)
    selection, n_sites = members[0].likelihood.selection, members[0].n_sites
    if isinstance(folds, str):
        by_site = Selection(members[0].fitted_surveys(), [("site", folds)])
        if len(by_site.sites) < n_sites:
            raise InputError(f"Some sites have no value in column {show(folds)}.")
        fold = labels(by_site.table("site", [folds])[folds])[0]
    else:
        fold = np.random.default_rng(seed).permutation(len(selection.sites)) % max(folds, 1)
    if not 1 <= fold.max() < n_sites or (isinstance(folds, int) and folds > n_sites):
        raise InputError(f"folds must be from 2 to the number of sites, {n_sites}.")
    scores, failed = np.full((len(members), n_sites), np.nan), np.zeros(len(members), int)
    for place, fit in enumerate(members):
        kept = (_training(fit, fold != number) for number in range(fold.max() + 1))
        for number, (_, theta) in enumerate(refits(fit, kept, fold.max() + 1, "Cross-validating")):
            failed[place] += theta is None
            if theta is not None:
                held_out = fold == number
                scores[place, held_out] = fit.likelihood.each_site("site_loglik", "site", theta)[
                    held_out
                ]
    return rank_by_elpd(names, scores, failed=failed)


def _training(fit: Fit, kept: np.ndarray) -> Likelihood:
    likelihood = fit.likelihood.weighted(kept)
    if lost := likelihood.undetermined():
        raise InputError(
            f"In {fit.model.label()}, only the sites of one fold inform the term {lost[1]!r} of {lost[0]}, "
            "so the others cannot predict them. Merge rare levels, or give them a random intercept."
        )
    return likelihood


def rank_by_elpd(names: list[Any], scores: np.ndarray, **columns: Any) -> pd.DataFrame:
    """A table from each model's log predictive probability of each site."""
    totals, spread = scores.sum(1), np.sqrt(scores.shape[1])
    gaps = scores[np.argmax(np.nan_to_num(totals, nan=-np.inf))] - scores
    table = {
        "position": range(len(names)),
        "elpd": totals,
        "se": scores.std(1) * spread,
        "delta": gaps.sum(1),
        "delta_se": gaps.std(1) * spread,
    }
    return pd.DataFrame(
        table | columns, pd.Index(names, name="model", tupleize_cols=False)
    ).sort_values("delta", kind="stable")


def _checked(c_hat: float) -> float:
    if not isinstance(c_hat, Real):
        raise InputError("c_hat must be a number, such as the `c_hat` of goodness_of_fit's result.")
    if not 1 <= c_hat < np.inf:
        raise InputError(
            f"c_hat must be at least 1, but is {c_hat}. If the estimate is lower, use 1."
        )
    return c_hat
