"""Baskets that are asked about, not learned from: empty ones keep their place, and unknown items are left out."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from thali.data.baskets import read_baskets
from thali.data.containers import Baskets
from thali.data.ids import Vocabulary, as_list, id_series, is_one
from thali.data.tables.sources import is_path, is_sparse
from thali.errors import InputError, shown
from thali.numerics.keys import pack, run_starts
from thali.numerics.rows import Rows


def read_carts(carts: Any, items: Vocabulary) -> tuple[Rows, pl.Series]:
    """Return each cart's known items, ascending, and the carts' ids (else their positions).

    Python lists and mappings take a path that does not use Polars' threads, and so works in a forked child.
    """
    ids, remedy = None, "left out of their baskets"
    if is_sparse(carts):
        rows, columns = carts.nonzero()
        count, positions = carts.shape[0], items.lookup(columns, "item", remedy)
    elif is_path(carts) or isinstance(carts, Baskets) or hasattr(carts, "columns"):
        baskets = read_baskets(carts, placeholders=())
        ids, count, rows = baskets.ids, len(baskets), baskets.sets.owners()
        positions = items.lookup(baskets.items.ids, "item", remedy)[baskets.sets.indices]
    else:
        if isinstance(carts, Mapping):
            ids, carts = id_series("basket", as_list(carts)), carts.values()
        lists = as_list(carts)
        if lone := [cart for cart in lists if is_one(cart)]:
            raise InputError(f"Expected a list of baskets, each a list of items, but got {shown(lone[0])} as a basket.")
        lists = list(map(as_list, lists))
        count, rows = len(lists), np.repeat(np.arange(len(lists)), list(map(len, lists)))
        positions = items.lookup(list(chain.from_iterable(lists)), "item", remedy)
    keys = np.sort(pack(rows, positions)[positions >= 0])
    sets = Rows.from_keys(keys[run_starts(keys)], count)
    return sets, pl.Series("basket", np.arange(count)) if ids is None else ids.alias("basket")


def numbered_carts(carts: Baskets) -> Baskets:
    """Give baskets that have no ids their positions, which they then keep when asked about in batches."""
    return carts if carts.ids is not None else replace(carts, ids=pl.Series(np.arange(len(carts))))
