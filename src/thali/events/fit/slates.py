"""The slate ranker: which of the items that were shown together got the click, on state as fresh as it was then."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from thali.engine.candidates import Candidates
from thali.engine.examples import REPEAT, Examples
from thali.engine.family import feature_names, feature_values
from thali.engine.ranker import Ranker
from thali.events.features.impressions import Impressions
from thali.events.features.requests import Requests
from thali.events.features.slate import NUMBERS, Slate
from thali.events.fit.state import State
from thali.events.log.history import History, spans
from thali.events.log.impressions import Slates
from thali.events.record import slate_families
from thali.model.run import Run
from thali.numerics.arrays import Array, joined, single
from thali.numerics.rows import Rows
from thali.numerics.streams import generator, key_of

_STRETCHES, _LATEST_SHARE = 3, 0.8
_STOPS, _ROWS = 100, 350_000  # in a stretch; in all
_LEAST_CLICKS = 30
_PRIOR = {"impressions: click rate": 1.0}  # the networks learn what this leaves, so that thin data does no harm


class Stretch(NamedTuple):
    """Some slates, replayed from the state before the first. A stop is the first of the slates that share a state."""

    state: State
    stops: Array
    key: int


def slate_ranker(
    history: History, slates: Slates, since: float, state_at: Callable[[float], State], run: Run
) -> tuple[Slate, Ranker] | None:
    """Return None if too few slates had a click.

    The history is whole `since` a time, and `state_at` gives the state before one.
    """
    times = slates.rows.time[slates.starts[:-1]]
    labels = tuple(name for name, values in slates.numbers.items() if np.isfinite(values).any())
    slate = Slate(labels, np.array([np.nanmedian(slates.numbers[label]) for label in labels], np.float64))
    earliest = max(int((1 - _LATEST_SHARE) * len(times)), int(np.searchsorted(times, since, "right")))
    if earliest == len(times):
        return None
    if (slates.rows.clicked[slates.starts[earliest] :] > 0).sum() < _LEAST_CLICKS:
        return None
    count = int(np.clip((len(times) - earliest) // 10, 1, _STRETCHES * _STOPS))
    stops = np.unique(
        np.searchsorted(times, times[np.linspace(earliest, len(times), count, endpoint=False, dtype=int)])
    )
    parts = [part for part in np.array_split(np.arange(len(stops)), _STRETCHES) if len(part)]
    stops, share = np.append(stops, len(times)), _ROWS / (slates.starts[-1] - slates.starts[earliest])
    stretches = [
        Stretch(state_at(times[stops[part[0]]]), stops[part[0] : part[-1] + 2], key_of(run.seed, 4, at))
        for at, part in enumerate(parts)
    ]
    examples = joined(run.workers.map(lambda stretch: _replayed(stretch, history, slates, slate, share), stretches))
    names = feature_names(slate_families(stretches[0].state.families, slate))
    key = key_of(run.seed, 5)
    return slate, Ranker.fit(examples, names, key, run.workers, pointwise=1.0, epochs=4, prior=_PRIOR)[0]


def _replayed(stretch: Stretch, history: History, slates: Slates, slate: Slate, share: float) -> Examples:
    """Of the slates between two stops, the first `share` are examples: theirs is the freshest state."""
    state, times, found = stretch.state, slates.rows.time[slates.starts[:-1]], []
    events = np.flatnonzero((history.time >= times[stretch.stops[0]]) & (history.time < times[stretch.stops[-1] - 1]))
    events = events[np.argsort(history.time[events], kind="stable")]
    ends, owners = (
        np.searchsorted(history.time[events], np.append(times, np.inf)[stretch.stops]),
        history.items.owners(),
    )
    for at, (first, stop) in enumerate(zip(stretch.stops[:-1], stretch.stops[1:], strict=True)):
        chosen = np.arange(first, stop)[
            np.lexsort([generator(stretch.key, at).random(stop - first), times[first:stop]])
        ]
        found.append(_examples(state, slates, slate, np.sort(chosen[: int(np.ceil(share * len(chosen)))])))
        some = events[ends[at] : ends[at + 1]]
        state = state.after(history, some, owners[some], slates.rows.take(slice(*slates.starts[[first, stop]])))
    return joined(found)


def _examples(state: State, slates: Slates, slate: Slate, chosen: Array) -> Examples:
    """A row counts by its slot's attention, and a click by one over that, so that no slot is held against an item."""
    log, firsts = state.log, slates.starts[chosen]
    starts, rows = spans(firsts, slates.starts[chosen + 1])
    shown, people = slates.rows.take(rows), slates.rows.person[firsts].astype(np.int64)
    requests = Requests.of(log, log.histories(people), people, slates.rows.time[firsts])
    context = np.where(slates.context[firsts] >= 0, slates.context[firsts], requests.context)
    requests = requests.changed(context=context, knows_hour=chosen % 2 == 0)
    candidates = Candidates.given(requests, Rows(starts, shown.item))
    candidates.computed[NUMBERS] = np.reshape(
        [slates.numbers[label][rows] for label in slate.labels], (-1, len(rows))
    ).T
    attention = next(each for each in state.families if isinstance(each, Impressions)).attention[shown.slot]
    columns = feature_values(slate_families(state.families, slate), candidates)
    labels, groups = single((shown.clicked > 0) / attention)[:, None], np.full(len(rows), REPEAT, np.uint8)
    return Examples(np.diff(starts), columns, labels, attention, groups, np.ones((len(chosen), 1), np.float32))
