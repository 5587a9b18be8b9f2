"""The `ncjax` command. Each command imports the library when it runs, so that `--help` loads no JAX."""

import contextlib
import functools
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import tyro

from ncjax.cli.check import check
from ncjax.cli.decompose import decompose
from ncjax.cli.fit import fit
from ncjax.cli.output import tell
from ncjax.cli.predict import predict
from ncjax.cli.reproduce import reproduce
from ncjax.cli.sweep import sweep

COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__: command for command in (fit, predict, sweep, decompose, reproduce, check)
}
USER_ERRORS = (ValueError, OSError, MemoryError, FloatingPointError)


def _keep_compilations() -> None:
    """JAX reads these when it is imported. A user's own settings stand."""
    with contextlib.suppress(OSError, RuntimeError):  # no home to write in: compile each time
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ncjax"
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def _merge_repeats(arguments: Sequence[str]) -> list[str]:
    """`--drop a --drop b` as `--drop a b`. The parser would silently keep only the last."""
    flags: dict[str, list[str]] = {"": []}
    values = flags[""]
    for argument in arguments:
        if argument.startswith("--"):
            name, *attached = argument.split("=", 1)
            values = flags.setdefault(name.replace("_", "-"), [name])
            values += attached
        else:
            values.append(argument)
    return [argument for values in flags.values() for argument in values]


def _parse(arguments: Sequence[str]) -> Callable[[], None]:
    """The command, ready to call. The parser's boxed complaint becomes one line."""

    def deferred(command: Callable[..., None]) -> Callable[..., Any]:
        return functools.wraps(command)(lambda *given, **named: functools.partial(command, *given, **named))

    commands = {name: deferred(command) for name, command in COMMANDS.items()}
    with contextlib.redirect_stderr(io.StringIO()) as complaint:
        try:
            return tyro.extras.subcommand_cli_from_dict(
                commands, prog="ncjax", description="Negative Correlation learning in JAX.", args=arguments
            )
        except SystemExit as stop:
            if not stop.code:
                raise
    words = re.sub(r"\x1b\[[0-9;]*m|[│╭╮╰╯─]", " ", complaint.getvalue().replace("─╮", ":", 1)).split()
    line = " ".join(words).replace(" :", ":").replace(" For full helptext, run", "; see")
    raise ValueError(re.sub(r"^([^:]+: )\1", r"\1", line))  # the box's title may repeat its first words


def run(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")  # ty: ignore[invalid-assignment]
            _parse(_merge_repeats(sys.argv[1:] if arguments is None else arguments) or ["--help"])()
    except BrokenPipeError:  # the reader, such as head, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except USER_ERRORS as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        tell(f"error: {cause}")
        return 1
    return 0


def main() -> None:
    _keep_compilations()
    try:
        sys.exit(run())
    except KeyboardInterrupt:
        tell("interrupted")
        os._exit(130)  # a worker thread may be seconds from the end of a compilation
