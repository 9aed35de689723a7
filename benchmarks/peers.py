"""Cold is a whole process, from start to exit, and first its one call, with compilation but not
imports. Warm is the median of later repeats in one process.

Both sides read the same file. biolith runs in the Python that BIOLITH_PYTHON names, or in this one.
"""

import os
import statistics
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.jobs import JOBS
from benchmarks.processes import launch, matching

TIMES = ("cold", "first", "warm")
QUICK = 8  # seconds: a process quicker than this is timed three times


def measure(command: list[Any], compiles: bool, share: float = 1.0) -> dict[str, Any]:
    first = launch([*command, 1])
    quick = first["process"] < QUICK
    processes = [first, *(launch([*command, 1]) for _ in range(2 * quick))]
    cold = statistics.median(each["process"] for each in processes)
    call = statistics.median(each["seconds"][0] for each in processes)
    repeat = first["seconds"][0] < 1 or (compiles and first["process"] < 60)
    warm = statistics.median(
        launch([*command, 4 if quick else 2])["seconds"][1:] if repeat else first["seconds"]
    )
    rest = warm * (1 / share - 1)
    return first | {"cold": cold + rest, "first": call + rest, "warm": warm + rest}


def time_job(name: str, path: Path) -> dict[str, Any]:
    job = JOBS[name]
    job.table().to_csv(path, index=False)
    ours = measure([sys.executable, "-m", "benchmarks.worker", name, path], compiles=True)
    row = {key: ours[key] for key in (*TIMES, "MB")}
    if job.peer is None:
        return row
    gain = 1.0
    if job.peer.startswith("biolith"):
        python, devices = os.environ.get("BIOLITH_PYTHON", sys.executable), job.peer.split()[1]
        peer = measure([python, "benchmarks/peer_biolith.py", devices, path], compiles=True)
        # The ratios are of effective draws a second.
        gain = ours["answer"].pop() / peer["answer"].pop()
    else:
        peer = measure(["Rscript", "benchmarks/peers.R", job.peer, path], False, job.peer_share)
    gaps = np.subtract(ours["answer"], peer["answer"])
    row |= {f"peer {key}": peer[key] for key in (*TIMES, "MB")}
    row |= {f"{key} ratio": gain * peer[key] / ours[key] for key in TIMES}
    return row | {"ours - peer": f"{gaps.min():+.1g} to {gaps.max():+.2g}"}


def table(words: list[str]) -> pd.DataFrame:
    with tempfile.TemporaryDirectory() as folder:
        return pd.DataFrame.from_dict(
            {name: time_job(name, Path(folder) / "table.csv") for name in matching(JOBS, words)},
            "index",
        )
