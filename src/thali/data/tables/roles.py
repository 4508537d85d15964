"""Finding a sheet's header, and the column for each role that a reader has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

from thali.data.ids import as_list
from thali.data.tables.headers import ITEM, NUMBERED, TIME, labelled, plain, plain_row
from thali.data.tables.sheet import Sheet
from thali.data.tables.values import parse_number

# A column's name, its position from 0, None to find it, or False for "there is none".
Column: TypeAlias = str | int | Literal[False] | None
Columns: TypeAlias = Column | Sequence[str | int]  # several, whose values together are one id

_MOST_TITLE_ROWS = 30
_WEAK = ("names", "id")  # roles whose usual names are common words, and so do not show that a row is a header


@dataclass(frozen=True)
class Role:
    """What a reader wants a column for: the caller's choice, the usual names, and whether it can do without."""

    given: Columns
    usual: Sequence[str]
    required: bool = False
    earlier: tuple[str, ...] = ()  # the labels that it had in a model's fit. Later data need not have them

    def following(self, choice: Any) -> "Role":
        """Take an earlier reading's choice of a label, of several or of none, unless the caller has made one."""
        if self.given is not None or choice is None or choice is True:
            return self
        if choice is False:
            return replace(self, given=False)
        return replace(self, earlier=(choice,) if isinstance(choice, str) else choice)

    @property
    def parts(self) -> list["Role"]:
        """A role for each column, if the caller gave a list of them."""
        return [Role(part, ()) for part in self.given] if isinstance(self.given, list | tuple) else []


Roles: TypeAlias = Mapping[str, Role]


def time_roles(time: Columns) -> dict[str, Role]:
    """The time of day has no name of its own: it is found beside a column of bare dates."""
    return {"time": Role(time, TIME), "time of day": Role(None, ())}


def context_roles(context: Any) -> dict[str, Role]:
    """Give a role to each column that describes a visit."""
    return {f"context {number}": Role(column, ()) for number, column in enumerate(as_list(context or ()), 1)}


def filled(row: Sequence[str]) -> int:
    return sum(map(bool, row))


def is_number(text: str) -> bool:
    return bool(text) and parse_number(text) is not None


def match_roles(labels: Sequence[str], roles: Roles) -> dict[str, int]:
    """Give each role the column that the caller named, or else the one that it had before, or one with a usual name."""
    spelled = plain_row(labels)
    found: dict[str, int] = {}
    for name, role in roles.items():
        if type(role.given) is int and 0 <= role.given < len(labels):
            found[name] = role.given
        elif isinstance(role.given, str) and (at := labelled(labels, role.given)) is not None:
            found[name] = at
    for name, role in roles.items():
        if len(role.earlier) == 1 and (at := labelled(labels, role.earlier[0])) not in (None, *found.values()):
            found[name] = at or 0
    for name, role in roles.items():
        if name in found:
            continue
        free = {label: at for at, label in reversed(list(enumerate(spelled))) if at not in found.values()}
        if role.given is None and (usual := next((label for label in role.usual if label in free), None)):
            found[name] = free[usual]
    return found


def _named(labels: Sequence[str], roles: Roles) -> list[str]:
    return [name for name in match_roles(labels, roles) if type(roles[name].given) is not int]


def find_header(sheet: Sheet, roles: Roles) -> tuple[list[str], int] | None:
    """Return a header that is known by its names, and the number of the row below it."""
    if sheet.header is not None:
        return sheet.header, 0
    candidates = [
        (row, number + 1) for number, row in enumerate(sheet.head[: _MOST_TITLE_ROWS if sheet.is_file else 1])
    ]
    if sheet.head and len(sheet.comment) == len(sheet.head[0]):
        candidates.append((list(sheet.comment), 0))

    def merit(candidate: tuple[list[str], int]) -> int:
        names = _named(candidate[0], roles)
        parts = [part for role in roles.values() for part in role.parts if _named(candidate[0], {"": part})]
        return 2 * len(parts) + sum(2 if isinstance(roles[name].given, str) else name not in _WEAK for name in names)

    def is_data(row: list[str], below: int) -> bool:
        """A basket may hold a book and a ticket, but then those words are in other rows too."""
        others = {cell for other in sheet.head if other != row for cell in other}
        recurring = sum(row[at] in others for at in match_roles(row, roles).values())
        return recurring >= (1 if any(filled(other) >= filled(row) for other in sheet.head[: below - 1]) else 2)

    return max((each for each in candidates if merit(each) >= 2 and not is_data(*each)), key=merit, default=None)


def looks_like_header(row: Sequence[str], below: Sequence[Sequence[str]], roles: Roles | None = None) -> bool:
    """Judge a first row that is not known by its names alone.

    None of a header's cells comes back below it. They number the columns, name a role, or are words over numbers.
    """
    words, cells = [plain(cell) for cell in row if cell], {cell for other in below for cell in other if cell}
    is_counting = words == [str(at) for at in range(len(words))]  # as pandas labels columns
    if words and is_counting and not row[0]:
        return True
    if not words or not cells.isdisjoint(row):
        return False
    if any(map(is_number, row)):
        return is_counting and not any(map(is_number, cells))
    if all(NUMBERED.fullmatch(word) or word in ITEM for word in words) or (cells and all(map(is_number, cells))):
        return True
    if len(row) > 1 and _named(row, roles or {}):
        return True
    if any(filled(other[len(row) :]) for other in below):  # lists, of which this is one
        return False
    columns = [[other[at] for other in below if at < len(other) and other[at]] for at, cell in enumerate(row) if cell]
    return any(sum(map(is_number, each)) > 0.8 * len(each) for each in columns)


def has_header(sheet: Sheet, first: int, roles: Roles) -> bool:
    """Judge a file's first row. Later files have a header that is not known by its names if the fit's had one."""
    row = sheet.head[first]
    if sheet.like is None or (earlier := sheet.like.get("header")) is None:
        return looks_like_header(row, sheet.head[first + 1 :], roles)
    return earlier and not any(is_number(cell) or sheet.like.knows(cell) for cell in row)


def locate(sheet: Sheet, roles: Roles, header: bool | None) -> tuple[list[str] | None, int]:
    """Return the header, if there is one, and the number of the first row of data."""
    if (header is not False or sheet.header is not None) and (known := find_header(sheet, roles)):
        return known
    needed = min(sum(role.required for role in roles.values()), max(map(filled, sheet.head), default=0))
    first = next((at for at, row in enumerate(sheet.head) if filled(row) >= needed), 0) if sheet.is_file else 0
    if header is None and sheet.is_file and sheet.head:
        header = has_header(sheet, first, roles)
    return (sheet.head[first], first + 1) if header and sheet.head else (None, first)
