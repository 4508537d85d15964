"""Events that come again: with the same id or, without one, the same user, item and kind in one basket or moment."""

import numpy as np

from thali.events.log.history import UNDO, History
from thali.events.log.log import Arrivals, EventLog
from thali.numerics.arrays import Array
from thali.numerics.hashing import mixed
from thali.numerics.keyed import KeyedTable

_DAY = 86_400


def without_repeats(log: EventLog, new: Arrivals, seen: KeyedTable) -> tuple[Arrivals, KeyedTable]:
    """Leave out what the log holds already. `seen` has its `fingerprints`, and is returned with the new ones."""
    is_new, keys = are_new(log, new, seen)
    return new.where(is_new), _with(seen, [each[is_new] for each in keys])


def are_new(log: EventLog, new: Arrivals, seen: KeyedTable) -> tuple[Array, list[Array]]:
    """Mark the events that are not among those `seen`, and return the fingerprints of all."""
    events, moments = new.events, new.moments
    by_id, by_basket, by_time = _fingerprints(new.person, events, events.time if moments is None else moments)
    if moments is None:
        by_time[:] = 0
    elif not (log.coding.is_dated and (moments % _DAY).any()):  # a date alone says too little, as does a whole number
        by_time[log.coding.is_dated | (moments % 1 == 0)] = 0
    is_old = seen.get(np.concatenate([by_id, by_basket, by_time]))[0].reshape(3, -1)
    return ~np.where(by_id != 0, is_old[0], is_old[1] | is_old[2]), [by_id, by_basket, by_time]


def fingerprints(log: EventLog) -> KeyedTable:
    """Index every event of a log. It is made when the first update needs it, and never saved."""
    fitted, journal = log.fitted, log.journal
    owners = fitted.items.owners()
    later = np.flatnonzero(np.arange(len(journal)) >= journal.n_fitted)
    events = journal.events.gathered(np.array([0, len(later)]), later)
    return _with(
        KeyedTable.empty(),
        _fingerprints(np.where(owners < len(log.users.fitted), owners, -1), fitted, fitted.time)
        + _fingerprints(journal.person[later], events, events.time),
    )


def _with(seen: KeyedTable, keys: list[Array]) -> KeyedTable:
    ordered = np.sort(np.concatenate([part[part != 0] for part in keys]))
    return seen.put(ordered[np.diff(ordered, prepend=0) != 0])


def _fingerprints(person: Array, events: History, times: Array) -> list[Array]:
    """Hash each event by its id, by its basket and by its time. 0 stands for none."""
    kinds = events.kind + np.int64(256) * (events.role == UNDO)
    what, none = mixed(mixed(person.astype(np.int64) << 32 | events.item) + kinds), np.zeros(len(person), np.int64)
    baskets = events.basket * (events.role != UNDO) if len(events.basket) else none  # an UNDO's is in its id
    by_basket = np.where(baskets != 0, mixed(what ^ baskets), 0)
    by_time = np.where(person >= 0, mixed(what + times.view(np.int64)), 0) if len(times) else none.copy()
    return [events.event_id if len(events.event_id) else none, by_basket, by_time]
