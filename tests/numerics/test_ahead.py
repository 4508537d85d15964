"""Compiling ahead. After changing kernels, `python -m tests.numerics.test_ahead` writes their list again."""

import inspect
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
from numba import typeof
from numba.core import event
from numba.core.dispatcher import Dispatcher

from thali.data import samples
from thali.numerics import ahead
from thali.numerics.kernel_cache import COMPILING, KernelCache
from thali.numerics.rows import Ragged
from thali.tasks import TASKS, model_class

SAMPLES = {
    "baskets": samples.made_up_orders,
    "ratings": samples.made_up_ratings,
    "links": samples.made_up_friendships,
    "events": samples.made_up_events,
}


def kernels_of_a_fit(task):
    """Only a process that has run no kernel yet sees them all."""
    entries, load = [], Dispatcher.compile

    def noting(kernel, signature):
        if isinstance(kernel._cache, KernelCache) and not noting.depth:
            entries.append([f"{kernel.py_func.__module__}:{kernel.__name__}", *map(ahead.described, signature)])
        noting.depth += 1
        try:
            return load(kernel, signature)
        finally:
            noting.depth -= 1

    noting.depth = 0
    with tempfile.TemporaryDirectory() as folder, patch.object(Dispatcher, "compile", noting):
        SAMPLES[task]().write_csv(file := Path(folder, "data.csv"))
        model_class(TASKS[task].models[0])(n_jobs=1).fit(file)
    return list({json.dumps(entry): entry for entry in entries}.values())


def in_a_new_process(task):
    return json.loads(subprocess.check_output([sys.executable, "-W", "ignore", __file__, task]))


def test_a_signature_survives_its_description():
    values = np.zeros((2, 2), np.float32)
    kind = typeof((Ragged(np.zeros(1, np.int64), values[:, 0], values.T), (1, 2), True, np.uint32(1), None))
    assert ahead.parsed(json.loads(json.dumps(ahead.described(kind)))) == kind


def test_most_listed_kernels_still_exist():
    def exists(name, *arguments):
        try:
            return len(inspect.signature(ahead.named(name).py_func).parameters) == len([*map(ahead.parsed, arguments)])
        except (ImportError, AttributeError):
            return False

    assert np.mean([exists(*entry) for entry in ahead.listed(list(TASKS))]) > 0.8, __doc__


@pytest.mark.slow
def test_another_process_compiles_a_listed_kernel(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(ahead, "memory_limit", lambda: 10**11)
    others = set(psutil.Process().children())
    with ahead.compiling_ahead(["events"], n_jobs=2):
        assert set(psutil.Process().children()) <= others
        event.start_event(COMPILING)
        event.end_event(COMPILING)
        last = ahead.listed(["events"])[-1][0].rpartition(":")[2]
        (process,) = set(psutil.Process().children()) - others
        while not list(tmp_path.rglob(f"*.{last}-*.kernel")):
            assert process.status() != psutil.STATUS_ZOMBIE
            time.sleep(0.05)
    assert not process.is_running()


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(kernels_of_a_fit(sys.argv[1])))
    else:
        lines = {task: ",\n".join(map(json.dumps, in_a_new_process(task))) for task in TASKS}
        ahead.LISTED.write_text("{\n" + ",\n".join(f'"{task}": [\n{text}\n]' for task, text in lines.items()) + "\n}\n")
