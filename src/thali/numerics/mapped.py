"""Arrays that live in files, so that they count against no memory limit."""

import mmap
import tempfile
from typing import Any

import numpy as np

from thali.numerics.arrays import Array


class Spool:
    """A temporary file that is filled with an array's rows a piece at a time. Rows that no piece covers are zeros."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  # `mapped` closes it
        self._empty: Array = np.zeros(0)
        self._is_filled = False

    def write(self, first: int, rows: Array) -> None:
        if rows.size or not self._is_filled:
            self._empty = rows[:0].copy()
        if rows.size:
            self._file.seek(first * rows[0].nbytes)
            self._file.write(np.ascontiguousarray(rows).data)
            self._is_filled = True

    def mapped(self, count: int) -> Array:
        """Return all `count` rows, or none if no piece had any."""
        dtype, shape = self._empty.dtype, (count, *self._empty.shape[1:])
        with self._file as file:
            if not self._is_filled:
                return self._empty if all(shape[1:]) else np.zeros(shape, dtype)
            file.truncate(dtype.itemsize * int(np.prod(shape)))
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))


def release(*arrays: Array) -> None:
    """Give back the pages that reading any spooled arrays brought in. Nothing may have written to them."""
    for array in arrays:
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        if isinstance(owner, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            owner.madvise(mmap.MADV_DONTNEED)
