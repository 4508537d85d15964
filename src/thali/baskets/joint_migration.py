"""Joint counts for a BasketModel of format 1 or 2, from the statistics that it holds. Part of migrations.py.

Those formats have no themes, so their segments are bands of basket size.
"""

from typing import Any

import numpy as np

from thali.baskets.fit.joint.counting import SharedBaskets, with_parents
from thali.baskets.fit.joint.segments import smoothed
from thali.baskets.record.joint import JointCounts, Segments
from thali.features.relations.pair_counts import BASKETS, PairCounts
from thali.model.records import flatten, restore
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import balanced_blocks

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
    purchases, n_alone = purchases * (sizes >= smallest), purchases[1]
    baskets, items = _size_bands(purchases, held, *_size_targets(purchases, held, rank_sums, pairs))
    alone = items[:, 0] if log_alone is None else np.exp(log_alone, dtype=np.float64) * n_alone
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


def _size_targets(purchases: Array, held: Array, rank_sums: Array, pairs: PairCounts) -> tuple[Array, Array]:
    """Return a measure of each size, and its mean over each item's baskets.

    It is the number of other items, if the pair counts add up to that: they do not if they were cut, or hold outsized
    baskets. Else it is the size's rank, from -1 to 1, by the share of purchases in smaller baskets.
    """
    if pairs.n_baskets:
        others, met = np.arange(len(purchases)) - 1.0, np.zeros(len(held))
        for block in balanced_blocks(starts_of(pairs.sizes + 1), 1_000_000):
            rows = pairs.partners(np.arange(block.start, block.stop))
            met[block] = np.bincount(rows.owners(), rows.data[:, BASKETS], len(rows))
        if abs(met.sum() - purchases @ others) < 0.2 * met.sum():
            return others, (met + 0.1 * met.sum() / held.sum()) / (held + 0.1)
    return (2 * purchases.cumsum() - purchases) / (purchases.sum() + 1e-9) - 1, rank_sums / (held + 0.1)


def _size_bands(purchases: Array, held: Array, measures: Array, wanted: Array) -> tuple[Array, Array]:
    """Return the baskets of each band, of which the first is size 1, and each item's count in each."""
    sizes = np.maximum(np.arange(len(purchases)), 1)
    bands = np.ceil(np.log(sizes) / _BAND).astype(np.int64)
    entries = np.bincount(bands, purchases) + 1e-9
    steps, measures = np.arange(len(entries)), np.bincount(bands, purchases * measures) / entries
    slopes, offsets = np.zeros(len(held)), np.log(entries)
    for _ in range(30):  # Newton's method for each item's lean to large bands, and scaling for each band's total
        shares = np.exp(offsets + slopes[:, None] * steps)
        shares /= shares.sum(axis=1, keepdims=True)
        means = shares @ measures
        covariances = shares @ (measures * steps) - means * (shares @ steps)
        slopes += np.clip((wanted - means) / (np.abs(covariances) + 1e-3), -0.2, 0.2)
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
