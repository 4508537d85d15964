"""Refusing a job that cannot fit in memory."""

import math
from contextlib import suppress
from pathlib import Path

from thali.errors import InputError

# What Polars, Numba and BLAS reserve once they all run, by ulimit's flag. With less they abort or hang.
_TO_START = {"-v": 1_600_000_000, "-d": 390_000_000}


def memory_limit() -> int:
    """Return the most bytes that a job could have: the machine's, a container's, or what is left under a ulimit."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such cgroup, or "max"
            limits.append(int(Path(path).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        used = process.memory_info()
        kinds = {"-v": (psutil.RLIMIT_AS, used.vms), "-d": (psutil.RLIMIT_DATA, getattr(used, "data", 0))}
        for flag, (kind, taken) in kinds.items():
            if (cap := process.rlimit(kind)[0]) > _TO_START[flag]:
                limits.append(max(cap - max(taken, _TO_START[flag]), 0))
            elif cap > 0:
                raise InputError(
                    f"ulimit {flag} allows {cap / 1e9:.2f} GB, and thali's libraries need over "
                    f"{_TO_START[flag] / 1e9:.2f} GB just to start. Raise it."
                )
    return min(limits)


def require_memory(n_bytes: float, job: str) -> None:
    if n_bytes > (limit := memory_limit()):
        needed, left = math.ceil(n_bytes / 1e7) / 100, math.floor(limit / 1e7) / 100  # rounded apart
        raise InputError(
            f"{job} needs about {needed:,.2f} GB of memory, and only {left:,.2f} GB is available. "
            "Use less data, a smaller model, a larger machine or a cluster."
        )
