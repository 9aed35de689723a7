"""The questions that any estimated model answers, however its uncertainty is held."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from jaxocc.data.columns import no_such, require
from jaxocc.data.seasons import continued
from jaxocc.data.selection import Need
from jaxocc.data.surveys import Surveys
from jaxocc.data.syntax import parse
from jaxocc.errors import InputError, Problem
from jaxocc.inference.randomness import seeds
from jaxocc.models.likelihood import Likelihood, term_index
from jaxocc.models.links import IDENTITY, LOGIT, Link
from jaxocc.models.model import Identifiability, Model
from jaxocc.models.predictor import Predictor
from jaxocc.models.rows import select
from jaxocc.summary import Report, Summary

CHUNK = 100_000  # rows predicted at once

Table = dict[str, np.ndarray]  # estimate, se, lower and upper


@dataclass(frozen=True, eq=False, repr=False)
class Estimates(Report, ABC):
    """A likelihood with estimates of its coefficients. `problems` is empty when all is well."""

    likelihood: Likelihood
    theta: np.ndarray
    problems: list[Problem]

    # For random intercepts: rows of `coef` for the log of each standard deviation.
    spreads: pd.DataFrame | None = field(default=None, kw_only=True)

    is_posterior: ClassVar[bool] = False

    @abstractmethod
    def _linear(
        self, rows: np.ndarray, offset: Any, part: slice, link: Link, level: float
    ) -> Table:
        """Summarise link.inverse(theta[part] @ rows + offset)."""

    @abstractmethod
    def summarise(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        link: Link,
        level: float,
        noise: Any = 0.0,
    ) -> Table:
        """Summarise a function of theta, to which independent noise of this variance is added."""

    @abstractmethod
    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """`coef` with limits at any level."""

    @abstractmethod
    def plausible(self, count: int, seed: int) -> np.ndarray:
        """Draws of theta that show its uncertainty, one a row."""

    @property
    def is_regular(self) -> bool:
        """Whether that uncertainty is a normal distribution around `theta`."""
        return False

    @property
    def problem_tags(self) -> str:
        """The problems in a few words, for tables."""
        tags = (
            each.kind + (f" ({each.parameter})" if each.parameter else "") for each in self.problems
        )
        return ", ".join(dict.fromkeys(tags))

    @abstractmethod
    def _headline(self) -> str: ...

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def surveys(self) -> Surveys:
        return self.likelihood.selection.surveys

    @property
    def n_sites(self) -> int:
        """The sites with at least one visit in the fit."""
        return len(self.likelihood.selection.sites)

    @property
    def n_params(self) -> int:
        """Coefficients that were estimated, less any that are exact copies of others."""
        members = self.likelihood.random_members
        return self.likelihood.size - int(members.sum()) + len(members)

    @property
    def dropped(self) -> pd.DataFrame:
        """The surveyed visits that were left out for lack of a covariate."""
        return self.surveys.frame.iloc[self.likelihood.selection.left_out]

    @cached_property
    def notes(self) -> list[str]:
        """Assumptions and omissions that a reader should know of."""
        selection = self.likelihood.selection
        omission = [selection.omission()] if selection.lacking else []
        return [
            *([str(self.identifiability)] if self.identifiability else []),
            *selection.notes,
            *omission,
        ]

    @cached_property
    def identifiability(self) -> Identifiability | None:
        """For a model with false positives or site effects: whether the data or only an assumption
        separate them from true occupancy, and what further data would help."""
        return self.model.identifiability(self.likelihood.selection, self.problems)

    @cached_property
    def coef(self) -> pd.DataFrame:
        """Coefficients on the link scale with 95% limits, by parameter and term."""
        return self.coefficients()

    def _coefficient_table(self, table: Table) -> pd.DataFrame:
        """Terms that copy others have no estimate, and those that they copy no limits."""
        likelihood = self.likelihood
        for name in table:
            table[name][
                ~likelihood.to_terms.any(1) if name == "estimate" else likelihood.aliased
            ] = np.nan
        whole = pd.DataFrame(table, index=likelihood.index.copy())
        if self.spreads is None:
            return whole
        whole = pd.concat([whole[~self._is_random], self.spreads])
        order = whole.index.get_level_values(0).map(list(likelihood.predictors).index)
        whole = whole.iloc[np.argsort(order, kind="stable")]
        return whole.set_axis(term_index(tuple(whole.index)))

    @property
    def _is_random(self) -> np.ndarray:
        return self.likelihood.to_terms @ self.likelihood.random_members.sum(0) != 0

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The random intercept of each group, on the link scale."""
        rows = self.likelihood.to_terms[self._is_random].T
        table = self._linear(rows, 0.0, slice(None), IDENTITY, checked_level(level))
        return pd.DataFrame(table, self.likelihood.index[self._is_random])

    def predict(
        self, parameter: str, newdata: pd.DataFrame | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """A parameter on its own scale, for each row of `newdata` or else of the fitted data."""
        predictor, described = self.predictor(parameter), self.model.parameters[parameter]
        selection, part = self.likelihood.selection, self.likelihood.parts[parameter]
        if newdata is None:
            keys = selection.keys(predictor.level)
            newdata = selection.table(predictor.level, predictor.design.columns)
        else:
            newdata = self.with_aliases(newdata)
            require(newdata, parse(predictor.design.text).fixed)
            keys = newdata[[]]
        chunks = []
        for start in range(0, len(newdata), CHUNK):
            rows, offset, estimable = predictor.rows(newdata.iloc[start : start + CHUNK])
            table = self._linear(rows, offset, part, described.link, checked_level(level))
            chunks.append(
                {name: np.where(estimable, values, np.nan) for name, values in table.items()}
            )
        table = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        if described.formula is None:  # exactly as given, not after a trip through the link
            table |= dict.fromkeys(
                ("estimate", "lower", "upper"), np.full(len(keys), described.spec)
            )
        return keys.assign(**table)

    def grid(
        self, parameter: str, covariate: str, at: Mapping[str, Any] | None = None, points: int = 100
    ) -> pd.DataFrame:
        """New data for `predict` in which one covariate runs over its fitted range or levels.

        The others take their values in `at`, or else their mean or commonest level.
        """
        predictor, at = self.predictor(parameter), at or {}
        design = predictor.design
        for name in {covariate, *at} - set(design.columns):
            raise no_such(f"covariate of {parameter} called", name, design.columns)
        table = self.likelihood.selection.table(predictor.level, design.columns)
        varied = table[covariate]
        if covariate in (*design.factors, *design.groups) or varied.dtype == bool:
            levels = varied.drop_duplicates().sort_values().tolist()
            grid = pd.DataFrame({covariate: pd.Categorical(levels, levels)})
        else:
            grid = pd.DataFrame({covariate: np.linspace(varied.min(), varied.max(), points)})
        others = self.typical(
            [(predictor.level, name) for name in parse(design.text).fixed if name != covariate]
        )
        return grid.assign(**others.to_dict("records")[0] | dict(at)) if others.size else grid

    def typical(self, needs: Sequence[Need]) -> pd.DataFrame:
        """One row in which each covariate has its mean, or its commonest level."""
        factors = {
            name
            for each in self.likelihood.predictors.values()
            for name in (*each.design.factors, *each.design.groups)
        }
        row = {}
        for level, name in needs:
            column = self.likelihood.selection.table(level, [name])[name]
            row[name] = (
                column.mode().iloc[0] if name in factors or column.dtype == bool else column.mean()
            )
        return pd.DataFrame(row, index=[0])

    def predictor(self, parameter: str) -> Predictor:
        if not isinstance(parameter, str):
            raise InputError(
                f"Name one parameter first, such as {next(iter(self.likelihood.predictors))!r}."
            )
        if parameter not in self.likelihood.predictors:
            raise no_such("parameter", parameter, self.likelihood.predictors)
        return self.likelihood.predictors[parameter]

    def with_aliases(self, newdata: pd.DataFrame) -> pd.DataFrame:
        require(newdata, ())
        names = {role: getattr(self.surveys.names, role) for role in ("site", "season", "visit")}
        return newdata.assign(
            **{
                role: newdata[name]
                for role, name in names.items()
                if name in newdata and role not in newdata
            }
        )

    def states(self, surveys: Surveys | None = None, level: float = 0.95) -> pd.DataFrame:
        """P(occupied) for each site and season, given the site's whole history.

        The limits show how far that probability moves with the uncertain coefficients. With
        `surveys`, it is for those sites and their own histories.
        """
        likelihood = self.on(surveys)

        def smoothed(theta: np.ndarray) -> np.ndarray:
            return likelihood.each_site("occupancy", "season", theta)["smoothed"]

        table = self.summarise(smoothed, LOGIT, checked_level(level))
        keys = likelihood.selection.keys("season")
        states = keys.assign(
            probability=table["estimate"], lower=table["lower"], upper=table["upper"]
        )
        others = likelihood.each_site("occupancy", "season", self.theta)
        return states.assign(
            **{name: others[name] for name in others.keys() - {"projected", "smoothed"}}
        )

    def on(self, surveys: Surveys | None, keep_unsurveyed: bool = True) -> Likelihood:
        """The likelihood of other surveys, or of the fitted ones with their unsurveyed sites."""
        if surveys is None and (
            not self.model.has_states or self.n_sites == len(self.surveys.sites)
        ):
            return self.likelihood
        if surveys is not None:
            if isinstance(surveys, Surveys) and len(self.surveys.seasons) > 1:
                surveys = self._in_step(surveys)
            selection = select([self.model], surveys, keep_unsurveyed)
            selection.warn(stacklevel=4)
            return Likelihood.bind(self.model, selection, like=self.likelihood)
        try:
            return self.on(self.fitted_surveys())
        except InputError:  # an unsurveyed site has a level or a value that the fit never saw
            return self.likelihood

    def _in_step(self, surveys: Surveys) -> Surveys:
        """Other surveys on the fit's own seasons, since its first state and its steps are for those."""
        surveys = surveys.over(continued(self.surveys.seasons, surveys.seasons))
        shared = surveys.season_covariates
        return replace(surveys, season_covariates=shared.fillna(self.surveys.season_covariates))

    def fitted_surveys(self) -> Surveys:
        """The surveys, without the responses of any visits that were left out, and without trials."""
        y = np.full(len(self.surveys.frame), np.nan)
        y[self.likelihood.selection.rows] = self.likelihood.selection.y
        return replace(self.surveys.with_response(y), trials=None)

    def trend(self, surveys: Surveys | None = None, level: float = 0.95) -> pd.DataFrame:
        """Occupancy by season, averaged over the surveyed sites.

        `projected` follows from the coefficients alone, and speaks for sites like these.
        `smoothed` is the share of these very sites that was occupied, given their histories, so its
        limits also carry the doubt about each site's state. With `surveys`, it is for those.
        """
        likelihood = self.likelihood if surveys is None else self.on(surveys, keep_unsurveyed=False)
        seasons = likelihood.selection.surveys.seasons.rename("season")

        def by_site(theta: np.ndarray) -> np.ndarray:
            chances = likelihood.each_site("occupancy", "season", theta)
            return np.stack([chances["projected"], chances["smoothed"]]).reshape(
                2, -1, len(seasons)
            )

        chances = by_site(self.theta)
        noise = (chances * (1 - chances)).mean(1) / chances.shape[1] * np.array([[0], [1]])
        table = self.summarise(
            lambda theta: by_site(theta).mean(1), LOGIT, checked_level(level), noise
        )
        columns = {
            kind + suffix: table[name][row]
            for row, kind in enumerate(("projected", "smoothed"))
            for name, suffix in (("estimate", ""), ("lower", "_lower"), ("upper", "_upper"))
        }
        return pd.DataFrame(columns, index=seasons)

    def generating(self, count: int, seed: int) -> np.ndarray:
        """The coefficients behind each of `count` simulations."""
        return np.tile(self.theta, (count, 1))

    def draw_states(self, draws: int = 1, seed: int | None = None) -> np.ndarray:
        """Joint draws of each site's states given its history, shaped (draws, sites, seasons).

        Sites are in the order of `states()`.
        """
        likelihood, (first, *others) = self.on(None), seeds(seed, draws + 1)
        paths = [
            likelihood.each_site("trajectory", "season", theta, each)
            for theta, each in zip(self.generating(draws, first), others, strict=True)
        ]
        return np.reshape(paths, (draws, -1, len(self.surveys.seasons)))

    def summary(self) -> Summary:
        """The model, its coefficients and its problems, as text or in a notebook."""
        selection = self.likelihood.selection
        seasons = f"{selection.n_seasons} seasons, " if selection.n_seasons > 1 else ""
        size = f"{self.n_sites:,} sites, {seasons}{len(selection.rows):,} visits"
        tables = {"Coefficients (link scale, 95% limits)": self.coef}
        constant = {
            name: self.predict(name, pd.DataFrame(index=[0])).iloc[0]
            for name, each in self.likelihood.predictors.items()
            if each.design.terms == ("Intercept",) and each.pinned is None
        }
        if constant:
            tables["Constant parameters (own scale)"] = pd.DataFrame(constant).T
        return Summary(self.model.label(), [size, self._headline()], tables, self._lists())

    def _lists(self) -> dict[str, list[str]]:
        return {"Problems": list(self.problems), "Notes": self.notes}


def checked_level(level: float) -> float:
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, such as 0.95, but is {level}.")
    return level
