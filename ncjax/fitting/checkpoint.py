"""A checkpoint: a locked folder with a manifest and one atomic file for each piece of the work."""

import contextlib
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
import numpy as np

from ncjax import storage
from ncjax.fitting.fingerprint import Fingerprint, differences
from ncjax.migrations.checkpoints import upgraded_arrays, upgraded_fingerprint
from ncjax.runtime.processes import from_every_process
from ncjax.storage.trees import by_path, fill

T = TypeVar("T")
Arrays = dict[str, np.ndarray]

SAVE_SECONDS = 10.0
KIND = "checkpoint"


class Checkpoint:
    """An open checkpoint. Its `plan` is how the first call divided the work, which later calls follow."""

    def __init__(self, folder: Path, plan: Any) -> None:
        self.folder, self.plan = folder, plan
        self._saved_at = time.monotonic()

    def due(self) -> bool:
        """Whether it is time to save, which is so once every `SAVE_SECONDS`."""
        if time.monotonic() - self._saved_at < SAVE_SECONDS:
            return False
        self._saved_at = time.monotonic()
        return True

    def save(self, name: str, tree: Any, metadata: Any = None) -> None:
        storage.write(self.folder / f"{name}.safetensors", KIND, metadata, by_path(tree))

    def load(self, name: str) -> storage.Stored | None:
        path = self.folder / f"{name}.safetensors"
        return storage.read(path, KIND) if path.exists() else None

    def restore(self, stored: storage.Stored, like: T, adapt: Callable[[Arrays], Arrays] = dict) -> T:
        """What was saved, as the pytree `like`. Only `adapt` may resize an array: any other misfit is an error."""
        mismatch = f"the checkpoint {self.folder} does not fit this work"
        arrays = upgraded_arrays(stored, list(by_path(like)), mismatch)

        def in_type(path: Any, leaf: np.ndarray, like: Any) -> np.ndarray:
            if not np.can_cast(leaf.dtype, like.dtype):
                raise ValueError(f"{mismatch}: {jax.tree_util.keystr(path)} is {leaf.dtype}, not {like.dtype}")
            return leaf.astype(like.dtype)

        return jax.tree.map_with_path(in_type, fill(like, adapt(arrays), mismatch), like)


def other_work(folder: Path, names: Sequence[str]) -> ValueError:
    """The error for a checkpoint whose work differs from this call's in these things."""
    return ValueError(
        f"the checkpoint {folder} belongs to other work: it differs in {', '.join(names)}. "
        "Choose another path, or delete it"
    )


def _stored_plan(folder: Path, fingerprint: Fingerprint, splits: Sequence[Any]) -> Any:
    """The plan in this folder, or None for a new checkpoint. Other work, or other files, are refused."""
    if (stored := Checkpoint(folder, None).load("manifest")) is not None:
        if names := differences(upgraded_fingerprint(stored, fingerprint, splits), fingerprint):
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
    path: storage.PathLike, fingerprint: Fingerprint, plan: Any, *, shared: bool, splits: Sequence[Any] = ()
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
