"""Standard output and standard error. Nothing is lost on the way, and users' text cannot drive the terminal."""

import errno
import re
import sys

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """One line that cannot move the cursor, recolour the terminal or reverse the text around it."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def tell(message: str) -> None:
    if sys.stderr is not None:  # or print would put it among the results
        print(f"ncjax: {printable(message)}", file=sys.stderr, flush=True)


def show(text: str) -> None:
    """Text for a person, in the stream's own encoding. A character that the encoding lacks is spelt out."""
    _write("\n".join(map(printable, text.split("\n"))), getattr(sys.stdout, "encoding", None) or "utf-8")


def send(text: str) -> None:
    """Data for a program: the bytes that a file would get. A terminal is shown them as text."""
    if sys.stdout is not None and sys.stdout.isatty():
        show(text)
    else:
        _write(text, "utf-8")


def _write(text: str, encoding: str) -> None:
    """Past Python's buffers, which would report a full disk only at exit or, if they are turned off, never."""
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
