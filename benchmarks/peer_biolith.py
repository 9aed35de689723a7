"""biolith's side of the posterior jobs: python peer_biolith.py DEVICES TABLE REPEATS."""

import json
import sys
import time

import numpy as np
import numpyro
import pandas as pd

numpyro.set_host_device_count(int(sys.argv[1]))  # with 4, its chains run in parallel

from biolith.models import occu  # noqa: E402
from biolith.utils import fit  # noqa: E402

table, seconds = pd.read_csv(sys.argv[2]), []
for _ in range(int(sys.argv[3])):
    start = time.perf_counter()
    sites = table["site"].nunique()
    result = fit(
        occu,
        site_covs=table.groupby("site")[["elevation", "forest"]].first().to_numpy(),
        obs_covs=table[["wind", "day"]].to_numpy().reshape(sites, 1, -1, 2),
        obs=table["y"].to_numpy(float).reshape(1, sites, 1, -1),
        num_chains=4,
        num_samples=1000,
    )
    samples = result.mcmc.get_samples(group_by_chain=True)
    draws = np.concatenate(
        [np.reshape(samples[name], (4, 1000, -1)) for name in ("beta", "alpha")], -1
    )
    answer = [
        *draws.mean((0, 1)).tolist(),
        float(numpyro.diagnostics.effective_sample_size(draws).min()),
    ]
    seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": seconds, "answer": answer}))
