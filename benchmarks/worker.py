"""One job in a new process: python -m benchmarks.worker JOB TABLE REPEATS."""

import json
import sys
import time

import pandas as pd

from benchmarks.jobs import JOBS

name, path, repeats = sys.argv[1:]
table, seconds = pd.read_csv(path), []
for _ in range(int(repeats)):
    start = time.perf_counter()
    answer = JOBS[name].run(table)
    seconds.append(time.perf_counter() - start)
print(json.dumps({"seconds": seconds, "answer": answer}))
