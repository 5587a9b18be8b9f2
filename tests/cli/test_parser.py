import functools
import importlib.metadata
import inspect
import typing
from pathlib import Path

import pytest

from ncjax import cli
from ncjax.cli.parser import parse
from ncjax.tabular.reader.options import Options
from ncjax.theory.losses import LOSSES


def parsed(line):
    call = parse(cli.COMMANDS, line.split())
    assert isinstance(call, functools.partial)
    return call


@pytest.mark.parametrize(
    ("line", "name", "value"),
    [
        ("fit d --drop a b --json --drop=c --drop d", "drop", ("a", "b", "c", "d")),
        ("fit d --drop --json", "drop", ()),
        ("fit d --strength auto", "strength", "auto"),
        ("fit d --group None", "group", "None"),
        ("fit --out m d", "out", Path("m")),
        ("check --strength -1e-3", "strength", -0.001),
        ("check --soft-labels", "soft_labels", True),
        ("sweep heart --hidden 4 --hidden 2", "hidden", (4, 2)),
        ("sweep heart --batch-size=8", "batch_size", 8),
        ("fit d --missing=--", "reading", Options(missing=("--",))),
        (
            "fit d --missing - --- -999 -inf --missing=-x",
            "reading",
            Options(missing=("-", "---", "-999", "-inf", "-x")),
        ),
        ("fit d --sheet=-- --decimal ,", "reading", Options(sheet="--", decimal=",")),
        ("predict m d --skip-rows 2 --skip-rows 5 --header-row 0", "reading", Options(header_row=0, skip_rows=(2, 5))),
    ],
)
def test_a_flag_reaches_its_command(line, name, value):
    assert parsed(line).keywords[name] == value


def test_files_may_stand_among_the_flags():
    assert parsed("predict m --json d").args == (Path("m"), Path("d"))
    assert parsed("fit --target a -- -d").args == (Path("-d"),)
    assert parsed("reproduce --quick table1").args == ("table1",)
    assert parsed("reproduce").args == (None,)


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_help_is_plain_words(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.run([command, "--help"])
    text = capsys.readouterr().out
    assert "--json" in text
    assert not any(jargon in text for jargon in ("None", "{", "STR", "()"))


def test_the_version_is_the_installed_one(capsys):
    assert cli.run(["--version"]) == 0
    assert capsys.readouterr().out == f"ncjax {importlib.metadata.version('ncjax')}\n"


def test_the_check_command_offers_every_loss_that_has_a_gradient():
    """Its list is written out, so that --help need not load JAX."""
    offered = typing.get_args(inspect.signature(cli.COMMANDS["check"]).parameters["loss"].annotation)
    assert set(offered) == set(LOSSES) - {"zero_one"}
