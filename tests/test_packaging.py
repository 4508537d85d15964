import re
import tomllib
from pathlib import Path

ROOT = Path(__file__).parents[1]


def pinned(name):
    pins = re.findall(r"^([\w.-]+)==(\S+)", (ROOT / name).read_text(), re.MULTILINE)
    return {package.lower(): version for package, version in pins}


def lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [line for extra, lines in project["optional-dependencies"].items() if extra != "dev" for line in lines]
    found = [re.match(r"([\w.-]+)(?:\[.*\])?(?:>=([\d.]+))?", line) for line in project["dependencies"] + extras]
    return {each[1].lower(): each[2] for each in found}


def test_the_lowest_constraints_are_the_lower_bounds():
    def release(version):
        return version and re.sub(r"(\.0)+$", "", version)

    bounds, lowest = lower_bounds(), pinned("constraints-lowest.txt")
    del bounds["torch"], lowest["torch"]  # constraints-lowest.txt says why
    assert {name: release(lowest[name]) for name in lowest} == {name: release(bounds[name]) for name in bounds}


def test_every_dependency_is_pinned_for_the_full_suite():
    assert lower_bounds().keys() - pinned("constraints.txt").keys() == set()
