"""The package as a whole: its layers, its main job, its docs and its notebooks."""

import ast
import json
import os
import re
import subprocess
import sys

import pandas as pd
import pytest

import jaxocc as jo
from tests.support import ROOT, shared

LAYERS = [
    "errors",
    "summary",
    "kernels",
    "data",
    "models",
    "inference",
    "analysis",
    "plot",
    "storage",
    "distributed",
    "datasets",
]
NOTEBOOKS = sorted([*ROOT.glob("notebooks/*.ipynb"), *ROOT.glob("paper_replication/*/*.ipynb")])


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_each_layer_imports_only_from_those_before_it():
    for path in (ROOT / "jaxocc").rglob("*.py"):
        layer = path.relative_to(ROOT / "jaxocc").parts[0].removesuffix(".py")
        for module in imports(path) if layer in LAYERS else ():
            package, _, rest = module.partition(".")
            assert package != "formulaic" or layer == "data", path
            if package == "jaxocc":
                assert LAYERS.index(rest.partition(".")[0]) <= LAYERS.index(layer), (path, module)


def test_import_leaves_heavy_libraries_for_first_use():
    check = "import sys, jaxocc; assert not {'numpyro', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_main_job(tmp_path):
    command = [sys.executable, "-W", "error", "-m", "jaxocc"]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stdout
    assert "-2175.646" in output and "Sand shiner" in output
    assert sorted(path.name for path in (tmp_path / "jaxocc-figures").iterdir()) == [
        "fish.png",
        "frogs.png",
    ]


def test_bundled_frogs_equal_the_reference_table():
    expected = pd.read_csv(shared("reference/surveys/peeper.csv"))
    assert len(jo.datasets.massachusetts_peepers().merge(expected)) == len(expected) == 3212


def test_delaware_stops_keep_their_names():
    frame = jo.datasets.delaware_chorus_frogs()
    assert frame["site"].str.fullmatch(r"\d{6}\.\d\d").all() and frame["site"].nunique() == 130


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda p: p.name
)
def test_examples_and_links_in_the_docs(page, tmp_path):
    text = page.read_text()
    for link in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    code = "\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        check=True,
        env=os.environ | {"MPLBACKEND": "Agg"},
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_run_at_reduced_size(path, monkeypatch):
    pytest.importorskip("nbclient", reason="notebooks need the dev extra")
    monkeypatch.setenv("JAXOCC_QUICK", "1")
    command = [sys.executable, ROOT / "notebooks" / "rebuild.py", "--check", path]
    subprocess.run(command, check=True)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebooks_are_stored_executed_and_quiet(path):
    cells = [cell for cell in json.loads(path.read_text())["cells"] if cell["cell_type"] == "code"]
    assert all(cell["execution_count"] for cell in cells)
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert not [output for output in outputs if output.get("name") == "stderr" or "ename" in output]
