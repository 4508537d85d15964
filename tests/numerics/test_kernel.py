import subprocess
import sys

PROGRAM = """
from typing import NamedTuple
from thali.numerics.kernel import kernel

class {name}(NamedTuple):
    value: int

@kernel
def scaled(box):
    return {factor} * box.value

print(scaled({name}(2)), len(scaled.stats.cache_hits))
"""


def test_the_cache_is_used_until_an_upgrade_renames_what_it_holds(tmp_path):
    command = [sys.executable, "-B", "-c", "import program"]

    def run(name, factor):
        (tmp_path / "program.py").write_text(PROGRAM.format(name=name, factor=factor))
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert [run("Old", 3), run("Old", 3), run("New", 5)] == ["6 0\n", "6 1\n", "10 0\n"]
