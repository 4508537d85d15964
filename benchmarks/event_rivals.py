"""The questions of the event benchmarks, and the simple rivals that a user could write.

A rival is a function of a `Past` and its settings that returns a scorer: from `Cases` to their rows of scores.
"""

from functools import cache, cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import linalg, sparse

DAY = 86_400e6


class Cases(NamedTuple):
    """For each case: a user's position, the items it is given (a cart or a session), and the ids that it wants."""

    users: np.ndarray
    given: list
    wanted: list

    def some(self, count):
        chosen = np.sort(np.random.default_rng(0).permutation(len(self.users))[:count])
        return self.take(chosen)

    def take(self, chosen):
        return Cases(self.users[chosen], [self.given[at] for at in chosen], [self.wanted[at] for at in chosen])


class Past:
    """A split on positions, with the questions that its future answers."""

    def __init__(self, split):
        self.split, log = split, split.past
        self.users, self.user = np.unique(log["user"].to_numpy(), return_inverse=True)
        self.items = log["item"].unique().sort().to_list()
        self.item = log["item"].rank("dense").to_numpy().astype(np.int64) - 1
        self.position = {item: at for at, item in enumerate(self.items)}
        self.had = self.counts(np.ones(len(log))).sign()
        self.buyers = self.had.sum(axis=0)
        if "time" in log:
            self.days = (log["time"].max() - log["time"]).dt.total_microseconds().to_numpy() / DAY

    def counts(self, weights):
        return sparse.csr_array((np.float32(weights), (self.user, self.item)), (len(self.users), len(self.items)))

    def marks(self, lists):
        """Return a sparse row of ones for each list of items."""
        cells = [(row, self.position[item]) for row, items in enumerate(lists) for item in items]
        rows, columns = np.array(cells, np.int64).reshape(-1, 2).T
        return sparse.csr_array((np.ones(len(cells), np.float32), (rows, columns)), (len(lists), len(self.items)))

    def _by_user(self, rows):
        rows = rows.group_by("user").agg(pl.col("item").unique()).sort("user")
        return Cases(np.searchsorted(self.users, rows["user"].to_numpy()), [[]] * len(rows), rows["item"].to_list())

    @cached_property
    def next(self):
        return self._by_user(self.split.next_steps())

    @cached_property
    def new(self):
        return self._by_user(self.split.new_items())

    @cached_property
    def cart(self):
        """Hide one item of each later basket of a known user. Items that the past lacks are left out."""
        later = self.split.future.filter(pl.col("user").is_in(self.users.tolist()), pl.col("item").is_in(self.items))
        baskets = later.group_by("basket").agg(pl.first("user"), pl.col("item").unique().sort()).sort("basket")
        baskets, rng = baskets.filter(pl.col("item").list.len() > 1), np.random.default_rng(0)
        carts = baskets["item"].to_list()
        hidden = [[cart.pop(rng.integers(len(cart)))] for cart in carts]
        return Cases(np.searchsorted(self.users, baskets["user"].to_numpy()), carts, hidden).some(4000)

    @cached_property
    def session(self):
        """Hide the last click of each later session. One with an item that the past lacks is left out."""
        later = self.split.future.filter(pl.col("item").is_in(self.items).all().over("user")).sort("user", "position")
        clicks = later.group_by("user", maintain_order=True).agg("item")["item"].to_list()
        return Cases(np.full(len(clicks), -1), [each[:-1] for each in clicks], [each[-1:] for each in clicks])


def ndcg(lists, wanted, n=10):
    """Return each list's NDCG. The ideal list has min(n, wanted) hits."""
    gains = 1 / np.log2(np.arange(n) + 2)
    found = [
        sum(gain for gain, item in zip(gains, ours, strict=False) if item in theirs)
        for ours, theirs in zip(lists, map(set, wanted), strict=True)
    ]
    return np.array(found) / gains.cumsum()[[min(n, len(each)) - 1 for each in wanted]]


def mrr(lists, wanted, n=20):
    return np.array(
        [1 / (ours.index(item) + 1) if item in ours[:n] else 0 for ours, (item,) in zip(lists, wanted, strict=True)]
    )


def lists_of(scorer, past, cases, *, bar_had=False, bar_given=False, n=20):
    lists = []
    for first in range(0, len(cases.users), 500):
        some = cases.take(np.arange(first, min(first + 500, len(cases.users))))
        scores = np.array(scorer(some), np.float32)
        for barred in [past.had[some.users]] * bar_had + ([past.marks(some.given)] if bar_given else []):
            scores[barred.nonzero()] = -np.inf
        best = np.argpartition(-scores, n)[:, :n]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), kind="stable"), 1)
        lists += [[past.items[at] for at in row] for row in best]
    return lists


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


def own_recent(past, days):
    counts = past.counts(0.5 ** (past.days / days) if days else np.ones(len(past.item)))
    return lambda cases: counts[cases.users].toarray() + 1e-6 * past.buyers / past.buyers.max()


def _inverse(gram, penalty):
    gram = gram.toarray(order="F")
    gram[np.diag_indices_from(gram)] += penalty
    upper = linalg.lapack.spotri(linalg.lapack.spotrf(gram, overwrite_a=True)[0], overwrite_c=True)[0]
    return upper + np.triu(upper, 1).T


@cache
def _ease_scores(past, penalty):
    """EASE for the items that a user has not had, through the users' Gram matrix, which is the smaller."""
    solved = _inverse(past.had @ past.had.T, penalty) @ past.had
    return -solved * penalty / (1 - past.had.multiply(solved).sum(axis=0))


def ease_by_trend(past, penalty, days, power):
    trend = (1 + np.bincount(past.item, 0.5 ** (past.days / days))) / (10 + past.buyers)
    return lambda cases: _ease_scores(past, penalty)[cases.users] * np.float32(trend**power)


@cache
def _ease_weights(past, penalty):
    basket = past.split.past["basket"].rank("dense").to_numpy().astype(np.int64) - 1
    baskets = sparse.csr_array((np.ones(len(basket), np.float32), (basket, past.item))).sign()
    inverse = _inverse(baskets.T @ baskets, penalty)
    return np.ascontiguousarray(inverse / -inverse.diagonal())


def ease_by_own(past, penalty, floor, offset):
    own = past.counts(0.5 ** (past.days / 90))
    return lambda cases: (
        np.maximum(past.marks(cases.given) @ _ease_weights(past, penalty), floor)
        * (own[cases.users].toarray() + offset)
    )


def sequential_rules(past, fading):
    """Each item that follows another within ten steps counts 1 / steps. Earlier clicks of a session fade."""
    order = np.lexsort([past.split.past["position"].to_numpy(), past.user])
    user, item, rules = past.user[order], past.item[order], 0
    for steps in range(1, 11):
        same = user[steps:] == user[:-steps]
        pairs = item[:-steps][same], item[steps:][same]
        rules = rules + sparse.csr_array((np.full(same.sum(), 1 / steps, np.float32), pairs), (len(past.items),) * 2)
    rules = sparse.diags_array(1 / np.maximum(rules.sum(axis=1), 1e-9)) @ rules

    def scorer(cases):
        clicks = [
            (row, past.position[item], fading**back)
            for row, given in enumerate(cases.given)
            for back, item in enumerate(given[::-1])
        ]
        rows, columns, weights = zip(*clicks, strict=True)
        return (
            sparse.csr_array((np.float32(weights), (rows, columns)), (len(cases.users), len(past.items))) @ rules
        ).toarray()

    return scorer


def als(past, factors, penalty, alpha):
    """implicit's ALS, with a confidence of alpha x (1 + log(1 + plays))."""
    from implicit.cpu.als import AlternatingLeastSquares

    plays = sparse.csr_matrix(past.counts(1 + np.log1p(past.split.past["weight"].to_numpy())))
    plays.indices, plays.indptr = plays.indices.astype(np.int32), plays.indptr.astype(np.int32)
    model = AlternatingLeastSquares(factors, regularization=penalty, alpha=alpha, num_threads=1, random_state=0)
    model.fit(plays, show_progress=False)
    return lambda cases: model.user_factors[cases.users] @ model.item_factors.T
