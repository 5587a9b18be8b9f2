"""Writing a file so that a failure leaves the old one whole."""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

PathLike = str | os.PathLike[str]


def is_stream(path: Path) -> bool:
    """Whether it is a pipe, a device or an open descriptor such as /dev/stdout, none of which may be replaced."""
    if not path.exists():
        return False
    folder = path.parent.resolve()
    is_descriptor = folder in (Path("/dev"), Path("/dev/fd").resolve())
    return not path.is_dir() and (is_descriptor or not path.is_file())


@contextlib.contextmanager
def _named_in_errors(path: PathLike) -> Generator[None]:
    """The user knows the path that they gave, and not the draft beside it."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


@contextlib.contextmanager
def _draft_of(target: Path) -> Generator[BinaryIO]:
    """A new file beside `target`, with its owner and permissions, which is removed unless it has been renamed."""
    try:
        old = target.stat()
    except FileNotFoundError:
        old = None
    if old and not os.access(target, os.W_OK):  # a rename would not ask
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    mode = stat.S_IMODE(old.st_mode) if old else 0o666
    draft = target.with_name(f".{target.name[-50:]}.{secrets.token_hex(4)}.partial")  # a name has at most 255 bytes
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        try:
            if old and os.name == "posix":
                for owner in (-1, old.st_uid):  # many may keep the group, and only root another's ownership
                    with contextlib.suppress(OSError):
                        os.fchown(file.fileno(), owner, old.st_gid)
                with contextlib.suppress(OSError):  # some file systems have no modes
                    os.fchmod(file.fileno(), mode)  # as the umask may have narrowed it
            yield file
        finally:
            with contextlib.suppress(OSError):  # on a full disk, closing fails as the write did
                file.close()
            draft.unlink(missing_ok=True)


def check_writable(path: PathLike) -> None:
    """Raise now what `write_atomically` would raise after the work, unless it is a full disk. Nothing changes."""
    target = Path(os.path.realpath(path))
    with _named_in_errors(path):
        if is_stream(Path(path)):
            if not os.access(path, os.W_OK):  # opening a pipe would wait for its reader
                raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        elif target.is_dir() or not target.parent.is_dir():
            raise ValueError(f"cannot write {path}: it must be a file in a folder that exists")
        else:
            with _draft_of(target):
                pass


def write_atomically(path: PathLike, content: bytes) -> None:
    """Leave `path` either as it was or complete, whatever interrupts the write.

    A symbolic link is followed, and the file keeps its permissions. A pipe or a device is written to as it is.
    """
    with _named_in_errors(path):
        if is_stream(Path(path)):
            with open(path, "ab") as stream:
                stream.write(content)
            return
        target = Path(os.path.realpath(path))
        with _draft_of(target) as draft:
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            draft.close()
            os.replace(draft.name, target)
