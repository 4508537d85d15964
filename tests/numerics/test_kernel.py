import ast
import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba.core.errors import TypingError

import thali
from thali.numerics.kernel import inline, kernel
from thali.numerics.kernel_cache import imported_modules

SOURCE = Path(thali.__file__).parent
PROGRAM = """
from typing import NamedTuple
from thali.numerics import (  # as Ruff writes a long import (with a comment)
    kernel,
    settings,
)

class {name}(NamedTuple):
    value: int

@kernel.kernel
def scaled(box):
    return settings.FACTOR * box.value

print(scaled({name}(2)), len(scaled.stats.cache_hits))
"""
FULL_DISK = """
import pathlib
def refuse(*_):
    raise OSError(28, "No space left on device")
pathlib.Path.replace = refuse
"""
READ_ONLY = """
import tempfile
def refuse(*_, **__):
    raise OSError(30, "Read-only file system")
tempfile.TemporaryFile = refuse  # Numba's test of a folder, which permissions would not fail for root
"""
TOGETHER = """
import os, pathlib, time, thali.numerics.kernel
pathlib.Path(f"ready-{os.getpid()}").touch()
while len(list(pathlib.Path().glob("ready-*"))) < 2:
    time.sleep(0.005)
"""


@pytest.fixture
def run(tmp_path):
    """Run a kernel whose factor is in another module of a copy of the package. Return its result and cache hits."""
    (numerics := tmp_path / "thali" / "numerics").mkdir(parents=True)
    for name in ("kernel.py", "kernel_cache.py", "compiler.py", "signatures.py"):
        shutil.copy(SOURCE / "numerics" / name, numerics)
    (tmp_path / "thali" / "__init__.py").touch()

    def run(factor, name="Box", first="", copies=1, cache=tmp_path / "cache"):
        (numerics / "settings.py").write_text(f"FACTOR = {factor}")
        (tmp_path / "program.py").write_text(PROGRAM.format(name=name))
        command = [sys.executable, "-B", "-c", f"{first}\nimport program"]
        environment = os.environ | {"NUMBA_CACHE_DIR": str(cache), "XDG_CACHE_HOME": str(tmp_path / "home")}
        started = [
            subprocess.Popen(command, cwd=tmp_path, env=environment, text=True, stdout=subprocess.PIPE)
            for _ in range(copies)
        ]
        return ", ".join(sorted(process.communicate()[0].strip() for process in started))

    return run


@pytest.mark.slow
def test_a_change_to_any_source_compiles_again_even_after_a_failed_write(run, tmp_path):
    assert run(3, first=TOGETHER, copies=2) == "6 0, 6 1"  # of processes that start together, one compiles
    assert [run(5, first=FULL_DISK), run(5), run(5, name="Renamed")] == ["10 0"] * 3
    assert len(list((tmp_path / "cache").glob("*/*"))) == 1


@pytest.mark.slow
def test_a_damaged_file_is_compiled_again(run, tmp_path):
    run(3)
    (path,) = (tmp_path / "cache").glob("*/*")
    path.write_bytes(path.read_bytes()[:-50] + bytes(50))
    assert [run(3), run(3)] == ["6 0", "6 1"]


@pytest.mark.slow
def test_a_read_only_install_uses_what_was_compiled_before(run, tmp_path):
    assert run(3, cache="", first=READ_ONLY) == "6 0"
    assert not list(tmp_path.rglob("*.kernel"))
    assert [run(3, cache=""), run(3, cache="", first=READ_ONLY)] == ["6 0", "6 1"]
    assert [run(3), run(3, first=READ_ONLY)] == ["6 0", "6 1"]


@inline
def _tail(values):
    return values[1:]


@inline
def _ones(count):
    return np.ones(count)


@inline
def _put(out, value):
    out[0] = value


@kernel
def _sum_into(pair):
    values, out = pair
    total = 0.0
    for at in range(len(values)):
        total += values[at]
    _put(out, total)


@kernel
def _sum_with_new_arrays(values, out):
    _put(out, _tail(values)[0] + _tail(_ones(len(values)))[0])
    return _tail(values)


def test_a_read_only_array_is_not_compiled_for_again_and_is_never_written():
    values, out = np.arange(4.0), np.zeros(1)
    values.flags.writeable = False
    for given in (values, values.copy(), values):
        out[0] = 0
        _sum_into((given, out))
        assert (out[0], len(_sum_into.signatures)) == (6, 1)
    out.flags.writeable = False
    with pytest.raises(TypingError):
        _sum_into((values + 1, out))
    assert out[0] == 6


def test_kernels_neither_leak_nor_drop_references():
    values, out = np.arange(4.0), np.zeros(1)
    _sum_into((values, out))
    _sum_with_new_arrays(values, out)
    gc.collect()
    before = sys.getrefcount(values), sys.getrefcount(out)
    _sum_into((values, out))
    view = _sum_with_new_arrays(values, out)
    assert (view.tolist(), out[0], sys.getrefcount(values)) == ([1, 2, 3], 2, before[0] + 1)
    del view
    assert (sys.getrefcount(values), sys.getrefcount(out)) == before


def test_every_import_in_the_package_is_followed():
    for path in SOURCE.rglob("*.py"):
        source, expected = path.read_text(encoding="utf-8"), set()
        for node in ast.parse(source).body:
            if isinstance(node, ast.ImportFrom):
                expected |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
            elif isinstance(node, ast.Import):
                expected |= {each.name for each in node.names}
        assert {name for name in expected if name.startswith("thali")} <= set(imported_modules(source)), path
