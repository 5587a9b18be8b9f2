"""The flags by which a user's module tells training from evaluation. No library has one name for them."""

import inspect
import re
from collections.abc import Callable
from typing import Any

TRUE_IN_TRAINING = re.compile(r"(is_|in_|do_|for_)?train(ing)?(_mode|_phase|_time)?")
FALSE_IN_TRAINING = re.compile(
    r"(is_|in_|do_|for_)?(deterministic|use_running_average|eval(uate|uating|uation)?|inference|test(ing)?)(_mode|_time)?"
)


def argument_names(function: Callable[..., Any]) -> list[str]:
    """The names of the function's parameters."""
    return list(inspect.signature(function).parameters)


def flags_among(names: list[str], train: bool, train_flag: str | None) -> dict[str, bool]:
    """The training flags among these names, with the values that they should have."""
    flags = {name: train for name in names if TRUE_IN_TRAINING.fullmatch(name)}
    flags |= {name: not train for name in names if FALSE_IN_TRAINING.fullmatch(name)}
    if train_flag in names:
        flags[train_flag] = train
    elif train_flag is not None and train_flag.removeprefix("not ") in names:
        flags[train_flag.removeprefix("not ")] = not train
    return flags
