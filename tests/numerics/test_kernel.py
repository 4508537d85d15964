import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import thali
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


@pytest.fixture
def run(tmp_path):
    """Run a kernel whose factor is in another module of a copy of the package. Return its result and cache hits."""
    (numerics := tmp_path / "thali" / "numerics").mkdir(parents=True)
    for name in ("kernel.py", "kernel_cache.py"):
        shutil.copy(SOURCE / "numerics" / name, numerics)
    (tmp_path / "thali" / "__init__.py").touch()
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(factor, name="Box", first=""):
        (numerics / "settings.py").write_text(f"FACTOR = {factor}")
        (tmp_path / "program.py").write_text(PROGRAM.format(name=name))
        command = [sys.executable, "-B", "-c", f"{first}\nimport program"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    return run


def test_a_change_to_any_source_compiles_again_even_after_a_failed_write(run, tmp_path):
    assert [run(3), run(3)] == ["6 0", "6 1"]
    assert [run(5, first=FULL_DISK), run(5), run(5, name="Renamed")] == ["10 0"] * 3
    assert len(list((tmp_path / "cache").glob("*/*"))) == 1


def test_a_damaged_file_is_compiled_again(run, tmp_path):
    run(3)
    (path,) = (tmp_path / "cache").glob("*/*")
    whole = path.read_bytes()
    for damaged in (b"", whole[:-50] + bytes(50)):
        path.write_bytes(damaged)
        assert run(3) == "6 0"
    assert run(3) == "6 1"


def test_every_import_in_the_package_is_followed():
    for path in SOURCE.rglob("*.py"):
        source, expected = path.read_text(encoding="utf-8"), set()
        for node in ast.parse(source).body:
            if isinstance(node, ast.ImportFrom):
                expected |= {node.module, *(f"{node.module}.{each.name}" for each in node.names)}
            elif isinstance(node, ast.Import):
                expected |= {each.name for each in node.names}
        assert {name for name in expected if name.startswith("thali")} <= set(imported_modules(source)), path
