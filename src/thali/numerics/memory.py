"""Refusing a job that cannot fit in memory."""

from contextlib import suppress
from pathlib import Path

from thali.errors import InputError


def memory_limit() -> int:
    """Return the most bytes that this process could have: the machine's, or a container's or ulimit's cap."""
    import psutil

    limits = [psutil.virtual_memory().total]
    for path in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):  # no such cgroup, or "max"
            limits.append(int(Path(path).read_text()))
    if hasattr(psutil, "RLIMIT_AS"):
        limits += [psutil.Process().rlimit(kind)[0] for kind in (psutil.RLIMIT_AS, psutil.RLIMIT_DATA)]
    return min(limit for limit in limits if limit > 0)


def require_memory(n_bytes: float, job: str) -> None:
    if n_bytes > (limit := memory_limit()):
        raise InputError(
            f"{job} needs about {n_bytes / 1e9:,.1f} GB of memory, and there is {limit / 1e9:,.1f} GB. "
            "Use less data, a smaller model, a larger machine or a cluster."
        )
