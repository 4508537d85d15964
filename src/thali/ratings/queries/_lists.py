"""Scoring the whole catalogue for a block of users. `lists.appeals` states the formula."""

from typing import NamedTuple

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.kernel import kernel
from thali.numerics.normal import cdf
from thali.numerics.row_solver import tile
from thali.numerics.rows import Ragged
from thali.numerics.simd import LANES, load, log, maximum, splat, sqrt, store, where
from thali.ratings.record.panels import ItemPanels

DEMOTION = 1e-6  # the factor on an item that a user is likelier to dislike than to like


class UserPanels(NamedTuple):
    """A block of users, padded to whole vectors. A panel is eight users' rows, transposed."""

    ease_panels: Array
    liking_panels: Array  # the first line holds ones, for the items' biases
    shares: Array  # of the EASE term: 1 / the weight of the history
    variances: Array
    gap: float  # from the threshold of disliking up to that of liking
    dislike_weight: float


@kernel
def add_pair_terms(histories: Ragged, pairs: Ragged, out: Array) -> None:
    """Add each history's weighted pair terms to its row of `out`, and mark its own items with -inf."""
    (starts, items, weights), (pair_starts, partners, terms) = histories, pairs
    for user in range(len(starts) - 1):
        scores = out[user]
        for entry in range(starts[user], starts[user + 1]):
            item, weight = items[entry], weights[entry]
            scores[item] = -np.inf
            for pair in range(np.uint64(pair_starts[item]), np.uint64(pair_starts[item + 1])):
                scores[np.uint64(partners[pair])] += weight * terms[pair]


@kernel
def score_catalogue(users: UserPanels, catalogue: ItemPanels, bars: Array, out: Array) -> None:
    """Turn the pair terms in `out` (users x items) into log scores. `bars` is 0, or -inf for an ineligible item."""
    width = out.shape[1]
    margins = np.empty((LANES, LANES), np.float32)
    choices = np.empty((LANES, LANES), np.float32)
    for panel in range(len(catalogue.ease_panels)):
        first = panel * LANES
        for group in range(len(users.ease_panels)):
            left, right, at = users.ease_panels[group], catalogue.ease_panels[panel], 0
            for sums in tile(left, 0, right, 0, len(left)):
                store(choices, at, sums)
                at += LANES
            left, right, at = users.liking_panels[group], catalogue.liking_panels[panel], 0
            for sums in tile(left, 0, right, 0, len(left)):
                store(margins, at, sums)
                at += LANES
            for line in range(LANES):
                user = np.uint64(group * LANES + line)
                pairs = load(out, user * np.uint64(width) + np.uint64(first))
                choice = maximum(load(choices, line * LANES) + pairs, 0) + load(catalogue.popularity, first)
                spread = sqrt(load(catalogue.variances, first) + users.variances[user])
                like_margin = load(margins, line * LANES) / spread
                dislike_margin = like_margin + splat(users.gap) / spread
                bearable = cdf(dislike_margin)
                bearable = bearable * bearable * where(like_margin + dislike_margin < 0, DEMOTION, 1)
                appeal = cdf(like_margin) * (bearable * users.dislike_weight + (1 - users.dislike_weight))
                score = log(maximum(choice * users.shares[user] * appeal, 1e-36)) + load(bars, first)
                store(out, user * np.uint64(width) + np.uint64(first), where(pairs > -np.inf, score, -np.inf))


@kernel
def subtract_products(user_panels: Array, item_panels: Array, users: Array, out: Array) -> None:
    """From each of these `users`' rows of `out`, subtract their products with the items, where those are above 0."""
    products, width = np.empty((LANES, LANES), np.float32), out.shape[1]
    for panel in range(len(item_panels)):
        for group in range(len(user_panels)):
            at = 0
            for sums in tile(user_panels[group], 0, item_panels[panel], 0, item_panels.shape[1]):
                store(products, at, sums)
                at += LANES
            for line in range(min(LANES, len(users) - group * LANES)):
                at = users[group * LANES + line] * width + panel * LANES
                store(out, at, load(out, at) - maximum(load(products, line * LANES), 0))
