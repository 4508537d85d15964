"""Growing sets one item at a time: a particle filter over sizes, and the FLID paper's stepwise completion.

With G the given items, Z_k the total weight of the sets of k items that hold G, and S one of them drawn by weight,

    Z_(k+1) / Z_k = E[ sum over j outside S of exp(F(S + j) - F(S)) ] / (k + 1 - |G|)
"""

from collections.abc import Callable, Iterator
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
_MOST_PARTICLES = 1024  # an island


class Generation(NamedTuple):
    log_totals: Array  # each island's estimate of log Z_k
    sets: Array  # the added items, a particle a row, island after island
    marginals: Array  # of the added items


def generations(flic: Flic, given: Array, rng: np.random.Generator) -> Iterator[Generation]:
    """Yield the sets that hold `given`, for each size from its own up to that of the catalogue."""
    n_items = len(flic.utilities)
    sets = np.zeros((_ISLANDS, 0), np.int32)
    log_totals = np.repeat(log_weights(flic, with_given(given, sets[:1])), _ISLANDS)
    yield Generation(log_totals, sets, np.zeros(n_items))
    for added in range(1, n_items - len(given) + 1):
        contexts, size = with_given(given, sets), len(given) + added
        chances, log_sums = _next_items(flic.gains, contexts)
        if flic.pair_damping:
            log_sums += (flic.pair_scale(size) - flic.pair_scale(size - 1)) * pair_sums(flic, contexts)
        log_sums = log_sums.reshape(_ISLANDS, -1)
        island_sums = np.logaddexp.reduce(log_sums, axis=1)
        log_totals = log_totals + island_sums - np.log(log_sums.shape[1] * added)
        weights = np.exp(log_sums - island_sums[:, None])
        marginals = _marginals(sets, chances, (weights * shares(log_totals)[:, None]).reshape(-1))

        count = int(np.clip(min(_SIZE_CELLS // added, _BLOCK_CELLS) // n_items // _ISLANDS, 2, _MOST_PARTICLES))
        # Stratified twice over: which parents have children, and which items those add.
        strata = (np.arange(count) + rng.random((2, _ISLANDS, count))) / count
        parents = np.searchsorted(weights.cumsum(), (np.arange(_ISLANDS)[:, None] + strata[0]).reshape(-1))
        parents = np.minimum(parents, len(sets) - 1)
        sets = np.column_stack([sets[parents], _draw(chances, parents, rng.permuted(strata[1], axis=1).reshape(-1))])
        if added > 1:
            sets = _redrawn(flic, given, sets, 1, rng)
        yield Generation(log_totals, sets, marginals)


def draw_sets(flic: Flic, given: Array, generation: Generation, n: int, rng: np.random.Generator) -> Array:
    """Draw n of a generation's sets, and run Gibbs sweeps so that copies of one particle drift apart."""
    count, added = len(generation.sets) // _ISLANDS, generation.sets.shape[1]
    sets = generation.sets[
        rng.choice(_ISLANDS, n, p=shares(generation.log_totals)) * count + rng.integers(count, size=n)
    ]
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
