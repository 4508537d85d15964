"""Candidates by their kNN scores, their popularity and the person's habits, and every candidate's kNN scores."""

from typing import Any, NamedTuple

import numpy as np

from thali.events.features._history import EVENTS, N_STEPS, NEARNESS, STEPS, Own
from thali.events.features._knn import BASKET, WIDTH, Accumulator, ask_neighbours, ask_similar_users, enter
from thali.events.features._select import keep_largest
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, maximum, splat, store, total

_WEIGHTS = np.array([0.5, 0.5, 0.2, 0.3, 0.5, 0.2, 0.7, 0.3, 0.7, 0.7, 0.3, 0.3, 0.3, 0.1, 0.7, 0.7], np.float32)
_CART_WEIGHT = 10


class Asked(NamedTuple):
    people: Array
    cart_starts: Array
    carts: Array
    depth: int  # how many items to find that are new to the person
    own_depth: int  # and how many of their own
    allowed: Array  # a mask over the items; empty if all are
    barred_starts: Array
    barred: Array
    given_starts: Array
    given: Array
    given_scores: Array


class Found(NamedTuple):
    """Each request's given items, then the others that were found."""

    starts: Array
    items: Array
    scores: Array
    values: Array  # rows x 2 WIDTH: the scores over their peaks, and the peaks, which are the most for a new item


@inline
def _score(sums: Accumulator, n_own: int, has_cart: bool, popularity: Array, peaks: Array, scores: Array) -> None:
    """Set the peaks, and each row's retrieval score. Rows 1 to `n_own` are the person's items."""
    _, items, knn = sums
    count, low, high = np.int64(items[0]), splat(1e-20), splat(1e-20)
    for slot in range(n_own + 1, count):
        low, high = maximum(low, load(knn, slot * WIDTH)), maximum(high, load(knn, slot * WIDTH + LANES))
    store(peaks, 0, low)
    store(peaks, LANES, high)
    for lane in range(WIDTH):
        peaks[lane] *= peaks[lane] > 1e-19
        weight = _WEIGHTS[lane] * (_CART_WEIGHT if has_cart and BASKET <= lane < BASKET + 2 else 1)
        knn[0, lane] = weight / peaks[lane] if peaks[lane] else 0
    low, high, last = load(knn, 0), load(knn, LANES), np.uint32(len(popularity) - 1)
    for slot in range(1, count):
        support = total(load(knn, slot * WIDTH) * low + load(knn, slot * WIDTH + LANES) * high)
        root = np.sqrt(popularity[min(items[np.uint64(slot)], last)])
        support = min(max(support, np.float32(0)), np.float32(30))
        scores[np.uint64(slot)] = (support + np.float32(0.5) * root) * np.sqrt(root)


@kernel
def find_by_knn(tables: Any, crowd: Any, popularity: Array, own: Own, asked: Asked, buffers: Any, found: Found) -> None:
    """Fill `found`. The given items have no say in which others are found."""
    sums, crowd_buffers, shares, scores, places, peaks = buffers
    (slots, items, knn), (bins, kept), allowed, columns = sums, crowd_buffers[-2:], asked.allowed, own.columns
    row = 0
    for request in range(len(asked.people)):
        base, end = own.starts[request], own.starts[request + 1]
        mine, profiles, n_own = own.items[base:end], own.profiles[base:end], end - base
        cart = asked.carts[asked.cart_starts[request] : asked.cart_starts[request + 1]]
        items[0] = 1
        enter(mine, sums)
        ask_neighbours(tables, mine, profiles, cart, (shares, scores, bins, kept), sums)
        ask_similar_users(crowd, asked.people[request], mine, profiles, crowd_buffers, sums)
        count = np.int64(items[0])
        _score(sums, n_own, len(cart) > 0, popularity, peaks, scores)

        for at in range(base, end):
            habit = columns[at, STEPS + 2] + columns[at, STEPS + 5] + columns[at, NEARNESS] / 4 + 1e-3
            habit += columns[at, EVENTS] / (own.person[request, N_STEPS] + 1)
            scores[at - base + 1] = habit * (1 + scores[at - base + 1])
        for slot in range(1, count * (len(allowed) > 0)):
            scores[slot] *= allowed[items[slot]]
        for at in range(asked.barred_starts[request], asked.barred_starts[request + 1]):
            scores[slots[asked.barred[at]]] = 0
        n_kept = keep_largest(scores, np.int64(1), n_own + 1, asked.own_depth, bins, kept)
        n_kept += keep_largest(scores, n_own + 1, count, asked.depth, bins, kept[n_kept:])

        first = row
        for at in range(asked.given_starts[request], asked.given_starts[request + 1]):
            found.items[row], found.scores[row] = asked.given[at], asked.given_scores[at]
            places[slots[asked.given[at]]] = row + 1
            row += 1
        for at in range(n_kept):
            slot = kept[at]
            if places[slot]:
                found.scores[places[slot] - 1] = max(found.scores[places[slot] - 1], scores[slot])
            else:
                found.items[row], found.scores[row] = items[slot], scores[slot]
                row += 1
        found.starts[request + 1] = row

        low, high = load(peaks, 0), load(peaks, LANES)
        over_low, over_high = (low > 0) / maximum(low, 1e-20), (high > 0) / maximum(high, 1e-20)
        store(knn, 0, 0.0)  # the row of an item that is nobody's neighbour
        store(knn, LANES, 0.0)
        for at in range(first, row):
            place = np.int64(slots[found.items[at]])
            places[place] = 0
            store(found.values, at * 2 * WIDTH, load(knn, place * WIDTH) * over_low)
            store(found.values, at * 2 * WIDTH + LANES, load(knn, place * WIDTH + LANES) * over_high)
            store(found.values, at * 2 * WIDTH + 2 * LANES, low)
            store(found.values, at * 2 * WIDTH + 3 * LANES, high)
        for place in range(1, count):  # type: ignore[assignment]
            slots[items[np.uint64(place)]] = 0
            store(knn, place * WIDTH, 0.0)
            store(knn, place * WIDTH + LANES, 0.0)


@kernel
def list_users(starts: Array, taken: Array, people: Array, out: Any, ends: Array, seen: Array) -> None:
    """Fill each item's row with the first of `people` who had it, and the place of their last such event.

    `ends` begins at each row's start, and `seen` at -1.
    """
    for person in people:
        for event in range(starts[person + 1] - 1, starts[person] - 1, -1):
            item = taken[event]
            if seen[item] != person and ends[item] < out.starts[item + 1]:
                seen[item], out.indices[ends[item]], out.values[ends[item]] = person, person, event - starts[person]
                ends[item] += 1
