"""Words for a person, on stderr."""

import re
import sys
from contextlib import suppress

# Control characters, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_said: set[str] = set()


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def note_facts(facts: dict[str, str]) -> None:
    for name, fact in facts.items():
        note(f"  {name}: {fact}")


def note(message: str, *, once: bool = False) -> None:
    if sys.stderr is not None and not (once and message in _said):  # with none, print would take stdout
        _said.add(message)
        with suppress(OSError):  # a closed stderr must not cost the results
            print(printable(message), file=sys.stderr)
