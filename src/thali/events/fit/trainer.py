"""The whole fit: choose the features, count the log as it stands, and learn rankers from snapshots of its past."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from thali.cluster.executors import Executor, executor_for
from thali.data.items import SideTable
from thali.engine.examples import Examples, gathered
from thali.engine.explanations import importances
from thali.engine.family import feature_names
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.events.features.context import latest_firsts
from thali.events.features.groupings import telling_groupings
from thali.events.features.popularity import SCALES, Mixture, Popularity
from thali.events.features.season import Season
from thali.events.features.slate import Slate
from thali.events.fit.examples import Sampler, examples_of
from thali.events.fit.families import Recipe, families_of
from thali.events.fit.slates import slate_ranker
from thali.events.fit.snapshots import Cases, Replay, Snapshot, snapshots
from thali.events.fit.source import Source
from thali.events.fit.state import State
from thali.events.fit.tables import Tables, tables_of
from thali.events.log.history import UNSEEN, History
from thali.events.log.impressions import attention_by_slot
from thali.events.log.log import EventLog, ticks_of
from thali.events.record import SOON, EventRecord, Learned
from thali.features.item_content import ItemContent
from thali.model.run import Run
from thali.numerics.arrays import Array, joined
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_TABLE_EVENTS = 2_500_000  # the most events that earlier tables are built from, in all, unless one set takes more
_BLOCK = 250  # requests
_ANSWERS_AT_STOP = 200
_EVENT_BYTES, _PERSON_BYTES, _ITEM_BYTES = 110, 900, 9000  # at the peak of a fit


class Answers(NamedTuple):
    """Some events of a replay, for the mixture of trends."""

    shares: Array  # each trend's share of the item, just before the event
    is_strangers: Array

    @classmethod
    def of(cls, state: State, cases: Cases, rng: np.random.Generator) -> "Answers":
        popularity = next(family for family in state.families if isinstance(family, Popularity))
        chosen = rng.permutation(len(cases.next.indices))[:_ANSWERS_AT_STOP]
        is_strangers = cases.stop == cases.first
        return cls(popularity.shares(cases.next.indices[chosen]), is_strangers[cases.next.owners()[chosen]])


class Gathered(NamedTuple):
    examples: list[Examples]
    answers: list[Answers]
    n_cold: list[int]  # at each snapshot
    tables: Tables | None  # the latest, which the next snapshot may reuse


class Fitting:
    """One fit of a source. `tables` are the model's side tables."""

    def __init__(self, source: Source, tables: dict[str, SideTable | None], run: Run, executor: Executor) -> None:
        self.source, self.run, self.executor = source, run, executor
        self.log, self.batch = source.log()
        history = self.log.fitted
        self.ticks = ticks_of(history, self.log.clock, self.log.limits.ordinary(history) & (history.role <= UNSEEN))
        self.tables = run.once("Finding what goes together", Tables, lambda: self._tables(self.log))
        users = np.bincount(self.batch.item, self.batch.is_first, source.shape.n_items)
        content = ItemContent.learn(
            source.inventory.items, tables.get("items"), self.tables.embeddings.directions, users
        )
        groupings = telling_groupings(self.log, self.batch, latest_firsts(self.batch), tables.get("users"))
        attention = attention_by_slot(source.slates.rows)
        self.recipe = Recipe(
            source.shape, content, groupings, tables.get("users"), Season.shows_in(self.log), attention
        )

    def record(self) -> EventRecord:
        families = families_of(self.log, self.batch, self.tables, self.recipe, self.run.workers)
        names = feature_names(families)
        ranker, learned = self.run.once(
            "Learning what comes next", tuple[Ranker, Learned], lambda: self._learned(names)
        )
        if self.log.clock.period and len(self.source.slates.rows.item):
            found = self.run.once("Learning from impressions", tuple[tuple[Slate, Ranker] | None], self._slate_ranker)[
                0
            ]
            learned = learned if found is None else learned._replace(slate=found[0], slate_ranker=found[1])
        return EventRecord.of(self.source.inventory, self.log, Engine(families, ranker), learned)

    def _tables(self, log: EventLog) -> Tables:
        return tables_of(log.interests, self.source.shape, generator(self.run.seed, 1), self.run.workers, self.executor)

    def _state(self, keep: Array, tables: Tables | None, shown_before: float = -np.inf) -> tuple[State, Tables]:
        log, shown = self.log, self.source.slates.rows
        past, batch = EventLog.of(
            log.users, log.coding, log.clock, log.fitted.where(keep), log.n_items, self.ticks[keep]
        )
        tables = tables or self._tables(past)
        batch = batch._replace(shown=shown.take(slice(np.searchsorted(shown.time, shown_before))))
        return State(past, families_of(past, batch, tables, self.recipe, self.run.workers)), tables

    def _slate_ranker(self) -> tuple[tuple[Slate, Ranker] | None]:
        history = self.log.fitted
        return (
            slate_ranker(history, self.source.slates, lambda at: self._state(history.time < at, None, at)[0], self.run),
        )

    def _learned(self, names: tuple[str, ...]) -> tuple[Ranker, Learned]:
        run, history = self.run, self.log.fitted
        parts, answers, n_cold, _ = self._gathered()
        examples = gathered(parts)
        firsts = np.minimum(examples.sizes.cumsum() - examples.sizes, len(examples.columns) - 1)
        sizes = examples.features(firsts)[:, names.index("history: user's step size")]
        pointwise = 1 / np.sqrt(np.maximum(sizes, 1))
        ranker, losses = Ranker.fit(examples, names, key_of(run.seed, 3), run.workers, pointwise=pointwise)
        for epoch, loss in enumerate(losses):
            run.trace("objective: listwise loss", epoch + 1, loss)
        for family, share in importances(ranker, examples, names).items():
            run.fact(f"importance of {family}", f"{share:.0%}")
        step_size = max(int(self.batch.is_once.sum()) / max(int(history.opens[history.is_goal].sum()), 1), 1)
        none = Answers(np.zeros((0, 2, SCALES), np.float32), np.zeros(0, bool))
        mixture = Mixture.fit(*joined([none, *answers]), step_size) if self.log.clock.period else None
        return ranker, Learned(bool(examples.counts[:, SOON].any()), float(np.mean(n_cold)), mixture)

    def _gathered(self) -> Gathered:
        """Make the examples of every snapshot. In an ordered log, several may share the tables of the earliest."""
        run, most = self.run, max(_TABLE_EVENTS // len(self.log.fitted.item), 1)
        states = snapshots(self.log, most, generator(run.seed, 0))
        every = -(-len(states) // most) if self.log.clock.ordered else 1

        def advance(done: Gathered, at: int) -> Gathered:
            snapshot = states[at]
            state, tables = self._state(snapshot.keep, done.tables)
            parts = [
                snapshot.cases.take(np.arange(block.start, block.stop))
                for block in blocks(len(snapshot.cases.next), _BLOCK)
            ]
            tasks = list(enumerate([snapshot.replay, *parts] if snapshot.replay else parts))
            sampler = Sampler.of(state.families, state.log.n_items)
            found = self.executor.each(_examples, tasks, state, snapshot.history, sampler, key_of(run.seed, 2, at))
            is_reused = (at + 1) % every and at + 1 < len(states)
            examples, answers = (list(chain(*parts)) for parts in zip(*found, strict=True))
            return Gathered(
                done.examples + examples,
                done.answers + answers,
                [*done.n_cold, sampler.n_cold],
                tables if is_reused else None,
            )

        run.fact("learned from", f"{sum(map(_n_requests, states)):,} requests at {len(states)} snapshots")
        return run.iterate(
            "Replaying the log's past", Gathered, lambda: Gathered([], [], [], None), advance, len(states)
        )


def train(source: Source, tables: dict[str, SideTable | None], run: Run, cluster: str | None) -> EventRecord:
    history = source.history
    run.need(_EVENT_BYTES * len(history.item) + _PERSON_BYTES * history.n_people + _ITEM_BYTES * source.shape.n_items)
    for name, fact in source.facts().items():
        run.fact(name, fact)
    with executor_for(cluster, run.workers) as executor:
        fitting = Fitting(source, tables, run, executor)
        if content := fitting.recipe.content:
            run.fact("content used", ", ".join(f"{field.label} ({field.kind})" for field in content.fields))
        if groupings := fitting.recipe.groupings:
            run.fact("context used", ", ".join(grouping.label for grouping in groupings))
        return fitting.record()


def _n_requests(snapshot: Snapshot) -> int:
    return len(snapshot.cases.next) + (len(snapshot.replay.stops) if snapshot.replay else 0)


def _examples(
    task: tuple[int, Cases | Replay], state: State, history: History, sampler: Sampler, key: int
) -> tuple[list[Examples], list[Answers]]:
    """Return the examples of some cases, or of a replay, and for a replay what the trends said of its answers."""
    rng, work = generator(key, task[0]), task[1]
    if isinstance(work, Cases):
        return [examples_of(state.families, work.requests(state.log, history), work, sampler, rng)], []
    owners, done = np.searchsorted(history.starts, work.events, "right").astype(np.int32) - 1, 0
    examples, answers = [], []
    for stop, end in enumerate(work.ends.tolist()):
        state, done = state.after(history, work.events[done:end], owners[done:end]), end
        cases = work.cases.take(np.flatnonzero(work.stops == stop))
        if len(plain := np.flatnonzero(cases.carts.sizes == 0)):
            answers.append(Answers.of(state, cases.take(plain), rng))
        # Strangers get the trends, so the ranker learns from the others.
        if len(known := np.flatnonzero((cases.stop > cases.first) | (cases.carts.sizes > 0))):
            some = cases.take(known)
            examples.append(examples_of(state.families, some.requests(state.log, history), some, sampler, rng))
    return [joined(examples)] if examples else [], answers
