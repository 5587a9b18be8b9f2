"""From words to a call. A command is a function: its signature gives the flags, and its docstring their help."""

import argparse
import contextlib
import dataclasses
import difflib
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, NoReturn, Union, get_args, get_origin

import docstring_parser

from ncjax import __version__
from ncjax.cli.terminal import show

Command = Callable[..., None]

PLACEHOLDERS = {int: "N", float: "NUMBER", str: "TEXT", Path: "PATH"}
DESCRIPTIONS = {int: "a whole number", float: "a number"}


class _Parser(argparse.ArgumentParser):
    """A parser that raises where argparse would exit, and takes any word that cannot be a flag as a value."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        show(self.format_help())

    def _parse_optional(self, arg_string: str) -> Any:
        """Take words such as -1e-3, -inf and --- as values, where argparse would see unknown flags."""
        is_value = not arg_string.lstrip("-")[:1].isalpha() or arg_string.lower() in ("-inf", "-infinity", "-nan")
        return None if is_value else super()._parse_optional(arg_string)

    def _get_values(self, action: Any, arg_strings: list[str]) -> Any:
        """Keep the value of `--missing=--`, which argparse loses before Python 3.12.7."""
        if action.option_strings and arg_strings == ["--"]:
            value = self._get_value(action, "--")
            return [value] if action.nargs == "*" else value
        return super()._get_values(action, arg_strings)


class _Once(argparse.Action):
    """A flag that may be given once, as a second value would silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            raise argparse.ArgumentError(self, "it takes one value, and was given twice")
        setattr(namespace, self.dest, values)


def _alternatives(annotation: Any) -> list[Any]:
    """The exact words and the types that an annotation allows."""
    if get_origin(annotation) in (Union, UnionType, Literal, tuple):
        return [
            alternative
            for part in get_args(annotation)
            if part not in (NoneType, ...)
            for alternative in _alternatives(part)
        ]
    return [annotation]


def _convert(alternatives: list[Any], word: str) -> Any:
    """A word's value under the first alternative that takes it."""
    if word in alternatives:
        return word
    for alternative in filter(callable, alternatives):
        with contextlib.suppress(ValueError):
            return alternative(word)
    expected = sorted(DESCRIPTIONS.get(alternative, repr(alternative)) for alternative in alternatives)
    raise argparse.ArgumentTypeError(f"expected {' or '.join(expected)}; got {word!r}")


def _declare(parser: Any, parameter: inspect.Parameter, description: str) -> None:
    """Add one argument to a parser, or to a group of its arguments."""
    name = parameter.name
    default = parameter.default
    alternatives = _alternatives(parameter.annotation)
    convert = functools.partial(_convert, alternatives)
    flag = f"--{name.replace('_', '-')}"
    description = " ".join(description.split()).replace("%", "%%")
    if parameter.kind is parameter.POSITIONAL_ONLY:
        optional = {} if default is parameter.empty else {"nargs": "?", "default": default}
        parser.add_argument(name, type=convert, metavar=name.upper(), help=description, **optional)
    elif parameter.annotation is bool:
        parser.add_argument(flag, action="store_true", help=description)
    else:
        takes_several = get_origin(parameter.annotation) is tuple
        if default not in (None, (), "auto"):
            description += f" The default is {' '.join(map(str, default)) if takes_several else default}."
        names = (
            alternative if isinstance(alternative, str) else PLACEHOLDERS.get(alternative) or get_args(alternative)[1]
            for alternative in alternatives
        )
        settings = {"action": "extend", "nargs": "*"} if takes_several else {"action": _Once}
        parser.add_argument(flag, type=convert, metavar="|".join(names), help=description, **settings)


def _declare_all(parser: Any, function: Any) -> None:
    """Add a function's arguments. One that is a dataclass gives a section of flags, one for each of its fields."""
    descriptions = {entry.arg_name: entry.description for entry in docstring_parser.parse(function.__doc__).params}
    for name, parameter in inspect.signature(function).parameters.items():
        section = parameter.annotation
        if dataclasses.is_dataclass(section):
            _declare_all(parser.add_argument_group(f"{name} options", _summary(section)), section)
        else:
            _declare(parser, parameter, descriptions.get(name) or "")


def _summary(function: Any) -> str:
    return (function.__doc__ or "").partition("\n")[0]


def _bind(command: Command, given: dict[str, Any]) -> Callable[[], None]:
    """The command with the values that were given for its arguments."""
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    positional = []
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(given.pop(name))
        elif dataclasses.is_dataclass(parameter.annotation):
            section = parameter.annotation
            fields = [field.name for field in dataclasses.fields(section) if field.name in given]
            given[name] = section(**{field: given.pop(field) for field in fields})
    return functools.partial(command, *positional, **given)


def parse(commands: Mapping[str, Command], words: Sequence[str]) -> Callable[[], None]:
    """The command that the words ask for, ready to call. A mistake raises a `ValueError` of one line."""
    top = _Parser(prog="ncjax", description="Negative Correlation learning in JAX.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    choices = top.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, command in commands.items():
        parser = choices.add_parser(
            name,
            help=_summary(command),
            description=_summary(command),
            usage=_usage(name, command),
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # so the function's own defaults apply
        )
        _declare_all(parser, command)

    namespace, unknown = top.parse_known_args(words)
    given = vars(namespace)
    name = given.pop("command")
    if unknown:
        parser = choices.choices.get(name, top)
        near = difflib.get_close_matches(unknown[0].partition("=")[0], parser._option_string_actions, n=1, cutoff=0.75)
        parser.error(f"did not expect {unknown[0]}" + (f" (did you mean {near[0]}?)" if near else ""))
    if given.pop("version"):
        return lambda: show(f"ncjax {__version__}\n")
    return top.print_help if name is None else _bind(commands[name], given)


def _usage(name: str, command: Command) -> str:
    """The line of usage, with the files first: a flag that takes several values would swallow any that follow it."""
    positional = [
        parameter.name.upper() if parameter.default is parameter.empty else f"[{parameter.name.upper()}]"
        for parameter in inspect.signature(command).parameters.values()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    return " ".join(["ncjax", name, *positional, "[options]"])
