"""Votes for items, from the neighbours of a person's items and from like people.

Only items that get a vote are touched, so a question costs the same whatever the size of the catalogue. The hot loops
claim rows in line: a call that is given arrays would count references to them.
"""

from typing import Any, NamedTuple

import numpy as np

from thali.events.evidence._own import ALL, LAST, LONG, RECENT, SHORT
from thali.events.evidence._select import keep_largest
from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.simd import LANES, load, store

VOTES = 2 * LANES
BASKET, LIKE = 12, 14  # places in VOTE_COLUMNS
MOST_SOURCES, _MOST_ORDER_SOURCES, _MOST_BASKET_SOURCES = 300, 60, 30  # of a person's latest items
TAKERS_READ, LIKE_PEOPLE, _EVENTS_READ = 12_000, 80, 120


class Ballot(NamedTuple):
    slots: Array  # uint32: for each item, its row below; 0 if it has none
    items: Array  # uint32; items[0] counts the rows in use, itself included
    votes: Array


@kernel
def enter(entered: Array, ballot: Ballot) -> None:
    """Give each of these items a row, if it has none."""
    slots, items, _ = ballot
    for item in entered:
        if slots[item] == 0:
            slots[item], items[items[0]] = items[0], item
            items[0] += 1


@kernel
def _spread(table: Any, sources: Array, shares: Array, half: int, ballot: Ballot) -> None:
    """Add to one half of each neighbour's votes: the sum over a pair's weights, each times its lanes of `shares`."""
    slots, items, votes = ballot
    starts, partners, weights = table
    count, last = np.uint64(items[0]), np.uint64(weights.shape[1] - 1)
    for at in range(len(sources)):
        first = at * 3 * LANES
        one, two, three = load(shares, first), load(shares, first + LANES), load(shares, first + 2 * LANES)
        for pair in range(np.uint64(starts[sources[at]]), np.uint64(starts[sources[at] + 1])):
            item = np.uint32(partners[pair])
            is_new = np.uint64(slots[item] == 0)
            slot = np.uint64(slots[item]) + is_new * count
            slots[item], items[count] = slot, item
            count += is_new
            place = np.int64(slot) * VOTES + half * LANES
            added = one * weights[pair, 0] + two * weights[pair, 1] + three * weights[pair, last]
            store(votes, place, load(votes, place) + added)
    items[0] = count


@kernel
def ask_neighbours(tables: Any, items: Array, profiles: Array, cart: Array, shares: Array, ballot: Ballot) -> None:
    """Add the votes of the three tables. `shares` is room for MOST_SOURCES x 3 x LANES numbers."""
    for which in range(3):
        table, sources = tables[which], items[:MOST_SOURCES]
        if which == 1:
            sources = cart[:MOST_SOURCES] if len(cart) else items[:_MOST_BASKET_SOURCES]
        elif which == 2:
            sources = items[:_MOST_ORDER_SOURCES]
        for at in range(len(sources)):
            for way in range(3):
                store(shares, (at * 3 + way) * LANES, 0.0)
            if which == 0:
                shares[at, 0, 0], shares[at, 0, 1] = profiles[at, ALL], profiles[at, RECENT]
                shares[at, 1, 2], shares[at, 0, 3] = profiles[at, ALL], profiles[at, SHORT]
            elif which == 1:
                shares[at, 0, 4] = shares[at, 1, 5] = 1 if len(cart) else profiles[at, LONG]
            else:
                for way in range(3):
                    shares[at, way, way], shares[at, way, 3 + way] = profiles[at, LAST], profiles[at, SHORT]
                shares[at, 1, 6] = shares[at, 2, 7] = profiles[at, LONG]
        _spread(table, sources, shares, int(which < 2), ballot)


@kernel
def ask_like_people(crowd: Any, asker: int, own: Array, profiles: Array, room: Any, ballot: Ballot) -> None:
    """Find the people who share most of these items, rare and recent ones above all, and add their votes."""
    history, (starts, takers, places), rarity, ordered, period, now = crowd
    seats, people, anchors, likeness, bins, kept = room
    count, read = np.uint64(1), 0
    for at in range(min(len(own), MOST_SOURCES)):
        item = own[at]
        weight = np.float32(rarity[item] * (np.sqrt(profiles[at, RECENT]) + profiles[at, SHORT] * ordered))
        for entry in range(np.uint64(starts[item]), np.uint64(starts[item + 1])):
            person = np.uint32(takers[entry])
            is_new = np.uint64(seats[person] == 0)
            seat = np.uint64(seats[person]) + is_new * count
            seats[person], people[count], anchors[count], likeness[count] = seat, person, places[entry], 0
            likeness[seat] += weight
            count += is_new
        read += starts[item + 1] - starts[item]
        if read > TAKERS_READ:
            break
    bounds, taken, strengths, times = history.starts, history.item, history.strength, history.time
    likeness[0] = 0
    for seat in range(np.uint64(1), count):
        person = people[seat]
        seats[person] = 0
        likeness[seat] *= (person != asker) / np.sqrt(np.float32(bounds[person + 1] - bounds[person] + 3))

    slots, items, votes = ballot
    n_like, count, rate = (
        keep_largest(likeness, np.int64(count), LIKE_PEOPLE, bins, kept),
        np.uint64(items[0]),
        3 / period,
    )
    for at in range(n_like):
        seat = kept[at]
        begin, end = bounds[people[seat]], bounds[people[seat] + 1]
        anchor, weight = begin + anchors[seat], likeness[seat] * likeness[seat]
        stop = end if period else min(max(anchor + _EVENTS_READ // 2, begin + _EVENTS_READ), end)
        for event in range(np.uint64(max(stop - _EVENTS_READ, begin)), np.uint64(stop)):
            if ordered:
                distance = (now - times[event]) * rate if period else abs(np.int64(event) - anchor - 0.75)
                lately = weight / np.float32((1 + distance) * (1 + distance))
            else:
                lately = weight * weight * (strengths[event] if len(strengths) else np.float32(1))
            item = np.uint32(taken[event])
            is_new = np.uint64(slots[item] == 0)
            slot = np.uint64(slots[item]) + is_new * count
            slots[item], items[count] = slot, item
            count += is_new
            votes[slot, LIKE] += weight
            votes[slot, LIKE + 1] += lately
    items[0] = count
