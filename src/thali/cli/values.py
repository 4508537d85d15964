"""From what was typed after a query's flags to its arguments."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from thali.cli.options import Given
from thali.errors import InputError, shown

_CONDITION = re.compile(r"\s*(.+?)\s*(<=|>=|!=|==|=|<|>)\s*(.+)", re.DOTALL)


def parsed(flags: Given, model: Any = None) -> Given:
    """A `model` settles whether a comma separates two values or belongs to one."""
    parsers: dict[str, Callable[[Any], Any]] = {
        **dict.fromkeys(("candidates", "exclude", "cart"), lambda texts: ids(texts, model)),
        "history": lambda texts: _history(texts, model),
        "where": lambda texts: _conditions(texts, model),
        "at_most": _quotas,
        "boost": _boosts,
        "context": lambda texts: pairs(texts, "--context takes COLUMN=VALUE, such as device=phone"),
        "exclude_pairs": _excluded_pairs,
    }
    arguments = {name: parsers[name](value) if name in parsers else value for name, value in flags.items()}
    for column in arguments.pop("or_blank", ()):
        rules = [rule for label, rule in arguments.get("where", {}).items() if label.casefold() == column.casefold()]
        if not rules:
            raise InputError(f"--or-blank names {shown(column)}, which no --where does.")
        for rule in rules:
            rule["or_blank"] = True
    return arguments


def ids(texts: list[str], model: Any) -> list[str]:
    """Take each text as one id if the model knows it, else as a file of ids or a list with commas."""
    from thali.data.tables.sources import is_file
    from thali.data.tables.text import read_text

    found = []
    for text in texts:
        if _is_known(text, model):
            found.append(text)
        else:
            found += filter(str.strip, read_text(text).splitlines() if is_file(text) else text.split(","))
    return found


def _is_known(text: str, model: Any) -> bool:
    return model is not None and any(known.encode(text)[0] >= 0 for known in reversed(model._ids.values()))


def _history(texts: list[str], model: Any) -> Path | list[str]:
    """A lone text that looks like a file's name is one, so that a mistyped name is not taken for an unknown item."""
    from thali.data.tables.sources import is_file

    text = texts[0]
    looks_like_file = is_file(text) or re.search(r"\.(csv|tsv|txt|jsonl?|parquet|xlsx|gz)$", text, re.IGNORECASE)
    return Path(text) if len(texts) == 1 and looks_like_file and not _is_known(text, model) else ids(texts, model)


def _conditions(texts: list[str], model: Any) -> dict[str, dict[str, Any]]:
    """A comma separates values, unless the whole text is one that the table has."""
    columns = () if model is None else getattr(model._table(), "columns", ())
    where: dict[str, dict[str, Any]] = {}
    for text in texts:
        if not (match := _CONDITION.fullmatch(text)):
            raise InputError(f"--where takes a rule such as aisle=tea,wine or 'price<20', but got {shown(text)}.")
        label, sign, value = match[1], match[2].replace("==", "="), match[3]
        conditions = where.setdefault(label, {})
        if sign in ("=", "!="):
            is_one = "," not in value or any(value.casefold() in column.positions_of_text for column in columns)
            conditions.setdefault(sign, []).extend([value] if is_one else value.split(","))
        elif conditions.setdefault(sign, value) != value:
            raise InputError(f"--where compares {shown(label)} by {sign} twice. Keep one.")
    return where


def _quotas(texts: list[str]) -> dict[str, float]:
    limits = numbers(texts, "--at-most takes COLUMN=N, such as aisle=2")
    return {column: int(limit) if limit.is_integer() else limit for column, limit in limits.items()}


def _boosts(texts: list[str]) -> Any:
    columns = [text for text in texts if "=" not in text]
    factors = numbers([text for text in texts if "=" in text], "--boost takes a COLUMN, or ID=FACTOR such as tea=2")
    boosts = [*columns, factors] if factors else columns
    return boosts[0] if len(boosts) == 1 else boosts


def _excluded_pairs(path: Path) -> Any:
    from thali.data.pairs import read_subjects_and_items

    return read_subjects_and_items(path, "exclude_pairs")  # once, for all the batches


def numbers(texts: list[str], usage: str) -> dict[str, float]:
    """Read texts of the form NAME=NUMBER."""
    from thali.data.tables.values import parse_number

    found = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        if not name or (number := parse_number(value)) is None or number != number:
            raise InputError(f"{usage}, but got {shown(text)}.")
        found[name] = number
    return found


def pairs(texts: list[str], usage: str) -> dict[str, str]:
    """Read texts of the form NAME=TEXT, each of a name of its own."""
    found: dict[str, str] = {}
    for text in texts:
        name, sign, value = text.partition("=")
        if not name or not sign:
            raise InputError(f"{usage}, but got {shown(text)}.")
        if found.setdefault(name, value) != value:
            raise InputError(f"{usage}, but got {shown(name)} twice.")
    return found


def json_or_file(text: str, flag: str) -> Any:
    from thali.data.tables.text import read_text

    try:
        return json.loads(text if text.lstrip().startswith(("[", "{")) else read_text(text))
    except (json.JSONDecodeError, RecursionError) as error:
        raise InputError(f"{flag} takes JSON, or a file that holds it: {error}.") from error
