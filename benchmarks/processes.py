"""Measuring in new processes, with no compilation cache."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

ROOT = Path(__file__).parent.parent
# A child's peak memory starts from its parent's, so a small process stands between.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def launch(command: list[Any], **variables: str) -> dict[str, Any]:
    """The JSON on a process's last line, with its wall time and its peak memory."""
    environment = (
        os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "TQDM_DISABLE": "1"} | variables
    )
    start = time.perf_counter()
    whole = [sys.executable, "-S", "-c", METER, *map(str, command)]
    output = subprocess.check_output(whole, cwd=ROOT, env=environment)
    *_, answer, kilobytes = output.splitlines()
    return {"process": time.perf_counter() - start, "MB": int(kilobytes) / 1024} | json.loads(
        answer
    )


def call(
    function: Callable[..., dict[str, Any]], *arguments: Any, **variables: str
) -> dict[str, Any]:
    result = f"it.{function.__name__}(*{arguments!r})"
    code = f"import json, {function.__module__} as it; print(json.dumps({result}))"
    return launch([sys.executable, "-c", code], **variables)


def timed(function: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def matching(names: Iterable[str], words: list[str]) -> Iterable[str]:
    """The names that hold any of the words, with a progress bar."""
    return tqdm([name for name in names if any(word in name for word in words)], leave=False)
