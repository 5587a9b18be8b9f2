"""Saved things, in files and in pickles. Both hold the same plain data, and loading a file runs no code from it.

Nothing here knows what a model is. A `Saveable` turns itself into plain data, which is stored with the public name of
its class. Public names never move, so no move of our code can break what was stored.
"""

from typing import Any, NamedTuple, Self

import ncjax
from ncjax.storage.arrays import as_json_and_arrays, from_json_and_arrays
from ncjax.storage.atomic import PathLike
from ncjax.storage.file import FORMAT_VERSION, read_file, write_file
from ncjax.storage.upgrades.files import upgraded_content
from ncjax.storage.upgrades.pickles import upgraded_state

KIND = "model"
Data = dict[str, Any]  # numbers, text, None and arrays, in dicts and tuples


class UserCode(NamedTuple):
    """The user's own parts of a model. A file holds no code, so they pass these back in."""

    member: Any = None
    network: Any = None
    loss: Any = None
    combiner: Any = None


class Pickled(NamedTuple):
    """A saveable thing, taken apart for a pickle."""

    data: Data
    code: UserCode
    attributes: dict[str, Any]  # what a file cannot hold, or does not


class Saveable:
    """A public class whose instances `save` and `pickle` store as plain data."""

    def _to_data(self) -> Data:
        """All that it takes to make this again, but for the user's own code."""
        raise NotImplementedError

    @classmethod
    def _from_data(cls, data: Data, code: UserCode) -> Self:
        """What `_to_data` described. Parts that are missing, or do not fit each other, raise `LookupError`."""
        raise NotImplementedError

    def _for_pickle(self) -> Pickled | None:
        """Its parts for a pickle, or None if it has no saved form."""
        raise NotImplementedError

    def __reduce_ex__(self, protocol: Any) -> Any:
        pickled = self._for_pickle()
        if pickled is None:
            return super().__reduce_ex__(protocol)
        name = _public_name(self)
        subclass = None if type(self) is _public_class(name) else type(self)
        content = {"class": name, "data": pickled.data}
        return unpickle, (subclass, FORMAT_VERSION, content, pickled.code._asdict(), pickled.attributes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Only a pickle that holds attributes comes here: one of formats 1 to 3, or of a thing with no saved form.
        content, code, attributes = upgraded_state(_public_name(self), state)
        if content is not None:
            vars(self).update(vars(_make(content, code)))
        vars(self).update(attributes)


def _public_name(thing: Saveable) -> str:
    """The name of its class or, for a user's subclass, of our class that it comes from."""
    return next(cls.__name__ for cls in type(thing).__mro__ if cls.__module__.startswith("ncjax."))


def _public_class(name: str) -> type[Saveable]:
    cls = getattr(ncjax, name, None)
    if not (isinstance(cls, type) and issubclass(cls, Saveable)):
        raise LookupError(f"it holds a {name!r}, which is nothing that ncjax saves")
    return cls


def _make(content: Data, code: UserCode) -> Saveable:
    return _public_class(content["class"])._from_data(content["data"], code)


def unpickle(cls: type | None, version: int, content: Data, code: Data, attributes: dict[str, Any]) -> Any:
    """Put a pickled thing together again, as a `cls` if one is given. Pickles name this, so it must never move."""
    made = _make(upgraded_content(content, version), UserCode(**code))
    thing = object.__new__(cls or type(made))
    vars(thing).update(vars(made))
    vars(thing).update(attributes)
    return thing


def save_with_notes(model: Any, path: PathLike, notes: Data) -> None:
    """`save`, with the `notes` that the command line keeps of the table."""
    if not isinstance(model, Saveable):
        raise TypeError(f"save takes a Model, a Sweep or a fitted estimator, then a path; got {type(model).__name__}")
    content = {"class": _public_name(model), "data": model._to_data(), "notes": notes}
    write_file(path, KIND, *as_json_and_arrays(content))


def load_with_notes(path: PathLike, code: UserCode | None = None) -> tuple[Any, Data]:
    """What was saved, and the notes that were saved with it."""
    stored = read_file(path, KIND)
    try:
        content = upgraded_content(from_json_and_arrays(stored.metadata, stored.arrays), stored.version)
        return _make(content, code or UserCode()), content["notes"]
    except LookupError as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is damaged: {cause}") from None


def save(model: Any, path: PathLike) -> None:
    """Write a model to one checksummed safetensors file. If the write fails, an older file stays whole.

    Args:
        model: a `Model`, a fitted estimator, or a `Sweep` with any models that it kept.
        path: where to write.
    """
    save_with_notes(model, path, {})


def load(
    path: PathLike,
    *,
    member: Any = None,
    loss: Any = None,
    network: Any = None,
    combiner: Any = None,
) -> Any:
    """Read what `save` wrote, in this release or an earlier one. A file holds no code, so pass your own back in.

    Code that gives other results from the saved weights is refused.

    Args:
        path: the file.
        member: your own member, if the model had one, such as `from_flax(Network)`, also as a trunk or a head.
            If a list of members had several different ones of your own, the whole list.
        loss: your own `Loss`, likewise.
        network: your own `Network`, or a `Shared` whose trunk and head are both your own.
        combiner: your own `Combiner`, likewise.

    Returns:
        What was saved.
    """
    return load_with_notes(path, UserCode(member=member, network=network, loss=loss, combiner=combiner))[0]
