"""Item-kNN and user-kNN scores, added up over a request's sources.

Only the sources' neighbours are touched, so a request costs the same whatever the size of the catalogue. The inner
loops claim rows themselves: a call that is given arrays would count references to them.
"""

from typing import Any, NamedTuple

import numpy as np

from thali.events.features._history import ALL, LAST, LONG, RECENT, SHORT
from thali.events.features._select import keep_largest
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline
from thali.numerics.simd import LANES, load, store

KNN_COLUMNS = (
    *("next after last", "soon after last", "before last", "next after short", "soon after short", "before short"),
    *("soon after long", "before long", "users all", "users recent", "users residual", "users short"),
    *("basket", "basket residual", "similar users", "similar users lately"),
)
WIDTH = 2 * LANES
PEOPLE, BASKET, LIKE = 8, 12, 14  # places in KNN_COLUMNS
MOST_SOURCES, _MOST_ORDER_SOURCES, _MOST_BASKET_SOURCES = 300, 50, 30  # of a person's latest items
_PAIRS_READ, _SECOND_SOURCES = 12_000, 50
USERS_READ, SIMILAR_USERS, _EVENTS_READ = 8000, 64, 100


class Accumulator(NamedTuple):
    slots: Array  # uint32: for each item, its row below; 0 if it has none
    items: Array  # uint32; items[0] counts the rows in use, itself included
    knn: Array


@inline
def enter(entered: Array, sums: Accumulator) -> None:
    """Give each of these items a row, if it has none."""
    slots, items, _ = sums
    for item in entered:
        if slots[item] == 0:
            slots[item], items[items[0]] = items[0], item
            items[0] += 1


@inline
def _spread(table: Any, sources: Array, shares: Array, half: int, budget: int, sums: Accumulator) -> None:
    """Add to one half of each neighbour's scores: the sum over a pair's weights, each times its lanes of `shares`.

    About `budget` pairs are read in all: the strongest of each source, and more of the first few.
    """
    slots, items, knn = sums
    starts, partners, weights, units = table
    count, last = np.uint64(items[0]), np.uint64(weights.shape[1] - 1)
    for at in range(len(sources)):
        if sources[at] >= len(starts) - 1:  # it came after the fit
            continue
        first, begin = at * 3 * LANES, starts[sources[at]]
        end = min(starts[sources[at] + 1], begin + max(budget // len(sources), budget // 8 // (at + 1)))
        unit = units[sources[at]]
        one, two, three = (
            load(shares, first) * unit,
            load(shares, first + LANES) * unit,
            load(shares, first + 2 * LANES) * unit,
        )
        for pair in range(np.uint64(begin), np.uint64(end)):
            item = np.uint32(partners[pair])
            is_new = np.uint64(slots[item] == 0)
            slot = np.uint64(slots[item]) + is_new * count
            slots[item], items[count] = slot, item
            count += is_new
            place = np.int64(slot) * WIDTH + half * LANES
            added = one * weights[pair, 0] + two * weights[pair, 1] + three * weights[pair, last]
            store(knn, place, load(knn, place) + added)
    items[0] = count


@inline
def ask_neighbours(tables: Any, own: Array, profiles: Array, cart: Array, buffers: Any, sums: Accumulator) -> None:
    """Add the scores of the neighbour tables by users, by order and by basket.

    A log without baskets uses that table's columns for two-hop scores: the neighbours of the best new items by users.
    """
    (shares, strengths, bins, kept), (_, items, knn) = buffers, sums
    for which in range(3):
        table, sources, budget = tables[which], own[:MOST_SOURCES], _PAIRS_READ
        is_second_step = which == 2 and not len(table.indices)
        if which == 1:
            sources, budget = own[:_MOST_ORDER_SOURCES], _PAIRS_READ // 2
        elif is_second_step:
            for slot in range(len(own) + 1, items[0]):
                strengths[slot] = knn[slot, PEOPLE + 1]
            count = keep_largest(strengths, len(own) + 1, np.int64(items[0]), np.int64(_SECOND_SOURCES), bins, kept)
            table, sources, budget = tables[0], kept[:count], _PAIRS_READ // 3
        elif which == 2:
            sources = cart[:MOST_SOURCES] if len(cart) else own[:_MOST_BASKET_SOURCES]
            budget = _PAIRS_READ if len(cart) else _PAIRS_READ // 6
        for at in range(len(sources)):
            for way in range(3):
                store(shares, (at * 3 + way) * LANES, 0.0)
            if which == 0:
                shares[at, 0, 0], shares[at, 0, 1] = profiles[at, ALL], profiles[at, RECENT]
                shares[at, 1, 2], shares[at, 0, 3] = profiles[at, ALL], profiles[at, SHORT]
            elif which == 1:
                for way in range(3):
                    shares[at, way, way], shares[at, way, 3 + way] = profiles[at, LAST], profiles[at, SHORT]
                shares[at, 1, 6] = shares[at, 2, 7] = profiles[at, LONG]
            elif is_second_step:
                shares[at, 0, 4] = shares[at, 1, 5] = strengths[sources[at]]
                sources[at] = items[sources[at]]
            else:
                shares[at, 0, 4] = shares[at, 1, 5] = 1 if len(cart) else profiles[at, LONG]
        _spread(table, sources, shares, int(which != 1), budget, sums)


@inline
def ask_similar_users(crowd: Any, oneself: int, own: Array, profiles: Array, buffers: Any, sums: Accumulator) -> None:
    """Find the people who share most of these items, rare and recent ones above all, and add their items."""
    (bounds, taken, times, strengths), (starts, users, places), rarity, ordered, period, now = crowd
    seats, people, anchors, similarity, bins, kept = buffers
    count, read = np.uint64(1), 0
    for at in range(min(len(own), MOST_SOURCES)):
        item = own[at]
        if item >= len(rarity):
            continue
        weight = np.float32(rarity[item] * (np.sqrt(profiles[at, RECENT]) + profiles[at, SHORT] * ordered))
        for entry in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
            person = np.uint32(users[entry])
            is_new = np.uint64(seats[person] == 0)
            seat = np.uint64(seats[person]) + is_new * count
            seats[person], people[count], similarity[count] = seat, person, 0
            anchors[count] = places[entry] if len(places) else 0
            similarity[seat] += weight
            count += is_new
        read += starts[item + 1] - starts[item]
        if read > USERS_READ:
            break
    for filled in range(np.uint64(1), count):
        person = people[filled]
        seats[person] = 0
        similarity[filled] *= (person != oneself) / np.sqrt(np.float32(bounds[person + 1] - bounds[person] + 3))

    slots, items, knn = sums
    n_like, count, rate = (
        keep_largest(similarity, np.int64(1), np.int64(count), np.int64(SIMILAR_USERS), bins, kept),
        np.uint64(items[0]),
        3 / period,
    )
    for at in range(n_like):
        seat = kept[at]
        begin, end = bounds[people[seat]], bounds[people[seat] + 1]
        anchor, weight = begin + anchors[seat], similarity[seat] * similarity[seat]
        stop = end if period else min(max(anchor + _EVENTS_READ // 2, begin + _EVENTS_READ), end)
        for event in range(np.uint64(max(stop - _EVENTS_READ, begin)), np.uint64(stop)):
            if ordered:
                distance = max(now - times[event], 0) * rate if period else abs(np.int64(event) - anchor - 0.75)
                lately = weight / np.float32((1 + distance) * (1 + distance))
            else:
                lately = weight * weight * (strengths[event] if len(strengths) else np.float32(1))
            item = np.uint32(taken[event])
            is_new = np.uint64(slots[item] == 0)
            slot = np.uint64(slots[item]) + is_new * count
            slots[item], items[count] = slot, item
            count += is_new
            knn[slot, LIKE] += weight
            knn[slot, LIKE + 1] += lately
    items[0] = count
