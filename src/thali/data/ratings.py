"""Reading ratings."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from thali.data.columns import open_table
from thali.data.containers import Ratings
from thali.data.ids import Ids, compact
from thali.data.names import name_role, named_by_column, with_names
from thali.data.reading import Like, Reading, following
from thali.data.tables import headers
from thali.data.tables.roles import Column, Columns, Role, time_roles
from thali.data.tables.sources import open_sheet
from thali.data.tables.table import Table
from thali.errors import Remark, Tally, collect_notes, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import run_starts
from thali.numerics.sorting import stable_sort


def read_ratings(
    data: Any,
    *,
    user: Column = None,
    item: Column = None,
    rating: Column = None,
    time: Column = None,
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
) -> Ratings:
    """Read who rated what from a path, a frame, (user, item, rating) rows or a users x items SciPy matrix.

    Columns are found by their usual names, or else by position; `user`, `item`, `rating` and `time` take a name or a
    position from 0. `names` is a column, a mapping or a side file of item names. `query` reads from a database's
    URL. `placeholders` lists the ids that mean none, and `like` is a model or earlier ratings whose reading to follow.
    Where a pair is rated twice the latest rating stands. docs/input.md has the details.
    """
    if isinstance(data, Ratings):
        return data if names is None else replace(data, items=with_names(data.items, names, encoding, name_column))
    like = Like.of(like)
    with collect_notes() as notes:
        roles = {
            "user": Role(user, headers.USER, required=True),
            "item": Role(item, headers.ITEM, required=True),
            "rating": Role(rating, headers.RATING, required=True),
            **time_roles(time),
            "names": name_role(names),
        }
        roles = following(like, roles)
        options: dict[str, Any] = {"merge_case": merge_case, "placeholders": placeholders, "like": like}
        sheet = open_sheet(data, roles=roles, sep=sep, encoding=encoding, query=query, **options)
        table = open_table(sheet, roles, header)
        ratings = _from_table(table, day_first)
        if not sheet.is_piece and like is None:
            _note_odd_scale(sheet.name, ratings.rating)
        if ratings.items.names is None:
            ratings = replace(ratings, items=with_names(ratings.items, names, encoding, name_column))
    reading = Reading.of(data, table.summary(), sheet.choices).finding(repr(ratings)[1:-1], ratings.time)
    facts = reading.facts | {"scale": f"{ratings.rating.min():g} to {ratings.rating.max():g}"}
    return replace(ratings, reading=replace(reading, facts=facts).noting(notes, data, names))


def _note_odd_scale(source: str, rating: Array) -> None:
    """Warn of numbers that are counts, or of a code for "not rated" that stands among the ratings."""
    sample = rating[:: len(rating) // 100_000 + 1]
    levels, counts = np.unique(sample, return_counts=True)
    if len(levels) < 3:
        return
    is_whole = levels[0] >= 0 and (levels == levels.round()).all()
    if is_whole and levels[-1] > max(10, 5 * np.median(sample)) and counts[-1] < 0.05 * len(sample):
        text = f"{source}: the ratings look like counts, since most are far below the highest"
        warn(Remark(text, remedy="Plays, views and purchases are better read as events, with the count as weight."))
        return
    gaps, is_spike = np.diff(levels), counts[0] > 3 * counts[1] and counts[1] < counts[2:].max()
    is_code = {
        0: levels[0] in (0, -1) and levels[1] > 0 and (gaps[0] > gaps[1:].max() or is_spike),
        -1: gaps[-1] > 3 * gaps[:-1].sum(),
    }
    for end in (end for end in is_code if is_code[end] and counts[end] >= max(0.05 * len(sample), 5)):
        text = f"{source}: {counts[end] / len(sample):.0%} of the ratings are {levels[end]:g}, apart from the rest"
        warn(Remark(text, remedy='If that means "not rated", leave those rows out, or read the data as events.'))


def _from_table(table: Table, day_first: bool | None) -> Ratings:
    (users, user), (items, item), rating = table.ids("user"), table.ids("item"), table.numbers("rating")
    keep = table.complete_rows({"user": user >= 0, "item": item >= 0, "rating": ~np.isnan(rating)})
    items = named_by_column(items, item, table)
    if keep.all() and (user[1:] >= user[:-1]).all() and ((user[1:] > user[:-1]) | (item[1:] > item[:-1])).all():
        return Ratings(user=user, item=item, rating=rating, users=users, items=items, time=table.times(day_first))
    item_bits = len(items).bit_length()  # no more than are needed, to leave room for the sort's row numbers
    keys = np.left_shift(user, item_bits, dtype=np.int64)
    keys |= item
    rows, keys = stable_sort(keys if keep.all() else keys[keep])
    if not keep.all():
        rows = np.flatnonzero(keep)[rows]
    first = run_starts(keys)
    differ = not first.all() and bool((np.diff(rating[rows]) != 0)[~first[1:]].any())
    time = table.times(day_first, needed=differ)
    if not first.all():
        rows, keys = _latest(table, rows, first, time), keys[first]
    user, item = user[: len(keys)], item[: len(keys)]  # reused, since fresh memory costs as much as the arithmetic
    np.right_shift(keys, item_bits, out=user, casting="unsafe")
    np.bitwise_and(keys, (1 << item_bits) - 1, out=item, casting="unsafe")
    if not keep.all():
        (users, user), (items, item) = compact(users, user), compact(items, item)
    time = None if time is None else time.rechunk().gather(rows)
    return Ratings(user=user, item=item, rating=rating[rows], users=users, items=items, time=time)


def _latest(table: Table, rows: Array, first: Array, time: pl.Series | None) -> Array:
    """Keep one row of each run of the same pair: the latest in time, and then in the table."""
    repeated = np.sort(rows[~first])
    last = np.append(first[1:], True)
    if time is not None:
        shared = np.flatnonzero(~(first & last))
        ranks = time.gather(rows[shared]).rank("dense").fill_null(0).to_numpy()
        rows[shared] = rows[shared][np.lexsort((ranks, np.cumsum(first[shared])))]
    rule = "the last in the data" if time is None else "the latest"
    repeats = Tally(f"{table.name}: merged", len(repeated), "rating", " of pairs that were already rated")
    warn(replace(repeats, example=table.example(repeated), outcome=f"; {rule} stands"))
    return rows[last]
