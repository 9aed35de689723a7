"""Execute notebooks and store their output: all of them, or those named.

With JAXOCC_QUICK=1 in the environment, the long simulations run at a reduced size.
"""

import argparse
import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("paths", nargs="*", type=Path)
parser.add_argument("--check", action="store_true", help="run them without storing anything")
arguments = parser.parse_args()
os.environ["TQDM_DISABLE"] = "1"  # a finished progress bar is only clutter
everything = [*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("paper_replication/*/*.ipynb")]
for path in arguments.paths or sorted(everything):
    print(path.name, flush=True)
    notebook = nbformat.read(path, as_version=4)
    place = {"metadata": {"path": str(path.parent)}}
    NotebookClient(notebook, resources=place, record_timing=False, timeout=None).execute()
    if not arguments.check:
        nbformat.write(notebook, path)
