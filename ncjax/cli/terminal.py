"""Standard output and standard error. Nothing is lost on the way, and users' text cannot drive the terminal."""

import errno
import sys

from ncjax.runtime.messages import printable


def tell(message: str) -> None:
    """Print one line to standard error."""
    if sys.stderr is not None:  # or print would put it among the results
        print(f"ncjax: {printable(message)}", file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Print text for a person, in the stream's own encoding. A character that the encoding lacks is spelt out."""
    _write("\n".join(map(printable, text.split("\n"))), getattr(sys.stdout, "encoding", None) or "utf-8")


def send(text: str) -> None:
    """Print data for a program: the bytes that a file would get. A terminal is shown them as text."""
    if sys.stdout is not None and sys.stdout.isatty():
        show(text)
    else:
        _write(text, "utf-8")


def _write(text: str, encoding: str) -> None:
    """Write to standard output past Python's buffers, which report a full disk only at exit, or never."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "it is closed", "standard output")
    if not hasattr(sys.stdout, "buffer"):  # a notebook's, or a StringIO
        sys.stdout.write(text)
        return
    stream = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)
    unwritten = memoryview(text.encode(encoding, "backslashreplace"))
    try:
        sys.stdout.flush()
        while unwritten:
            unwritten = unwritten[stream.write(unwritten) :]
    except OSError as error:
        raise OSError(error.errno, error.strerror, "standard output") from error
