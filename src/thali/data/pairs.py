"""Files of pairs to be scored. Every complete row is kept, in its order."""

from typing import Any

import polars as pl

from thali.data.tables import headers
from thali.data.tables.roles import Column, Role, locate
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table

_ROLES = {
    "ratings": {"user": headers.USER, "item": headers.ITEM},
    "links": {"source": headers.SOURCE, "target": headers.TARGET, "relation": headers.RELATION},
}


def read_pairs(
    data: Any,
    task: str,
    *,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    **given: Column,
) -> pl.DataFrame:
    """Return a column for each role of the task that the data has. `given` names their columns."""
    roles = {name: Role(given.get(name), usual, required=name != "relation") for name, usual in _ROLES[task].items()}
    sheet = open_sheet(data, sep=sep, encoding=encoding)
    table = Table(sheet, roles, locate(sheet, roles, header))
    columns = {role: table.ids(role) for role in roles if role in table}
    keep = table.complete_rows({role: positions >= 0 for role, (_, positions) in columns.items()})
    return pl.DataFrame({role: ids.decode(positions[keep]) for role, (ids, positions) in columns.items()})
