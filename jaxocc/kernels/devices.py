"""Where arrays live, and how much fits there.

Arrays have blocks of sites on their first axis. When the devices divide the blocks evenly, each
device takes its share.
"""

import contextlib
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxocc.errors import InputError

AXIS = "blocks"


@functools.cache
def mesh(everywhere: bool = False) -> Mesh:
    """This process's devices, or those of all processes."""
    devices = sorted(jax.devices(), key=lambda each: each.process_index)
    return Mesh(np.array(devices if everywhere else jax.local_devices()), (AXIS,))


def is_cpu() -> bool:
    return jax.default_backend() == "cpu"


def is_split(n_blocks: int) -> bool:
    return mesh().size > 1 and n_blocks % mesh().size == 0


def put(arrays: Any) -> Any:
    """Move blocks to the devices."""

    def place(array: Any) -> jax.Array:
        return jax.device_put(
            array, NamedSharding(mesh(), PartitionSpec(AXIS)) if is_split(len(array)) else None
        )

    return jax.tree.map(place, arrays)


def on_shares(function: Callable, n_blocks: int, everywhere: bool = False) -> Callable:
    """`function(common, blocks)` run on each device's blocks, with the results joined on their first axis."""
    if not (everywhere or is_split(n_blocks)):
        return function
    specs = {"in_specs": (PartitionSpec(), PartitionSpec(AXIS)), "out_specs": PartitionSpec(AXIS)}
    return jax.shard_map(function, mesh=mesh(everywhere), check_vma=False, **specs)  # type: ignore[call-overload]


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that a CPU device can use without copying."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + size].reshape(shape)


@functools.cache
def host_memory() -> float:
    """In bytes, within any limit that a container sets."""
    limits = [np.inf]
    with contextlib.suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def device_memory() -> float:
    """In bytes, of one device."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", host_memory())


def require_memory(size: float, what: str, on_devices: bool = False) -> None:
    available = min(host_memory(), device_memory() * mesh().size if on_devices else np.inf)
    if size > 0.9 * available:
        needed, there = f"{size / 1e9:,.1f} GB", f"{available / 1e9:,.1f} GB"
        raise InputError(f"{what} would need about {needed} of memory, but there are {there}.")
