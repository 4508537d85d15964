"""Which items are alike: by who takes them, with what and when, and by their content while few have."""

from typing import NamedTuple

import numpy as np

from thali.data.features import Features
from thali.data.items import SideTable
from thali.events.features.embeddings import Embeddings
from thali.events.features.habits import Habits
from thali.events.features.popularity import Popularity
from thali.events.log.history import UNSEEN
from thali.events.queries.derived import derived
from thali.events.record import EventRecord
from thali.features.content import HALF_SURE, Content
from thali.features.fields import unit
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.streams import generator
from thali.selection.variety import Variety

_NOISE_WIDTH = 64
_CONTENT_USERS = 4  # content says as much about an item's direction as this many users


class Directions(NamedTuple):
    vectors: Array  # of length 1, or 0 where nothing is known
    certainty: Array  # from 0 to 1


def directions_of(record: EventRecord) -> Directions:
    return derived(record, "directions", (record.engine.family(Content),), lambda: _directions(record))


def variety_of(record: EventRecord, table: SideTable | None) -> Variety:
    vectors = directions_of(record).vectors
    inputs = record.engine.family(Content), table
    return derived(record, "variety", inputs, lambda: Variety.of(vectors, Features.of(table), record.inventory.items))


def similarities(record: EventRecord, item: int) -> Array:
    """Return every item's cosine with this one, times its certainty. For item -1, return their popularity."""
    if item < 0:
        scores = record.family(Popularity).scores(np.arange(record.log.n_items))
        return scores / max(scores.max(initial=0), 1e-20)
    vectors, certainty = directions_of(record)
    scores = np.einsum("ij,j->i", vectors, vectors[item]) * certainty
    scores[item] = -np.inf
    return scores


def unit_vectors(record: EventRecord, items: Array) -> Array:
    """What is not known of an item points in a random direction, which shrinks its cosines with all others."""
    vectors, certainty = (part[items] for part in directions_of(record))
    sure = certainty[:, None] * vectors.any(axis=1, keepdims=True)
    noise = generator(0).choice(np.array([-1, 1], np.float32), (len(sure), _NOISE_WIDTH))
    return np.hstack([sure * vectors, noise * np.sqrt((1 - sure**2) / _NOISE_WIDTH)])


def _directions(record: EventRecord) -> Directions:
    fitted, log, content = record.family(Embeddings).directions, record.log, record.engine.family(Content)
    vectors, users = (
        np.pad(fitted, ((0, log.n_items - len(fitted)), (0, 0))),
        record.family(Popularity).users(np.arange(log.n_items)),
    )
    is_fitted = np.pad(record.family(Habits).users > 0, (0, log.n_items - len(fitted)))
    centre = fitted.sum(axis=0) / max(is_fitted.sum(), 1)
    if (is_later := ~is_fitted & (users > 0)).any():
        vectors[is_later] = _by_their_users(record, is_later, (vectors - centre) * is_fitted[:, None])
    if content is not None and content.items.compared:
        trust = (users / (users + HALF_SURE))[:, None]
        guessed = unit(content.items.borrowed((vectors - centre) * trust, is_fitted))
        lent = _CONTENT_USERS * guessed.any(axis=1) / (1 + users / HALF_SURE)
        vectors, users = unit(users[:, None] * vectors + lent[:, None] * guessed), users + lent
    return Directions(vectors, (users / (users + HALF_SURE)).astype(np.float32))


def _by_their_users(record: EventRecord, is_later: Array, vectors: Array) -> Array:
    """Point each item that came after the fit to what else its users had, above all in the same step."""
    history = record.log.whole
    is_event = is_later[history.item] & (history.role <= UNSEEN)
    seats, found = (is_later.cumsum() - 1)[history.item[is_event]], 0
    for groups in (history.items, Rows(history.step_starts(), history.item)):
        used, places = np.unique(
            np.searchsorted(groups.starts, np.flatnonzero(is_event), "right") - 1, return_inverse=True
        )
        tastes = unit(groups.take(used).matrix(len(vectors)) @ vectors)
        found += Rows.from_pairs(seats, places, int(is_later.sum())).matrix(len(used)) @ tastes
    return unit(np.asarray(found))
