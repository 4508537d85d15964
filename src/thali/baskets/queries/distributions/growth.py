"""Growing sets one item at a time: FLID's particle filter, and stepwise completion.

With G the given items, a set of k + 1 items that holds G, drawn by weight, is a set S of k items drawn by

    exp F(S) sum over j outside S of exp(F(S + j) - F(S))

and then one j by the softmax of the gains.
"""

from collections.abc import Callable

import numpy as np

from thali.baskets.queries.distributions._growth import draw_columns
from thali.baskets.queries.distributions.base import open_gains, shares, with_given
from thali.baskets.record.flic import Flic
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import blocks

_BLOCK_CELLS = 2**22
_SIZE_CELLS = 2**24  # a size's gains are this many over the items added: large sets are rare, and dearer
_LEAST_ROW = 256  # what a particle costs in a small catalogue, counted in items
_LEAST_PARTICLES = 16


def draw_sets(flic: Flic, given: Array, added: int, n: int, rng: np.random.Generator) -> Array:
    """Draw n rows of items to add to `given`, in proportion to exp F."""
    sets, n_items = np.zeros((1, 0), np.int32), len(flic.utilities)
    for place in range(added):
        chances, log_sums = _next_items(flic.gains, with_given(given, sets))
        count = max(min(_SIZE_CELLS // (place + 1), _BLOCK_CELLS) // max(n_items, _LEAST_ROW), _LEAST_PARTICLES)
        parents = _stratified(shares(log_sums), count, rng)
        items = draw_columns(chances, parents, rng.random(count))
        sets = _redrawn(flic, given, np.column_stack([sets[parents], items]), 1, rng)
    sets = sets[rng.integers(len(sets), size=n)]
    for part in blocks(n, _BLOCK_CELLS // n_items):  # copies of one particle drift apart
        sets[part] = _redrawn(flic, given, sets[part], max(added, min(3 * added, 12)), rng)
    return sets


def _stratified(chances: Array, count: int, rng: np.random.Generator) -> Array:
    """Draw `count` positions, ascending, one from each equal share of the probability."""
    marks = (np.arange(count) + rng.random(count)) / max(count, 1)
    return np.minimum(np.searchsorted(chances.cumsum(), marks), len(chances) - 1)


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
    return draw_columns(_next_items(gains, contexts)[0], np.arange(len(contexts)), rng.random(len(contexts)))
