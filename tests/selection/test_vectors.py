"""`diversify` and `summarize`."""

import tracemalloc
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist

from thali import diversify, summarize
from thali.errors import InputError
from thali.selection import _summary, summary


def by_falling_scores(vectors, **options):
    return diversify(vectors, -np.arange(np.shape(vectors)[0]), **options)


both = pytest.mark.parametrize("choose", [summarize, by_falling_scores])


def clusters(sizes, width=16, spread=0.1):
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return groups, rng.normal(size=(len(sizes), width))[groups] + spread * rng.normal(size=(len(groups), width))


def gap(vectors, picks):
    return cdist(vectors, vectors[list(picks)], "sqeuclidean").min(axis=1).sum()


@both
@pytest.mark.parametrize("count", [4, 6000])
def test_identical_vectors_give_the_first_rows(choose, count):
    assert choose(np.full((count, 5), 0.3), n=3).tolist() == [0, 1, 2]


@both
@pytest.mark.parametrize("n", [0, 1, 7, 8, 50])
def test_low_rank_and_zero_vectors_give_the_full_number(choose, n):
    vectors = [[1, 0], [0, 0], [0, 1], [1, 1], [1, 0], [2, 2], [0, 0], [-1, 0]]
    picks = choose(vectors, n=n).tolist()
    assert len(picks) == len(set(picks)) == min(n, 8)
    assert len(choose([], n=n)) == 0


@both
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e12), ("f4", 1e-12), ("f4", 1e30), ("f8", 1e-200), ("f8", 1e200)])
@pytest.mark.parametrize("sizes", [[2] * 30, [400] * 10])
def test_scale_does_not_matter(choose, dtype, scale, sizes):
    vectors = clusters(sizes)[1].astype(dtype)
    assert choose(vectors * scale, n=20).tolist() == choose(vectors, n=20).tolist()


@both
def test_frames_and_read_only_arrays_are_vectors(choose):
    vectors = clusters([5] * 4)[1]
    vectors.flags.writeable = False
    for table in (pl.DataFrame(vectors), pd.DataFrame(vectors), pd.Series(list(vectors)), np.asfortranarray(vectors)):
        assert choose(table, n=4).tolist() == choose(vectors, n=4).tolist()


@both
@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ([[1, 2], [np.nan, 0], [3, np.inf]], r"NaN or infinity in 2 rows \(1, 2\)"),
        ([[1, None]], "NaN"),
        ([1, 2, 3], "one row of numbers"),
        ([["a", "b"]], "real numbers"),
        (sparse.eye_array(3), "dense"),
    ],
)
def test_bad_vectors_are_refused(choose, vectors, message):
    with pytest.raises(InputError, match=message):
        choose(vectors)


@pytest.mark.parametrize(
    ("scores", "message"), [([1, 2], "3 vectors and 2 scores"), ([1, np.nan, 2], "scores has NaN")]
)
def test_bad_scores_are_refused(scores, message):
    with pytest.raises(InputError, match=message):
        diversify(np.eye(3), scores)


def test_diversify_goes_from_relevance_to_variety():
    _, vectors = clusters([30] * 10, spread=0.5)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    queries = units[:30] @ units.T
    assert diversify(vectors, queries[0], diversity=0).tolist() == np.argsort(-queries[0])[:10].tolist()
    likeness = []
    for diversity in (0, 0.25, 0.5, 0.75, 1):
        lists = np.array([diversify(vectors, scores, diversity=diversity) for scores in queries])
        assert lists[:, 0].tolist() == list(range(30))
        likeness.append((units[lists].sum(axis=1) ** 2).sum())
    assert all(after < before for before, after in pairwise(likeness))


def test_diversify_passes_over_repeats_and_zero_vectors():
    vectors, scores = [[1, 0], [2, 0], [0, 0], [0, 1]], np.array([0.9, 0.89, 0.88, 0.6])
    assert diversify(vectors, scores).tolist() == diversify(vectors, 1e9 * scores - 5).tolist() == [0, 3, 1, 2]


def test_a_small_summary_is_close_to_the_best_possible():
    ratios = []
    for seed in range(20):
        vectors = np.random.default_rng(seed).normal(size=(14, 3))
        ratios.append(gap(vectors, summarize(vectors, n=3)) / min(gap(vectors, c) for c in combinations(range(14), 3)))
    assert np.mean(ratios) < 1.05  # over 100 seeds, a ratio is 1.016 with sd 0.033


def exact_greedy(vectors, n):
    """What apricot's facility location picks."""
    squares = np.float32(cdist(vectors, vectors, "sqeuclidean"))
    gaps, picks = np.full(len(vectors), squares.max()), []
    for _ in range(n):
        picks.append(np.minimum(squares, gaps).sum(axis=1).argmin())
        gaps = np.minimum(gaps, squares[picks[-1]])
    return picks


def test_a_summary_that_samples_covers_as_well_as_exact_greedy(monkeypatch):
    monkeypatch.setattr(summary, "_SAMPLE", 100)
    ratios = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        vectors = rng.normal(size=(60, 24))[rng.integers(60, size=600)] + 0.7 * rng.normal(size=(600, 24))
        ratios.append(gap(vectors, summarize(vectors, n=20)) / gap(vectors, exact_greedy(vectors, 20)))
    assert np.mean(ratios) < 1.005  # over 40 seeds, a ratio is 0.994 with sd 0.006, and 1.07 without swaps


@pytest.mark.parametrize("seed", range(5))
def test_each_swap_is_the_best_one_for_its_candidate(seed):
    vectors = np.random.default_rng(seed).normal(size=(40, 3))
    squares, picks = np.float32(cdist(vectors, vectors, "sqeuclidean")), np.arange(5)
    points = np.float32(vectors)
    state = squares[:, :5].copy(), np.zeros((2, 40), np.int64), np.empty((2, 40), np.float32)
    _summary.rank_picks(*state)
    for candidate in range(5, 40):
        choices = [picks.tolist(), *(np.where(np.arange(5) == place, candidate, picks) for place in range(1, 5))]
        leads, dots = _summary.Leads(np.zeros(1, np.int64), np.zeros(1)), points[[candidate]] @ points.T
        won = np.flatnonzero(squares[candidate] < squares[picks].min(axis=0))
        cover = _summary.Cover(picks, 1, *state)
        _summary.swap_in(np.array([candidate]), dots, points, np.vecdot(points, points), cover, leads)
        assert squares[leads.rows[0], won].sum() == pytest.approx(squares[won][:, won].sum(axis=1).min(), rel=1e-4)
        assert picks[0] == 0
        assert gap(vectors, picks) == pytest.approx(min(gap(vectors, choice) for choice in choices), rel=1e-4)


@pytest.mark.parametrize("sizes", [[20] * 8, [30_000, 5000, 500, 500, 100, 50, 20, 20]])
def test_a_summary_holds_one_of_each_cluster(sizes):
    groups, vectors = clusters(sizes, spread=0.01)
    assert sorted(groups[summarize(vectors + 1e6, n=8)]) == list(range(8))


def test_a_partial_summary_is_completed():
    groups, vectors = clusters([20] * 6)
    keep = [int(np.argmax(groups == 4)), int(np.argmax(groups == 1))]
    picks = summarize(vectors, n=6, keep=keep + keep)
    assert picks[:2].tolist() == keep
    assert sorted(groups[picks]) == list(range(6))
    for bad in ([120], [-1], ["a"], range(7)):
        with pytest.raises(InputError, match="keep"):
            summarize(vectors, n=6, keep=bad)


def test_a_summary_may_be_larger_than_a_round_can_sample():
    assert len(set(summarize(clusters([1000] * 4, width=4)[1], n=3000).tolist())) == 3000


def test_memory_stays_below_the_size_of_the_vectors():
    vectors = np.random.default_rng(0).random((200_000, 96), np.float32)
    summarize(vectors[:10], n=2)
    tracemalloc.start()
    summarize(vectors, n=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < vectors.nbytes
