"""The `ncjax` command. Each command imports the library when it runs, so that `--help` loads no JAX."""

import contextlib
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ncjax.cli.check import check
from ncjax.cli.decompose import decompose
from ncjax.cli.drift import drift
from ncjax.cli.evaluate import evaluate
from ncjax.cli.export import export
from ncjax.cli.fit import fit
from ncjax.cli.parser import Command, parse
from ncjax.cli.predict import predict
from ncjax.cli.reproduce import reproduce
from ncjax.cli.sweep import sweep
from ncjax.cli.terminal import tell
from ncjax.runtime.messages import note_warning, noting_warnings

COMMANDS: dict[str, Command] = {
    command.__name__: command for command in (fit, predict, evaluate, drift, export, sweep, decompose, reproduce, check)
}
USER_ERRORS = (ValueError, OSError, MemoryError, FloatingPointError)


def _keep_compilations() -> None:
    """Have JAX cache what it compiles, unless the user has set that up. It must not be imported yet."""
    with contextlib.suppress(OSError, RuntimeError):  # no home to write in: compile each time
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ncjax"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _tell_warning(message: Any, *_: Any, **__: Any) -> None:
    note_warning(str(message))  # which may be another library's
    tell(f"warning: {message}")


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        with warnings.catch_warnings(), noting_warnings():
            warnings.showwarning = _tell_warning  # ty: ignore[invalid-assignment] (Python means it to be replaced)
            parse(COMMANDS, sys.argv[1:] if arguments is None else arguments)()
    except BrokenPipeError:  # the reader, such as head, has had enough
        return 141
    except USER_ERRORS as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        tell(f"error: {cause}")
        return 1
    return 0


def main() -> None:
    """The entry point: run the command that the process was given, and exit with its status."""
    _keep_compilations()
    try:
        sys.exit(run())
    except KeyboardInterrupt:
        tell("interrupted")
        os._exit(130)  # a worker thread may be seconds from the end of a compilation
