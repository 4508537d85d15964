"""Each question's shortlist: the items with the best claims, by votes, popularity and the person's habits."""

from typing import Any, NamedTuple

import numpy as np

from thali.events.queries.evidence._own import COUNT, EVENTS, N_STEPS, NEARNESS, STEPS, Own
from thali.events.queries.evidence._select import keep_largest
from thali.events.queries.evidence._votes import BASKET, VOTES, Ballot, ask_like_people, ask_neighbours, enter
from thali.numerics.arrays import Array
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, load, maximum, splat, store, total

MIX, NEVER, ONLY = range(3)
POPULAR_SHARE = 8  # the most popular items are added to a shortlist, one for this many places
_WEIGHTS = np.array([0.5, 0.5, 0.2, 0.3, 0.5, 0.2, 0.7, 0.3, 0.7, 0.7, 0.3, 0.3, 0.3, 0.1, 0.7, 0.7], np.float32)
_CART_WEIGHT = 10


class Wanted(NamedTuple):
    """Which items each question is to be scored on: a shortlist, and the `given` ones."""

    depth: int  # of the shortlist of items that are new to the person
    own_depth: int  # of the shortlist of their own items
    repeats: int
    allowed: Array  # a mask over the items; empty if all are
    most_popular: Array  # the allowed items, by falling popularity
    barred_starts: Array
    barred: Array
    given_starts: Array
    given: Array


class Found(NamedTuple):
    starts: Array
    items: Array
    claims: Array  # to a place on the shortlist; 0 for a given item that got none
    entries: Array  # in `Own`, or -1
    votes: Array  # rows x VOTES, each over its question's peak
    peaks: Array  # questions x VOTES: the most votes for an item that is new to the person


@inline
def _claim_places(ballot: Ballot, n_own: int, has_cart: bool, popularity: Array, peaks: Array, claims: Array) -> None:
    """Set the peaks, and each row's claim from its votes and popularity. Rows 1 to `n_own` are the person's items."""
    _, items, votes = ballot
    count, low, high = np.int64(items[0]), splat(1e-20), splat(1e-20)
    for slot in range(n_own + 1, count):
        low, high = maximum(low, load(votes, slot * VOTES)), maximum(high, load(votes, slot * VOTES + LANES))
    store(peaks, 0, low)
    store(peaks, LANES, high)
    for lane in range(VOTES):
        peaks[lane] *= peaks[lane] > 1e-19
        weight = _WEIGHTS[lane] * (_CART_WEIGHT if has_cart and BASKET <= lane < BASKET + 2 else 1)
        votes[0, lane] = weight / peaks[lane] if peaks[lane] else 0
    low, high = load(votes, 0), load(votes, LANES)
    for slot in range(1, count):
        support = total(load(votes, slot * VOTES) * low + load(votes, slot * VOTES + LANES) * high)
        root = np.sqrt(popularity[items[np.uint64(slot)]])
        support = min(max(support, np.float32(0)), np.float32(30))
        claims[np.uint64(slot)] = (support + np.float32(0.5) * root) * np.sqrt(root)


@kernel
def shortlist(tables: Any, crowd: Any, popularity: Array, people: Array, own: Own, carts: Any, wanted: Wanted,
              room: Any, found: Found) -> None:  # fmt: skip
    """Fill `found` with each question's shortlist and given items, and their votes."""
    ballot, crowd_room, shares, claims, listed = room
    (slots, items, votes), (bins, kept), allowed, columns = ballot, crowd_room[-2:], wanted.allowed, own.columns
    row = 0
    for question in range(len(people)):
        base, end = own.starts[question], own.starts[question + 1]
        mine, profiles, n_own = own.items[base:end], own.profiles[base:end], end - base
        cart = carts[1][carts[0][question] : carts[0][question + 1]]
        barred = wanted.barred[wanted.barred_starts[question] : wanted.barred_starts[question + 1]]
        given = wanted.given[wanted.given_starts[question] : wanted.given_starts[question + 1]]
        popular = wanted.most_popular[: wanted.depth + n_own + len(barred)]
        items[0] = 1
        enter(mine, ballot)
        ask_neighbours(tables, mine, profiles, cart, (shares, claims, bins, kept), ballot)
        ask_like_people(crowd, people[question], mine, profiles, crowd_room, ballot)
        for group in (barred, given, popular):  # only now, or their rows would change how ties among votes are broken
            enter(group, ballot)
        count, peaks = np.int64(items[0]), found.peaks[question]
        _claim_places(ballot, n_own, len(cart) > 0, popularity, peaks, claims)

        for at in range(base, end):
            habit = columns[at, STEPS + 2] + columns[at, STEPS + 5] + columns[at, NEARNESS] / 4
            habit += columns[at, EVENTS] / (own.person[question, N_STEPS] + 1)
            is_allowed = wanted.repeats == MIX or (wanted.repeats == ONLY) == (columns[at, COUNT] > 0)
            claims[at - base + 1] = is_allowed * habit * (1 + claims[at - base + 1])
        for slot in range(1, count * (len(allowed) > 0)):
            claims[slot] *= allowed[items[slot]]
        for item in barred:
            claims[slots[item]] = 0

        n_kept = keep_largest(claims, np.int64(1), n_own + 1, wanted.own_depth, bins, kept)
        n_new = keep_largest(claims, n_own + 1, count, wanted.depth, bins, kept[n_kept:])
        for at in range(n_kept + n_new):
            listed[kept[at]] = True
        n_kept += n_new
        for is_given, group in enumerate((popular[: wanted.depth // POPULAR_SHARE], given)):
            for item in group:
                slot = np.int64(slots[item])  # type: ignore[assignment]
                if not listed[slot] and (is_given or (claims[slot] > 0 and slot > n_own)):
                    listed[slot], kept[n_kept] = True, slot
                    claims[slot] *= 1 - is_given
                    n_kept += 1

        low, high = (
            (load(peaks, 0) > 0) / maximum(load(peaks, 0), 1e-20),
            (load(peaks, LANES) > 0) / maximum(load(peaks, LANES), 1e-20),
        )
        for at in range(n_kept):
            slot = np.int64(kept[at])  # type: ignore[assignment]
            listed[slot], found.items[row], found.claims[row] = False, items[slot], claims[slot]
            found.entries[row] = base + slot - 1 if slot <= n_own else -1
            store(found.votes, row * VOTES, load(votes, slot * VOTES) * low)
            store(found.votes, row * VOTES + LANES, load(votes, slot * VOTES + LANES) * high)
            row += 1
        found.starts[question + 1] = row
        for slot in range(1, count):
            slots[items[np.uint64(slot)]] = 0
            store(votes, slot * VOTES, 0.0)
            store(votes, slot * VOTES + LANES, 0.0)
