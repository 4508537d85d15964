"""The items that only the item table lists."""

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.data.tables import headers
from thali.features.fields import holds_names


def with_table_items(items: Vocabulary, table: SideTable | None) -> Vocabulary:
    """Return a model's items, then those that only the table lists. If the former have names, so do the latter."""
    if table is None or not len(new := np.flatnonzero(table.ids.positions_in(items) < 0)):
        return items
    added = table.ids.take(new)
    if items.names is None:
        return items.extended(Vocabulary(added.ids))
    names = added.names or (None,) * len(new)
    if (at := _name_column(items, table)) is not None:
        texts, codes = (*table.columns[at].texts, None), table.columns[at].codes[new].tolist()
        names = tuple(name or texts[code] for name, code in zip(names, codes, strict=True))
    return items.extended(Vocabulary(added.ids, names))


def _name_column(items: Vocabulary, table: SideTable) -> int | None:
    """Find the column that agrees with the items' names or, failing that, one that is headed like names."""
    columns = table.aligned(items).columns
    agreeing = [at for at, column in enumerate(columns) if holds_names(column, items)]
    labels = {headers.plain(column.label): at for at, column in enumerate(columns) if column.kind == "text"}
    return next(iter(agreeing + [labels[name] for name in headers.NAME if name in labels]), None)
