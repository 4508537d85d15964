"""The format's version, and the steps that bring an older model's tree up to it. See docs/file-format.md."""

from collections.abc import Callable
from typing import Any, TypeAlias

Tree: TypeAlias = dict[str, Any]


def _add_tables(tree: Tree) -> Tree:
    """Format 1 did not keep the item table."""
    return tree | {"tables": {}}


_STEPS: dict[int, Callable[[Tree], Tree]] = {1: _add_tables}  # by the version that each one reads
FORMAT_VERSION = len(_STEPS) + 1


def upgraded(tree: Tree, version: int) -> Tree:
    for step in range(version, FORMAT_VERSION):
        tree = _STEPS[step](tree)
    return tree
