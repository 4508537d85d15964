"""What the benchmarks share: the data folder, clocks, memory readings and the table of results."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

from thali.errors import DataWarning

RESULTS = Path(__file__).parent / "results"


def data_path(relative):
    if "THALI_DATA" not in os.environ:
        sys.exit("Set THALI_DATA to the folder of real data sets (see docs/benchmarks/README.md).")
    return Path(os.environ["THALI_DATA"]) / relative


def clock(function, repeats=1):
    """Return the function's result and its shortest wall time in seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, min(seconds)


# A child starts with its parent's memory counted in its peak, so a small process launches the real one.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[2:], check=True)
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
open(sys.argv[1], "w").write(f"{time.perf_counter() - start} {peak / 1e9}")
"""


def run_python(*arguments):
    """Run Python in a new process, such as ("-m", "thali", "fit", ...). Return its seconds and peak memory in GB."""
    with tempfile.NamedTemporaryFile("r") as reading:
        command = [sys.executable, "-c", _LAUNCHER, reading.name, sys.executable, *map(str, arguments)]
        subprocess.run(command, check=True)
        seconds, gigabytes = map(float, reading.read().split())
    return seconds, gigabytes


def show(what, **figures):
    """Print one line of results."""
    cells = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}" for name, value in figures.items()
    ]
    print(f"{what:<48}", *cells, flush=True)


def main(*parts):
    """Run the parts that the command line names, or all of them."""
    by_name = {part.__name__: part for part in parts}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(by_name))
    chosen = parser.parse_args().parts or list(by_name)
    if unknown := set(chosen) - set(by_name):
        parser.error(f"no part is called {', '.join(unknown)}")
    warnings.simplefilter("ignore", DataWarning)
    RESULTS.mkdir(exist_ok=True)
    for name in chosen:
        print(f"\n## {name}", flush=True)
        by_name[name]()
