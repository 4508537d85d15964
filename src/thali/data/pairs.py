"""Tables of pairs: those to be scored, to be kept out of lists, or that are someone else's lists."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.data.ids import Vocabulary, as_list, is_one, spelling
from thali.data.tables import headers
from thali.data.tables.roles import Column, Role, Roles, locate, match_roles
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.errors import InputError, NoDataError, option, shown
from thali.numerics.arrays import Array

_MOST_COLUMNS = 20  # a mapping with more keys is one from subjects
_USUAL = {
    "user": headers.USER,
    "item": headers.ITEM,
    "source": headers.SOURCE,
    "target": headers.TARGET,
    "relation": headers.RELATION,
}


class Pairs(NamedTuple):
    """Pairs of a subject (a user, basket or node) and an item, in the order given."""

    subjects: Vocabulary
    subject: Array
    items: Vocabulary
    item: Array


def _complete_rows(table: Table, roles: Mapping[str, Role]) -> dict[str, tuple[Vocabulary, Array]]:
    columns = {role: table.ids(role) for role in roles if role in table}
    keep = table.complete_rows({role: positions >= 0 for role, (_, positions) in columns.items()})
    return {role: (ids, positions[keep]) for role, (ids, positions) in columns.items()}


def read_pairs(
    data: Any,
    names: Sequence[str],
    *,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    **given: Column,
) -> pl.DataFrame:
    """Return the named columns, of which the data must have the first two. `given` says where they are."""
    roles = {name: Role(given.get(name), _USUAL[name], required=name in names[:2]) for name in names}
    sheet = open_sheet(data, sep=sep, encoding=encoding, placeholders=())
    columns = _complete_rows(Table(sheet, roles, locate(sheet, roles, header)), roles)
    return pl.DataFrame({role: ids.decode(positions) for role, (ids, positions) in columns.items()})


def read_subjects_and_items(data: Any, argument: str) -> Pairs:
    """Read a table, a list of pairs, or a mapping from subjects to their items. There may be none."""
    if isinstance(data, Pairs):
        return data
    roles = {
        "user": Role(None, (*headers.USER, *headers.SOURCE, *headers.BASKET, "subject", "node"), required=True),
        "item": Role(None, (*headers.ITEM, *headers.TARGET), required=True),
    }
    partners = {"user": Role(None, headers.ITEM, required=True), "item": Role(None, ("partner",), required=True)}

    def has(labels: Iterable[Any], wanted: Roles) -> bool:
        return len(match_roles(list(map(str, labels)), wanted)) == 2

    if isinstance(data, Mapping) and not (len(data) <= _MOST_COLUMNS and (has(data, roles) or has(data, partners))):
        data = [(subject, item) for subject, items in data.items() for item in as_list(items)]
    if isinstance(data, list | tuple | set | Iterator):
        data = list(data)
        if not any(isinstance(row, Mapping) for row in data):
            return _listed_pairs(data, argument)
    try:
        sheet = open_sheet(data, name=option(argument), placeholders=())
        if has(sheet.header or next(iter(sheet.head), ()), partners):  # as `together` lists them
            roles = partners
        columns = _complete_rows(Table(sheet, roles, locate(sheet, roles, None)), roles)
    except NoDataError:
        return _listed_pairs([], argument)
    return Pairs(*columns["user"], *columns["item"])


def _listed_pairs(pairs: list[Any], argument: str) -> Pairs:
    """Polars' threads are not used here, so that a forked child can ask."""
    for pair in pairs:
        if is_one(pair) or len(pair) != 2:
            raise InputError(f"{argument} must hold pairs of ids, but it holds {shown(pair)}.", argument=argument)
    sides: list[Any] = []
    for end in (0, 1):
        numbers: dict[str, int] = {}
        positions = [numbers.setdefault(spelling(pair[end]), len(numbers)) for pair in pairs]
        sides += [Vocabulary(tuple(numbers)), np.array(positions, np.int32)]
    return Pairs(*sides)
