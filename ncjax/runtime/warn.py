"""Warnings that point at the user's line, however deep within the library they arise."""

import inspect
import warnings

# Ours, and those that call us on a user's behalf, as a pipeline, `jax.jit` or a decorator does.
LIBRARIES = ("ncjax", "jax", "flax", "sklearn", "joblib", "numpy", "pandas", "contextlib", "functools")


def warn(message: str) -> None:
    """Give a `UserWarning` from the innermost line on the stack that is the user's."""
    level = 1
    frame = inspect.currentframe()
    while frame and frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
        frame = frame.f_back
        level += 1
    warnings.warn(message, stacklevel=level)
