from itertools import pairwise

import numpy as np
import pytest

from thali.data.features import Features
from thali.data.ids import Vocabulary
from thali.errors import DataWarning, InputError
from thali.numerics.rows import Rows
from thali.selection.lists import pick, pick_among
from thali.selection.options import ListOptions
from thali.selection.top import top_n
from thali.selection.variety import Variety

LETTERS = Vocabulary(tuple("abcde"))


def options_of(n, candidates, exclude, diversity):
    return ListOptions.of(LETTERS, None, {"n": n, "candidates": candidates, "exclude": exclude, "diversity": diversity})


def clustered(n_items=400, n_groups=8):
    rng = np.random.default_rng(0)
    groups = rng.integers(n_groups, size=n_items)
    vectors = rng.normal(size=(n_groups, 16))[groups] + 0.7 * rng.normal(size=(n_items, 16))
    scores = rng.normal(size=(200, n_groups))[:, groups] + 0.5 * rng.normal(size=(200, n_items))
    return groups, vectors, scores.astype(np.float32)


def mean_likeness(lists, vectors):
    chosen = vectors[lists.indices.reshape(len(lists), -1)]
    return np.triu(chosen @ chosen.transpose(0, 2, 1), 1).mean()


@pytest.mark.parametrize("width", [0, 1, 7, 16, 33, 500])
@pytest.mark.parametrize("n", [0, 1, 10, 499, 10_000])
def test_top_n_is_a_stable_sort_of_the_eligible(width, n):
    scores = np.random.default_rng(width).integers(-3, 30, (20, width)).astype(np.float32)
    scores[scores < 0] = -np.inf
    scores[scores == 0] = np.nan
    scores[0] = -np.inf
    best = top_n(scores, n)
    for row, values in enumerate(scores):
        assert best[row].tolist() == [at for at in np.argsort(-values, kind="stable") if values[at] > 0][:n]
    assert np.array_equal(best.values, scores[best.owners(), best.indices])


@pytest.mark.parametrize("diversity", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("n", "candidates", "exclude", "expected"),
    [(2, None, ["b"], "cd"), (10**30, None, "b", "cde"), (10, [], None, ""), (10, list("abe"), ["b"], "e")],
)
def test_lists_hold_exactly_the_eligible_items_asked_for(n, candidates, exclude, expected, diversity):
    options = options_of(n, candidates, exclude, diversity)
    lists = pick(np.array([[-np.inf, 4, 3, 2, 1]], np.float32), options, Variety.of(np.eye(5)))
    assert "".join(LETTERS.decode(lists[0])) == expected


@pytest.mark.parametrize(("n", "diversity"), [(-1, 0), (2.5, 0), (1, 1.5), (1, float("nan")), (1, "high")])
def test_bad_options_are_refused(n, diversity):
    with pytest.raises(InputError, match="must be"):
        options_of(n, None, None, diversity)


def test_unknown_candidates_are_counted():
    with pytest.warns(DataWarning, match="1 unknown item"):
        assert options_of(3, ["a", "z"], None, 0).allowed.tolist() == [True] + [False] * 4


@pytest.mark.parametrize("n", [3, 10, 50])
def test_more_diversity_makes_lists_more_varied(n):
    _, vectors, scores = clustered()
    variety = Variety.of(vectors)
    dial = [0, 0.1, 0.3, 0.5, 0.7, 0.9, 1]
    likeness = [mean_likeness(pick(scores, ListOptions(n, None, at), variety), variety.vectors) for at in dial]
    assert all(after < before for before, after in pairwise(likeness))


def test_a_short_list_starts_a_long_one_and_nothing_repeats():
    _, vectors, scores = clustered()
    short, whole = (pick(scores[:3], ListOptions(n, None, 0.6), Variety.of(vectors)) for n in (25, 400))
    for row in range(3):
        assert whole[row][0] == scores[row].argmax()
        assert whole[row][:25].tolist() == short[row].tolist()
        assert sorted(whole[row]) == list(range(400))
    assert np.array_equal(whole.values, scores[whole.owners(), whole.indices])


def test_shortlists_give_the_same_lists_as_full_rows():
    _, vectors, scores = clustered()
    options, variety = ListOptions(10, np.arange(400) % 3 > 0, 0.5), Variety.of(vectors)
    assert np.array_equal(
        pick_among(top_n(scores, 300), options, variety).indices, pick(scores, options, variety).indices
    )


@pytest.mark.parametrize("as_flags", [False, True])
def test_categories_sharpen_the_dial(as_flags):
    groups, _, scores = clustered()
    items, table = Vocabulary(tuple(range(400))), np.eye(8, dtype=np.float32)[groups]
    cells = np.nonzero(table + as_flags)
    rows = Rows.from_pairs(*cells, 400, table[cells] - np.float32(0.2 * as_flags))
    features = Features(items, rows, tuple("abcdefgh"), np.full(8, not as_flags))
    noise = np.random.default_rng(1).normal(size=(400, 16))
    blind, told = Variety.of(noise), Variety.of(noise, features, items)
    told.extended(410).check(410)
    options = ListOptions(10, None, 0.5)
    assert mean_likeness(pick(scores, options, told), table) < 0.7 * mean_likeness(pick(scores, options, blind), table)


def test_a_boost_of_zero_sends_an_item_below_negative_cosines(club):
    nearest = club.similar("Red Dust")["item"][0]
    lists = club.similar("Red Dust", n=1000, boost={nearest: 0})
    assert lists["score"].min() < 0
    assert lists["item"][-1] == nearest


@pytest.mark.parametrize(
    ("linear", "scores", "expected"),
    [(True, [0.96, 0.9, 0.5, 0.1, 0.09], "cbade"), (False, np.log([0.5, 0.2, 0.01, 0.002, 0.001]), "cbade")],
)
def test_a_boost_reorders_relevant_items_and_raises_no_other(linear, scores, expected):
    options = ListOptions.of(LETTERS, None, {"boost": {"b": 10, "c": 1e3, "d": 1e6, "e": 1e9}})
    assert (
        "".join(LETTERS.decode(pick(np.array([scores]), options, Variety.of(np.eye(5)), linear=linear)[0])) == expected
    )


@pytest.mark.parametrize("n", [1, 10])
def test_diversity_steers_away_from_the_rows_above(n):
    groups, vectors, scores = clustered()
    variety, above = Variety.of(vectors), np.flatnonzero(groups == 0)[:6]
    options = ListOptions(n, None, 0.6)
    blind = ListOptions(n, options.below(above, 400).allowed, 0.6)
    shares = [(groups[pick(scores, each, variety).indices] == 0).mean() for each in (blind, options.below(above, 400))]
    assert shares[1] < 0.4 * shares[0]
