"""Reading baskets."""

from dataclasses import replace
from typing import Any

import numpy as np

from thali.data.containers import Baskets, Reading, compact
from thali.data.layouts.choice import LAYOUTS, Layout, from_sheet
from thali.data.layouts.entries import Entries
from thali.data.layouts.one_hot import from_matrix
from thali.data.names import name_role, with_names
from thali.data.tables import headers
from thali.data.tables.roles import Column, Role
from thali.data.tables.sources import is_sparse, open_sheet
from thali.errors import InputError, NoDataError, Tally, collect_notes, counted, shown, warn
from thali.numerics.arrays import starts_of
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows


def read_baskets(
    data: Any,
    *,
    basket: Column = None,
    item: Column = None,
    quantity: Column = None,
    layout: Layout | None = None,
    time: Column = None,
    names: Any = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    day_first: bool | None = None,
) -> Baskets:
    """Read sets of items from a path, a frame, Python lists or a baskets x items SciPy matrix.

    `layout` is "lists" (a basket a row), "order-lines" (an item a row) or "one-hot" (an item a column), and is found
    where only one is plausible. `basket`, `item`, `quantity` and `time` take a column's name or its position from 0.
    `names` is a column, a mapping or a side file of item names. docs/input.md has the details.
    """
    if isinstance(data, Baskets):
        return data if names is None else replace(data, items=with_names(data.items, names, encoding))
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"layout must be 'lists', 'order-lines' or 'one-hot', but got {shown(layout)}.")
    with collect_notes() as notes:
        roles = {
            "basket": Role(basket, headers.BASKET, required=True),
            "item": Role(item, headers.ITEM, required=True),
            "quantity": Role(quantity, headers.QUANTITY),
            "time": Role(time, headers.TIME),
            "names": name_role(names),
        }
        if is_sparse(data):
            entries = from_matrix(data)
        else:
            entries = from_sheet(
                open_sheet(data, roles=roles, sep=sep, encoding=encoding), roles, layout, header, day_first
            )
        baskets = assemble(entries)
        if baskets.items.names is None:
            baskets = replace(baskets, items=with_names(baskets.items, names, encoding))
    size = f"{counted(len(baskets), 'basket')} of {counted(len(baskets.items), 'item')}"
    facts = entries.facts | {"read": f"{size}, {len(baskets.sets.indices) / len(baskets):.1f} items a basket"}
    return replace(baskets, reading=Reading.of(data, facts).noting(notes, data, names))


def assemble(entries: Entries) -> Baskets:
    """Group entries into sets, without empty baskets or items that no basket holds."""
    if not len(entries.item):
        raise NoDataError(f"{entries.source} holds no data: it has no basket with an item in it.")
    items, item = compact(entries.items, entries.item)
    keys = pack(entries.basket, item)
    keys.sort()
    first = run_starts(keys)
    if not first.all():
        example = shown(items.ids[unpack(keys[~first])[1][0]])
        repeats = Tally(f"{entries.source}: merged", int((~first).sum()), "repeat", " of an item within its basket")
        warn(replace(repeats, example=f"such as {example}", outcome="; it counts once"))
        keys = keys[first]
    sets = Rows.from_keys(keys, int(entries.basket.max()) + 1)
    kept = np.flatnonzero(sets.sizes)
    return Baskets(
        sets=Rows(starts_of(sets.sizes[kept]), sets.indices),
        items=items,
        ids=None if entries.ids is None else entries.ids.gather(kept),
        time=None if entries.time is None else entries.time.gather(kept),
    )
