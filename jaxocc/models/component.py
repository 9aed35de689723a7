"""The pieces that models are made of, and how they declare their parameters."""

import dataclasses
import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from jaxocc.data.columns import listing, no_such, numbers, refuse
from jaxocc.data.layout import Level
from jaxocc.data.selection import Selection
from jaxocc.data.syntax import parse
from jaxocc.errors import InputError
from jaxocc.models.links import LINKS, Link

Spec = str | float  # a formula, or a fixed value


@dataclass(frozen=True)
class Parameter:
    link: Link
    start: float
    vanishes: float | None = None
    level: Level = "model"
    spec: Spec = "~ 1"

    @property
    def formula(self) -> str | None:
        return self.spec if isinstance(self.spec, str) else None


@dataclass(frozen=True)
class Column:
    default: float
    values: tuple[float, ...] | None = None
    level: Level = "visit"
    name: str | None = None

    @property
    def is_optional(self) -> bool:
        """Whether a blank is a value in its own right, and no reason to leave a visit out."""
        return math.isnan(self.default)

    def read(self, selection: Selection) -> np.ndarray:
        """The column of its level's table."""
        if self.name is None:
            return np.full(selection.layout.size(self.level), self.default)
        if self.is_optional:
            given = selection.surveys.column(self.name)
        else:
            given = selection.table(self.level, [self.name])[self.name]
        values = numbers(given)
        if self.values is not None:
            allowed = np.isin(values, self.values) | np.isnan(values)
            refuse(given, ~allowed, f"it must be one of {listing(self.values)}")
        return selection.where_given(self.level, self.name, values) if self.is_optional else values


def parameter(
    link: str = "logit",
    start: float = 0.5,
    *,
    level: Level | None = None,
    vanishes: float | None = None,
    default: Spec = "~ 1",
) -> Any:
    """Declare a field that takes a formula or a fixed value.

    `link` is "logit", "log" or "identity", and `start` is a typical value. If some value turns
    the model into a simpler one, give it as `vanishes`: fits then never end below that model.
    """
    if link not in LINKS:
        raise no_such("link", link, LINKS)
    return field(
        default=default,
        metadata={Parameter: Parameter(LINKS[link], start, vanishes), "level": level},
    )


def column(
    default: float = 0.0, *, values: tuple[float, ...] | None = None, level: Level | None = None
) -> Any:
    """Declare a field that names a numeric column, which may hold only `values` if given.

    If the user names none, every row has `default`. If that is NaN, the column may have blanks.
    """
    return field(default=None, metadata={Column: Column(default, values), "level": level})


@dataclass(frozen=True)
class Component:
    """Base of the frozen dataclasses whose fields are declared by `parameter` and `column`."""

    level: ClassVar[Level] = "visit"  # for the fields that give none

    def __post_init__(self) -> None:
        declared = [
            value for value in vars(type(self)).values() if isinstance(value, dataclasses.Field)
        ]
        if declared:
            raise InputError(
                f"Put @dataclass(frozen=True) above class {type(self).__name__}, and annotate each "
                "field, as in `p: Spec = parameter()`."
            )
        for name, described in self.parameters.items():
            _check_spec(name, described)
        for name, source in self.columns.items():
            if not isinstance(source.name, str | None):
                raise InputError(f"{name} must be the name of a column, not {source.name!r}.")

    def _declared(self, kind: type, given: str) -> dict[str, Any]:
        return {
            entry.name: replace(
                entry.metadata[kind],
                level=entry.metadata["level"] or self.level,
                **{given: getattr(self, entry.name)},
            )
            for entry in dataclasses.fields(self)
            if kind in entry.metadata
        }

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return self._declared(Parameter, "spec")

    @cached_property
    def columns(self) -> dict[str, Column]:
        return self._declared(Column, "name")

    def replace(self, **changes: Any) -> Self:
        """A copy with other formulas or fixed values."""
        for name in changes.keys() - {entry.name for entry in dataclasses.fields(self)}:
            raise no_such("parameter", name, self.parameters)
        return replace(self, **changes)

    def structure(self) -> Self:
        """This component without its formulas. Equal structures share compiled programs."""
        return self.replace(**dict.fromkeys(self.parameters, "~ 1"), **dict.fromkeys(self.columns))

    def finer(self) -> Self | None:
        """A more exact version, if this component approximates and can do better."""
        return None

    def rougher(self) -> Self:
        """A cheaper version, good enough to search for an optimum."""
        return self


@dataclass(frozen=True, init=False)
class Family(Component):
    """A component whose options decide which further parameters it has. They are set by keyword."""

    specs: tuple[tuple[str, Spec], ...] = field(default=(), kw_only=True)

    def members(self) -> dict[str, Parameter]:
        raise NotImplementedError

    def _initialise(self, specs: dict[str, Spec], **fields: Any) -> None:
        given = tuple(sorted((name, spec) for name, spec in specs.items() if spec != "~ 1"))
        for name, value in (fields | {"specs": given}).items():
            object.__setattr__(self, name, value)
        self.__post_init__()
        for name in specs.keys() - self.parameters.keys():
            raise no_such("parameter", name, self.parameters)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        given = dict(self.specs)
        return self._declared(Parameter, "spec") | {
            name: replace(each, level=self.level, spec=given.get(name, "~ 1"))
            for name, each in self.members().items()
        }

    def replace(self, **changes: Any) -> Self:
        fields = {entry.name: getattr(self, entry.name) for entry in dataclasses.fields(self)}
        return type(self)(**dict(fields.pop("specs")) | fields | changes)


def _check_spec(name: str, described: Parameter) -> None:
    spec, link = described.spec, described.link
    if isinstance(spec, str):
        parse(spec)
    elif isinstance(spec, bool) or not isinstance(spec, Real):
        raise InputError(f"{name} must be a formula such as '~ 1', or a number, not {spec!r}.")
    elif not link.lower <= spec <= link.upper:
        raise InputError(
            f"{name} is fixed at {spec}, but must lie between {link.lower} and {link.upper}."
        )
