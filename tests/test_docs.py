"""The docs' examples and the notebooks run as written."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

from ncjax import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    (tmp_path / "ncjax").symlink_to(ROOT / "ncjax")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(blocks(page, "python")), namespace)
    assert {"model", "result"} & set(namespace)


def test_the_guides_commands(tmp_path, monkeypatch):
    (tmp_path / "ncjax").symlink_to(ROOT / "ncjax")
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(ROOT / "docs/guide.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        assert (cli.run(arguments) if program == "ncjax" else subprocess.call(line, shell=True)) == 0, line
    known, new = pd.read_csv("known.csv"), pd.read_csv("new.csv")
    assert known.merge(new).empty
    assert (pd.read_csv("predictions.csv").target == new.target).mean() > 0.8


def test_the_cluster_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cluster_sweep.py", str(tmp_path)])
    monkeypatch.delenv("COORDINATOR", raising=False)
    runpy.run_path(str(ROOT / "examples/cluster_sweep.py"))
    assert "best λ" in capsys.readouterr().out


@pytest.mark.slow
def test_notebooks_run_and_have_their_outputs_stored(monkeypatch):
    """They share a kernel, which takes seconds to start and import. Each begins with no names, in float32."""
    afresh = "import gc, jax\ngc.disable()\njax.config.update('jax_enable_x64', False)\n%reset -f"
    stored = []
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert any(cell.outputs for cell in cells), path.name
        stored += [nbformat.v4.new_code_cell(afresh), *cells]
    monkeypatch.delenv("MPLBACKEND")
    together = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.source) for cell in stored])
    for now, before in zip(nbclient.execute(together, timeout=300).cells, stored, strict=True):
        assert bool(now.outputs) == bool(before.outputs), now.source


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
