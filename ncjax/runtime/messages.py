"""Messages to the user: warnings that point at their own line, and their text made safe to show."""

import contextlib
import inspect
import re
import warnings
from collections.abc import Generator, Sequence
from contextvars import ContextVar

# Ours, and those that call us on a user's behalf, as a pipeline, `jax.jit` or a decorator does.
LIBRARIES = ("ncjax", "jax", "flax", "sklearn", "joblib", "numpy", "pandas", "contextlib", "functools")

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_NOTES: ContextVar[tuple[list[str], ...]] = ContextVar("notes", default=())  # of each open `noting_warnings`


@contextlib.contextmanager
def noting_warnings() -> Generator[None]:
    """Keep the text of each warning for `noted_warnings`, whether or not Python shows it."""
    token = _NOTES.set((*_NOTES.get(), []))
    try:
        yield
    finally:
        _NOTES.reset(token)


def note_warning(message: str) -> None:
    """Keep a warning's text, once."""
    for notes in _NOTES.get():
        if message not in notes:
            notes.append(message)


def noted_warnings() -> tuple[str, ...]:
    """The warnings since the innermost `noting_warnings` began."""
    return tuple(_NOTES.get()[-1])


def warn(message: str) -> None:
    """Give a `UserWarning` from the innermost line on the stack that is the user's."""
    note_warning(message)
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)


def printable(text: object) -> str:
    """The text as one line that cannot move the cursor, recolour a terminal or reverse the text around it."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def first_few(items: Sequence[str], most: int) -> str:
    """The items with commas between them, cut short with an ellipsis if there are more than `most`."""
    return ", ".join([*items[:most], "…"] if len(items) > most else items)
