"""Joint counts for a BasketModel of format 1 or 2, from the statistics that it holds. Part of migrations.py.

Those formats have no themes, so their segments are bands of basket size.
"""

from typing import Any

import numpy as np

from thali.baskets.fit.joint.counting import SharedBaskets, with_parents
from thali.baskets.fit.joint.segments import smoothed
from thali.baskets.record.joint import JointCounts, Segments
from thali.features.relations.pair_counts import PairCounts
from thali.model.records import flatten, restore
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows

_OLD_FIELDS = ("log_size_law", "usage", "log_alone")
_BAND = 0.45  # on a log scale
_FULL_WEIGHT_SIZE = 32  # the complements counted a pair in a larger basket for less


def with_joint(record: dict[str, Any], pairs: PairCounts) -> dict[str, Any]:
    """Turn the tree of an old SetRecord's distribution of sizes and items' usage into joint counts."""
    old = record["distribution"]
    record = record | {"distribution": {name: value for name, value in old.items() if name not in _OLD_FIELDS}}
    if old.get("log_size_law") is None:
        return record
    return record | {"joint": flatten(_joint(record, pairs, *(old.get(name) for name in _OLD_FIELDS)))}


def _joint(
    record: dict[str, Any], pairs: PairCounts, log_sizes: Array, usage: Array | None, log_alone: Array | None
) -> JointCounts:
    counts, sizes = record["relations"]["counts"].astype(np.float64), np.arange(len(log_sizes))
    purchases = np.exp(log_sizes) * sizes
    held, rank_sums = (np.zeros(len(counts)),) * 2 if usage is None else usage[:2]
    # Format 1's usage counts one-item baskets too. Format 2 has their items' shares instead.
    smallest = 1 if log_alone is None else 2
    total = counts.sum() if usage is None else held.sum() / purchases[smallest:].sum() * purchases.sum()
    purchases *= total / purchases.sum()
    baskets, items = _size_bands(purchases * (sizes >= smallest), held, rank_sums)
    alone = items[:, 0] if log_alone is None else np.exp(log_alone, dtype=np.float64) * purchases[1]
    used = np.flatnonzero(baskets[1:] > 0.5) + 1
    segments = (
        smoothed(baskets[used], single(items[:, used])) if len(used) else smoothed(np.array([0.5]), items[:, :1] * 0)
    )
    alone = np.maximum(alone, 1e-3 / len(alone))
    if pairs.n_baskets:
        return with_parents(segments, alone, SharedBaskets.of(pairs, segments, alone))
    complements = restore(record["relations"]["complements"], Rows)
    complements.check("complements", len(counts), len(counts), np.float32)
    shared = Rows(complements.starts, complements.indices, _shared_baskets(complements, segments))
    return with_parents(segments, alone, SharedBaskets(shared.take, shared.sizes, 0, np.zeros(len(counts))))


def _size_bands(purchases: Array, held: Array, rank_sums: Array) -> tuple[Array, Array]:
    """Return the baskets of each band, of which the first is size 1, and each item's count in each.

    A size's rank is between -1 and 1, by the share of purchases in smaller baskets. Each item keeps its mean rank.
    """
    sizes = np.maximum(np.arange(len(purchases)), 1)
    bands = np.ceil(np.log(sizes) / _BAND).astype(np.int64)
    entries = np.bincount(bands, purchases) + 1e-9
    ranks = (2 * entries.cumsum() - entries) / entries.sum() - 1
    wanted, slopes, offsets = rank_sums / (held + 1), np.zeros(len(held)), np.log(entries)
    for _ in range(30):
        shares = np.exp(offsets + slopes[:, None] * ranks)
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ ranks
        slopes += np.clip((wanted - means) / (shares @ ranks**2 - means**2 + 0.01), -1, 1)
        offsets += np.log(entries / (held @ shares + 1e-9)).clip(-1, 1)
    return np.bincount(bands, purchases / sizes), held[:, None] * shares


def _shared_baskets(complements: Rows, segments: Segments) -> Array:
    """Recover counts from the complements' evidence, the signed root of their Poisson deviance."""
    weights = np.minimum(_FULL_WEIGHT_SIZE / segments.sizes, 1)
    degrees, own_weights = segments.items @ (weights * (segments.sizes - 1)), segments.items @ weights / segments.totals
    items, others = complements.owners(), complements.indices
    expected, deviance = np.maximum(degrees[items] * degrees[others] / degrees.sum(), 1e-9), complements.data**2 / 2
    counts = 3 * expected + deviance
    for _ in range(20):  # Newton's method
        counts = (deviance + counts - expected) / np.maximum(np.log(counts / expected), 1e-3)
    return single(counts / np.sqrt(own_weights[items] * own_weights[others]))
