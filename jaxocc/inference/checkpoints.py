"""Keeping finished work on disk, so that an interrupted batch picks up where it stopped."""

import contextlib
import hashlib
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar

import jax
import numpy as np

from jaxocc.errors import InputError
from jaxocc.inference.optimiser import Outcome, Run, request_of

CHUNK = 64  # runs between writes

_database: ContextVar[sqlite3.Connection | None] = ContextVar("checkpoint", default=None)


@contextlib.contextmanager
def checkpoint(path: str | os.PathLike[str]) -> Iterator[None]:
    """Within this block, keep every finished optimisation in a file, and reuse those already there.

    Run the same code again, with the same seeds, to resume. Entries are found by the model's
    structure, its data and the start, so changed data never reuse one. If you edit a component of
    your own, use a new file. Sampling is not kept.
    """
    with contextlib.closing(sqlite3.connect(path)) as database:
        try:
            database.execute("create table if not exists runs (key blob primary key, outcome blob)")
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot hold checkpoints: {error}.") from None
        token = _database.set(database)
        try:
            yield
        finally:
            _database.reset(token)


def remembered(
    runs: Sequence[Run], execute: Callable[[Sequence[Run]], Iterable[Outcome]]
) -> list[Outcome]:
    """The outcomes of `execute(runs)`, by way of the checkpoint if there is one."""
    if (database := _database.get()) is None or not runs:
        return list(execute(runs)) if runs else []
    digests: dict[int, bytes] = {}
    keys, outcomes = [_key(run, digests) for run in runs], {}
    for key, run in zip(keys, runs, strict=True):
        for (saved,) in database.execute("select outcome from runs where key = ?", (key,)):
            outcomes[key] = _unpack(np.frombuffer(saved), run.likelihood.size)
    waiting = list(
        {key: run for key, run in zip(keys, runs, strict=True) if key not in outcomes}.items()
    )
    for start in range(0, len(waiting), CHUNK):
        own_keys, own_runs = zip(*waiting[start : start + CHUNK], strict=True)
        with database:
            for key, outcome in zip(own_keys, execute(own_runs), strict=True):
                outcomes[key] = outcome
                packed = np.concatenate([np.ravel(part) for part in outcome])
                database.execute(
                    "insert or replace into runs values (?, ?)", (key, packed.tobytes())
                )
    return [outcomes[key] for key in keys]


def _key(run: Run, digests: dict[int, bytes]) -> bytes:
    key = hashlib.sha256(repr(run.likelihood.structure).encode())
    for array in jax.tree.leaves(run.likelihood.groups):
        if id(array) not in digests:
            digests[id(array)] = (
                hashlib.sha256(np.ascontiguousarray(array).ravel().data).digest()
                + str(array.shape).encode()
            )
        key.update(digests[id(array)])
    key.update(request_of(run).tobytes())
    return key.digest()


def _unpack(packed: np.ndarray, size: int) -> Outcome:
    theta, loglik, gradient, information, evaluations = np.split(
        packed.copy(), [size, size + 1, 2 * size + 1, -1]
    )
    return Outcome(
        theta,
        loglik.item(),
        gradient,
        information.reshape((size if len(information) else 0,) * 2),
        int(evaluations.item()),
    )
