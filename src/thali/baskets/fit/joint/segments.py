"""Sorting baskets into segments by size and theme, with a mixture of independent items, and counting items in each."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from thali.baskets.fit.corpus import Corpus, sized
from thali.baskets.record.flic import without_zeros
from thali.baskets.record.joint import Segments
from thali.cluster.executors import summed
from thali.numerics.arrays import Array, single
from thali.numerics.cancellation import stop_if_cancelled
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.numerics.threads import blocks

# Chosen on validation baskets of the registries and of two shops.
_SEGMENTS = (16, 48)  # the fewest that follow both sizes and themes, and the most
_MOST_CELLS = 2**21  # items x segments
_BASKETS_A_SEGMENT = 400
_LEAST_BASKETS = 10  # a smaller segment would all but spell out its baskets, so it is dropped
_SAMPLE = 600_000  # entries that the segments are learned from
_SMALL_SAMPLE, _RUNS = 60_000, 6  # so few entries are segmented several times, which averages out EM's luck
_MOST_COLUMNS = 2048  # items that tell segments apart; rarer ones count only towards the size
_FOLLOWING, _LIKE_FREQUENCY = 0.8, 4  # a share of an item's baskets, and a ratio of two items' counts
_THEMES = 4  # in each band of sizes, at the start
_FOLDS = 4
_WORK, _PASSES = 3_000_000, (5, 12)  # entries that EM visits, and the limits on its passes
_PRIOR = 0.8  # entries added to a segment in EM, for each column
_SMOOTHING = 0.4  # baskets added to an item's, in segments like its own, for each segment of one run
_STRANGERS = 3  # baskets of any size that blur the sizes of an item's own
_SIZE_BLUR = 0.4  # on a log scale
_OUTSIZED, _USUAL = 10, 256  # a later basket is left out if so many times the largest segment's size, and over this
_BLOCK = 2**16  # baskets


@dataclass(frozen=True, eq=False)
class _Classifier:
    columns: Array  # each item's row of `logits`; -1 for one that is ignored
    logits: Array  # columns x segments
    offsets: Array

    def posteriors(self, baskets: Any) -> Array:
        """Return the segments' probabilities for a sparse matrix of baskets x columns."""
        scores = baskets @ self.logits + self.offsets
        scores = np.exp(np.maximum(scores - scores.max(axis=1, keepdims=True), -30))
        return scores / scores.sum(axis=1, keepdims=True)


def count_segments(corpus: Corpus) -> Segments:
    executor, n_items, seed = corpus.executor, corpus.n_items, corpus.run.seed
    share = _SAMPLE / corpus.n_entries
    tasks = [(shard, corpus.largest, share, seed, number) for number, shard in enumerate(corpus.shards)]
    sample, follows = Rows.stacked(executor.map(_sample, tasks)), _followers(corpus)
    sample = sized(sample.where(~follows[sample.indices]), 1, n_items)
    if not len(sample):
        return smoothed(np.array([0.5]), np.zeros((n_items, 1), np.float32))
    most = int(np.clip(_MOST_CELLS // n_items, *_SEGMENTS))
    n_segments = int(np.clip(len(sample) // _BASKETS_A_SEGMENT, min(_SEGMENTS[0], len(sample) // 20 + 1), most))
    n_runs = min(_RUNS, 2 * most // n_segments) if len(sample.indices) < _SMALL_SAMPLE else 1
    found = [_learn(sample, follows, n_segments, generator(seed, 8, run)) for run in range(n_runs)]
    classifiers = executor.share(found)
    counts = summed(executor, _count, [(shard, corpus.largest, classifiers) for shard in corpus.shards])
    return smoothed(counts[-1], counts[:-1], n_runs)


def smoothed(baskets: Array, items: Array, n_runs: int = 1) -> Segments:
    """Make segments from raw counts. Items that no segment holds get a small count."""
    totals = without_zeros(items.sum(axis=1, dtype=np.float64).round())
    shares = _spread(items, np.maximum(items.sum(axis=0), baskets), baskets, n_runs)
    return _bounded(baskets, shares * single(totals)[:, None])


def with_baskets(segments: Segments, baskets: Rows, n_items: int) -> Segments:
    """Count further baskets of two or more items, which may hold new ones, in the segments that suit them."""
    entries, n_new = segments.sizes * segments.baskets, n_items - len(segments.items)
    items = np.vstack([segments.items, np.tile(single(0.1 * entries / entries.sum()), (n_new, 1))])
    logits, offsets = np.log(items / segments.baskets), np.log(segments.baskets) - segments.sizes
    largest = max(int(_OUTSIZED * segments.sizes.max()), _USUAL)
    counts = _count(
        baskets, largest, [_Classifier(np.arange(n_items, dtype=np.int32), single(logits), single(offsets))]
    )
    items += _spread(counts[:-1], entries, segments.baskets) * counts[:-1].sum(axis=1, keepdims=True)
    return _bounded(segments.baskets + counts[-1], items)


def _spread(items: Array, entries: Array, baskets: Array, n_runs: int = 1) -> Array:
    """Return each item's shares of the segments, smoothed over those of like size so that its mean size stays."""
    mass, log_sizes = entries / entries.sum(dtype=np.float64), np.log(entries / baskets, dtype=np.float64)
    flows = np.exp(-(((log_sizes[:, None] - log_sizes) / _SIZE_BLUR) ** 2) / 2)
    for _ in range(50):  # until each segment gets as much as it gives
        scales = np.sqrt(mass / flows.sum(axis=1))
        flows *= np.outer(scales, scales)
    own, added = items.sum(axis=1, keepdims=True), _SMOOTHING * len(baskets) / n_runs
    prior = (items @ single(flows / mass[:, None]) + single(_STRANGERS * mass)) / (own + _STRANGERS)
    return (items + added * prior) / (own + added)


def _bounded(baskets: Array, items: Array) -> Segments:
    """No item is certain, or impossible, in any segment."""
    most = baskets * np.minimum(baskets / (baskets + 0.1), 0.9999)
    return Segments(baskets.astype(np.float64), np.clip(single(items), np.float32(1e-12), single(most)))


def _followers(corpus: Corpus) -> Array:
    """Mark the items that nearly always come with one of like frequency, all but one of each kit.

    Their parents explain them. If they also chose a basket's segment, a kit would add to its size twice.
    """
    pairs, counts = corpus.partners.pairs, corpus.partners.counts
    pairs = pairs.where(pairs.data - 1 >= _FOLLOWING * counts[pairs.owners()])
    items, leaders = pairs.owners(), pairs.indices
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    follows = np.zeros(corpus.n_items, bool)
    follows[items[(ranks[leaders] < ranks[items]) & (counts[leaders] < _LIKE_FREQUENCY * counts[items])]] = True
    return follows


def _sample(shard: Rows, largest: int, share: float, seed: int, number: int) -> Rows:
    baskets = sized(shard, 2, largest)
    return baskets.take(generator(seed, 7, number).permutation(len(baskets))[: int(np.ceil(share * len(baskets)))])


def _count(shard: Rows, largest: int, classifiers: list[_Classifier]) -> Array:
    """Return each item's baskets in each segment, and in a last row all baskets. Each classifier gets a like share."""
    baskets, n_items = sized(shard, 2, largest), len(classifiers[0].columns)
    counts = np.zeros((n_items + 1, sum(len(each.offsets) for each in classifiers)), np.float32)
    for block in blocks(len(baskets), _BLOCK):
        some = baskets.take(np.arange(block.start, block.stop))
        posteriors = np.hstack([each.posteriors(_matrix(some, each.columns, len(each.logits))) for each in classifiers])
        counts[:-1] += some.matrix(n_items).T @ posteriors
        counts[-1] += posteriors.sum(axis=0, dtype=np.float64)
    return counts / len(classifiers)


def _matrix(baskets: Rows, columns: Array, n_columns: int) -> Any:
    rows = Rows(baskets.starts, columns[baskets.indices])
    return rows.where(rows.indices >= 0).matrix(n_columns)


def _learn(sample: Rows, follows: Array, n_segments: int, rng: np.random.Generator) -> _Classifier:
    """Run EM on one fold at a time, judged by the others' counts: a basket's own would keep it where it is."""
    n_items = len(follows)
    counts = np.bincount(sample.indices, minlength=n_items)
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    columns = np.minimum(ranks, min(int(np.count_nonzero(counts)), _MOST_COLUMNS)).astype(np.int32)
    widths, column_counts = single(np.bincount(columns)), np.bincount(columns, without_zeros(counts))
    prior = single(_PRIOR * len(widths) * column_counts / column_counts.sum())[:, None]
    first = np.eye(n_segments, dtype=np.float32)[_first_segments(sample, n_items, n_segments, rng)]
    rows = [np.arange(fold, len(sample), _FOLDS) for fold in range(_FOLDS)]
    folds = [_matrix(sample.take(own), columns, len(widths)) for own in rows]
    baskets = np.array([first[own].sum(axis=0) for own in rows])
    items = np.array([fold.T @ first[own] for fold, own in zip(folds, rows, strict=True)])
    # Independent items would also make baskets of none or one, which EM treats as missing data.
    lone, kept = np.zeros(items.shape[1:], np.float32), np.ones(n_segments, np.float32)

    def classifier(n_baskets: Array, n_held: Array) -> _Classifier:
        n_baskets, entries = n_baskets + 0.1, n_held.sum(axis=0) + 0.2
        rates = (n_held + prior) * (entries / n_baskets / (entries + prior.sum())) / widths[:, None]
        chances = np.minimum(rates * kept + lone, 0.99)
        odds, log_empty = chances / (1 - chances), widths @ np.log1p(-chances)
        empty = np.exp(np.maximum(log_empty, -30))
        lone[:], kept[:] = empty * odds, np.maximum(1 - empty * (1 + widths @ odds), 0.02)
        return _Classifier(columns, np.log(odds), np.log(n_baskets / kept) + log_empty)

    for step in range(_FOLDS * int(np.clip(_WORK // len(sample.indices), *_PASSES))):
        stop_if_cancelled()
        fold = step % _FOLDS
        baskets[fold], items[fold] = 0, 0
        posteriors = classifier(baskets.sum(axis=0), items.sum(axis=0)).posteriors(folds[fold])
        baskets[fold], items[fold] = posteriors.sum(axis=0), folds[fold].T @ posteriors
    found = classifier(baskets.sum(axis=0), items.sum(axis=0))
    held = np.sum([found.posteriors(fold).sum(axis=0) for fold in folds], axis=0)
    used = np.flatnonzero(held >= min(_LEAST_BASKETS, held.max()))
    return _Classifier(np.where(follows, -1, columns), single(found.logits[:, used]), found.offsets[used])


def _first_segments(sample: Rows, n_items: int, n_segments: int, rng: np.random.Generator) -> Array:
    """Cut the baskets into bands of size, and each band by a min-hash, which tends to keep like baskets together."""
    n_bands, order = max(n_segments // _THEMES, 1), np.argsort(sample.sizes, kind="stable")
    weights = np.sqrt(sample.sizes[order])
    bands = np.empty(len(sample), np.int64)
    bands[order] = (weights.cumsum() - weights / 2) / weights.sum() * n_bands
    hashes = np.minimum.reduceat(rng.permutation(n_items)[sample.indices], sample.starts[:-1])
    n_themes = (n_segments - bands + n_bands - 1) // n_bands
    return bands + n_bands * (hashes % n_themes)
