"""From the rows of a catch table to every pairing of a sample with a species that could be there."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from jaxocc.data.columns import labels, no_such, refuse, require, show
from jaxocc.errors import InputError

Pool = Iterable[Hashable] | Mapping[Any, Iterable[Hashable]]

MAX_CELLS = 50_000_000


class Cells(NamedTuple):
    """Cells are pairs of a species and a sample, sorted in that order. -1 marks no species."""

    samples: pd.Index
    taxa: pd.Index
    sample: np.ndarray  # of each cell
    species: np.ndarray
    of_row: np.ndarray  # the cell of each row of the table
    sample_of_row: np.ndarray
    species_of_row: np.ndarray
    by_sample: pd.DataFrame  # covariates that came in a table of their own


def cells_of_pool(
    sample: pd.Series,
    species: pd.Series,
    samples: pd.DataFrame | None,
    frame: pd.DataFrame,
    region: str | None,
    pool: Pool | None,
) -> Cells:
    sample_of_row, names = labels(sample)
    by_sample = pd.DataFrame(index=names)
    if samples is not None:
        require(samples, [sample.name])
        names = labels(samples[sample.name])[1]
        refuse(
            samples[sample.name], samples[sample.name].duplicated(), "that sample already has a row"
        )
        by_sample = samples.set_index(sample.name).loc[names]
        sample_of_row = names.get_indexer(sample)
        refuse(sample, sample_of_row < 0, "that sample is not in `samples`")
        for name in frame.columns.intersection(by_sample.columns):
            raise InputError(f"Column {show(name)} is in both the catches and `samples`.")

    homes = np.zeros(len(names), int), pd.Index([None])
    if region in by_sample:
        homes = labels(by_sample[region].rename(region))
    elif region is not None:
        require(frame, [region])
        codes, regions = labels(frame[region])
        homes = _constant(codes, sample_of_row, len(names)), regions
        if homes[0] is None:
            first = codes[_first_rows(codes, sample_of_row, len(names))]
            refuse(
                frame[region], codes != first[sample_of_row], "that sample is in another region too"
            )
        if np.any(homes[0] < 0):
            raise InputError(
                f"Samples that caught nothing need their {show(region)}: put it in `samples`."
            )
    home, regions = homes

    named = species.notna().to_numpy()
    if pool is None:
        members = pd.DataFrame(
            {"region": home[sample_of_row[named]], "species": species[named].to_numpy()}
        )
    else:
        members = _members(pool, regions)
    if not len(members):
        raise InputError("There are no species: none was caught, and no `pool` lists any.")
    member_codes, taxa = labels(
        members["species"]
        .rename(species.name)
        .set_axis(species.index[named] if pool is None else members.index)
    )
    if len(taxa) * len(names) > MAX_CELLS:
        raise InputError(
            f"{len(taxa):,} species by {len(names):,} samples is past the limit of {MAX_CELLS:,}."
        )
    in_region = np.zeros((len(taxa), len(regions)), bool)
    in_region[member_codes, members["region"]] = True
    possible = in_region[:, home]

    species_of_row = np.where(named, taxa.get_indexer(species), -1)
    outside = named & ((species_of_row < 0) | ~possible[species_of_row, sample_of_row])
    refuse(species, outside, "that species is not in the sample's pool")
    numbering = np.cumsum(possible).reshape(possible.shape) - 1
    of_row = np.where(named, numbering[species_of_row, sample_of_row], -1)
    cell_species, cell_samples = np.nonzero(possible)
    return Cells(
        names, taxa, cell_samples, cell_species, of_row, sample_of_row, species_of_row, by_sample
    )


def _members(pool: Pool, regions: pd.Index) -> pd.DataFrame:
    if isinstance(pool, str | pd.DataFrame):
        raise InputError(
            "`pool` must be a list of species, or a mapping from each region to its list."
        )
    lists = pool if isinstance(pool, Mapping) else dict.fromkeys(regions, tuple(pool))
    for name in regions:
        if name not in lists:
            raise no_such("pool for the region", name, lists)
    pairs = [(code, species) for code, name in enumerate(regions) for species in lists[name]]
    return pd.DataFrame(pairs, columns=["region", "species"])


def _first_rows(codes: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """The first row of each group that has a value, or -1."""
    rows = np.flatnonzero((codes >= 0) & (groups >= 0))[::-1]
    first = np.full(size, -1)
    first[groups[rows]] = rows
    return first


def _constant(codes: np.ndarray, groups: np.ndarray, size: int) -> Any:
    """Each group's code, -1 where it has none; or None if some group has two."""
    own = np.r_[codes, -1][_first_rows(codes, groups, size)]
    return None if np.any((codes != own[groups]) & (codes >= 0) & (groups >= 0)) else own


def spread(columns: pd.DataFrame, cells: Cells, strict: Mapping[str, str]) -> pd.DataFrame:
    """The columns for every cell.

    A cell without a row takes its sample's value if the column never differs within a sample, or
    its species' value if it never differs within a species. If both hold and they disagree, or
    neither does, it stays blank. `strict` names the column of each role: those may not differ
    between a cell's passes, and an area or a number of passes never follows the species.
    """
    table = {"sample": cells.samples[cells.sample], "species": cells.taxa[cells.species]}
    for name, column in columns.items():
        codes, values = pd.factorize(column)
        first = _first_rows(codes, cells.of_row, len(cells.sample))
        own = np.r_[codes, -1][first]
        differs = (codes != own[cells.of_row]) & (codes >= 0) & (cells.of_row >= 0)
        refuse(column, differs & (name in strict.values()), "it must be the same in every pass")
        if differs.any():
            continue  # it describes a pass, not a cell
        guesses = [
            constant[of_cell]
            for groups, of_cell, size in (
                (cells.sample_of_row, cells.sample, len(cells.samples)),
                (cells.species_of_row, cells.species, len(cells.taxa)),
            )[: 1 if name in (strict.get("area"), strict.get("passes")) else 2]
            if (constant := _constant(codes, groups, size)) is not None
        ]
        if guesses:
            guess = np.max(guesses, axis=0)
            agreed = np.all([(each == guess) | (each < 0) for each in guesses], axis=0)
            own = np.where((own < 0) & agreed, guess, own)
        table[name] = pd.api.extensions.take(
            values.array if values.dtype.kind == "O" else values.to_numpy(), own, allow_fill=True
        )
    filled = pd.DataFrame(table)
    return pd.concat([filled, cells.by_sample.take(cells.sample).set_axis(filled.index)], axis=1)
