"""Keeping a database's password out of every message, wherever on the command line its URL was put.

The parser sees each URL with its password masked. Only the parameters that connect to one get it back.
"""

import re
from typing import Any

# A password that nobody escaped may hold any character, but in a web address a slash ends the host.
_PASSWORDS = (
    re.compile(r"((?<!\w)(?!https?:)\w[\w+.-]+:/+[^:/]*:).+(?=@)", re.DOTALL | re.IGNORECASE),
    re.compile(r"(https?://[^:/]*:)[^/]+(?=@)", re.IGNORECASE),
    re.compile(r"([?&]\w*password=)[^&]+", re.IGNORECASE),
)
_originals: dict[str, str] = {}


def masked(argument: str) -> str:
    flag, value = re.fullmatch(r"(--[\w-]+=)?(.*)", argument, re.DOTALL).groups("")  # type: ignore[union-attr]
    hidden = value
    for pattern in _PASSWORDS:
        hidden = pattern.sub(r"\1***", hidden)
    if hidden != value:
        while _originals.setdefault(hidden, value) != value:  # two URLs that differ only in their passwords
            hidden = hidden.replace("***", "****", 1)
    return flag + hidden


def unmasked(value: Any) -> Any:
    return _originals.get(value, value) if isinstance(value, str) else value
