"""python -m benchmarks [section [words in the names of its jobs]]; with no section, all of them.

peers        whole jobs beside unmarked, MASS and biolith
verbs        every verb with every family of models, at three sizes
scaling      one gradient, ten times the data, a million sites, and reading files
communities  convergence and time on two real communities
devices      a GPU's results and times beside the CPU's
"""

import sys

from benchmarks import communities, devices, peers, scaling, verbs

SECTIONS = {
    "peers": peers,
    "verbs": verbs,
    "scaling": scaling,
    "communities": communities,
    "devices": devices,
}

chosen, words = sys.argv[1:2], sys.argv[2:] or [""]
if chosen and chosen[0] not in SECTIONS:
    raise SystemExit(__doc__)
for name in chosen or SECTIONS:
    print(
        f"\n{name}\n{SECTIONS[name].table(words).to_string(float_format='{:.4g}'.format, na_rep='')}",
        flush=True,
    )
