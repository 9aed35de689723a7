"""Carrying out runs: side by side on a CPU's cores, in vectorised lanes on a GPU, and on every device."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxocc.inference.checkpoints import remembered
from jaxocc.inference.optimiser import Outcome, Run, climb, outcome_of, request_of
from jaxocc.kernels import devices
from jaxocc.kernels.compiling import program
from jaxocc.models.model import Block, Model
from jaxocc.models.sums import Blocks, is_collective

QUEUE, QUICK = 6, 40_000  # runs in one call, for a likelihood of fewer numbers than this
MOST_LANES = 256
WORKSPACE = 400  # a generous guess at the bytes that a gradient needs for each visit


@program(0)
def _climb_queue(structure: Model, groups: Blocks, requests: jax.Array, weights: Any) -> jax.Array:
    """Runs one after another, up to the first blank request. Each may have `weights` of its own."""
    size = requests.shape[2] - 3

    def step(number: jax.Array, replies: jax.Array) -> jax.Array:
        own = [
            each._replace(weight=stack[number])
            for each, stack in zip(groups, weights, strict=False)
        ]
        return replies.at[number].set(climb(structure, tuple(own) or groups, requests[number]))

    replies = jnp.zeros((len(requests), (size + 2) * size + 2))
    return jax.lax.fori_loop(0, (requests[:, 0, -2] > 0).sum(), step, replies)


@program(0)
def _climb_lanes(structure: Model, groups: Blocks, requests: jax.Array) -> jax.Array:
    """Runs that share their designs; everything else has the lanes on a first axis."""
    axes = tuple(Block(None, 0, 0, 0) for _ in groups)  # type: ignore[arg-type]
    return jax.vmap(functools.partial(climb, structure), (axes, 0))(groups, requests)


def maximise(runs: Sequence[Run]) -> list[Outcome]:
    """Carry out independent runs."""
    return remembered(runs, _in_lanes if lanes_pay() else _one_by_one)


def lanes_pay() -> bool:
    return not devices.is_cpu()


@functools.cache
def _workers() -> ThreadPoolExecutor:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return ThreadPoolExecutor(max(cores or 1, devices.mesh().size), thread_name_prefix="jaxocc")


def side_by_side(
    function: Callable[[Any, Callable], Any], tasks: Sequence[Any], collective: bool
) -> Iterator[Any]:
    """Call `function(task, place)` in threads, where `place` moves arrays to that task's device.

    Tasks that are `collective` use every device already, and would block each other.
    """
    if collective or len(tasks) == 1:
        return (function(task, _stay) for task in tasks)
    local = jax.local_devices()
    places = (
        [functools.partial(jax.device_put, device=each) for each in local] if local[1:] else [_stay]
    )
    return _workers().map(function, tasks, itertools.cycle(places))


def _stay(arrays: Any) -> Any:
    return arrays


def _one_by_one(runs: Sequence[Run]) -> Iterable[Outcome]:
    """Calls cost more than short climbs do, so those that differ only in weights and starts share one."""

    def sharing(run: Run) -> tuple[Model, list[int], int]:
        likelihood = run.likelihood
        if is_collective(likelihood.groups):
            return likelihood.structure, [], 1
        arrays = [
            array
            for each in likelihood.compact
            for array in (each.y, *each.design.values(), *each.columns.values())
        ]
        is_quick = sum(array.size for array in arrays) < QUICK and len(likelihood.pinned) <= 64
        return likelihood.structure, list(map(id, arrays)), QUEUE if is_quick else 1

    def execute(task: tuple[list[Run], int], place: Callable) -> list[Outcome]:
        queue, capacity = task
        likelihood, requests = queue[0].likelihood, [request_of(run) for run in queue]
        requests += [0 * requests[0]] * (capacity - len(queue))
        groups, weights = likelihood.compact, []
        if capacity > 1:
            padded = (
                run.likelihood.compact for run in itertools.islice(itertools.cycle(queue), capacity)
            )
            weights = [
                np.array([each.weight for each in alike]) for alike in zip(*padded, strict=True)
            ]
            groups = tuple(each._replace(weight=None) for each in groups)  # type: ignore[arg-type]
        replies = _climb_queue(likelihood.structure, place(groups), np.array(requests), weights)
        return list(map(outcome_of, queue, np.asarray(replies)))

    queues = []
    for (*_, capacity), alike in itertools.groupby(runs, sharing):
        while queue := list(itertools.islice(alike, capacity)):
            queues.append((queue, capacity))
    collective = any(is_collective(queue[0].likelihood.groups) for queue, _ in queues)
    return itertools.chain.from_iterable(side_by_side(execute, queues, collective))


def _in_lanes(runs: Sequence[Run]) -> Iterable[Outcome]:
    if any(is_collective(run.likelihood.groups) for run in runs):
        return _one_by_one(runs)
    alike: dict[Any, list[int]] = {}
    for number, run in enumerate(runs):
        designs = tuple(
            id(design) for blocks in run.likelihood.groups for design in blocks.design.values()
        )
        alike.setdefault((run.likelihood.structure, designs), []).append(number)
    chunks = []
    for numbers in alike.values():
        likelihood = runs[numbers[0]].likelihood
        visits = sum(blocks.y.size for blocks in likelihood.groups) * likelihood.model.breadth
        room = devices.device_memory() / (WORKSPACE * visits)
        # Few sizes, since each compiles; a chunk runs as long as its slowest lane.
        lanes = max(
            size for size in (1, 16, MOST_LANES) if size == 1 or size <= min(room, 4 * len(numbers))
        )
        chunks += [
            (numbers[start : start + lanes], lanes) for start in range(0, len(numbers), lanes)
        ]

    def execute(chunk: tuple[list[int], int], place: Callable) -> list[tuple[int, Outcome]]:
        numbers, lanes = chunk
        if lanes == 1:
            return list(zip(numbers, _one_by_one([runs[numbers[0]]]), strict=True))
        own = [runs[number] for number in np.resize(numbers, lanes)]
        groups = tuple(
            Block(
                blocks[0].design,
                *jax.tree.map(lambda *each: np.stack(each), *(block[1:] for block in blocks)),
            )
            for blocks in zip(*(run.likelihood.groups for run in own), strict=True)
        )
        requests = np.stack([request_of(run) for run in own])
        replies = np.asarray(_climb_lanes(own[0].likelihood.structure, place(groups), requests))
        return list(zip(numbers, map(outcome_of, own, replies), strict=False))

    outcomes = dict(itertools.chain.from_iterable(side_by_side(execute, chunks, False)))
    return [outcomes[number] for number in range(len(runs))]
