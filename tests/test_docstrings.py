"""Every public name says what it does, what it takes and what it returns. ruff checks the docstrings' form."""

import dataclasses
import inspect

import docstring_parser
import pytest

import ncjax


def public_names():
    for module in (ncjax, ncjax.datasets, ncjax.family, ncjax.plot):
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield pytest.param(value, id=f"{module.__name__}.{name}")


def check(function):
    assert function.__doc__, f"{function.__qualname__} has no docstring"
    doc, signature = docstring_parser.google.parse(function.__doc__), inspect.signature(function)
    arguments = [name for name in signature.parameters if name != "self"]
    assert sorted(entry.arg_name.lstrip("*") for entry in doc.params) == sorted(arguments), function.__qualname__
    assert doc.returns or signature.return_annotation is None, f"{function.__qualname__} has no Returns"


@pytest.mark.parametrize("value", list(public_names()))
def test_a_public_name_is_documented(value):
    if not inspect.isclass(value):
        check(value)
        return
    assert vars(value)["__doc__"]
    if dataclasses.is_dataclass(value):
        assert not value.__doc__.startswith(f"{value.__name__}("), "dataclass wrote this docstring"
    follows_a_protocol = issubclass(value, ncjax.Member) and value not in (ncjax.Member, ncjax.Network)
    for name, method in inspect.getmembers(value, inspect.isfunction):
        is_ours = method.__module__.startswith("ncjax") and not name.startswith("_")
        is_field = name in getattr(value, "__dataclass_fields__", ())
        if is_ours and not is_field and not (follows_a_protocol and name in ("init", "apply")):
            check(method)
