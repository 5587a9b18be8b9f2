"""Writes the API reference from the package's own lists of names, so that none can be left out."""

import dataclasses
import inspect
import typing

from mkdocs.structure.files import File

import ncjax

MODULES = (ncjax, ncjax.family, ncjax.plot, ncjax.datasets)
PAGES = {  # each page's title, and the parts of the package whose public names it has
    "Estimators": ["tabular.estimators", "tabular.columns", "tabular.evaluation"],
    "Training": ["training", "engines", "studies.comparison", "tabular.forests"],
    "Networks": ["networks"],
    "Rules and decompositions": ["theory"],
    "Diagnosis": ["studies.diagnosis"],
    "The Ambiguity Family": ["studies.family"],
    "Plots": ["studies.plots"],
    "Files and data": ["tabular.reader", "storage", "exporting", "datasets"],
}


def page_of(value):
    (title,) = (
        title for title, parts in PAGES.items() if value.__module__.removeprefix("ncjax.").startswith(tuple(parts))
    )
    return title


def public_names():
    """Each function and class that a user can import, with the name that it is imported by."""
    found = {getattr(module, name): f"{module.__name__}.{name}" for module in MODULES for name in module.__all__}
    return {value: name for value, name in found.items() if not inspect.ismodule(value)}


def results_of(value):
    """Our classes that a function returns or that a result holds. Users read them, though they never import them."""
    hints = typing.get_type_hints(value)
    waiting = list(hints.values()) if dataclasses.is_dataclass(value) else [hints.get("return")]
    while waiting:
        hint = waiting.pop()
        waiting += typing.get_args(hint)
        if inspect.isclass(hint) and hint.__module__.startswith("ncjax."):
            yield hint
            waiting += [arg for base in getattr(hint, "__orig_bases__", ()) for arg in typing.get_args(base)]


def entry(value, name):
    is_imported = "." in name
    options = {"heading": name, "toc_label": name.rpartition(".")[2], "merge_init_into_class": is_imported}
    # A class's docstring describes its fields, so only what has a docstring of its own gets a heading too.
    return f"::: {value.__module__}.{value.__qualname__}\n    options: {options}\n"


def file_of(title):
    return f"reference/{title.lower().replace(' ', '-')}.md"


def on_config(config):
    config.nav.insert(-2, {"API": [file_of(title) for title in PAGES]})


def on_files(files, config):
    names = public_names()
    results = {result: result.__name__ for value in names for result in results_of(value) if result not in names}
    entries = {title: [f"# {title}\n"] for title in PAGES}
    for value, name in [*sorted(names.items(), key=lambda item: item[1].lower()), *results.items()]:
        entries[page_of(value)].append(entry(value, name))
    for title, lines in entries.items():
        files.append(File.generated(config, file_of(title), content="\n".join(lines)))
