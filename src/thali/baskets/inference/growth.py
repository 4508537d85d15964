"""Growing sets one item at a time: a particle filter over sizes, and the FLID paper's stepwise completion.

With G the given items, Z_k the total weight of the sets of k items that hold G, and S one of them drawn by weight,

    Z_(k+1) / Z_k = E[ sum over j outside S of exp(F(S + j) - F(S)) ] / (k + 1 - |G|)
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from thali.baskets.flic import Flic
from thali.baskets.inference.law import open_gains, shares, with_given
from thali.baskets.inference.weights import log_weights, pair_sums
from thali.numerics.arrays import Array, Rows
from thali.numerics.kernel import kernel
from thali.numerics.threads import blocks

_ISLANDS = 8  # filters that never exchange particles, so that their spread measures the error
_BLOCK_CELLS = 2**22
_SIZE_CELLS = 2**24  # a size's gains are this many over the items added: large sets are rare, and dearer
_LEAST_ROW = 256  # what a particle costs in a small catalogue, counted in items
_LOOK_AHEAD = 3  # sizes; past them, pair terms are damped and Gibbs moves do more good
_STRONG_PAIR = 1.5


class Generation(NamedTuple):
    log_totals: Array  # each island's estimate of log Z_k
    sets: Array  # the added items, a particle a row, island after island
    log_masses: Array  # the part of its island's total that each particle stands for
    marginals: Array  # of the added items


def generations(flic: Flic, given: Array, rng: np.random.Generator) -> Iterator[Generation]:
    """Yield the sets that hold `given`, for each size from its own up to that of the catalogue."""
    n_items = len(flic.utilities)
    sets = np.zeros((_ISLANDS, 0), np.int32)
    log_masses = log_weights(flic, with_given(given, sets))
    yield Generation(log_masses, sets, log_masses, np.zeros(n_items))
    for added in range(1, n_items - len(given) + 1):
        contexts, size = with_given(given, sets), len(given) + added
        chances, log_sums = _next_items(flic.gains, contexts)
        families = log_masses + log_sums - np.log(added)  # the mass of all of a particle's children
        if flic.pair_damping:
            families += (flic.pair_scale(size) - flic.pair_scale(size - 1)) * pair_sums(flic, contexts)
        marginals = _marginals(sets, chances, shares(families))

        count = min(_SIZE_CELLS // added, _BLOCK_CELLS) // max(n_items, _LEAST_ROW) // _ISLANDS
        if added <= _LOOK_AHEAD:
            # Children are drawn by their mass times their promise, which is then taken out of their mass again.
            promise = _promise(flic, contexts, chances, log_sums)
            sums = np.einsum("ij,ij->i", chances, promise)
            parents, items, log_masses = _children(
                families + np.log(sums), chances * promise / sums[:, None], count, rng
            )
            log_masses -= np.log(promise[parents, items])
            sets = np.column_stack([sets[parents], items])
        else:
            parents, items, log_masses = _children(families, chances, count, rng)
            sets = _redrawn(flic, given, np.column_stack([sets[parents], items]), 1, rng)
        yield Generation(np.logaddexp.reduce(families.reshape(_ISLANDS, -1), axis=1), sets, log_masses, marginals)


def _children(families: Array, chances: Array, count: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Draw `count` (parent, item) pairs for each island, both stratified, and share its mass out among them."""
    count, families = max(count, 2), families.reshape(_ISLANDS, -1)
    totals = np.logaddexp.reduce(families, axis=1, keepdims=True)
    strata = (np.arange(count) + rng.random((2, _ISLANDS, count))) / count
    marks = (np.arange(_ISLANDS)[:, None] + strata[0]).reshape(-1)
    parents = np.minimum(np.searchsorted(np.exp(families - totals).cumsum(), marks), families.size - 1)
    items = _draw(chances, parents, rng.permuted(strata[1], axis=1).reshape(-1))
    return parents, items, np.repeat(totals - np.log(count), count)


def _promise(flic: Flic, contexts: Rows, chances: Array, log_sums: Array) -> Array:
    """Guess, up to one factor, the sum of exp(gain) that each context will have once it holds each item.

    Two rare items that go together can weigh more than all common pairs, and a filter that did not look ahead would
    never draw the first of them. So a child keeps its parent's sum, and adds the pull of its missing partners.
    """
    assert flic.pairs.values is not None
    strong = flic.pairs.where(flic.pairs.values > _STRONG_PAIR)
    unit = log_sums.min()
    promise = 1 + np.expm1(np.minimum(log_sums - unit, 30), dtype=np.float32)[:, None] * (1 - chances)
    if strong.values is not None and len(strong.values):
        terms = flic.pair_scale(contexts.starts[1] + 2) * strong.values
        pulls = np.exp(np.minimum(flic.utilities[strong.owners()] + terms - unit, 30)).astype(np.float32)
        everyone = np.bincount(strong.indices, pulls, chances.shape[1]).astype(np.float32)
        # As gains: all partners' pulls, less those of the partners that the context holds.
        missing = Flic(everyone, flic.weights[:, :0].copy(), flic.signs[:0], replace(strong, values=-pulls))
        promise += np.maximum(missing.gains(contexts), 0)
    return promise


def draw_sets(flic: Flic, given: Array, generation: Generation, n: int, rng: np.random.Generator) -> Array:
    """Draw n of a generation's sets, and make Gibbs moves so that copies of one particle drift apart."""
    sets = generation.sets[rng.choice(len(generation.sets), n, p=shares(generation.log_masses))]
    added = sets.shape[1]
    for part in blocks(n, _BLOCK_CELLS // len(flic.utilities)):
        sets[part] = _redrawn(flic, given, sets[part], max(added, min(3 * added, 12)), rng)
    return sets


def complete_stepwise(
    gains: Callable[[Rows], Array], n_items: int, given: Array, shape: tuple[int, int], rng: np.random.Generator
) -> Array:
    """Fill a matrix of (completions, added items), drawing each item by the softmax of its gain so far."""
    sets = np.empty(shape, np.int32)
    for part in blocks(shape[0], _BLOCK_CELLS // n_items):
        for place in range(shape[1]):
            sets[part, place] = _draw_next(gains, with_given(given, sets[part, :place]), rng)
    return sets


def _redrawn(flic: Flic, given: Array, sets: Array, moves: int, rng: np.random.Generator) -> Array:
    """Make Gibbs moves that keep the size: take an item out, and draw the one to put in."""
    sets = rng.permuted(sets, axis=1)
    for move in range(moves):
        place = move % sets.shape[1]
        sets[:, place] = _draw_next(flic.gains, with_given(given, np.delete(sets, place, axis=1)), rng)
    return sets


def _marginals(parents: Array, chances: Array, weights: Array) -> Array:
    """Estimate the marginals of the parents' children, in two ways that suit rare and common items."""
    # Any item of a child is as likely as another to be the one that was added last.
    as_last = weights.astype(np.float32) @ chances
    by_chance = as_last * (parents.shape[1] + 1)
    by_count = as_last + np.bincount(parents.reshape(-1), np.repeat(weights, parents.shape[1]), chances.shape[1])
    return np.minimum(by_chance + by_count * (by_count - by_chance), 1)


def _next_items(gains: Callable[[Rows], Array], contexts: Rows) -> tuple[Array, Array]:
    """Return the softmax of each context's gains, and the log of its denominator."""
    chances = open_gains(gains, contexts)
    tops = chances.max(axis=1, keepdims=True)
    chances -= tops
    np.exp(chances, out=chances)
    sums = chances.sum(axis=1, keepdims=True)
    chances /= sums
    return chances, (tops + np.log(sums, dtype=np.float64))[:, 0]


def _draw_next(gains: Callable[[Rows], Array], contexts: Rows, rng: np.random.Generator) -> Array:
    return _draw(_next_items(gains, contexts)[0], np.arange(len(contexts)), rng.random(len(contexts)))


@kernel
def _draw(chances: Array, rows: Array, uniforms: Array) -> Array:
    """Draw a column from each of the named rows. Rounding never leads to one whose chance is zero."""
    columns = np.zeros(len(rows), np.int32)
    for draw in range(len(rows)):
        left, row = uniforms[draw], chances[rows[draw]]
        for column in range(len(row)):
            if row[column] > 0:
                columns[draw] = column
                left -= row[column]
                if left <= 0:
                    break
    return columns
