"""Reading baskets."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from thali.data.containers import Baskets, times_of
from thali.data.ids import Ids, as_list, compact
from thali.data.layouts.choice import LAYOUTS, Layout, from_order_lines, from_sheet
from thali.data.layouts.entries import Entries
from thali.data.layouts.one_hot import from_matrix
from thali.data.names import ignored, name_role, with_names
from thali.data.reading import Like, Reading, following
from thali.data.tables import headers
from thali.data.tables.roles import Column, Columns, Role, time_roles
from thali.data.tables.sources import is_sparse, open_sheet
from thali.errors import InputError, NoDataError, Remark, Tally, collect_notes, option, shown, warn
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack, run_starts, unpack
from thali.numerics.rows import Rows


def read_baskets(
    data: Any,
    *,
    basket: Columns = None,
    item: Column = None,
    quantity: Column = None,
    layout: Layout | None = None,
    time: Column = None,
    status: Columns = None,
    ignore: Ids = (),
    placeholders: Ids | None = None,
    names: Any = None,
    name_column: Columns = None,
    merge_case: bool = False,
    query: str | None = None,
    sep: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    day_first: bool | None = None,
    like: Any = None,
) -> Baskets:
    """Read sets of items from a path, a frame, Python lists or a baskets x items SciPy matrix.

    `layout` is "lists" (a basket a row), "order-lines" (an item a row) or "one-hot" (an item a column), and is found
    where only one is plausible. `basket`, `item`, `quantity` and `time` take a column's name or its position from 0.
    `basket` may list several columns, such as a member and a date, and `status` shows cancelled orders. `ignore` lists
    items to leave out, by id or name, and `placeholders` the ids that mean none. `names` is a column, a mapping or a
    side file of item names, `query` reads from a database's URL, and `like` is a model or earlier baskets whose reading
    to follow. docs/input.md has the details.
    """
    if layout is not None and layout not in LAYOUTS:
        raise InputError(f"layout must be 'lists', 'order-lines' or 'one-hot', but got {shown(layout)}.")
    if isinstance(basket, list | tuple) and len(basket) == 1:
        basket = basket[0]
    like = Like.of(like)
    with collect_notes() as notes:
        if isinstance(data, Baskets):
            baskets = data
        else:
            roles = {
                "basket": Role(basket, headers.BASKET, required=True),
                "item": Role(item, headers.ITEM, required=True),
                "quantity": Role(quantity, headers.QUANTITY),
                **time_roles(time),
                "names": name_role(names),
            }
            roles = following(like, roles)
            options: dict[str, Any] = {"merge_case": merge_case, "placeholders": placeholders, "like": like}
            sheet = open_sheet(data, roles=roles, sep=sep, encoding=encoding, query=query, **options)
            order_lines = partial(from_order_lines, sheet, roles, header, day_first, status)
            entries = from_matrix(data) if is_sparse(data) else from_sheet(sheet, roles, layout, header, order_lines)
            baskets = replace(_assemble(entries), reading=Reading.of(data, entries.facts, sheet.choices))
            if sheet.is_file and not (sheet.is_piece or like) and len(baskets.sets.indices) == len(baskets) >= 20:
                text = f"{sheet.name}: every basket has one item, which shows nothing of what goes together"
                warn(Remark(text, remedy=f"If that is not so, give {option('basket')} or {option('sep')}."))
            names = names if baskets.items.names is None else None
        if names is not None or name_column is not None:
            baskets = replace(baskets, items=with_names(baskets.items, names, encoding, name_column))
        fees, earlier = as_list(() if ignore is None else ignore), like.reading.ignored if like else ()
        if fees or earlier:
            if len(unwanted := ignored(baskets.items, fees, earlier)) == len(baskets.items):
                raise NoDataError("The data holds only items that are ignored.")
            reading = baskets.reading.ignoring([*fees, *earlier], baskets.items.take(unwanted))
            baskets = replace(baskets._with_entries(~np.isin(baskets.sets.indices, unwanted)), reading=reading)
    if baskets is data and not notes:
        return baskets
    size = f"{repr(baskets)[1:-1]}, {len(baskets.sets.indices) / len(baskets):.1f} items a basket"
    return replace(baskets, reading=baskets.reading.finding(size, times_of(baskets)).noting(notes, data, names))


def _assemble(entries: Entries) -> Baskets:
    """Group entries into sets, without empty baskets or items that no basket holds."""
    if not len(entries.item):
        raise NoDataError(f"{entries.source} holds no data: it has no basket with an item in it.")
    items, item = compact(entries.items, entries.item)
    keys = pack(entries.basket, item)
    time, entry_time = _times(entries, keys)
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
        time=time,
        entry_time=entry_time,
    )


def _times(entries: Entries, keys: Array) -> tuple[pl.Series | None, pl.Series | None]:
    """Return each basket's earliest time and, if any basket has a later one too, that of each distinct entry."""
    if entries.time is None:
        return None, None
    frame = pl.DataFrame({"basket": entries.basket, "key": keys, "time": entries.time})
    spans = frame.group_by("basket").agg(pl.min("time"), last=pl.max("time")).sort("basket")
    if spans["time"].equals(spans["last"]):
        return spans["time"], None
    return spans["time"], frame.group_by("key").agg(pl.min("time")).sort("key")["time"]
