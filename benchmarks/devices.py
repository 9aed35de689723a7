"""The same jobs on the default device and on the CPU: do they agree, and which is faster?"""

from typing import Any

import jax
import numpy as np
import pandas as pd

from benchmarks.jobs import simulated, thirteen
from benchmarks.processes import call, matching, timed
from benchmarks.scaling import many_species, million_sites


def measure(name: str) -> dict[str, Any]:
    if name == "a million sites":
        result = [million_sites() for _ in range(2)][-1]
        seconds, answer = result["seconds, cold"], result["answer"]
    else:
        frame = simulated(30_000)
        job = many_species(1000) if name == "1,000 species" else lambda: thirteen(frame)
        seconds, answer = [timed(job) for _ in range(2)][-1]
    return {"seconds": seconds, "answer": answer, "device": jax.devices()[0].device_kind}


def backend() -> dict[str, Any]:
    return {"name": jax.default_backend()}


def table(words: list[str]) -> pd.DataFrame:
    if call(backend)["name"] == "cpu":
        return pd.DataFrame({"result": ["JAX finds no GPU, so there is nothing to compare."]})
    rows = {}
    for name in matching(("30,000 sites", "a million sites", "1,000 species"), words):
        gpu, cpu = call(measure, name), call(measure, name, JAX_PLATFORMS="cpu")
        np.testing.assert_allclose(gpu["answer"], cpu["answer"], rtol=1e-9, atol=1e-4)
        rows[name] = {
            "device": gpu["device"],
            "warm": gpu["seconds"],
            "CPU": cpu["seconds"],
            "ratio": cpu["seconds"] / gpu["seconds"],
        }
    return pd.DataFrame.from_dict(rows, "index")
