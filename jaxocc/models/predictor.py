"""One parameter's linear predictor, in coordinates that do not depend on the covariates' units."""

import itertools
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
from jaxocc.kernels.devices import aligned_zeros, put, require_memory
from jaxocc.models.component import Parameter

ALIASED = 1e-10  # a column this close to those before it, relative to its size, adds nothing
CHUNK = 2_000_000  # numbers of a design that are made at once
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
            selection.designs[text, level] = cls._learn(text, level, selection)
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

    @classmethod
    def _learn(cls, text: str, level: Level, selection: Selection) -> Self:
        table, layout = selection.table(level, parse(text).columns), selection.layout
        design, matrix = Design.learn(text, table)
        count = sum(map(len, design.groups.values()))
        n_fixed = len(design.terms) - count
        width = _width(len(design.terms) + design.has_offset, level, layout)
        parts, triangle = _raw_blocks(design, table, matrix, layout, level, width, n_fixed)
        transforms = _orthonormalise(triangle)
        # Random intercepts are their own coordinates, so that their prior stays independent.
        if count:
            transforms = tuple(
                map(block_diag, transforms, (np.eye(count), np.eye(count), np.zeros((count, 0))))
            )
        to_terms, from_terms, aliases = transforms
        unplaced = cls(
            design,
            level,
            layout,
            to_terms,
            from_terms,
            aliases,
            (),
            1.0 if design.has_offset else None,
        )
        return unplaced._placed(parts, layout)

    def on(self, selection: Selection) -> Self:
        """The same predictor for other sites or visits."""
        table = selection.table(self.level, self.design.columns)
        parts, _ = _raw_blocks(
            self.design, table, None, selection.layout, self.level, self.width, 0
        )
        return self._placed(parts, selection.layout)

    def unused(self, layout: Layout) -> Self:
        """Zeros of the same width, for data to which the parameter does not apply."""
        shapes = [(len(rows), self.width, rows[0].size) for rows in layout.positions(self.level)]
        return replace(self, layout=layout, blocks=tuple(put([np.zeros(each) for each in shapes])))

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

    @cached_property
    def leverages(self) -> list[np.ndarray]:
        """Each site's, by group. Sites that alone inform some direction have at least 1 between them."""
        return [
            (np.asarray(blocks)[:, : self.rank - self.n_random] ** 2)
            .reshape(len(sites), -1, sites.shape[1])
            .sum(1)
            / self.size
            for blocks, (sites, _) in zip(self.blocks, self.layout.groups, strict=True)
        ]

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

    def _placed(self, parts: list[np.ndarray], layout: Layout) -> Self:
        """Turn blocks of the terms' columns into orthonormal ones, in place."""
        change = (
            block_diag(self.to_terms.T, np.eye(int(self.design.has_offset)))
            if self.design.terms
            else np.eye(1)
        )
        for block in itertools.chain.from_iterable(parts):
            block[: len(change)] = change @ block[: change.shape[1]]
            block[len(change) : change.shape[1]] = 0
        return replace(self, layout=layout, blocks=tuple(put(parts)))


def _raw_blocks(
    design: Design,
    table: pd.DataFrame,
    whole: np.ndarray | None,
    layout: Layout,
    level: Level,
    width: int,
    n_fixed: int,
) -> tuple[list[np.ndarray], np.ndarray]:
    """The design's columns in blocks, and the R of a QR decomposition of the first `n_fixed`.

    Unless the `whole` matrix is at hand, it is made a few blocks at a time.
    """
    positions = [rows.reshape(len(rows), -1) for rows in layout.positions(level)]
    cells = sum(rows.size for rows in positions)
    require_memory(
        8 * width * cells + 32 * layout.n_cells, f"The design {design.text!r}", on_devices=True
    )
    triangle: Any
    parts, triangle, count = [], np.zeros((n_fixed, n_fixed)), 0
    for rows in positions:
        parts.append(part := aligned_zeros((len(rows), width, rows.shape[1])))
        step = max(1, CHUNK // (width * max(rows.shape[1], 1)))
        for start in range(0, len(rows), step):
            chunk, matrix, low = rows[start : start + step], whole, 0
            if chunk.max(initial=-1) < 0:
                continue
            if matrix is None:
                wanted = np.zeros(chunk.max() + 1 - (low := chunk[chunk >= 0].min()), bool)
                wanted[chunk[chunk >= 0] - low] = True
                span = table.iloc[low : low + len(wanted)]
                if wanted.all():
                    matrix = design.matrix(span)
                else:  # other groups' rows lie between
                    matrix = design.matrix(span[wanted])
                    chunk = np.where(
                        chunk < 0, -1, np.cumsum(wanted)[np.maximum(chunk - low, 0)] - 1
                    )
                    low = 0
            for block, own in zip(part[start : start + step], chunk, strict=True):
                block[: len(matrix)] = matrix[:, np.maximum(own - low, 0)] * (own >= 0)
                if n_fixed:
                    triangle = np.linalg.qr(np.vstack([triangle, block[:n_fixed].T]), mode="r")
                    count = count + np.sum(own >= 0)
    return parts, triangle / math.sqrt(max(count, 1))


def _width(used: int, level: Level, layout: Layout) -> int:
    """Columns are padded to a few widths, so that a new formula seldom needs a new program."""
    cells = sum(rows.size for rows in layout.positions(level))
    if level == "model" or cells > LARGE:
        return max(used, 1)
    return max(16 if cells <= SMALL else 4, 2 ** math.ceil(math.log2(max(used, 1))))


def _orthonormalise(triangle: np.ndarray) -> tuple[np.ndarray, ...]:
    """`to_terms`, `from_terms` and `aliases`, from the R of the terms' columns."""
    n_terms = len(triangle)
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
