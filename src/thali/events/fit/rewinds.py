"""Earlier states of a log, each with questions whose answers the rest of the log holds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from thali.engine.snapshots import moments
from thali.events.queries.evidence.candidates import Questions
from thali.events.queries.evidence.outliers import ordinary
from thali.events.record.evidence import Clock
from thali.events.record.history import History, spans
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import find, pack, run_starts
from thali.numerics.rows import Rows

QUESTIONS = 20_000
_MOMENTS, _REWOUND_SHARE, _LONGEST_WAIT = 8, 0.3, 2  # the wait for a next step is in periods
_HIDDEN_SHARE = 0.15  # of the steps of a log with no order
_STRANGERS, _CARTS, _VISITS, _ABSENT = 0.03, 0.5, 0.15, 0.3  # as shares of the questions


class Lessons(NamedTuple):
    """Questions with their answers. `weights` has a column for each answer: 0 where the log does not tell."""

    questions: Questions
    next: Rows  # the goal's items in the next step; the values are chances, below 1 if no one step is the next
    soon: Rows  # the goal's items within a period
    weights: Array

    def take(self, chosen: Array) -> "Lessons":
        return Lessons(
            self.questions.take(chosen), self.next.take(chosen), self.soon.take(chosen), self.weights[chosen]
        )


class Rewind(NamedTuple):
    keep: Array  # marks the events that are in the past
    now: float
    lessons: Lessons


class _LogSteps:
    """A log's steps, numbered through all its people."""

    def __init__(self, history: History) -> None:
        self.history = history
        self.starts = history.step_starts()
        self.firsts = np.searchsorted(self.starts, history.starts)  # each person's first step
        self.owners = np.arange(history.n_people, dtype=np.int32).repeat(np.diff(self.firsts))
        # As an answer, one bulk import would outweigh many ordinary baskets.
        self.is_answer = answers if (answers := history.is_goal & ordinary(history)).any() else history.is_goal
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
        keys = np.unique(Rows(starts, self.history.item[events]).where(self.is_answer[events]).keys())
        return Rows.from_keys(keys, len(first), np.ones(len(keys), np.float32))

    def lessons(self, people: Array, known: Array, asked: Array, now: Array) -> Lessons:
        """Ask for the steps `asked` (-1: there is none), knowing those before `known`."""
        history, count = self.history, len(people)
        questions = Questions(
            history, history.starts[people], self.starts[known], people.astype(np.int64), now, Rows.empty(count)
        )
        answers = self.items(np.maximum(asked, 0), asked + 1)
        return Lessons(questions, answers, Rows.empty(count), np.column_stack([asked >= 0, np.zeros(count)]))


def rewinds(history: History, clock: Clock, has_baskets: bool, most: int, rng: np.random.Generator) -> list[Rewind]:
    """Return states of the log, earliest first. If it has no order, each needs its own tables: there are at `most`."""
    steps = _LogSteps(history)
    if clock.own_period:
        found = _by_time(steps, clock, QUESTIONS / (1 + _CARTS * has_baskets + _ABSENT / 2), rng)
    else:
        found = _by_position(steps, rng) if clock.ordered else _at_random(steps, clock.now, most, rng)
    states = [state for state in found if len(state.lessons.next.indices)] or [_as_it_stands(steps, clock, rng)]
    return [state._replace(lessons=_varied(state.lessons, has_baskets, rng)) for state in states]


def _some(values: Array, count: float, rng: np.random.Generator) -> Array:
    return values if len(values) <= count else np.sort(rng.choice(values, int(count), replace=False))


def _by_time(steps: _LogSteps, clock: Clock, most: float, rng: np.random.Generator) -> Iterator[Rewind]:
    """Ask at each moment what everyone does next, as a batch of lists would, and during some later visits."""
    times = steps.history.time[steps.starts[:-1]]
    cuts = moments(times[steps.goals], _MOMENTS, _REWOUND_SHARE)
    for moment, later in zip(cuts, [*cuts[1:], np.inf], strict=False):
        wanted, is_past = most / len(cuts), times < moment
        counted = starts_of(is_past)
        n_known = np.diff(counted[steps.firsts])
        people = np.flatnonzero(n_known)
        known = steps.firsts[:-1] + n_known
        asked = steps.next_goal(known[people], people)
        is_back = (asked >= 0) & (times[asked] < moment + _LONGEST_WAIT * clock.period)
        is_whole = moment + clock.period <= clock.now
        back = _some(np.flatnonzero(is_back), wanted * (1 - _VISITS), rng)
        absent = _some(np.flatnonzero(~is_back), is_whole * np.ceil(_ABSENT * len(back)), rng)
        chosen = np.concatenate([back, absent])

        visits = steps.goals[(times[steps.goals] >= moment) & (times[steps.goals] < later)]
        visits = visits[np.lexsort([rng.random(len(visits)), steps.owners[visits]])]
        visits = _some(visits[run_starts(steps.owners[visits])], wanted - len(back), rng)  # one for each person
        previous = np.where(visits > steps.firsts[steps.owners[visits]], times[visits - 1], times[visits])
        waited = np.clip(rng.uniform(-0.5, 1.5, len(visits)), 0, 1)

        lessons = steps.lessons(
            np.concatenate([people[chosen], steps.owners[visits]]),
            np.concatenate([known[people[chosen]], visits]),
            np.concatenate([asked[back], np.full(len(absent), -1), visits]),
            np.concatenate([np.full(len(chosen), moment), previous + waited * (times[visits] - previous)]),
        )
        ends = steps.firsts[:-1] + np.diff(starts_of(times < moment + clock.period)[steps.firsts])
        soon = steps.items(known[people[chosen]], ends[people[chosen]]).extended(len(lessons.next))
        lessons = lessons._replace(soon=soon)
        if is_whole:
            lessons.weights[: len(back), 1] = 1
            if len(absent):
                lessons.weights[len(back) : len(chosen), 1] = (~is_back).sum() / len(absent) * len(back) / is_back.sum()
        yield Rewind(steps.events(is_past), float(moment), lessons)


def _by_position(steps: _LogSteps, rng: np.random.Generator) -> Iterator[Rewind]:
    """Hide people's last goal step, and if they are few, the ones before it in turn."""
    goals = steps.goals[steps.goals > steps.firsts[steps.owners[steps.goals]]]
    owners = steps.owners[goals]
    people = _some(np.unique(owners), QUESTIONS, rng)
    ends, begins = np.searchsorted(owners, people, "right"), np.searchsorted(owners, people)
    known = steps.firsts[1:].copy()
    rounds = int(
        np.clip(min(round(QUESTIONS / max(len(people), 1)), np.ceil(len(goals) / max(len(people), 1) / 3)), 1, _MOMENTS)
    )
    for back in range(rounds, 0, -1):
        has = ends - back >= begins
        known[people] = goals[np.maximum(ends - back, begins)]
        asked = known[people[has]]
        is_past = np.arange(len(steps.owners)) < known[steps.owners]
        yield Rewind(steps.events(is_past), 0.0, steps.lessons(people[has], asked, asked, np.zeros(len(asked))))


def _at_random(steps: _LogSteps, now: float, most: int, rng: np.random.Generator) -> Iterator[Rewind]:
    """Hide a random part of some people's goal steps. Any of those might have been the next."""
    history, asked = steps.history, 0
    draws = rng.random(len(steps.goals))
    for fold in range(min(most, int(1 / _HIDDEN_SHARE))):
        hidden = steps.goals[draws // _HIDDEN_SHARE == fold]
        people = _some(np.unique(steps.owners[hidden]), QUESTIONS - asked, rng)
        hidden = hidden[np.isin(steps.owners[hidden], people)]
        keep = np.ones(len(steps.owners), bool)
        keep[hidden] = False
        keep = steps.events(keep)
        answers, seats = steps.items(hidden, hidden + 1), np.searchsorted(people, steps.owners[hidden])
        if (answers.sizes > 1).any():  # baskets stay apart, so that carts can be cut from them
            chosen = _some(np.arange(len(hidden)), QUESTIONS / min(most, 3), rng)
            people, answers = people[seats[chosen]], answers.take(chosen)
        else:
            keys, counts = np.unique(pack(seats, answers.indices), return_counts=True)
            answers = Rows.from_keys(keys, len(people), (counts / np.bincount(seats)[keys >> 32]).astype(np.float32))
        questions, weights = Questions.about(history.where(keep), people, now), np.tile([1.0, 0.0], (len(people), 1))
        yield Rewind(keep, now, Lessons(questions, answers, Rows.empty(len(people)), weights))
        if (asked := asked + len(people)) >= QUESTIONS * 0.9:
            return


def _as_it_stands(steps: _LogSteps, clock: Clock, rng: np.random.Generator) -> Rewind:
    """A log with nothing to hold back can still teach what strangers take."""
    asked = _some(steps.goals, QUESTIONS, rng)
    people = steps.owners[asked]
    lessons = steps.lessons(people, steps.firsts[people], asked, np.full(len(asked), clock.now))
    return Rewind(np.ones(len(steps.history.item), bool), clock.now, lessons)


def _varied(lessons: Lessons, has_baskets: bool, rng: np.random.Generator) -> Lessons:
    """Ask some questions again with part of the answer in the cart, and some as if about a stranger."""
    count, answered = len(lessons.next), np.flatnonzero(lessons.next.sizes)
    carts = _some(np.flatnonzero(lessons.next.sizes > 1), _CARTS * count * has_baskets, rng)
    strangers = _some(np.concatenate([answered, carts]), np.ceil(_STRANGERS * count), rng)
    lessons = lessons.take(np.concatenate([np.arange(count), carts, strangers]))
    questions, answers = lessons.questions, lessons.next
    added = np.arange(len(answers)) >= count
    is_stranger = np.arange(len(answers)) >= count + len(carts)
    has_cart = added & (answers.sizes > 1) & has_baskets & (~is_stranger | (rng.random(len(answers)) < 0.4))
    sizes = has_cart * (1 + rng.random(len(answers)) * (answers.sizes - 1)).astype(np.int64)
    order = np.lexsort([rng.random(len(answers.indices)), answers.owners()])
    in_cart = np.empty(len(order), bool)
    in_cart[order] = answers.places() < sizes[answers.owners()]
    lessons.weights[added, 1] = 0
    stop = np.where(is_stranger, questions.first, questions.stop)
    questions = questions._replace(stop=stop, carts=answers.where(in_cart))
    return Lessons(
        questions, answers.where(~in_cart), lessons.soon.where(~added[lessons.soon.owners()]), lessons.weights
    )


def chances(answers: Rows, candidates: Rows) -> Array:
    """Return each candidate's value among its question's answers, or 0."""
    places = find(answers.keys(), candidates.keys())
    return np.append(answers.values if answers.values is not None else np.zeros(0), 0).astype(np.float32)[places]
