"""Bringing a set model's tree from format 2 to format 3.

Format 2 knew a pair's count and the mean size of its baskets, and `BasketModel` had a linear reranker with its own
weighted counts. From those come today's counts, which the ranker's prior then weighs. Format 1 had no counts of pairs.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from thali.baskets.features.cooccurrence import find_neighbours
from thali.baskets.features.engine import PRIOR
from thali.baskets.joint_migration import with_joint
from thali.baskets.record.completion import Completion
from thali.baskets.record.seen import Seen
from thali.engine.ranker import Ranker
from thali.features.pairs import item_blocks
from thali.features.relations.contexts import Relations
from thali.features.relations.counting import Packing, pack
from thali.features.relations.counts import BasketCounts
from thali.features.relations.pair_counts import BASKETS, DAMPED, SPLIT, ItemSums, PairCounts, basket_weights
from thali.features.relations.trend import Trend
from thali.model.migrations import Tree
from thali.model.records import flatten, restore
from thali.numerics.arrays import Array, expect, single, starts_of
from thali.numerics.keys import find
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers

_SIZES = np.maximum(32 * np.exp(np.arange(32) / 8) - 30, 2.7)  # that each of a pair's levels stood for
_LARGEST = 1400  # the size above which a basket is taken to be outsized, which was not kept
_LASTING, _NEWEST = 0.1, 11.5  # of a recent sale: the part that never faded, and the weight of the rest at first


def from_format_2(tree: Tree) -> Tree:
    record = dict(tree["record"])
    relations, old_pairs, recent = (record.pop(name, None) for name in ("relations", "pair_counts", "recent"))
    record["distribution"] = distribution = dict(record["distribution"])
    reranker, sales = distribution.pop("reranker", None), relations["counts"]
    found = Relations(*(restore(relations[name], Rows) for name in ("company", "complements", "substitutes")))
    pairs = _no_pairs(sales) if old_pairs is None else _pairs(old_pairs, reranker, distribution.get("usage"))
    pairs.check(len(sales))
    record = with_joint(record | {"relations": relations}, pairs)
    del record["relations"]
    trend = None if recent is None else Trend(single((recent - _LASTING * sales).clip(0) / _NEWEST), np.zeros(0))
    record |= {"counts": flatten(BasketCounts(pairs, trend, found)), "seen": flatten(Seen.nothing())}
    if reranker is not None:
        # Coefficients of zero said that FLIC alone did better on this data.
        prior = PRIOR if reranker["coefficients"].any() else {"FLIC: log probability": 1.0}
        with Workers(1) as workers:
            record["completion"] = flatten(Completion(find_neighbours(pairs, workers), Ranker.linear(prior)))
    return tree | {"record": record}


def _no_pairs(sales: Array) -> PairCounts:
    sums, nothing = ItemSums(*np.zeros((len(ItemSums._fields), len(sales)), np.float32)), Rows.empty(len(sales))
    sizes = np.zeros(len(sales), np.int32)
    return PairCounts(0, sales.astype(np.int64), sums, _LARGEST, sizes, nothing.starts, np.zeros(0, np.uint8))


def _pairs(old: dict[str, Any], reranker: dict[str, Any] | None, usage: Array | None) -> PairCounts:
    counts = old["counts"]
    expect(len(counts) == len(old["sizes"]) > 0 and (old["sizes"] >= 0).all(), "pair counts")
    packing, packed, sums = Packing.of(counts, None), [], []
    for block in item_blocks(old["sizes"]):
        pairs = _decoded(old, block)
        if reranker is not None:
            _refine(pairs, restore(reranker["neighbours"], Rows).take(np.arange(block.start, block.stop)))
        packed.append(pack(packing, pairs))
        sums.append(_sums(pairs))
    totals = np.hstack(sums)
    if usage is not None:  # it began with each item's exact number of baskets of two or more
        totals *= usage[0] / np.maximum(totals[0], 1e-9)
    items = ItemSums(*single(totals))
    if reranker is not None:
        items = items._replace(firsts=single(np.exp(reranker["first_items"]) * old["n_baskets"]))
    sizes, rows = np.concatenate([sizes for sizes, _ in packed]), Rows.stacked([rows for _, rows in packed])
    return PairCounts(old["n_baskets"], counts, items, _LARGEST, sizes, rows.starts, rows.indices)


def _decoded(old: dict[str, Any], items: slice) -> Rows:
    """A pair was two variable-length integers: the gap from the last partner, and (count - 1) x 32 + a level."""
    data = old["packed"][old["starts"][items.start] : old["starts"][items.stop]]
    digits = Rows(np.append(0, np.flatnonzero(data < 128) + 1), data)
    numbers = np.diff(starts_of((data & 127).astype(np.int64) << 7 * digits.places())[digits.starts])
    gaps, codes = numbers.reshape(-1, 2).T
    rows, reached = Rows(starts_of(old["sizes"][items]), gaps), starts_of(gaps)
    expect(rows.starts[-1] == len(gaps), "pair counts")
    partners = reached[1:] - reached[rows.starts[:-1]].repeat(rows.sizes)
    is_ordered = ((gaps > 0) | (rows.places() == 0)) & (partners >= 0) & (partners < len(old["sizes"]))
    expect(is_ordered.all() and (codes >= 0).all() and (codes < 2**40).all(), "pair counts")
    weights = basket_weights(_SIZES, _LARGEST)[codes & 31] * ((codes >> 5) + 1)[:, None]
    return replace(rows, indices=partners.astype(np.int32), values=single(weights))


def _refine(pairs: Rows, neighbours: Rows) -> None:
    """The levels hardly tell small baskets apart. The reranker's shares of 1 / sqrt(k - 1) do, up to a row's scale."""
    places = find(pairs.keys(), neighbours.keys())
    neighbours, places = neighbours.where(places >= 0), places[places >= 0]
    counts, owners = pairs.data[places, BASKETS], neighbours.owners()
    rough, shares = np.sqrt(counts * pairs.data[places, SPLIT]), np.maximum(neighbours.data, 1e-12)
    roots = shares * np.bincount(owners, rough)[owners] / np.bincount(owners, shares)[owners]
    pairs.data[places, SPLIT] = np.minimum(roots**2 / counts, counts)


def _sums(pairs: Rows) -> Array:
    """Estimate the fields of ItemSums. A basket of k items is among k - 1 of an item's pairs."""
    counts, damped, split = pairs.data[:, [BASKETS, DAMPED, SPLIT]].T
    share = split / counts
    terms = (split, damped * share, split * share, counts, damped, split * share / (1 + share))
    return np.array([np.bincount(pairs.owners(), term, len(pairs)) for term in terms], np.float64)
