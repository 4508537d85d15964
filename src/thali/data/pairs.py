"""Files of pairs to be scored. Every complete row is kept, in its order."""

from typing import Any

import polars as pl

from thali.data import headers
from thali.data.roles import Role, Roles, locate
from thali.data.sources import open_sheet
from thali.data.table import Table


def read_rating_pairs(data: Any) -> pl.DataFrame:
    return _read(data, {"user": Role(None, headers.USER, True), "item": Role(None, headers.ITEM, True)})


def read_link_pairs(data: Any) -> pl.DataFrame:
    ends = {"source": Role(None, headers.SOURCE, True), "target": Role(None, headers.TARGET, True)}
    return _read(data, ends | {"relation": Role(None, headers.RELATION)})


def _read(data: Any, roles: Roles) -> pl.DataFrame:
    sheet = open_sheet(data)
    table = Table(sheet, roles, locate(sheet, roles, None))
    columns = {role: table.ids(role) for role in roles if role in table}
    keep = table.complete_rows({role: positions >= 0 for role, (_, positions) in columns.items()})
    return pl.DataFrame({role: ids.decode(positions[keep]) for role, (ids, positions) in columns.items()})
