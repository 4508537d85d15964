"""The format's version, and the steps that bring an older model's tree up to it. See docs/file-format.md.

Only these steps, and those in each task's `migrations.py`, know what an older format held.
"""

import importlib
import re
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, TypeAlias

from thali.tasks import TASK_OF_MODEL

Tree: TypeAlias = dict[str, Any]


def _from_format_1(tree: Tree) -> Tree:
    """Format 1 did not keep the item table."""
    return tree | {"tables": {}}


def _from_format_2(tree: Tree) -> Tree:
    """Format 2 had a ranker for each task, whose features were known by position."""
    tree = tree | {"account": _account_from_format_2(tree["account"])}
    task = TASK_OF_MODEL.get(tree["model"])
    if task is None or not find_spec(module := f"thali.{task.name}.migrations"):
        return tree
    return importlib.import_module(module).from_format_2(tree)


def _account_from_format_2(account: Tree) -> Tree:
    """Notes from format 1 quoted rows, and so users, and gave advice. Guessed columns stood only among the facts."""

    def cleaned(notes: list[str]) -> list[str]:
        unquoted = (re.sub(r" \((?!it takes).*\)", "", note) for note in notes)
        return [re.sub(r"(?<=\.) [^.]*\b[a-z_]+=[^.]*\.$", "", note) for note in unquoted]

    reading = account["reading"]
    columns = re.findall(r"(\w+) = (.*?)(?=, \w+ = |$)", reading["facts"].get("columns", ""))
    guesses = {role: label for role, label in columns if not label.startswith("column_") and " / " not in label}
    if guesses.get("position") == guesses.get("basket", ""):
        guesses["counted baskets"] = bool(guesses.pop("position"))
    places = {f"{role} at": [int(label[7:]) - 1] for role, label in columns if re.fullmatch(r"column_\d+", label)}
    if places and len(places) == len(columns) and not any("row as the header" in note for note in reading["notes"]):
        guesses |= places | {"header": False}
    choices = guesses | dict(reading.get("choices", []))
    reading = reading | {"notes": cleaned(reading["notes"]), "choices": list(map(list, choices.items()))}
    return account | {"reading": reading, "notes": cleaned(account["notes"])}


_STEPS: dict[int, Callable[[Tree], Tree]] = {1: _from_format_1, 2: _from_format_2}  # by the version that each reads
FORMAT_VERSION = len(_STEPS) + 1


def upgraded(tree: Tree, version: int) -> Tree:
    """Bring a fitted model's tree up to date. Anything else, such as a checkpoint, stays as it is."""
    for step in range(version, FORMAT_VERSION) if "record" in tree else ():
        tree = _STEPS[step](tree)
    return tree
