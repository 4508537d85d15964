"""Words for a person, on stderr."""

import re
import sys
from contextlib import suppress

# Control characters, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Messages name Python's arguments, as in `layout='lists'`; here they are flags.
_ARGUMENT = re.compile(
    r"'[^']*'(?!\w)|\"[^\"]*\""  # the user's own values, which stay
    r"|(?<![\w=-])(?P<name>basket|item|quantity|layout|user|rating|source|target|relations?|value|directed"
    r"|bipartite|time|names|sep|encoding|header|day_first|categorical|\w+_features|unknown|side|size|model)"
    r"=(?P<value>True|False|\d+|['\"][\w-]+['\"])?"
)
_SWITCHES = {"directed", "bipartite", "header", "day_first"}
_said: set[str] = set()


def printable(text: str) -> str:
    """Spell out whatever a terminal would obey instead of showing."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def _as_flag(match: re.Match[str]) -> str:
    name, value = match["name"], match["value"]
    if name is None:
        return match[0]
    flag = name.replace("_", "-")
    if name in _SWITCHES:
        return f"--no-{flag}" if value == "False" else f"--{flag}"
    if value is None:
        return f"--{flag}"
    return f"--{flag} " + (
        "none" if value == "False" else str(int(value) + 1) if value.isdigit() else value.strip("'\"")
    )


def note(message: str, *, once: bool = False) -> None:
    if sys.stderr is not None and not (once and message in _said):  # with none, print would take stdout
        _said.add(message)
        with suppress(OSError):  # a closed stderr must not cost the results
            print(printable(_ARGUMENT.sub(_as_flag, message)), file=sys.stderr)
