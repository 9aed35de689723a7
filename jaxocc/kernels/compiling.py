"""Compiler settings for the engine's own programs."""

from collections.abc import Callable
from typing import Any

import jax

OPTIONS: dict[str, Any] = {"xla_cpu_prefer_vector_width": 512}
if jax.__version_info__[:2] == (0, 10):  # these halve the time to compile; later releases drop them
    OPTIONS |= {"xla_cpu_use_fusion_emitters": False, "xla_cpu_experimental_ynn_fusion_type": ""}


def program(*static: int) -> Callable[[Callable], Callable]:
    """`jax.jit` with those settings, for functions that are never traced by a caller."""
    return lambda function: jax.jit(function, static_argnums=static, compiler_options=OPTIONS)
