"""The container of model files and checkpoints: JSON and arrays under a checksum. See docs/file-format.md."""

import hashlib
import json
import math
import mmap
import os
import struct
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from thali.data.files import PathLike, open_input, replacing
from thali.errors import InputError
from thali.model.migrations import FORMAT_VERSION, upgraded
from thali.numerics.arrays import Array, expect
from thali.numerics.keys import run_starts
from thali.numerics.mapped import release
from thali.numerics.memory import require_memory

_MAGIC = b"\x89THALI\r\n"
_PREFIX = struct.Struct("<8sIQ")  # magic, format version, length of the JSON
_ALIGNMENT = 64
_DIGEST_SIZE = 32
_CHUNK = 1 << 24
_MAPPED_ABOVE = 1 << 26
_RUNS_WITHIN = range(1 << 16, 1 << 22)  # such as a basket's time on each of its events; longer arrays are worth mapping


def _padding(size: int) -> int:
    return -size % _ALIGNMENT


def _chunks(tree: Any) -> Iterator[bytes | memoryview]:
    arrays: list[Array] = []
    offset = 0

    def describe(array: Array) -> dict[str, Any]:
        nonlocal offset
        if array.ndim == 1 and array.itemsize == 8 and len(array) in _RUNS_WITHIN:
            firsts = np.flatnonzero(run_starts(array.view(np.int64)))
            if 3 * len(firsts) < len(array):
                return {"$runs": array[firsts], "sizes": np.diff(firsts, append=len(array)).astype(np.int32)}
        arrays.append(np.ascontiguousarray(array, array.dtype.newbyteorder("<")))
        start, offset = offset, offset + array.nbytes + _padding(array.nbytes)
        return {"$array": arrays[-1].dtype.str, "shape": array.shape, "offset": start}

    text = json.dumps(tree, default=describe, separators=(",", ":")).encode()
    yield _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text)) + text + bytes(_padding(_PREFIX.size + len(text)))
    for array in arrays:
        flat = array.reshape(-1).view(np.uint8)
        for first in range(0, len(flat), _CHUNK):
            yield flat[first : first + _CHUNK].data
            release(array)
        yield bytes(_padding(array.nbytes))


def digest(tree: Any) -> str:
    """Hash a tree of JSON values and arrays."""
    checksum = hashlib.sha256()
    for chunk in _chunks(tree):
        checksum.update(chunk)
    return checksum.hexdigest()


def write_archive(path: PathLike, tree: Any) -> None:
    """Write a tree of JSON values and arrays, atomically."""
    checksum = hashlib.sha256()
    with replacing(path) as file:
        for chunk in _chunks(tree):
            checksum.update(chunk)
            file.write(chunk)
        file.write(checksum.digest())


def read_archive(path: PathLike, *, may_map: bool = True) -> Any:
    """Read a tree back. A large file is memory-mapped if it `may_map`, and must then be replaced, not overwritten."""
    with open_input(path) as file:
        size = os.fstat(file.fileno()).st_size
        if file.read(len(_MAGIC)) != _MAGIC:
            raise InputError(f"{path} is not a thali model file. Make one with `thali fit` or `model.save`.")
        file.seek(0)
        is_mapped = may_map and size > _MAPPED_ABOVE and os.name != "nt"  # Windows cannot replace a mapped file
        require_memory(0 if is_mapped else size, f"Opening {path}")
        if is_mapped:
            content = np.asarray(_Mapped(file))
            checksum = _hash_file(file, size - _DIGEST_SIZE)
        else:
            spare = np.zeros(size + _ALIGNMENT, np.uint8)
            content = spare[_padding(spare.ctypes.data) :][:size]
            file.readinto(content.data)  # type: ignore[attr-defined]
            checksum = hashlib.sha256(content[:-_DIGEST_SIZE].data).digest()
    if size < _PREFIX.size + _DIGEST_SIZE or checksum != content[-_DIGEST_SIZE:].tobytes():
        raise InputError(f"{path} is damaged or cut short: its checksum does not match. Copy or fit it again.")
    _, version, text_size = _PREFIX.unpack_from(content.data)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, from a newer thali; this one reads up to {FORMAT_VERSION}. "
            "Upgrade thali."
        )
    text_end = _PREFIX.size + text_size
    body = content[text_end + _padding(text_end) : -_DIGEST_SIZE]
    try:
        tree = json.loads(content[_PREFIX.size : text_end].tobytes(), object_hook=lambda node: _view(node, body))
        return upgraded(tree, version)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is not a valid thali file: {error}.") from error


class _Mapped:
    """A file mapped read-only, which processes share and no memory limit counts.

    NumPy is not told that it is read-only, since Numba would compile every kernel again for such arrays. So nothing may
    write to a record's arrays, and public attributes give copies of them.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._bytes = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        self.__array_interface__ = self._bytes.__array_interface__ | {"data": (self._bytes.ctypes.data, False)}


def _hash_file(file: BinaryIO, size: int) -> bytes:
    checksum = hashlib.sha256()
    for first in range(0, size, _CHUNK):
        checksum.update(file.read(min(_CHUNK, size - first)))
    return checksum.digest()


def _view(node: dict[str, Any], body: Array) -> Any:
    if "$runs" in node:
        sizes = np.asarray(node["sizes"])
        expect(sizes.dtype == np.int32 and int(sizes.sum()) in _RUNS_WITHIN, "an array")
        return np.repeat(node["$runs"], sizes)
    if "$array" not in node:
        return node
    dtype, shape, offset = np.dtype(node["$array"]), node["shape"], node["offset"]
    expect(dtype.kind in "biuf" and min([offset, *shape]) >= 0 and _padding(offset) == 0, "an array")
    return body[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
