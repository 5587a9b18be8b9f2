import csv
import errno
import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from ncjax import cli
from ncjax.cli import formats
from ncjax.cli.output import check_outputs, deliver

TABLE = pd.DataFrame({"name": ["Zürich", "東京"], "value": [0.1, 2.5]})
CSV = "name,value\nZürich,0.1\n東京,2.5\n".encode()
HOSTILE = ["=1+1", "{=A1}", "#N/A", "+44 20", "@a", "\x1b[2J", "a\r=b"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, table=TABLE):
    check_outputs(Path(path))
    deliver(table, Path(path), json=False)


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("p.csv", pd.read_csv),
        ("p.out", pd.read_csv),
        ("p.tsv", pd.read_table),
        ("p.json", pd.read_json),
        ("P.XLSX", lambda name: pd.read_excel(name, engine="openpyxl")),
        ("p.parquet", pd.read_parquet),
        ("p" * 251 + ".csv", pd.read_csv),
    ],
    ids=lambda value: str(value)[-9:] if isinstance(value, str) else "",
)
def test_a_file_has_the_format_of_its_name(name, read):
    write(name)
    pd.testing.assert_frame_equal(read(name), TABLE)
    assert os.listdir() == [name]


def test_text_stays_text_in_a_sheet():
    write("p.xlsx", pd.DataFrame({"=name": HOSTILE, "long": 2**60 + 1}))
    text, numbers = openpyxl.load_workbook("p.xlsx").active.columns
    assert {cell.data_type for cell in text} == {"s"}
    assert [cell.value for cell in text[:7]] == ["=name", *HOSTILE[:5], "\\x1b[2J"]
    assert numbers[1].value == str(2**60 + 1)


@pytest.mark.parametrize("dtype", [object, "string", "category"])
def test_no_cell_of_a_csv_starts_a_formula(dtype, capsys):
    write("p.csv", pd.DataFrame({"=name": [*HOSTILE, "-1.5"]}, dtype=dtype))
    with open("p.csv", newline="") as file:
        cells = [cell for (cell,) in csv.reader(file)]
    assert cells == ["'=name", "'=1+1", "{=A1}", "#N/A", "'+44 20", "'@a", "\x1b[2J", "a\r=b", "-1.5"]
    assert "has gained a leading '" in capsys.readouterr().err


def test_a_table_too_large_for_a_sheet_is_refused(monkeypatch):
    with pytest.raises(ValueError, match="32,767 characters"):
        write("p.xlsx", pd.DataFrame({"a": ["x" * 32_768]}))
    monkeypatch.setattr(formats, "SHEET_ROWS", 1)
    with pytest.raises(ValueError, match="has 2 rows"):
        write("p.xlsx")
    assert os.listdir() == []


@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_link_is_followed_and_a_mode_is_kept(mode):
    real, link = Path("real.csv"), Path("link.csv")
    link.symlink_to(real)
    write(link)  # it leads nowhere yet
    real.write_text("old")
    real.chmod(mode)
    write(link)
    assert (link.is_symlink(), real.read_bytes(), stat.S_IMODE(real.stat().st_mode)) == (True, CSV, mode)


def test_a_pipe_and_a_descriptor_are_written_through():
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write("pipe")
        assert (reader.read(), Path("pipe").is_fifo()) == (CSV, True)
    with open("log", "ab", buffering=0) as log:
        log.write(b"before\n")
        write(f"/dev/fd/{log.fileno()}")
    assert Path("log").read_bytes() == b"before\n" + CSV


def test_another_name_for_an_input_is_refused():
    Path("data.csv").write_bytes(CSV)
    os.symlink("data.csv", "soft.csv")
    os.link("data.csv", "hard.csv")
    for name in ("soft.csv", "hard.csv"):
        with pytest.raises(ValueError, match="also an input"):
            check_outputs(Path(name), inputs=(Path("data.csv"),))


def test_a_folder_that_takes_no_files_is_found_before_the_table_is_read(monkeypatch, capsys):
    def refuse(*_):  # chmod would not stop root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", refuse)
        assert cli.run(["fit", "nowhere.csv", "--target", "y", "--out", "m"]) == 1
    assert capsys.readouterr().err == "ncjax: error: m: Read-only file system\n"


def with_room_for(n_bytes, arguments, **settings):
    """Run a command that can write no more than `n_bytes` to any file, as on a disk that fills."""
    script = f"""
import resource, sys
from ncjax import cli
resource.setrlimit(resource.RLIMIT_FSIZE, ({n_bytes}, {n_bytes}))
sys.exit(cli.run({arguments!r}))
"""
    return subprocess.run([sys.executable, "-B", "-c", script], stderr=subprocess.PIPE, text=True, **settings)


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_under_standard_output_is_a_failure(unbuffered):
    with open("out", "wb") as out:
        done = with_room_for(100, ["reproduce"], stdout=out, env=os.environ | {"PYTHONUNBUFFERED": unbuffered})
    assert (done.returncode, done.stderr) == (1, "ncjax: error: standard output: File too large\n")


def test_a_failed_write_leaves_the_old_file_whole(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    Path("p.xlsx").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: 'p\.xlsx'"):
        write("p.xlsx")
    assert (os.listdir(), Path("p.xlsx").read_text()) == (["p.xlsx"], "old")


def test_standard_output_in_a_narrow_encoding_loses_nothing(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "cp1252"))
    deliver(TABLE, None, json=False)
    assert written.getvalue() == CSV
    assert cli.run(["reproduce"]) == 0
    assert "§3: bias".encode("cp1252") in written.getvalue()
    assert rb"\u03bb" in written.getvalue()


def test_a_terminal_is_shown_escapes_and_not_driven_by_them(monkeypatch, capsys):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    deliver(pd.DataFrame({"\x9b": ["\x1b]0;title\x07", "\u202eevil"]}), None, json=False)
    assert capsys.readouterr().out == "\\x9b\n\\x1b]0;title\\x07\n\\u202eevil\n"
