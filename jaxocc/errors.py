"""What jaxocc raises, warns of and reports."""

from typing import Self


class InputError(ValueError):
    """The data, a formula or an argument cannot be used as given."""


class DataWarning(UserWarning):
    """Some rows were left out."""


class Problem(str):
    """A sentence that says why part of a fit cannot be trusted.

    `kind` is a word to filter on, and `parameter` the parameter concerned, if there is one.
    """

    kind: str
    parameter: str | None

    def __new__(cls, text: str, kind: str = "", parameter: str | None = None) -> Self:
        problem = super().__new__(cls, text)
        problem.kind, problem.parameter = kind, parameter
        return problem
