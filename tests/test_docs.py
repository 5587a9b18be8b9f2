"""The docs' examples and the notebooks run as written, and print what they say.

Each `print` on a page says what it prints: `print(lambda_upper(3))  # prints 1.5`. Punctuation is ignored, a decimal
may be off by one in its last digit, "about" allows a tenth more, `...` stands for anything, and a remark may follow a
semicolon. A notebook's number may be off by 0.002 plus 2%, or by five times that in a cell with the tag
`amplifies-rounding`.
"""

import io
import re
import runpy
import shlex
import subprocess
import sys
import venv
from decimal import Decimal
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import ncjax
from ncjax import cli

ROOT = Path(__file__).parents[1]
PATHS = [ROOT / name for name in ("README.md", "docs/tour.md", "docs/research.md", "docs/tables.md")]
PAGES = [*PATHS, *sorted(set(ROOT.glob("docs/*.md")).difference(PATHS))]
NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
STATED = re.compile(r"# prints ([^;\n]+)")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def tokens(text):
    """Its numbers, words and ellipses, without the punctuation and spacing that vary with the libraries' versions."""
    return re.findall(rf"\.\.\.|{NUMBER.pattern}|[^\W\d]+", text)


def agree(stated, printed, slack=0.0):
    """Whether two tokens do. A decimal may be off by one in its last digit, and by `slack` times (0.1 + itself)."""
    if not (NUMBER.fullmatch(stated) and NUMBER.fullmatch(printed)):
        return stated == printed
    last_digit = 10.0 ** Decimal(stated).as_tuple().exponent if "." in stated else 0
    return abs(float(stated) - float(printed)) <= 1.001 * last_digit + slack * (0.1 + abs(float(stated)))


def says(stated, printed, slack=0.0):
    """Whether the printed tokens are the stated ones, in which an ellipsis stands for any."""
    if not stated:
        return not printed
    if stated[0] == "about":
        return says(stated[1:], printed, slack=0.1)
    if stated[0] == "...":
        return any(says(stated[1:], printed[skipped:], slack) for skipped in range(len(printed) + 1))
    return bool(printed) and agree(stated[0], printed[0], slack) and says(stated[1:], printed[1:], slack)


def test_a_stated_value_must_be_the_printed_one():
    assert says(tokens("[-0.633 1.5] ... about 410"), tokens("[-0.63333 1.5] loss: 3 432.1"))
    wrong = {"0.633": "-0.633", "0.12": "0.14", "2": "3", "1.5": "1.5 2", "0.1": "nan", "about 410": "460"}
    assert not [stated for stated, printed in wrong.items() if says(tokens(stated), tokens(printed))]


@pytest.mark.slow_after(len(PATHS))
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    (tmp_path / "ncjax").symlink_to(ROOT / "ncjax")
    monkeypatch.chdir(tmp_path)
    lines, printed = "\n".join(blocks(page, "python")).splitlines(), {}

    def note(*values):
        print(*values, file=printed.setdefault(sys._getframe(1).f_lineno - 1, io.StringIO()))

    exec("\n".join(lines), {"print": note})
    stated = {number: found[1] for number, line in enumerate(lines) if (found := STATED.search(line))}
    assert stated, "the page must state a value, as in `print(value)  # prints 1.5`"
    assert set(stated) == set(printed), "each `print` states what it prints, in a comment on its line"
    for number, text in stated.items():
        assert says(tokens(text), tokens(printed[number].getvalue())), f"{lines[number]}\n{printed[number].getvalue()}"


def test_the_example_of_a_kind_of_member_learns_a_line(monkeypatch):
    names = runpy.run_path(str(ROOT / "examples/linear_kind.py"))
    monkeypatch.setattr("ncjax.tabular.estimators.kinds.SETTINGS", (names["Linear"](strength=0.0, batch_size=64),))
    x = np.random.default_rng(0).normal(size=(240, 2))
    model = ncjax.NCRegressor(random_state=0).fit(x, 3 * x[:, 0])
    assert model.path_.kind.tolist() == ["linear"]
    assert model.cv_loss_ < 0.1  # of a variance of 9


def test_the_commands_of_the_path_for_tables(tmp_path, monkeypatch):
    (tmp_path / "ncjax").symlink_to(ROOT / "ncjax")
    monkeypatch.chdir(tmp_path)
    for line in "".join(blocks(ROOT / "docs/tables.md", "sh")).splitlines():
        program, *arguments = shlex.split(line)
        assert (cli.run(arguments) if program == "ncjax" else subprocess.call(line, shell=True)) == 0, line
    known, new = pd.read_csv("known.csv"), pd.read_csv("new.csv")
    assert known.merge(new).empty
    assert (pd.read_csv("predictions.csv").target == new.target).mean() > 0.8


def test_the_scorer_needs_only_onnx_runtime_and_numpy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/shipping.md"
    training, scorer, _ = blocks(page, "python")
    names = {}
    exec(training.replace("random_state=0", "random_state=0, steps=100"), names)
    bare = tmp_path / "bare"
    venv.create(bare)
    (packages,) = bare.glob("lib/*/site-packages")
    for module in np, onnxruntime:
        folder = Path(module.__file__).parent
        for part in folder.parent.glob(f"{folder.name}*"):  # with its compiled libraries
            (packages / part.name).symlink_to(part)

    def run(code):
        return subprocess.run([bare / "bin/python", "-Ic", code], capture_output=True, text=True)

    assert all("No module named" in run(f"import {name}").stderr for name in ("ncjax", "jax", "onnx", "pandas"))
    scored = run(scorer)
    assert not scored.stderr
    model = names["model"]
    order = {"ordered": "2025-03-03", "delivered": "2025-03-13", "weight": 1.0, "shop": "north"}
    expected = [*model.predict(order), *model.predict_interval(order)[0]]
    assert list(map(float, scored.stdout.split())) == pytest.approx(expected, abs=1e-4)


def test_the_cluster_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cluster_sweep.py", str(tmp_path)])
    monkeypatch.delenv("COORDINATOR", raising=False)
    runpy.run_path(str(ROOT / "examples/cluster_sweep.py"))
    assert "best λ" in capsys.readouterr().out


def shown(cell):
    """The tokens of a cell's outputs. Those of a chart are only its size and its number of axes."""
    outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return tokens(" ".join(output.get("text") or output.data.get("text/plain", "") for output in outputs))


@pytest.mark.slow
def test_notebooks_show_what_they_have_stored(monkeypatch):
    """They share a kernel, which takes seconds to start and import. Each begins with no names, in float32."""
    afresh = "import gc, jax\ngc.disable()\njax.config.update('jax_enable_x64', False)\n%reset -f"
    stored = []
    for path in sorted(ROOT.glob("notebooks/*.ipynb")):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert any(cell.outputs for cell in cells), path.name
        stored += [nbformat.v4.new_code_cell(afresh), *cells]
    monkeypatch.delenv("MPLBACKEND")
    together = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell.source) for cell in stored])
    stale = []
    for now, before in zip(nbclient.execute(together, timeout=300).cells, stored, strict=True):
        old, new = shown(before), shown(now)
        # Other processors and compilers round in other ways, and training makes more of that.
        slack = 0.1 if "amplifies-rounding" in before.metadata.get("tags", ()) else 0.02
        if len(old) != len(new) or not all(agree(*pair, slack) for pair in zip(old, new, strict=True)):
            stale.append(f"{now.source}\nhas stored: {' '.join(old)}\nand shows: {' '.join(new)}")
    assert not stale, "run `make notebooks`, and read their text again\n\n" + "\n\n".join(stale)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
