"""From words to a call. A command is a function: its signature gives the flags, and its docstring their help."""

import argparse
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
    """It raises where argparse would exit, and takes any word that cannot be a flag as a value."""

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")

    def print_help(self, file: Any = None) -> None:
        show(self.format_help())

    def _parse_optional(self, arg_string: str) -> Any:
        """Such as -1e-3, -inf and ---, which argparse would take for unknown flags."""
        is_value = not arg_string.lstrip("-")[:1].isalpha() or arg_string.lower() in ("-inf", "-infinity", "-nan")
        return None if is_value else super()._parse_optional(arg_string)

    def _get_values(self, action: Any, arg_strings: list[str]) -> Any:
        """Before Python 3.12.7, argparse loses the value of `--missing=--`."""
        if action.option_strings and arg_strings == ["--"]:
            value = self._get_value(action, "--")
            return [value] if action.nargs == "*" else value
        return super()._get_values(action, arg_strings)


class _Once(argparse.Action):
    """A second value would silently replace the first."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: str | None = None) -> None:
        if hasattr(namespace, self.dest):
            raise argparse.ArgumentError(self, "it takes one value, and was given twice")
        setattr(namespace, self.dest, values)


def _alternatives(annotation: Any) -> list[Any]:
    """The exact words and the types that an annotation allows, the words first."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Literal):
        found = [alternative for part in parts for alternative in _alternatives(part)]
        return sorted(found, key=lambda alternative: not (isinstance(alternative, str) or alternative is NoneType))
    return [annotation]


def _convert(alternatives: list[Any], word: str) -> Any:
    for alternative in alternatives:
        if alternative is NoneType:
            if word == "None":
                return None
        elif isinstance(alternative, str):
            if word == alternative:
                return word
        else:
            try:
                return alternative(word)
            except ValueError:
                continue
    expected = [DESCRIPTIONS.get(each, repr(each)) for each in alternatives if each is not NoneType]
    raise argparse.ArgumentTypeError(f"expected {' or '.join(expected)}; got {word!r}")


def _placeholder(alternatives: list[Any]) -> str:
    names = [
        each if isinstance(each, str) else PLACEHOLDERS.get(each) or get_args(each)[1]
        for each in alternatives
        if each is not NoneType
    ]
    return "|".join(names)


def _declare(parser: Any, parameter: inspect.Parameter, description: str) -> list[str]:
    """Add one argument to a parser or to a group of its arguments, and return its flags."""
    name, default = parameter.name, parameter.default
    takes_several = get_origin(parameter.annotation) is tuple
    alternatives = _alternatives(get_args(parameter.annotation)[0] if takes_several else parameter.annotation)
    convert = functools.partial(_convert, alternatives)
    description = " ".join(description.split()).replace("%", "%%")
    if parameter.kind is parameter.POSITIONAL_ONLY:
        optional = {} if default is parameter.empty else {"nargs": "?", "default": default}
        parser.add_argument(name, type=convert, metavar=name.upper(), help=description, **optional)
        return []

    spellings = list(dict.fromkeys([name.replace("_", "-"), name]))
    flag, *unlisted = (f"--{spelling}" for spelling in spellings)
    settings: dict[str, Any]
    if parameter.annotation is bool:
        settings = {"action": "store_true"}
        negations = (f"--no-{spelling}" for spelling in spellings)
        parser.add_argument(*negations, dest=name, action="store_false", help=argparse.SUPPRESS)
    else:
        settings = {"action": "extend", "nargs": "*"} if takes_several else {"action": _Once}
        settings |= {"type": convert, "metavar": _placeholder(alternatives)}
        if default not in (None, (), "auto"):
            description += f" The default is {' '.join(map(str, default)) if takes_several else default}."
    parser.add_argument(flag, dest=name, help=description, **settings)
    for alias in unlisted:
        parser.add_argument(alias, dest=name, help=argparse.SUPPRESS, **settings)
    return [flag]


def _declare_all(parser: Any, function: Any) -> list[str]:
    """A parameter that is a dataclass gives a section of flags, one for each of its fields."""
    documented = docstring_parser.parse(function.__doc__ or "").params
    descriptions = {entry.arg_name: entry.description or "" for entry in documented}
    flags = []
    for name, parameter in inspect.signature(function).parameters.items():
        if dataclasses.is_dataclass(parameter.annotation):
            section = parser.add_argument_group(f"{name} options", _summary(parameter.annotation))
            flags += _declare_all(section, parameter.annotation)
        else:
            flags += _declare(parser, parameter, descriptions.get(name, ""))
    return flags


def _summary(function: Any) -> str:
    return (function.__doc__ or "").partition("\n")[0]


def _bind(command: Command, given: dict[str, Any]) -> Callable[[], None]:
    given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
    positional = []
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.kind is parameter.POSITIONAL_ONLY:
            positional.append(given.pop(name))
        elif dataclasses.is_dataclass(section := parameter.annotation):
            fields = [field.name for field in dataclasses.fields(section) if field.name in given]
            given[name] = section(**{field: given.pop(field) for field in fields})
    return functools.partial(command, *positional, **given)


def parse(commands: Mapping[str, Command], words: Sequence[str]) -> Callable[[], None]:
    """The command that the words ask for, ready to call. A mistake raises a `ValueError` of one line."""
    top = _Parser(prog="ncjax", description="Negative Correlation learning in JAX.", allow_abbrev=False)
    top.add_argument("--version", action="store_true", help="print the version")
    choices = top.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    flags: dict[str | None, list[str]] = {None: ["--help", "--version"]}
    for name, command in commands.items():
        parser = choices.add_parser(
            name,
            help=_summary(command),
            description=_summary(command),
            usage=_usage(name, command),
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,  # so the function's own defaults apply
        )
        flags[name] = _declare_all(parser, command)

    namespace, unknown = top.parse_known_args(words)
    if unknown and not unknown[0].startswith("-"):  # the first release took `--drop=a b`, and argparse does not
        apart = [part for word in words for part in (word.split("=", 1) if word.startswith("--") else [word])]
        namespace, unknown = top.parse_known_args(apart)
    given = vars(namespace)
    name = given.pop("command")
    if unknown:
        near = difflib.get_close_matches(unknown[0].partition("=")[0], flags[name], n=1, cutoff=0.75)
        advice = f" (did you mean {near[0]}?)" if near else ""
        choices.choices.get(name, top).error(f"did not expect {unknown[0]}{advice}")
    if given.pop("version"):
        return lambda: show(f"ncjax {__version__}\n")
    return top.print_help if name is None else _bind(commands[name], given)


def _usage(name: str, command: Command) -> str:
    """With the files first, as a flag that takes several values would swallow any that follow it."""
    positional = [
        parameter.name.upper() if parameter.default is parameter.empty else f"[{parameter.name.upper()}]"
        for parameter in inspect.signature(command).parameters.values()
        if parameter.kind is parameter.POSITIONAL_ONLY
    ]
    return " ".join(["ncjax", name, *positional, "[options]"])
