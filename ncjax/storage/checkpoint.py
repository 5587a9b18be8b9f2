"""A checkpoint: a locked folder with a manifest and one atomic file for each piece of the work."""

import contextlib
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
import numpy as np

from ncjax.runtime.processes import from_every_process
from ncjax.storage.arrays import Arrays, as_json_and_arrays, by_path, fill, from_json_and_arrays
from ncjax.storage.atomic import PathLike
from ncjax.storage.file import Stored, read_file, write_file
from ncjax.storage.upgrades.checkpoints import FORMER_NAMES, upgraded_arrays, upgraded_data, upgraded_fingerprint

T = TypeVar("T")

Fingerprint = dict[str, Any]  # a number, a text or a list of probed numbers, under the name of each setting

SAVE_SECONDS = 10.0
KIND = "checkpoint"


class Checkpoint:
    """An open checkpoint. Its `plan` is how the first call divided the work, which later calls follow."""

    def __init__(self, folder: Path, plan: Any = None) -> None:
        self.folder = folder
        self.plan = plan
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        """Whether it is time to save, which is so once every `SAVE_SECONDS`."""
        if time.monotonic() - self._saved_at < SAVE_SECONDS:
            return False
        self._saved_at = time.monotonic()
        return True

    def save(self, name: str, tree: Any, metadata: Any = None) -> None:
        """Keep the arrays of a pytree, which `load` and `restore` put back into one like it."""
        write_file(self.folder / f"{name}.safetensors", KIND, metadata, by_path(tree))

    def load(self, name: str) -> Stored | None:
        """The file that was saved under this name, if there is one."""
        path = self.folder / f"{name}.safetensors"
        return read_file(path, KIND) if path.exists() else None

    def restore(self, stored: Stored, like: T, adapt: Callable[[Arrays], Arrays] = dict) -> T:
        """What was saved, as the pytree `like`. Only `adapt` may resize an array: any other misfit is an error."""
        mismatch = f"the checkpoint {self.folder} does not fit this work"
        arrays = upgraded_arrays(stored, list(by_path(like)), mismatch)

        def in_type(path: Any, leaf: np.ndarray, like: Any) -> np.ndarray:
            if not np.can_cast(leaf.dtype, like.dtype):
                raise ValueError(f"{mismatch}: {jax.tree_util.keystr(path)} is {leaf.dtype}, not {like.dtype}")
            return leaf.astype(like.dtype)

        return jax.tree.map_with_path(in_type, fill(like, adapt(arrays), mismatch), like)

    def save_data(self, name: str, data: Any) -> None:
        """Keep plain data."""
        write_file(self.folder / f"{name}.safetensors", KIND, *as_json_and_arrays(data))

    def load_data(self, name: str) -> Any:
        """The plain data that was kept under this name, in today's form; None if there is none."""
        stored = self.load(name) or self.load(FORMER_NAMES.get(name, name))
        if stored is None:
            return None
        return upgraded_data(name, from_json_and_arrays(stored.metadata, stored.arrays), stored.version)


def differences(stored: Fingerprint, given: Fingerprint) -> list[str]:
    """The names of the settings that differ. One that was not stored is None, and probes agree up to rounding."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, list) and isinstance(b, list):
            return len(a) == len(b) and np.allclose(a, b, rtol=1e-4, atol=1e-8, equal_nan=True)
        return a == b

    return [name for name, value in given.items() if not same(stored.get(name), value)]


def other_work(folder: Path, names: Sequence[str]) -> ValueError:
    """The error for a checkpoint whose work differs from this call's in these things."""
    return ValueError(
        f"the checkpoint {folder} belongs to other work: it differs in {', '.join(names)}. "
        "Choose another path, or delete it"
    )


def _stored_plan(folder: Path, fingerprint: Fingerprint, splits: Sequence[Any]) -> Any:
    """The plan in this folder, or None for a new checkpoint. Other work, or other files, are refused."""
    stored = Checkpoint(folder).load("manifest")
    if stored is not None:
        names = differences(upgraded_fingerprint(stored, fingerprint, splits), fingerprint)
        if names:
            raise other_work(folder, ["call"] if "call" in names else names)
        return stored.metadata["plan"]
    if folder.exists() and (not folder.is_dir() or any(not f.name.startswith(".") for f in folder.iterdir())):
        raise ValueError(f"{folder} exists and is not a checkpoint: give a new or empty folder")
    return None


def _claim(
    stack: contextlib.ExitStack, folder: Path, fingerprint: Fingerprint, plan: Any, splits: Sequence[Any]
) -> Any:
    """Lock the folder for this work, and give the plan to follow."""
    _stored_plan(folder, fingerprint, splits)  # before anything is written
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # The operating system releases this lock when its process dies, however that happens.
        stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
    except filelock.Timeout:
        raise BlockingIOError(f"the checkpoint {folder} is in use by another process") from None
    stored = _stored_plan(folder, fingerprint, splits)  # another process may have been quicker
    for unfinished in folder.glob(".*.safetensors.*.partial"):
        unfinished.unlink()
    if stored is None:
        Checkpoint(folder, plan).save("manifest", (), {"fingerprint": fingerprint, "plan": plan})
    return plan if stored is None else stored


@contextlib.contextmanager
def open_checkpoint(
    path: PathLike, fingerprint: Fingerprint, plan: Any, *, shared: bool, splits: Sequence[Any] = ()
) -> Generator[Checkpoint]:
    """The checkpoint at `path`, locked, for the work that has this `fingerprint` and these `splits` of its rows.

    `shared` means that all processes call this together; the first then holds the lock.
    """
    with contextlib.ExitStack() as stack:
        outcome = None
        if not shared or jax.process_index() == 0:
            try:
                outcome = _claim(stack, Path(path), fingerprint, plan, splits)
            except (OSError, ValueError) as error:
                outcome = error
        if shared:
            outcome = from_every_process(outcome)[0]
        if isinstance(outcome, Exception):
            raise outcome
        yield Checkpoint(Path(path), outcome)
