"""Keeping one odd user or item from setting what is typical.

A bot that rates thousands of items that nobody else rates supplies most of the items' rows, and so their prior, the
spectrum and the stranger. So does an item with thousands of raters who rate nothing else. Such rows are left out of
the fit, and folded in afterwards. The steps take a shard's arguments, so that they also run on a cluster.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from thali.data.ids import Vocabulary
from thali.errors import Remark, counted, examples, warn
from thali.numerics.arrays import Array, joined
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

# A row's load is how many rows of the other side it accounts for, when each is shared equally among its ratings.
_LEAST_ROWS = 100  # fewer can neither do harm nor stand for the rest
_TYPICAL_LOADS = 20
_SHARE_OF_LIGHTER = 0.15


class SetAside(NamedTuple):
    """Ratings that the fit leaves out, on the positions of the data as it was read."""

    user: Array
    item: Array
    level: Array


def find_set_aside(
    each_shard: Callable[..., list[Any]], item_counts: Array, users: Vocabulary, items: Vocabulary
) -> SetAside | None:
    """Find the users and items whose only ratings are with an odd row. `each_shard` is like `Shards.map`."""
    sizes, user_loads, item_loads = zip(*each_shard(_loads, None, item_counts), strict=True)
    odd_users, odd_items = _is_odd(np.concatenate(user_loads)), _is_odd(np.sum(item_loads, axis=0))
    if not (odd_users.any() or odd_items.any()):
        return None
    user, item, level = joined(each_shard(_ratings_of, None, odd_users, odd_items))
    lone_items = np.bincount(item[odd_users[user]], minlength=len(items)) == item_counts
    lone_users = np.bincount(user[odd_items[item]], minlength=len(users)) == np.concatenate(sizes)
    aside = lone_items[item] | lone_users[user]
    if min(aside.sum(), item_counts.sum() - aside.sum()) < _LEAST_ROWS:
        return None
    for ids, odd, noun, lone, other in (
        (users, np.unique(user[lone_items[item]]), "user", lone_items, "item"),
        (items, np.unique(item[lone_users[user]]), "item", lone_users, "user"),
    ):
        if len(odd):
            text = f"{counted(int(lone.sum()), other)} had ratings with only {counted(len(odd), noun)}"
            outcome = "They were fitted after the rest, so as not to set what is typical."
            warn(Remark(text, examples(ids.ids[at] for at in odd), f"{outcome} If this is a bot's work, remove it."))
    return SetAside(user[aside], item[aside], level[aside])


def _is_odd(loads: Array) -> Array:
    """Mark the loads that are large beside the total of those under half their size, so that a few bots are odd too."""
    ordered = np.sort(loads)
    lighter = np.append(0, np.cumsum(ordered))[np.searchsorted(ordered, loads / 2)]
    typical = np.median(ordered[ordered >= min(1 / _LEAST_ROWS, ordered[-1])])  # a bot's own items would pull it to 0
    return loads > np.maximum(_SHARE_OF_LIGHTER * lighter, max(_LEAST_ROWS, _TYPICAL_LOADS * typical))


def _loads(rows: Rows, _first: int, _own: None, item_counts: Array) -> tuple[Array, Array, Array]:
    of_users = np.add.reduceat((1 / item_counts).astype(np.float32)[rows.indices], rows.starts[:-1])
    return rows.sizes, of_users, np.bincount(rows.indices, (1 / rows.sizes).repeat(rows.sizes), len(item_counts))


def _ratings_of(rows: Rows, first: int, _own: None, users: Array, items: Array) -> tuple[Array, Array, Array]:
    rows = rows.where(users[first : first + len(rows)].repeat(rows.sizes) | items[rows.indices])
    return rows.owners() + first, rows.indices, rows.data


def remaining(rows: Rows, first: int, _own: None, aside: SetAside, kept_items: Array) -> Rows:
    """Return a shard without the ratings set aside or the users whom that leaves empty, with the items renumbered."""
    rows = rows.where(~np.isin(pack(rows.owners() + first, rows.indices), pack(aside.user, aside.item)))
    rows = rows.take(np.flatnonzero(rows.sizes))
    return Rows(rows.starts, np.searchsorted(kept_items, rows.indices).astype(np.int32), rows.values)
