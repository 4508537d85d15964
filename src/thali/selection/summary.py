"""Choosing a few vectors to stand for all: facility location, in memory that is linear in their number."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from thali.data.ids import as_list
from thali.errors import InputError, counted
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.streams import generator
from thali.numerics.threads import blocks
from thali.selection import _summary
from thali.selection.top import top_n
from thali.selection.vectors import as_vectors

_SAMPLE = 2500  # points that one round covers and chooses from
_ROUNDS = 3
_MOST_PICKS = 400  # in one round
_RECENTRINGS = 3
_BLOCK_CELLS = 2**18
_SWAP_BLOCK = 200  # candidates at a time
_START, _WAVE = 5, 2  # for each pick: points in a round's sample if swaps follow, and candidates in a wave of swaps
_WORTHWHILE = 3e-4  # the share of the sum of the gaps that the last third of the waves must have closed
_MOST_SWAP_POINTS = 50_000
_MOST_SWAP_CELLS = 2**25  # points x (width + picks), which swapping holds in memory
_SWAP_WORK = 2**37  # multiplications, or their worth in time: a few seconds
_WORK_OF_A_PAIR = 128  # beside its dot product


def summarize(vectors: ArrayLike, *, n: int = 10, keep: Iterable[int] = ()) -> Array:
    """Return the row numbers of n vectors that stand for all of them, roughly the most useful first.

    The summary leaves each vector close to a chosen one, by squared Euclidean distance; for cosines, give rows of
    length 1. It starts with the rows in `keep`, which count towards n. If fewer than n vectors differ, the
    earliest other rows fill it up. With fewer than n rows, all come back.
    """
    check_value("n", n, int, least=0)
    matrix = as_vectors(vectors)
    picks = kept_rows(keep, len(matrix), n)
    n_kept, n = len(picks), min(int(n), len(matrix))
    if n == n_kept:
        return picks
    swaps = 1 < n < len(matrix) <= min(_MOST_SWAP_POINTS, _MOST_SWAP_CELLS // (matrix.shape[1] + n))
    points = _Points(matrix, held=swaps)
    size = min(max(_START * n, _SWAP_BLOCK), _SAMPLE) if swaps and len(matrix) > _SAMPLE else _SAMPLE
    picks = _cover(points, picks, n, size)
    if swaps:
        picks = _Swapper(points, picks, n_kept).best_picks()
    for _ in range(_RECENTRINGS if n < len(matrix) else 0):
        picks, before = _recentred(points, picks, n_kept), picks
        if np.array_equal(picks, before):
            break
    return picks


def kept_rows(keep: Iterable[int], n_rows: int, n: int) -> Array:
    """Check the rows that a summary must start with, and return each once."""
    rows = as_list(keep)
    for row in rows:
        check_value("A row to keep", row, int, least=0, most=n_rows - 1)
    rows = list(dict.fromkeys(rows))
    if len(rows) > n:
        raise InputError(f"keep holds {counted(len(rows), 'item')}, which is more than n ({n}). Raise n.")
    return np.array(rows, np.int64)


class _Points:
    """The vectors as float32, centred and scaled. Unless they are `held`, each block is converted when it is needed."""

    def __init__(self, matrix: Array, *, held: bool) -> None:
        self._matrix = matrix
        self._scale = np.float64(1 / max(float(matrix.max()), -float(matrix.min()), 1e-300))
        self._centre = np.median(matrix[:: len(matrix) // 256 + 1] * self._scale, axis=0)
        self._held: Array | None = None
        if held:
            whole = np.empty(matrix.shape, np.float32)
            for rows, block in self.blocks():
                whole[rows] = block
            self._held = whole

    def __len__(self) -> int:
        return len(self._matrix)

    def __getitem__(self, rows: Array | slice) -> Array:
        if self._held is not None:
            return self._held[rows]
        scaled = self._matrix[rows] * self._scale
        scaled -= self._centre
        return np.ascontiguousarray(scaled, np.float32)

    def blocks(self, n_picks: int = 1) -> Iterator[tuple[slice, Array]]:
        """Yield blocks small enough that their distances to `n_picks` points fit in the cache."""
        for rows in blocks(len(self), max(_BLOCK_CELLS // max(self._matrix.shape[1], n_picks), 64)):
            yield rows, self[rows]


def _squares(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


def _distances(points: Array, others: Array) -> Array:
    cells = points @ others.T
    _summary.dots_to_distances(cells, _squares(points), _squares(others))
    return cells


def _cover(points: _Points, picks: Array, n: int, size: int) -> Array:
    """Add picks greedily, in rounds. Each round's sample favours what the earlier ones left uncovered."""
    # A point's gap is its distance to the nearest pick. Before any pick, it is its expected distance to a random point.
    gaps = np.concatenate([_squares(block) for _, block in points.blocks()])
    gaps += gaps.mean(dtype=np.float64)
    rng, latest = generator(0), picks
    per_round = min(-(-(n - len(picks)) // _ROUNDS), _MOST_PICKS)
    while len(picks) < n:
        if len(latest):
            chosen = points[latest]
            for rows, block in points.blocks(len(latest)):
                np.minimum(gaps[rows], _distances(chosen, block).min(axis=0), out=gaps[rows])
        free = np.delete(np.arange(len(points)), picks)
        if len(free) <= size:
            latest = _best_of(points, free, np.ones(len(free)), gaps, n - len(picks))
        else:
            shares = 1 / len(free) + gaps[free] / max(gaps.sum(dtype=np.float64), 1e-30)
            chances = np.minimum(shares * (size / shares.sum()), 1)
            drawn = rng.random(len(free)) < chances
            count = min(per_round, n - len(picks))
            latest = _best_of(points, free[drawn], 1 / chances[drawn], gaps, count) if gaps.any() else free[:count]
        picks = np.concatenate([picks, latest])
    return picks


def _best_of(points: _Points, sample: Array, weights: Array, gaps: Array, count: int) -> Array:
    """Pick `count` of the sampled points greedily. Each one's weight is the number of points that it stands for."""
    vectors, gaps = points[sample], gaps[sample]
    distances = _distances(vectors, vectors.copy())  # BLAS's symmetric product is slower, for having to mirror it
    # A sampled point stands for many others, but picking it closes only its own gap.
    np.fill_diagonal(distances, gaps * (1 - 1 / weights))
    picks = np.empty(count, np.int64)
    _summary.cover_greedily(distances, weights.astype(np.float32), gaps, picks)
    return sample[picks]


class _Swapper:
    """Offers points the place of a pick. Swaps are judged on all the points."""

    def __init__(self, points: _Points, picks: Array, n_kept: int) -> None:
        vectors = points[:]
        ranked, gaps = np.zeros((2, len(vectors)), np.int64), np.empty((2, len(vectors)), np.float32)
        self._cover = _summary.Cover(picks.copy(), n_kept, _distances(vectors, vectors[picks]), ranked, gaps)
        _summary.rank_picks(self._cover.to_picks, ranked, gaps)
        self._vectors, self._squares = vectors, _squares(vectors)
        self._cells = np.empty((_SWAP_BLOCK, len(vectors)), np.float32)

    def best_picks(self) -> Array:
        """Try every point of a small collection. In a larger one, try waves of likely ones for as long as that pays."""
        (count, width), (picks, *_, gaps), rng = self._vectors.shape, self._cover, generator(1)
        left = _SWAP_WORK // (count * (width + _WORK_OF_A_PAIR))
        if count <= min(_SAMPLE, left):
            self._offer(rng.permutation(np.delete(np.arange(count), picks)), follows=False)
            return picks
        is_open, leads, totals = np.ones(count, bool), picks[:0], [gaps[0].sum(dtype=np.float64)]
        while left and (len(totals) < 4 or totals[-1] < (1 - _WORTHWHILE) * totals[-max(len(totals) // 3, 2) - 1]):
            is_open[picks], wave = False, min(max(_WAVE * len(picks), _SWAP_BLOCK), left)
            rows = np.flatnonzero(is_open)
            nearness, luck = 1 / (gaps[0, rows] + 1e-20), rng.exponential(size=len(rows))
            likely = [
                _distinct(leads[is_open[leads]])[: wave // 5],
                _least(rows, self._offsets()[rows], wave // 3),
                # A point that is far from the picks, and yet near the centre, is close to much that is uncovered.
                _least(rows, self._squares[rows] * nearness * luck**0.05, wave // 3),
                _least(rows, nearness * luck, wave),
            ]
            rows = _distinct(np.concatenate(likely))[:wave]
            is_open[rows], left, leads = False, left - wave, self._offer(rows, follows=True)
            totals.append(gaps[0].sum(dtype=np.float64))
        return picks

    def _offsets(self) -> Array:
        """Return how much further each point is than its pick from the mean of the points that this pick covers."""
        picks, groups = self._cover.picks, self._cover.ranked[0]
        offsets = np.empty(len(groups), np.float32)
        _summary.offsets_from_means(self._vectors, groups, len(picks), offsets)
        return offsets - offsets[picks][groups]

    def _offer(self, candidates: Array, *, follows: bool) -> Array:
        """If it `follows` them, return the rows that the candidates point to, the most promising first."""
        rows, worths = np.full(len(candidates) * follows, -1), np.full(len(candidates) * follows, -np.inf)
        for block in blocks(len(candidates), _SWAP_BLOCK):
            some, leads = candidates[block], _summary.Leads(rows[block], worths[block])
            dots = np.matmul(self._vectors[some], self._vectors.T, out=self._cells[: len(some)])
            _summary.swap_in(some, dots, self._vectors, self._squares, self._cover, leads)
        return _least(rows, -worths, int(np.count_nonzero(rows >= 0)))


def _least(rows: Array, values: Array, count: int) -> Array:
    """Return the rows with the least values, in order."""
    return rows[top_n(-values[None], count).indices]


def _distinct(rows: Array) -> Array:
    return rows[np.sort(np.unique(rows, return_index=True)[1])]


def _recentred(points: _Points, picks: Array, n_kept: int) -> Array:
    """Move each pick to the middle of the points that it covers. Greed chose it before the later picks were known."""
    chosen = points[picks]
    groups, sums = np.empty(len(points), np.int64), np.zeros(chosen.shape)
    for rows, block in points.blocks(len(picks)):
        _summary.assign(_distances(block, chosen), block, groups[rows], sums)
    means = (sums / np.maximum(np.bincount(groups, minlength=len(picks)), 1)[:, None]).astype(np.float32)
    offsets = np.concatenate([_squares(block - means[groups[rows]]) for rows, block in points.blocks()])
    best_offsets = offsets[picks]
    best_offsets[:n_kept] = 0
    offsets[picks] = np.inf  # twins among the picks share a group, and neither may take the other's place
    moved = picks.copy()
    _summary.nearest_members(offsets, groups, best_offsets, moved)
    return moved
