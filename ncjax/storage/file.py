"""Arrays and JSON in one atomic, versioned, checksummed safetensors file."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from ncjax.storage.atomic import PathLike, write_atomically

FORMAT_VERSION = 5
DIGEST_VALUES = 2**20  # at a time


class Stored(NamedTuple):
    """A file's content, and the format that it is in."""

    metadata: Any
    arrays: dict[str, np.ndarray]
    version: int


def digest(arrays: Mapping[str, np.ndarray], text: str = "", uint8_as: Any = np.uint8) -> str:
    """A SHA-256 of the text and the arrays. Features in bytes count as `uint8_as`, the type that a network gets."""
    checksum = hashlib.sha256(text.encode())
    for name, array in sorted(arrays.items()):
        dtype = np.dtype(uint8_as if array.dtype == np.uint8 and array.ndim > 1 else array.dtype)
        checksum.update(f"{name}{dtype}{array.shape}".encode())
        flat = np.ascontiguousarray(array).reshape(-1)
        for start in range(0, flat.size, DIGEST_VALUES):
            checksum.update(flat[start : start + DIGEST_VALUES].astype(dtype, copy=False).view(np.uint8).data)
    return checksum.hexdigest()


def digest_of(*trees: Any, uint8_as: Any = np.uint8) -> str:
    """The `digest` of the leaves of these pytrees."""
    import jax  # commands that only write a table never load it

    return digest({str(i): np.asarray(leaf) for i, leaf in enumerate(jax.tree.leaves(trees))}, uint8_as=uint8_as)


def _checked_text(metadata: str, version: int) -> str:
    """What the checksum covers besides the arrays. Format 1 left out the version, which says how to read the rest."""
    return metadata if version == 1 else f"{version}{metadata}"


def write_file(path: PathLike, kind: str, metadata: Any, arrays: Mapping[str, Any]) -> None:
    """Write JSON `metadata` and named arrays as a file of this `kind`, which is then whole or as it was."""
    # safetensors writes wrong values for an array that is not in C order.
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(metadata)
    header = {
        "format": f"ncjax {kind}",
        "format_version": str(FORMAT_VERSION),
        "metadata": text,
        "checksum": digest(arrays, _checked_text(text, FORMAT_VERSION)),
    }
    write_atomically(path, safetensors.numpy.save(arrays, header))


def read_file(path: PathLike, kind: str) -> Stored:
    """The metadata and arrays of a file from `write_file`. Nothing in the file is run."""
    Path(path).open("rb").close()  # a missing file or a folder gets the usual error
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            _check_header(path, kind, header)
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path} is truncated, damaged or not an ncjax {kind} file ({error})") from None
    text = header.get("metadata", "")
    version = int(header["format_version"])
    if digest(arrays, _checked_text(text, version)) != header.get("checksum"):
        raise ValueError(f"{path} has changed since it was written: its checksum does not match")
    return Stored(json.loads(text), arrays, version)


def _check_header(path: PathLike, kind: str, header: Mapping[str, str]) -> None:
    version = header.get("format_version", "")
    if header.get("format") != f"ncjax {kind}" or not version.isdecimal() or int(version) < 1:
        raise ValueError(f"{path} is not an ncjax {kind} file")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a newer ncjax; this one reads up to {FORMAT_VERSION}. "
            "Upgrade ncjax"
        )
