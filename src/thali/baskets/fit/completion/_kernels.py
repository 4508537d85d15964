"""The kernels of FLIC's training: AdaGrad on the likelihood of each item of a basket, given the others.

A basket's items and its sampled negatives become the columns of a tile, so that every loop runs along whole vectors.
Hiding an item changes only the dimensions that it tops, where the second largest weight takes over. All of a
basket's leave-one-out contexts therefore cost one pass over the tile.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from thali.numerics.arrays import Array, aligned_zeros
from thali.numerics.kernel import inline, kernel
from thali.numerics.simd import LANES, exp, load, maximum, minimum, prefetch, splat, sqrt, store, total, where
from thali.numerics.streams import bits, new_stream
from thali.numerics.transpose import gather_block, scatter_block

LONGEST_PIECE = 256  # longer baskets are cut up
MOST_TERMS = 256  # of one item
MOST_DRAWS = 512
PAIR_DAMPING = 0.3
SIZE_POWER = 0.5  # an item's loss is divided by its basket's size to this power
UTILITY_STEP, WEIGHT_STEP, TERM_STEP = 0.1, 0.1, 0.6
_FROM_PARTNERS = 0.6  # the share of negatives that are drawn from the partners of the basket's items

# An item's row of the table: these fields, then its weights. A last, spare row takes the writes of padding columns.
UTILITY, UTILITY_SQUARES, WEIGHT_SQUARES, POOL_SHARE, FIELDS = 0, 1, 2, 3, 4
TERM, TERM_SQUARES = 0, 1

_COLUMNS = LONGEST_PIECE + MOST_DRAWS + 2 * LANES
# A partner's rank is drawn as count x uniform^2, which favours the first: this is a rank's chance times sqrt(count).
_RANK_SHARES = np.diff(np.sqrt(np.arange(MOST_TERMS + 1))).astype(np.float32)
_ZERO, _ONE, _BLOCKED = np.float32(0), np.float32(1), np.float32(-1e9)


class FlicParameters(NamedTuple):
    table: Array  # (items + 1) x (FIELDS + dimensions)
    terms: Array  # directed pairs x 2; the two directions of a pair meet when replicas merge


class FlicLayout(NamedTuple):
    """What stays fixed during a fit."""

    signs: Array  # for each column of the table
    pair_starts: Array
    partners: Array  # each item's, strongest first
    pool: Array  # items in random order, the popular ones repeated; negatives are read from it
    least_draws: int  # of negatives, to which each item of a basket adds two


class Scratch(NamedTuple):
    slots: Array  # each item's column, or -1
    members: Array  # each column's item
    hits: Array  # the pairs from an item of the basket to a column
    hit_starts: Array
    holders: Array  # 2 x table width: the columns with each dimension's largest and second largest weight
    tops: Array  # 2 x table width: those weights
    tile: Array  # table width x columns
    slopes: Array  # like the tile
    scores: Array  # hidden items x columns; later the loss's slope by each score
    shared: Array  # for each column: its score given the whole basket; later the sum of its slopes
    chances: Array  # for each column: how often it is expected among the draws
    blocked: Array  # for each column: very negative unless it is a negative

    @classmethod
    def of(cls, table: Array) -> "Scratch":
        n_rows, width = table.shape
        return cls(
            np.full(n_rows, -1, np.int16),
            np.zeros(_COLUMNS, np.int32),
            np.empty(LONGEST_PIECE * MOST_TERMS + 1, np.int64),
            np.zeros(LONGEST_PIECE + 1, np.int64),
            np.zeros((2, width), np.float32),
            np.zeros((2, width), np.float32),
            *(aligned_zeros((height, _COLUMNS)) for height in (width, width, LONGEST_PIECE)),
            *(aligned_zeros((_COLUMNS,)) for _ in range(3)),
        )


@inline
def _draw_negatives(layout: FlicLayout, scratch: Scratch, size: int, draws: int, stream: Array, table: Array) -> int:
    """Add negatives from the pool and from the partners of the basket's items. Return the number of columns."""
    slots, members, pool = scratch.slots, scratch.members, layout.pool
    from_partners = np.int64(draws * _FROM_PARTNERS)
    at = np.int64((bits(stream) >> np.uint64(32)) * np.uint64(len(pool) - MOST_DRAWS) >> np.uint64(32))
    for draw in range(draws):
        item = pool[np.uint64(at + draw)]
        if draw < from_partners:
            word = bits(stream)
            source = np.uint32(members[(word >> np.uint64(32)) * np.uint64(size) >> np.uint64(32)])
            first = layout.pair_starts[source]
            count = layout.pair_starts[source + np.uint32(1)] - first
            uniform = np.int64(word & np.uint64(0xFFFF))
            item = layout.partners[np.uint64(first + (count * uniform * uniform >> 32))] if count else members[0]
        members[np.uint64(size + draw)] = item
    filled = size
    for draw in range(size, size + draws):
        item = members[np.uint64(draw)]
        slot = slots[np.uint32(item)]
        members[np.uint64(filled)] = item
        slots[np.uint32(item)] = filled if slot < 0 else slot
        filled += slot < 0
        prefetch(table, item * table.shape[1])
        prefetch(table, (item + 1) * table.shape[1] - 1)
    return filled


@inline
def _find_hits(terms: Array, layout: FlicLayout, scratch: Scratch, size: int) -> None:
    slots, partners = scratch.slots, layout.partners
    found = np.uint64(0)
    for hidden in range(size):
        item = scratch.members[hidden]
        last = np.uint64(layout.pair_starts[item + 1])
        # Few pairs hit. Marking them in a word first keeps branches and stores out of the long loop.
        for first in range(np.uint64(layout.pair_starts[item]), last, np.uint64(64)):
            end, marks = min(first + np.uint64(64), last), np.uint64(0)
            for pair in range(first, end):
                marks = marks + marks + np.uint64(slots[np.uint32(partners[pair])] >= 0)
            while marks:
                hit = end - np.uint64(1) - np.uint64(trailing_zeros(marks))
                marks &= marks - np.uint64(1)
                prefetch(terms, hit + hit)
                scratch.hits[found] = hit
                found += np.uint64(1)
        scratch.hit_starts[hidden + 1] = found


@inline
def _find_tops(table: Array, scratch: Scratch, size: int) -> None:
    width = table.shape[1]
    for lane in range(0, width, LANES):
        first, second, first_holder, second_holder = splat(-1), splat(0), splat(0), splat(0)
        for column in range(size):
            weight = load(table, scratch.members[column] * width + lane)
            second_holder = where(weight > first, first_holder, where(weight >= second, column, second_holder))
            first_holder = where(weight > first, column, first_holder)
            second = maximum(second, minimum(first, weight))
            first = maximum(first, weight)
        store(scratch.tops, lane, first)
        store(scratch.tops, width + lane, second)
        store(scratch.holders, lane, first_holder)
        store(scratch.holders, width + lane, second_holder)


@inline
def _score(
    terms: Array, layout: FlicLayout, scratch: Scratch, size: int, span: int, draws: int, scale: np.float32
) -> None:
    """Score each column against each leave-one-out context, less the log of its chance of being drawn."""
    tile, scores, shared, chances = scratch.tile, scratch.scores, scratch.shared, scratch.chances
    from_partners = np.int64(draws * _FROM_PARTNERS)
    for lane in range(0, span, LANES):
        store(shared, lane, load(tile, UTILITY * _COLUMNS + lane))
        store(chances, lane, load(tile, POOL_SHARE * _COLUMNS + lane) * (draws - from_partners))
    for hidden in range(size):
        for lane in range(0, span, LANES):
            store(scores, hidden * _COLUMNS + lane, 0)
    for hidden in range(size):
        item = scratch.members[hidden]
        first = layout.pair_starts[item]
        rate = np.float32(from_partners / size) / np.sqrt(np.float32(layout.pair_starts[item + 1] - first))
        for hit in range(np.uint64(scratch.hit_starts[hidden]), np.uint64(scratch.hit_starts[hidden + 1])):
            pair = np.uint64(scratch.hits[hit])
            column = np.uint16(scratch.slots[np.uint32(layout.partners[pair])])
            term = scale * terms[pair, TERM]
            shared[column] += term
            scores[hidden, column] = -term
            chances[column] += rate * _RANK_SHARES[pair - np.uint64(first)]
    for row in range(FIELDS, len(tile)):
        sign, first, second = layout.signs[row], scratch.tops[0, row], scratch.tops[1, row]
        own = np.int64(scratch.holders[0, row]) * _COLUMNS
        for lane in range(0, span, LANES):
            weight = load(tile, row * _COLUMNS + lane)
            overlap = minimum(weight, first)
            store(shared, lane, load(shared, lane) - sign * overlap)
            store(scores, own + lane, load(scores, own + lane) + sign * (overlap - minimum(weight, second)))


@inline
def _softmax(scratch: Scratch, size: int, filled: int, span: int, importance: np.float32) -> float:
    """Turn the scores into the loss's slopes, and return the loss."""
    scores, shared, chances, blocked = scratch.scores, scratch.shared, scratch.chances, scratch.blocked
    for lane in range(0, span, LANES):
        # One over the chance of being drawn at least once; the series keeps small chances exact.
        expected = load(chances, lane)
        store(chances, lane, 1 / where(expected < 0.01, expected * (1 - expected * 0.5), 1 - exp(-expected)))
        store(blocked, lane, _BLOCKED)
    for column in range(size, filled):
        blocked[np.uint64(column)] = 0
    negatives = size - size % LANES
    likelihood = 1.0
    loss = 0.0
    for hidden in range(size):
        row = hidden * _COLUMNS
        own = scores[hidden, hidden] + shared[hidden]
        mass = splat(0)
        for lane in range(negatives, span, LANES):
            lead = load(scores, row + lane) + load(shared, lane) + load(blocked, lane) - own
            odds = (lead > -30) * exp(minimum(lead, 30)) * load(chances, lane)
            store(scores, row + lane, odds)
            mass += odds
        everything = total(mass) + _ONE
        for lane in range(0, negatives, LANES):
            store(scores, row + lane, 0)
        for lane in range(negatives, span, LANES):
            store(scores, row + lane, load(scores, row + lane) * (importance / everything))
        scores[hidden, hidden] = importance * (_ONE / everything - _ONE)
        likelihood *= everything
        if likelihood > 1e250:  # one logarithm serves many items
            loss, likelihood = loss + np.log(likelihood), 1.0
    return importance * (loss + np.log(likelihood))


@inline
def _update(terms: Array, layout: FlicLayout, scratch: Scratch, size: int, span: int, scale: np.float32) -> None:
    """Take an AdaGrad step on the pair terms that were hit, and on the tile."""
    tile, slopes, scores, shared = scratch.tile, scratch.slopes, scratch.scores, scratch.shared
    for lane in range(0, span, LANES):
        slope = splat(0)
        for hidden in range(size):
            slope += load(scores, hidden * _COLUMNS + lane)
        store(shared, lane, slope)

    for hidden in range(size):
        for hit in range(np.uint64(scratch.hit_starts[hidden]), np.uint64(scratch.hit_starts[hidden + 1])):
            pair = np.uint64(scratch.hits[hit])
            column = np.uint16(scratch.slots[np.uint32(layout.partners[pair])])
            slope = scale * (shared[column] - scores[hidden, column])
            terms[pair, TERM_SQUARES] += slope * slope
            terms[pair, TERM] -= np.float32(TERM_STEP) * slope / np.sqrt(terms[pair, TERM_SQUARES])

    # A minimum's slope goes to the column's weight if that is the smaller, else to the context's item.
    for row in range(FIELDS, len(tile)):
        sign, first, second = layout.signs[row], scratch.tops[0, row], scratch.tops[1, row]
        holder, runner_up = np.uint32(scratch.holders[0, row]), np.uint32(scratch.holders[1, row])
        to_first, to_second = splat(0), splat(0)
        for lane in range(0, span, LANES):
            weight = load(tile, row * _COLUMNS + lane)
            without = load(scores, np.int64(holder) * _COLUMNS + lane)
            within = load(shared, lane) - without
            own_within, own_without = where(weight < first, within, 0), where(weight < second, without, 0)
            store(slopes, row * _COLUMNS + lane, (own_within + own_without) * -sign)
            to_first += within - own_within
            to_second += without - own_without
        slopes[row, holder] -= sign * total(to_first)
        slopes[row, runner_up] -= sign * total(to_second) if size > 1 else _ZERO

    for lane in range(0, span, LANES):
        slope = load(shared, lane)
        squares = load(tile, UTILITY_SQUARES * _COLUMNS + lane) + slope * slope
        store(tile, UTILITY_SQUARES * _COLUMNS + lane, squares)
        store(tile, lane, load(tile, UTILITY * _COLUMNS + lane) - UTILITY_STEP * slope / sqrt(squares))
        squares = splat(0)
        for row in range(FIELDS, len(tile)):
            slope = load(slopes, row * _COLUMNS + lane)
            squares += slope * slope
        squares = load(tile, WEIGHT_SQUARES * _COLUMNS + lane) + squares * (1 / (len(tile) - FIELDS))
        store(tile, WEIGHT_SQUARES * _COLUMNS + lane, squares)
        step = WEIGHT_STEP / sqrt(squares)
        for row in range(FIELDS, len(tile)):
            at = row * _COLUMNS + lane
            store(tile, at, maximum(load(tile, at) - step * load(slopes, at), 0))


@kernel
def descend(
    parameters: FlicParameters,
    layout: FlicLayout,
    scratch: Scratch,
    starts: Array,
    items: Array,
    order: Array,
    key: int,
    learns: bool,
) -> float:
    """Return the summed loss of the baskets in `order`, taking a step for each if it `learns`."""
    table, members = parameters.table, scratch.members
    spare, width = len(table) - 1, table.shape[1]
    stream = new_stream(key, 0)
    loss = 0.0
    for turn in range(len(order)):
        prefetch(items, starts[order[min(turn + 1, len(order) - 1)]])
        prefetch(starts, order[min(turn + 2, len(order) - 1)])
        first = starts[order[turn]]
        size = starts[order[turn] + 1] - first
        for column in range(size):
            members[column] = items[first + column]
            scratch.slots[members[column]] = column
            for pair in range(layout.pair_starts[members[column]], layout.pair_starts[members[column] + 1], 16):
                prefetch(layout.partners, pair)
        draws = min(layout.least_draws + 2 * size, MOST_DRAWS)
        filled = _draw_negatives(layout, scratch, size, draws, stream, table)
        span = filled + -filled % LANES
        for column in range(filled, span):
            members[column] = spare
        _find_hits(parameters.terms, layout, scratch, size)
        _find_tops(table, scratch, size)
        for lane in range(0, span, LANES):
            for row in range(0, width, LANES):
                gather_block(table, members, lane, row, scratch.tile)

        scale = np.float32(max(size - 1, 1)) ** np.float32(-PAIR_DAMPING)
        _score(parameters.terms, layout, scratch, size, span, draws, scale)
        loss += _softmax(scratch, size, filled, span, np.float32(size) ** np.float32(-SIZE_POWER))
        if learns:
            _update(parameters.terms, layout, scratch, size, span, scale)
            for lane in range(0, span, LANES):
                for row in range(0, width, LANES):
                    scatter_block(table, members, lane, row, scratch.tile)
        for column in range(filled):
            scratch.slots[members[column]] = -1
    return loss
