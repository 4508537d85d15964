"""Which traits matter: those that items which behave alike share more often than chance explains."""

from dataclasses import replace
from itertools import compress
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np

from thali.learning.likeness.traits import Amounts, Tokens, Trait, unit_rows
from thali.numerics.arrays import Array
from thali.numerics.keys import pack
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.top import top_n

_POOL = 6000  # the best sellers, whose behaviour is best known
_SUBJECTS = 1000
_NEIGHBOURS = 5
_CHANCE_PAIRS = 12  # for each pair of neighbours
_SIGNIFICANT = 4.0  # standard errors
_TELLING = 0.15  # a trait that says what an item is has at least this excess of matches among neighbours
_PRIOR_WEIGHT = 3.0  # of categories and words, where the data is too thin to weigh them
_PRECISION = 0.3  # of the prior on each weight
_PRIOR_HOLDERS, _LEAST_COSINE = 2, 0.005  # a word with few holders is taken to be as telling as most
_MOST_COLUMNS = 24  # that are compared with each other as the kind
_NESTED = 0.8  # a column is coarser than another if this share of the other's matches are matches of its own


Support: TypeAlias = Literal["proven", "believed", "refuted"]  # how the traits stand with the data


class PairSample(NamedTuple):
    """Pairs of items that behave alike, followed by more pairs of the same items, matched at random."""

    first: Array
    second: Array
    n_alike: int

    @classmethod
    def of(cls, behaviour: Any, pool: Array) -> Self:
        """`behaviour` has a row for each item of the pool."""
        subjects = np.arange(0, len(pool), max(-(-len(pool) // _SUBJECTS), 1))
        cosines = behaviour[subjects] @ behaviour.T
        cosines = cosines if isinstance(cosines, np.ndarray) else cosines.toarray()
        cosines[np.arange(len(subjects)), subjects] = 0
        nearest = top_n(cosines, _NEIGHBOURS)
        nearest = nearest.where(nearest.data > cosines.max(axis=1, initial=0)[nearest.owners()] / 2)
        first, second = pool[subjects[nearest.owners()]], pool[nearest.indices]
        shuffled = generator(0).permuted(np.tile(second, (_CHANCE_PAIRS, 1)), axis=1)
        first, second, n_alike = np.tile(first, _CHANCE_PAIRS + 1), np.append(second, shuffled), len(first)
        return cls(first[first != second], second[first != second], n_alike)

    def matches(self, traits: list[Trait]) -> Array:
        found = np.array([trait.matches(self.first, self.second) for trait in traits], np.float64)
        return found.reshape(len(traits), len(self.first))


class Weighing(NamedTuple):
    traits: list[Trait]
    weights: Array  # the log odds that a full match in each trait adds to two items' behaving alike
    kinds: list[Tokens]  # the column that says what kind of thing an item is, then any wider ones
    support: Support = "proven"


def weigh(traits: list[Trait], behaviour: Any, counts: Array) -> Weighing:
    pool = np.argsort(-counts, kind="stable")[: min(_POOL, np.count_nonzero(counts))]
    behaviour = behaviour[pool]
    pairs = PairSample.of(behaviour, pool)
    excess, error = _excess(pairs.matches(traits), pairs)
    if not (is_proven := excess > _SIGNIFICANT * error).any():
        return _unproven(traits, excess + 3 * error > _TELLING)
    proven = [
        _with_telling_words(each, behaviour, pool) if isinstance(each, Tokens) and not each.is_category else each
        for each in compress(traits, is_proven)
    ]
    matches = pairs.matches(proven)
    columns = {at: each for at, each in enumerate(proven) if isinstance(each, Tokens) and each.is_category}
    columns = {at: columns[at] for at in sorted(columns, key=(-excess[is_proven]).item)[:_MOST_COLUMNS]}
    return Weighing(
        proven, _regression(matches, pairs.n_alike), _kinds([*columns.values()], matches[[*columns]], pairs)
    )


def _unproven(traits: list[Trait], is_possible: Array) -> Weighing:
    """Believe the traits that the data does not refute or, if it refutes all, keep the texts as a last resort."""
    # A flag, such as in_stock, says nothing of what an item is unless the data proves it.
    plausible = np.array([isinstance(each, Amounts) or each.is_text or each.n_tokens > 2 for each in traits], bool)
    believed = list(compress(traits, plausible & is_possible))
    is_refuted = not any(isinstance(each, Tokens) for each in believed)
    if is_refuted:
        believed = [each for each in traits if isinstance(each, Tokens) and each.is_text]
    weights = np.array([1 if isinstance(each, Amounts) else _PRIOR_WEIGHT for each in believed])
    return Weighing(believed, weights, [], "refuted" if is_refuted else "believed")


def _with_telling_words(words: Tokens, behaviour: Any, pool: Array) -> Tokens:
    """Weigh each word also by the mean cosine between its holders, so that "lunch bag" counts for more than "red"."""
    held = words.rows.take(pool)
    used, columns = np.unique(held.indices, return_inverse=True)
    holders, others = Rows(held.starts, columns).matrix(len(used)).T, np.bincount(columns) - 1
    sums, squares, total = holders @ behaviour, (behaviour * behaviour).sum(axis=1), behaviour.sum(axis=0)
    cosines = ((sums * sums).sum(axis=1) - holders @ squares) / np.maximum(others * (others + 1), 1)
    cosines -= (total @ total - squares.sum()) / (len(pool) * (len(pool) - 1))
    typical = max(float(np.median(cosines[others > 0])), _LEAST_COSINE)
    factors = np.full(words.n_tokens, typical)
    factors[used] = np.maximum((others * cosines + _PRIOR_HOLDERS * typical) / (others + _PRIOR_HOLDERS), _LEAST_COSINE)
    return replace(words, rows=unit_rows(words.rows, words.rows.data**2 * factors[words.rows.indices]))


def _excess(matches: Array, pairs: PairSample) -> tuple[Array, Array]:
    """Return how much more each trait matches among neighbours than by chance, and the standard error of that."""
    alike, chance = np.split(matches, [pairs.n_alike], axis=1)
    if not chance.size:
        return np.zeros(len(matches)), np.ones(len(matches))
    # A subject's pairs are not independent, and a pair may be drawn from both ends.
    n_subjects = len(np.unique(pairs.first))
    spread = np.maximum(chance.var(axis=1), 1 / pairs.n_alike)
    return alike.mean(axis=1) - chance.mean(axis=1), np.sqrt(spread / min(n_subjects, pairs.n_alike / 2))


def _regression(matches: Array, n_alike: int) -> Array:
    """Fit a logistic regression that tells neighbours from chance pairs, with no weight below zero."""
    from scipy.optimize import minimize
    from scipy.special import expit

    signs = np.where(np.arange(matches.shape[1]) < n_alike, 1.0, -1.0)

    def loss(parameters: Array) -> tuple[float, Array]:
        weights, margins = parameters[1:], signs * (parameters[0] + parameters[1:] @ matches)
        slopes = -signs * expit(-margins)
        value = np.logaddexp(0, -margins).sum() + _PRECISION * weights @ weights / 2
        return value / n_alike, np.append(slopes.sum(), matches @ slopes + _PRECISION * weights) / n_alike

    bounds = [(None, None)] + [(0, None)] * len(matches)
    start = np.append(-3.0, np.ones(len(matches)))
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-5}).x[1:]


def _kinds(columns: list[Tokens], matches: Array, pairs: PairSample) -> list[Tokens]:
    """Choose the category whose members behave alike even when they have nothing else in common.

    Two products of one type do, whoever makes them. Two of one maker or one aisle mostly do when they share a type too.
    It comes first, then the telling categories that it is a part of.
    """
    alike, chance = np.split(matches > 0, [pairs.n_alike], axis=1)
    shares, by_chance = alike.mean(axis=1), (chance.sum(axis=1) + 1) / (chance.shape[1] + 1)
    information = shares * np.log(np.maximum(shares / by_chance, 1))
    is_strong = (information > information.max(initial=0) / 2) & (shares - by_chance > _TELLING / 2)
    sampled = np.unique(pairs.second)
    firsts = [column.rows.take(sampled).head(1) for column in columns]
    is_within = np.array([[_nesting(fine, coarse) > _NESTED for coarse in firsts] for fine in firsts], bool)
    is_within = is_within.reshape(len(columns), len(columns)) | np.eye(len(columns), dtype=bool)
    is_candidate = (is_within & is_strong).any(axis=1)

    def own_lift(column: int) -> float:
        crossing = is_candidate & ~is_within[column]
        found, expected = (each[column] & ~each[crossing].any(axis=0) for each in (alike, chance))
        return float(found.sum() / (expected.sum() + _CHANCE_PAIRS))

    if not is_candidate.any():
        return []
    best = max(np.flatnonzero(is_candidate).tolist(), key=own_lift)
    return [columns[at] for at in dict.fromkeys([best, *np.flatnonzero(is_within[best] & is_strong).tolist()])]


def _nesting(fine: Rows, coarse: Rows) -> float:
    """Return the share of the pairs of items in one fine category that are in one coarse category too."""
    both = np.flatnonzero(fine.sizes * coarse.sizes)
    small, large = fine.take(both).indices, coarse.take(both).indices
    within, in_all = (np.unique(keys, return_counts=True)[1] for keys in (pack(small, large), small))
    return float(within @ (within - 1)) / max(float(in_all @ (in_all - 1)), 1)
