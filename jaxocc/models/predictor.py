"""One parameter's linear predictor, in coordinates that do not depend on the covariates' units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from jaxocc.data.formula import Design
from jaxocc.data.layout import SMALL, Layout, Level
from jaxocc.data.selection import Selection
from jaxocc.data.syntax import parse
from jaxocc.models.component import Parameter

ALIASED = 1e-10  # a column this close to those before it, relative to its size, adds nothing
LARGE = 2_000_000  # cells past which padding costs more than compiling


@dataclass(frozen=True, eq=False)
class Predictor:
    """A design matrix with orthonormal columns, laid out in blocks.

    The engine's coordinates `theta` multiply columns that are uncorrelated and have a root mean
    square of 1. The coefficients of the formula's terms are `to_terms @ theta`. After those columns
    comes any offset, whose coefficient `pinned` is not estimated. A fixed parameter is nothing but
    an offset of ones.
    """

    design: Design
    level: Level
    layout: Layout
    to_terms: np.ndarray  # (terms, rank)
    from_terms: np.ndarray  # (rank, terms)
    aliases: np.ndarray  # (terms, terms - rank): changes of the coefficients that change nothing
    blocks: tuple[jax.Array, ...]  # for each group: (blocks, width, cells)
    pinned: float | None

    @classmethod
    def learn(cls, described: Parameter, selection: Selection) -> Self:
        text, level = described.formula or "~ 1", described.level
        if (text, level) not in selection.designs:
            design, matrix = Design.learn(text, selection.table(level, parse(text).columns))
            count = sum(map(len, design.groups.values()))
            fixed = _orthonormalise(matrix[: len(design.terms) - count])
            # Random intercepts are their own coordinates, so that their prior stays independent.
            transforms = (
                map(block_diag, fixed, (np.eye(count), np.eye(count), np.zeros((count, 0))))
                if count
                else fixed
            )
            pinned = 1.0 if design.has_offset else None
            to_terms, from_terms, aliases = transforms
            unplaced = cls(
                design, level, selection.layout, to_terms, from_terms, aliases, (), pinned
            )
            selection.designs[text, level] = unplaced._placed(matrix, selection.layout)
        predictor = selection.designs[text, level]
        if described.formula:
            return predictor
        nothing = np.zeros((0, 0))
        return replace(
            predictor,
            design=replace(predictor.design, terms=()),
            to_terms=nothing,
            from_terms=nothing,
            aliases=nothing,
            pinned=float(described.link(described.spec)),
        )

    def on(self, selection: Selection) -> Self:
        """The same predictor for other sites or visits."""
        table = selection.table(self.level, self.design.columns)
        return self._placed(self.design.matrix(table), selection.layout)

    def unused(self, layout: Layout) -> Self:
        """Zeros of the same width, for data to which the parameter does not apply."""
        shapes = [(len(rows), self.width, rows[0].size) for rows in layout.positions(self.level)]
        return replace(
            self, layout=layout, blocks=tuple(jax.device_put([np.zeros(each) for each in shapes]))
        )

    @property
    def rank(self) -> int:
        return self.to_terms.shape[1]

    @property
    def n_random(self) -> int:
        return sum(map(len, self.design.groups.values()))

    @property
    def width(self) -> int:
        return self.blocks[0].shape[1]

    @property
    def size(self) -> int:
        return self.layout.size(self.level)

    def rows(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For any table: the orthonormal columns, the offset, and which rows can be predicted."""
        matrix = self.design.matrix(table)
        terms = matrix[: len(self.to_terms)]
        offset = matrix[-1] * self.pinned if self.pinned else np.zeros(len(table))
        broken = np.abs(self.aliases.T @ terms) > 1e-7 * (np.abs(self.aliases.T) @ np.abs(terms))
        return self.to_terms.T @ terms, offset, ~broken.any(0)

    def combine(self, weights: np.ndarray) -> np.ndarray:
        """A weighted sum of the columns, for each row of the level's table."""
        parts = [weights @ np.asarray(blocks)[:, : len(weights)] for blocks in self.blocks]
        return self.layout.unpack(self.level, parts)

    def values(self, theta: np.ndarray) -> np.ndarray:
        """The predictor for each row of the level's table."""
        return self.combine(theta if self.pinned is None else np.append(theta, self.pinned))

    def nearest(self, values: np.ndarray) -> np.ndarray:
        """The `theta` whose predictor is closest to these values."""
        return self._project(values) - self._offset_part

    def constant(self, value: float) -> np.ndarray:
        """The `theta` whose predictor is closest to one value everywhere."""
        return value * self.ones - self._offset_part

    @cached_property
    def ones(self) -> np.ndarray:
        """The direction that raises the predictor everywhere."""
        totals = [np.asarray(part)[:, : self.rank].sum((0, 2)) for part in self.blocks]
        return self._averaged(totals)

    def spans(self, other: "Predictor") -> bool:
        """Whether this predictor can take every value that the other can."""
        if self is other:
            return True
        if self.rank < other.rank:
            return False
        probe = other.values(np.cos(np.arange(other.rank) + 1.0))
        return bool(np.allclose(self.values(self.nearest(probe)), probe, rtol=1e-6, atol=1e-6))

    @property
    def _cells(self) -> int:
        """The number of cells that hold a row; each block repeats a parameter of the whole model."""
        return sum(map(len, self.blocks)) if self.level == "model" else self.size

    @cached_property
    def _offset_part(self) -> np.ndarray:
        return (
            self._project(self.values(np.zeros(self.rank))) if self.pinned else np.zeros(self.rank)
        )

    def _project(self, values: np.ndarray) -> np.ndarray:
        packed = self.layout.pack(self.level, values)
        products = (
            (np.asarray(blocks)[:, : self.rank] @ cells.reshape(len(blocks), -1, 1)).sum((0, 2))
            for blocks, cells in zip(self.blocks, packed, strict=True)
        )
        return self._averaged(list(products))

    def _averaged(self, totals: list[np.ndarray]) -> np.ndarray:
        is_fixed = np.arange(self.rank) < self.rank - self.n_random
        return np.sum(totals, axis=0) / self._cells * is_fixed

    def _placed(self, matrix: np.ndarray, layout: Layout) -> Self:
        n_terms, used = len(self.to_terms), self.rank + (self.pinned is not None)
        columns = np.zeros((used, matrix.shape[1] + 1))  # the last row of the table is padding
        np.matmul(self.to_terms.T, matrix[:n_terms], out=columns[: self.rank, :-1])
        columns[self.rank :, :-1] = matrix[n_terms:]
        positions = [rows.reshape(len(rows), -1) for rows in layout.positions(self.level)]
        width = self.width if self.blocks else _width(used, self.level, positions)
        blocks = []
        for rows in positions:
            part = np.zeros((len(rows), width, rows.shape[1]))
            for place, values in enumerate(columns):
                part[:, place] = values[rows]
            blocks.append(jax.device_put(part))
        return replace(self, layout=layout, blocks=tuple(blocks))


def _width(used: int, level: Level, positions: list[np.ndarray]) -> int:
    """Columns are padded to a few widths, so that a new formula seldom needs a new program."""
    cells = sum(rows.size for rows in positions)
    if level == "model" or cells > LARGE:
        return max(used, 1)
    return max(16 if cells <= SMALL else 4, 2 ** math.ceil(math.log2(max(used, 1))))


def _orthonormalise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """`to_terms`, `from_terms` and `aliases` of a matrix with one row for each term."""
    n_terms, n_rows = matrix.shape
    triangle: Any = np.zeros((n_terms, n_terms))
    for start in range(0, n_rows if n_terms else 0, chunk := max(4096, 8 * n_terms)):
        triangle = np.linalg.qr(np.vstack([triangle, matrix[:, start : start + chunk].T]), mode="r")
    triangle /= math.sqrt(max(n_rows, 1))
    sizes = np.linalg.norm(triangle, axis=0)

    kept = list(np.flatnonzero(sizes))
    while True:
        rotation, square = np.linalg.qr(triangle[:, kept])
        redundant = np.abs(np.diag(square)) <= ALIASED * sizes[kept]
        if not redundant.any():
            break
        del kept[np.argmax(redundant)]
    signs = np.sign(np.diag(square))
    from_terms = signs[:, None] * rotation.T @ triangle
    to_terms = np.zeros((n_terms, len(kept)))
    to_terms[kept] = np.linalg.inv(square) * signs

    aliases = np.delete(np.eye(n_terms) - to_terms @ from_terms, kept, axis=1)
    shares = np.abs(aliases) * sizes[:, None]
    aliases[shares < 1e-7 * shares.max(0, initial=0)] = 0
    return to_terms, from_terms, aliases
