"""Time jaxocc beside its peers: python -m benchmarks [words in the names of jobs].

Cold is a whole process, from start to exit, with no compilation cache. Warm is the median of
later repeats in one process. Both sides read the same file, and their answers are compared.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from benchmarks.jobs import JOBS

ROOT = Path(__file__).parent.parent
QUICK = 20  # seconds: a process quicker than this is timed three times


def launch(command: list[str], repeats: int) -> dict[str, Any]:
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "TQDM_DISABLE": "1"}
    start = time.perf_counter()
    with subprocess.Popen(
        [*command, str(repeats)], stdout=subprocess.PIPE, cwd=ROOT, env=environment
    ) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    measured = {"process": time.perf_counter() - start, "MB": usage.ru_maxrss / 1024}
    return json.loads(output.splitlines()[-1]) | measured


def measure(command: list[str], compiles: bool) -> dict[str, Any]:
    first = launch(command, 1)
    quick = first["process"] < QUICK
    cold = [first, *(launch(command, 1) for _ in range(2 * quick))]
    warm = (
        launch(command, 4 if quick else 2)["seconds"][1:] if quick or compiles else first["seconds"]
    )
    return first | {
        "cold": statistics.median(each["process"] for each in cold),
        "warm": statistics.median(warm),
    }


def time_job(name: str, path: Path) -> dict[str, Any]:
    job = JOBS[name]
    job.table().to_csv(path, index=False)
    ours = measure([sys.executable, "-m", "benchmarks.worker", name, str(path)], compiles=True)
    row = {key: ours[key] for key in ("cold", "warm", "MB")}
    if job.peer:
        peer = measure(["Rscript", "benchmarks/peers.R", job.peer, str(path)], compiles=False)
        gaps = np.subtract(ours["answer"], peer["answer"])
        row |= {f"peer {key}": peer[key] for key in ("cold", "warm", "MB")}
        row |= {f"{key} ratio": peer[key] / ours[key] for key in ("cold", "warm")}
        row["ours - peer"] = f"{gaps.min():+.2g} to {gaps.max():+.2g}"
    return row


if __name__ == "__main__":
    names = [name for name in JOBS if any(word in name for word in sys.argv[1:] or [""])]
    with tempfile.TemporaryDirectory() as folder:
        rows = {
            name: time_job(name, Path(folder) / "table.csv") for name in tqdm(names, leave=False)
        }
    print(pd.DataFrame.from_dict(rows, "index").to_string(float_format="{:.4g}".format, na_rep=""))
