"""Buffers that a thread keeps between calls of a kernel. Making them anew would take longer than one list does."""

import threading

import numpy as np

from thali.numerics.arrays import Array

_kept = threading.local()


def scratch(name: str, size: int, dtype: type) -> Array:
    """Return this thread's buffer of that name, with at least `size` entries. It starts as zeros, on a cache line."""
    buffer = getattr(_kept, name, None)
    if buffer is None or len(buffer) < size:
        raw = np.zeros((size + size // 8) * np.dtype(dtype).itemsize + 64, np.uint8)
        buffer = raw[-raw.ctypes.data % 64 :][: len(raw) - 64].view(dtype)
        setattr(_kept, name, buffer)
    return buffer
