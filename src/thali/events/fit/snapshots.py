"""Point-in-time snapshots of a log, each with requests whose answers the rest of the log holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thali.engine.snapshots import moments
from thali.events.features.requests import Requests
from thali.events.fit.corpus import LATEST_SHARE, Windows
from thali.events.log.history import History, spans
from thali.events.log.log import EventLog
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keyed import distinct
from thali.numerics.keys import find, pack, run_starts
from thali.numerics.rows import Rows

REQUESTS = 20_000
_MOMENTS, _LONGEST_WAIT = 8, 2  # the wait for a next step is in periods
_HIDDEN_SHARE = 0.15  # of the steps of a log with no order
_STRANGERS, _CARTS, _VISITS, _ABSENT = 0.03, 0.5, 0.15, 0.3  # as shares of the requests
_WITH_CONTEXT = 0.6
_STOPS, _STEPS_A_STOP, _REPLAYED_EVENTS = 32, 16, 100_000  # in the replay after a snapshot
_AT_STOP, _BASKETS_AT_STOP = 56, 8  # requests; a basket is many answers
_TIMED_SHARE = 0.8  # of the requests, since the replays add theirs


class Cases(NamedTuple):
    """Requests with their answers. Request r knows the events `first[r]:stop[r]` of a history."""

    first: Array
    stop: Array
    person: Array
    now: Array
    visit: Array  # an event of the step that is asked for, if its context is known; else -1
    is_fresh: Array  # the list is seen at `now`
    counts: Array  # requests x heads: 0 where the log does not tell the answer
    carts: Rows
    next: Rows  # the goal's items in the next step; the values are chances, below 1 if no one step is the next
    soon: Rows  # the goal's items within a period

    def take(self, chosen: Array) -> "Cases":
        return Cases._make(part.take(chosen) if isinstance(part, Rows) else part[chosen] for part in self)

    def requests(self, log: EventLog, history: History) -> Requests:
        requests = Requests.of(log, history.between(self.first, self.stop), self.person, self.now)
        context = requests.context
        if context.size:
            context = np.where(self.visit[:, None] >= 0, history.context[self.visit], context)
        return requests.changed(carts=self.carts, context=context, knows_hour=self.is_fresh)


class Replay(NamedTuple):
    """The events after a snapshot, in order of time. The cases of stop s see the first `ends[s]` of them."""

    events: Array
    ends: Array
    stops: Array  # of each case
    cases: Cases


class Snapshot(NamedTuple):
    keep: Array  # marks the events that are in the past
    history: History  # that the cases read
    cases: Cases
    replay: Replay | None = None
    moment: float = np.inf  # the past of the people outside a sample ends here


class _Steps:
    """A log's steps, numbered through all its people."""

    def __init__(self, log: EventLog) -> None:
        self.history = history = log.fitted
        self.has_baskets = log.coding.has_baskets
        self.starts = history.step_starts()
        self.firsts = np.searchsorted(self.starts, history.starts)  # each person's first step
        self.owners = np.arange(history.n_people, dtype=np.int32).repeat(np.diff(self.firsts))
        # As an answer, one bulk import would outweigh many ordinary baskets.
        answers = history.is_goal & log.limits.ordinary(history)
        self.is_answer = answers if answers.any() else history.is_goal
        self.goals = np.flatnonzero(np.logical_or.reduceat(self.is_answer, self.starts[:-1]))

    def events(self, marked: Array) -> Array:
        return marked.repeat(np.diff(self.starts))

    def next_goal(self, steps: Array, people: Array) -> Array:
        """Return each person's first goal step from this one on, or -1."""
        found = np.append(self.goals, self.firsts[-1])[np.searchsorted(self.goals, steps)]
        return np.where(found < self.firsts[people + 1], found, -1)

    def items(self, first: Array, stop: Array) -> Rows:
        """Return the distinct goal items of each range of steps, with ones beside them."""
        starts, events = spans(self.starts[first], self.starts[stop])
        keys = distinct(Rows(starts, self.history.item[events]).where(self.is_answer[events]).keys())
        return Rows.from_keys(keys, len(first), np.ones(len(keys), np.float32))

    def cases(self, people: Array, known: Array, asked: Array, now: Array) -> Cases:
        """Ask for the steps `asked` (-1: there is none), knowing those before `known`."""
        none, visits = Rows.empty(len(people)), np.where(asked >= 0, self.starts[asked], -1)
        asks = self.history.starts[people], self.starts[known], people.astype(np.int64), now, visits
        counts = np.column_stack([asked >= 0, np.zeros(len(people))])
        return Cases(*asks, np.zeros(len(people), bool), counts, none, self.items(asked.clip(0), asked + 1), none)


def snapshots(log: EventLog, most: int, rng: np.random.Generator, windows: Windows | None = None) -> list[Snapshot]:
    """Return states of the log, earliest first. Tables can be afforded for `most`, which bounds a log with no times."""
    steps, clock = _Steps(log), log.clock
    if clock.own_period:
        count = _TIMED_SHARE * REQUESTS / (1 + _CARTS * steps.has_baskets + _ABSENT / 2)
        found = _by_time(steps, log, count, windows, rng)
    else:
        found = _by_position(steps, most // 2, rng) if clock.ordered else _at_random(steps, clock.now, most, rng)
    states = [state for state in found if len(state.cases.next.indices)] or [_as_it_stands(steps, clock.now, rng)]
    return [state._replace(cases=_varied(state.cases, steps.has_baskets, rng)[0]) for state in states]


def thinned(snapshot: Snapshot, share: float, rng: np.random.Generator) -> Snapshot:
    """Keep a share of the requests."""
    cases, replay = snapshot.cases, snapshot.replay
    if replay is not None:
        kept = _some(np.arange(len(replay.stops)), np.ceil(share * len(replay.stops)), rng)
        replay = replay._replace(stops=replay.stops[kept], cases=replay.cases.take(kept))
    kept = _some(np.arange(len(cases.next)), np.ceil(share * len(cases.next)), rng)
    return snapshot._replace(cases=cases.take(kept), replay=replay)


def _some(values: Array, count: float, rng: np.random.Generator) -> Array:
    return values if len(values) <= count else np.sort(rng.choice(values, int(count), replace=False))


def _by_time(
    steps: _Steps, log: EventLog, most: float, windows: Windows | None, rng: np.random.Generator
) -> Iterator[Snapshot]:
    """Ask at each moment what everyone does next, as a batch of lists would, and during some later visits."""
    times, clock = steps.history.time[steps.starts[:-1]], log.clock
    if windows is None:
        cuts = moments(times[steps.goals], _MOMENTS, LATEST_SHARE)
        windows = Windows(cuts, cuts + np.inf, np.inf, np.ones(steps.history.n_people, bool))
    cuts, ends_of_replays, _, is_drawn = windows
    for moment, later, end in zip(cuts, [*cuts[1:], np.inf], ends_of_replays, strict=False):
        wanted, is_past = most / len(cuts), times < moment
        n_known = np.diff(starts_of(is_past)[steps.firsts])
        people = np.flatnonzero(n_known * is_drawn)
        known = steps.firsts[:-1] + n_known
        asked = steps.next_goal(known[people], people)
        is_back = (asked >= 0) & (times[asked] < moment + _LONGEST_WAIT * clock.period)
        is_whole = moment + clock.period <= clock.now
        back = _some(np.flatnonzero(is_back), wanted * (1 - _VISITS), rng)
        absent = _some(np.flatnonzero(~is_back), is_whole * np.ceil(_ABSENT * len(back)), rng)
        chosen = np.concatenate([back, absent])

        visits = steps.goals[(times[steps.goals] >= moment) & (times[steps.goals] < later)]
        visits = visits[(visits > steps.firsts[steps.owners[visits]]) & is_drawn[steps.owners[visits]]]
        visits = visits[np.lexsort([rng.random(len(visits)), steps.owners[visits]])]
        visits = _some(visits[run_starts(steps.owners[visits])], wanted - len(back), rng)  # one for each person
        previous = times[visits - 1]
        waited = np.clip(rng.uniform(-0.5, 1.5, len(visits)), 0, 1)

        cases = steps.cases(
            np.concatenate([people[chosen], steps.owners[visits]]),
            np.concatenate([known[people[chosen]], visits]),
            np.concatenate([asked[back], np.full(len(absent), -1), visits]),
            np.concatenate([np.full(len(chosen), moment), previous + waited * (times[visits] - previous)]),
        )
        ends = steps.firsts[:-1] + np.diff(starts_of(times < moment + clock.period)[steps.firsts])
        cases = cases._replace(soon=steps.items(known[people[chosen]], ends[people[chosen]]).extended(len(cases.next)))
        cases.is_fresh[len(chosen) :] = waited == 1
        if is_whole:
            cases.counts[: len(back), 1] = 1
            if len(absent):
                cases.counts[len(back) : len(chosen), 1] = (~is_back).sum() / len(absent) * len(back) / is_back.sum()
        following = np.flatnonzero(~is_past & (times < min(later, end)))
        yield Snapshot(steps.events(is_past), steps.history, cases, _replay(steps, times, following, rng), moment)


def _replay(steps: _Steps, times: Array, following: Array, rng: np.random.Generator) -> Replay | None:
    """Stop now and then as the `following` steps arrive, and ask about the people who act soonest after each stop."""
    following = following[np.argsort(times[following], kind="stable")]
    following = following[: np.searchsorted(np.diff(steps.starts)[following].cumsum(), _REPLAYED_EVENTS) + 1]
    count = int(np.clip(len(following) // _STEPS_A_STOP, 1, _STOPS))
    # Steps of one time stay together, or one of them would be in the past of another.
    stops = np.unique(np.searchsorted(times[following], times[following[np.arange(count) * len(following) // count]]))
    places = np.flatnonzero(find(steps.goals, following) >= 0)
    seats = np.searchsorted(stops, places, "right") - 1
    firsts = np.unique(pack(seats, steps.owners[following[places]]), return_index=True)[1]
    places, seats = places[firsts], seats[firsts]
    order = np.lexsort([rng.random(len(places)), times[following[places]], seats])
    soonest = Rows(np.searchsorted(seats[order], np.arange(len(stops) + 1)), places[order])
    is_first = following[soonest.indices] == steps.firsts[steps.owners[following[soonest.indices]]]
    most = (_BASKETS_AT_STOP if steps.has_baskets else _AT_STOP) * count // len(stops)
    soonest = soonest.where(~is_first).head(most).beside(soonest.where(is_first).head(most // 2))
    if not len(asked := following[soonest.indices]):
        return None
    cases = steps.cases(steps.owners[asked], asked, asked, times[following[stops]][soonest.owners()])
    cases, origins = _varied(cases._replace(is_fresh=rng.random(len(asked)) < 0.5), steps.has_baskets, rng)
    ends, events = spans(steps.starts[following], steps.starts[following + 1])
    return Replay(events, ends[stops], soonest.owners()[origins], cases)


def _by_position(steps: _Steps, most: int, rng: np.random.Generator) -> Iterator[Snapshot]:
    """Hide people's last goal step, and if they are few, the ones before it in turn: `most` in all, or one."""
    goals = steps.goals[steps.goals > steps.firsts[steps.owners[steps.goals]]]
    owners = steps.owners[goals]
    people = _some(distinct(owners), REQUESTS, rng)
    ends, begins = np.searchsorted(owners, people, "right"), np.searchsorted(owners, people)
    known, count = steps.firsts[1:].copy(), max(len(people), 1)
    n_hidden = min(round(REQUESTS / count), np.ceil(len(goals) / count / 3), most)
    for back in range(int(np.clip(n_hidden, 1, _MOMENTS)), 0, -1):
        has = ends - back >= begins
        known[people] = goals[np.maximum(ends - back, begins)]
        asked = known[people[has]]
        is_past = np.arange(len(steps.owners)) < known[steps.owners]
        yield Snapshot(
            steps.events(is_past), steps.history, steps.cases(people[has], asked, asked, np.zeros(len(asked)))
        )


def _at_random(steps: _Steps, now: float, most: int, rng: np.random.Generator) -> Iterator[Snapshot]:
    """Hide a random part of some people's goal steps. Any of those might have been the next."""
    asked, draws = 0, rng.random(len(steps.goals))
    for fold in range(min(most, int(1 / _HIDDEN_SHARE))):
        hidden = steps.goals[draws // _HIDDEN_SHARE == fold]
        people = _some(distinct(steps.owners[hidden]), REQUESTS - asked, rng)
        hidden = hidden[np.isin(steps.owners[hidden], people)]
        keep = np.ones(len(steps.owners), bool)
        keep[hidden] = False
        keep = steps.events(keep)
        answers, seats = steps.items(hidden, hidden + 1), np.searchsorted(people, steps.owners[hidden])
        if (answers.sizes > 1).any():  # baskets stay apart, so that carts can be cut from them
            chosen = _some(np.arange(len(hidden)), REQUESTS / min(most, 3), rng)
            people, answers = people[seats[chosen]], answers.take(chosen)
        else:
            keys, counts = np.unique(pack(seats, answers.indices), return_counts=True)
            answers = Rows.from_keys(keys, len(people), (counts / np.bincount(seats)[keys >> 32]).astype(np.float32))
        past = steps.history.where(keep)
        cases = steps.cases(people, steps.firsts[people], steps.firsts[people], np.full(len(people), now))
        first, stop = past.starts[people], past.starts[people + 1]
        yield Snapshot(
            keep, past, cases._replace(first=first, stop=stop, visit=np.where(stop > first, stop - 1, -1), next=answers)
        )
        if (asked := asked + len(people)) >= REQUESTS * 0.9:
            return


def _as_it_stands(steps: _Steps, now: float, rng: np.random.Generator) -> Snapshot:
    """A log with nothing to hold back can still teach what strangers take."""
    asked = _some(steps.goals, REQUESTS, rng)
    people = steps.owners[asked]
    cases = steps.cases(people, steps.firsts[people], asked, np.full(len(asked), now))
    return Snapshot(np.ones(len(steps.history.item), bool), steps.history, cases)


def _varied(cases: Cases, has_baskets: bool, rng: np.random.Generator) -> tuple[Cases, Array]:
    """Ask some cases again with part of the answer in the cart, and some as if about a stranger.

    Also return the case that each was made from.
    """
    count, answered = len(cases.next), np.flatnonzero(cases.next.sizes)
    carts = _some(np.flatnonzero(cases.next.sizes > 1), _CARTS * count * has_baskets, rng)
    strangers = _some(np.concatenate([answered, carts]), np.ceil(_STRANGERS * count), rng)
    origins = np.concatenate([np.arange(count), carts, strangers])
    cases = cases.take(origins)
    answers, draws = cases.next, rng.random((4, len(origins)))
    added, is_stranger = np.arange(len(origins)) >= count, np.arange(len(origins)) >= count + len(carts)
    has_cart = added & (answers.sizes > 1) & has_baskets & (~is_stranger | (draws[0] < 0.4))
    sizes = has_cart * (1 + draws[1] * (answers.sizes - 1)).astype(np.int64)
    order = np.lexsort([rng.random(len(answers.indices)), answers.owners()])
    in_cart = np.empty(len(order), bool)
    in_cart[order] = answers.places() < sizes[answers.owners()]
    cases.counts[added, 1] = 0
    varied = cases._replace(
        stop=np.where(is_stranger, cases.first, cases.stop),
        person=np.where(is_stranger & (draws[2] < 0.5), -1, cases.person),
        visit=np.where(draws[3] < _WITH_CONTEXT, cases.visit, -1),
        carts=Rows(answers.starts, answers.indices).where(in_cart),
        next=answers.where(~in_cart),
        soon=cases.soon.where(~added[cases.soon.owners()]),
    )
    return varied, origins
