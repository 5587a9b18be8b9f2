"""Where results go. Every path is checked before the work, so that none is lost to a wrong one."""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ncjax.cli.formats import as_csv, as_json, as_parquet, as_xlsx
from ncjax.cli.terminal import send
from ncjax.storage.atomic import check_writable, is_stream, write_atomically

TABLE_FORMATS: dict[str, Callable[[Any], bytes]] = {
    ".csv": lambda table: as_csv(table).encode(),
    ".tsv": lambda table: as_csv(table, "\t").encode(),
    ".json": lambda table: as_json(table).encode(),
    ".xlsx": as_xlsx,
    ".parquet": as_parquet,
    ".pq": as_parquet,
}
BINARY_FORMATS = (".xlsx", ".parquet", ".pq")
# Endings that promise a format. A file with any other, such as .txt or .out, may hold anything.
KNOWN_ENDINGS = {
    *TABLE_FORMATS,
    *(".xls", ".xlsm", ".xlsb", ".ods", ".numbers", ".arff", ".feather", ".arrow", ".orc", ".avro", ".jsonl"),
    *(".ndjson", ".xml", ".yaml", ".h5", ".hdf5", ".npy", ".npz", ".pkl", ".pickle", ".sav", ".dta", ".rds", ".mat"),
    *(".db", ".sqlite", ".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".7z"),
    *(".html", ".htm", ".md", ".pdf", ".doc", ".docx", ".pptx", ".png", ".jpg", ".svg", ".ncjax", ".onnx"),
}


def check_outputs(*outputs: Path | None, inputs: tuple[Path, ...] = ()) -> None:
    """Refuse a path that cannot be written, or that would replace an input or another output."""
    taken = list(inputs)
    for path in filter(None, outputs):
        check_writable(path)
        if not is_stream(path) and any(_same_file(path, other) for other in taken):
            raise ValueError(f"{path} is also an input or another output of this command: choose another path")
        taken.append(path)


def _same_file(path: Path, other: Path) -> bool:
    return path.samefile(other) if path.exists() and other.exists() else path.resolve() == other.resolve()


def check_ending(path: Path | None, allowed: Collection[str], advice: str) -> None:
    """Refuse a name that promises another format than the file would have."""
    ending = path.suffix.lower() if path else ""
    if ending in KNOWN_ENDINGS and ending not in allowed:
        raise ValueError(f"cannot write {path} as {ending}: {advice}")


def check_report(path: Path | None) -> None:
    """Refuse a name for the report that promises another format than HTML."""
    check_ending(path, (".html", ".htm"), "the report is an .html page")


def check_table_output(out: Path | None, json: bool, inputs: tuple[Path, ...]) -> None:
    """Refuse an `--out` to which a table cannot be written."""
    check_ending(out, TABLE_FORMATS, "a table is written as .csv, .tsv, .json, .xlsx or .parquet")
    if json:
        check_ending(out, TABLE_FORMATS.keys() - BINARY_FORMATS, "--json asks for JSON")
    check_outputs(out, inputs=inputs)


def deliver(table: Any, out: Path | None, json: bool, document: Any = None) -> None:
    """Write a table in the format of `out`'s name, or to standard output. In JSON, a `document` takes its place."""
    ending = out.suffix.lower() if out else ""
    is_json = json or ending == ".json"
    if out and ending in TABLE_FORMATS and not is_json:
        write_atomically(out, TABLE_FORMATS[ending](table))
        return
    text = as_json(table if document is None else document) if is_json else as_csv(table)
    if out:
        write_atomically(out, text.encode())
    else:
        send(text)
