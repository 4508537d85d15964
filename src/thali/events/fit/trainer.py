"""The whole fit: choose the features, count the log as it stands, and learn rankers from snapshots of its past."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from thali.cluster.executors import Executor, executor_for
from thali.data.items import SideTable
from thali.engine.explanations import IMPORTANCE_REQUESTS, importances
from thali.engine.family import feature_names
from thali.engine.packing import Packed
from thali.engine.pipeline import Engine
from thali.engine.ranker import Ranker
from thali.events.features.context import Context, latest_firsts
from thali.events.features.groupings import telling_groupings
from thali.events.features.popularity import SCALES, Mixture, Popularity
from thali.events.features.season import Season
from thali.events.features.slate import Slate
from thali.events.fit.budget import example_rows, peak_bytes
from thali.events.fit.corpus import Corpus, Parts, Shard
from thali.events.fit.counting import batch_of, counted
from thali.events.fit.examples import Sampler, examples_of
from thali.events.fit.families import Recipe, families_of
from thali.events.fit.slates import slate_ranker
from thali.events.fit.snapshots import Cases, Replay, Snapshot, snapshots, thinned
from thali.events.fit.source import Source
from thali.events.fit.state import State
from thali.events.fit.tables import Tables, tables_of
from thali.events.log.history import History
from thali.events.log.impressions import attention_by_slot
from thali.events.record import SOON, EventRecord, Learned
from thali.features.item_content import ItemContent
from thali.model.run import Run
from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_TABLE_EVENTS = 2_500_000  # the most events that earlier tables are built from, in all, unless one set takes more
_BLOCK, _PILOT = 100, 60  # requests
_ANSWERS_AT_STOP = 200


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
    examples: list[Packed]
    answers: list[Answers]
    n_cold: list[int]  # at each snapshot
    tables: Tables | None  # the latest, which the next snapshot may reuse
    share: float  # of the snapshots' requests that are used; 0 until the first has shown how many rows one has


class Fitting:
    """One fit of a source. `tables` are the model's side tables."""

    def __init__(
        self, source: Source, corpus: Corpus, tables: dict[str, SideTable | None], run: Run, executor: Executor
    ) -> None:
        self.source, self.corpus, self.run, self.executor = source, corpus, run, executor
        log = source.log(corpus)
        batch = batch_of(Shard(0, log.fitted), log.clock, log.limits, log.n_items)
        self.step_size = max(int(batch.is_once.sum()) / max(int(log.fitted.opens[log.fitted.is_goal].sum()), 1), 1)
        groupings = telling_groupings(log, batch, latest_firsts(batch), tables.get("users"))
        del batch
        self.context = Context.empty(groupings, log, tables.get("users"))
        self.log, self.counts = counted(corpus.whole, log, self.context, source.shape.n_items)
        self.tables = run.once("Finding what goes together", Tables, lambda: self._tables(corpus.whole))
        content = None
        if tables.get("items") is not None:
            users, directions = (
                self.counts.popularity.users(np.arange(source.shape.n_items)),
                self.tables.embeddings.directions,
            )
            content = ItemContent.learn(source.inventory.items, tables["items"], directions, users)
        self.recipe = Recipe(source.shape, content, Season.shows_in(self.log), attention_by_slot(source.slates.rows))

    def record(self) -> EventRecord:
        source = self.source
        families = families_of(self.log, self.counts, self.tables, source.slates.rows, self.recipe)
        names = feature_names(families)
        ranker, learned = self.run.once(
            "Learning what comes next", tuple[Ranker, Learned], lambda: self._learned(names)
        )
        if self.log.clock.period and len(source.slates.rows.item):
            (found,) = self.run.once(
                "Learning from impressions", tuple[tuple[Slate, Ranker] | None], self._slate_ranker
            )
            learned = learned if found is None else learned._replace(slate=found[0], slate_ranker=found[1])
        return EventRecord.of(
            source.inventory, replace(self.log, fitted=source.history), Engine(families, ranker), learned
        )

    def _tables(self, parts: Parts) -> Tables:
        return tables_of(parts, self.source.shape, generator(self.run.seed, 1), self.run.workers)

    def _state(
        self, keep: Array, moment: float, tables: Tables | None, shown_before: float = -np.inf
    ) -> tuple[State, Tables]:
        past, shown = self.log.fitted.where(keep), self.source.slates.rows
        parts = self.corpus.past(past, moment)
        log, counts = counted(parts, replace(self.log, fitted=past), self.context, self.source.shape.n_items)
        tables, shown = tables or self._tables(parts), shown.take(slice(np.searchsorted(shown.time, shown_before)))
        return State(log, families_of(log, counts, tables, shown, self.recipe)), tables

    def _slate_ranker(self) -> tuple[tuple[Slate, Ranker] | None]:
        history, windows = self.log.fitted, self.corpus.windows
        kept: list[Tables | None] = [None]

        def state_at(moment: float) -> State:
            state, tables = self._state(history.time < moment, moment, kept[0], moment)
            kept[0] = tables if windows else None  # a sample's stretches lie close together
            return state

        since = windows.slates_from if windows else history.time.min()
        return (slate_ranker(history, self.source.slates, since, state_at, self.run),)

    def _learned(self, names: tuple[str, ...]) -> tuple[Ranker, Learned]:
        run = self.run
        parts, answers, n_cold, *_ = self._gathered()
        parts, place = [part for part in parts if len(part.examples.columns)], names.index("history: user's step size")
        sizes = np.concatenate([part.floats(part.examples.firsts)[:, place] for part in parts])
        pointwise = 1 / np.sqrt(np.maximum(sizes, 1))
        chosen = np.arange(0, len(sizes), len(sizes) // IMPORTANCE_REQUESTS + 1)
        starts = starts_of(np.array([len(part.examples.sizes) for part in parts]))
        spans = zip(parts, starts, np.split(chosen, np.searchsorted(chosen, starts[1:-1])), strict=False)
        examples = joined([part.take(own - first) for part, first, own in spans if len(own)])
        run.fact("learned from", f"{len(sizes):,} requests at {len(n_cold)} snapshots")
        knows_soon = any(part.examples.counts[:, SOON].any() for part in parts)
        ranker, losses = Ranker.fit(parts, names, key_of(run.seed, 3), run.workers, pointwise=pointwise)
        for epoch, loss in enumerate(losses):
            run.trace("objective: listwise loss", epoch + 1, loss)
        for family, share in importances(ranker, examples, names).items():
            run.fact(f"importance of {family}", f"{share:.0%}")
        none = Answers(np.zeros((0, 2, SCALES), np.float32), np.zeros(0, bool))
        mixture = Mixture.fit(*joined([none, *answers]), self.step_size) if self.log.clock.period else None
        return ranker, Learned(knows_soon, float(np.mean(n_cold)), mixture)

    def _gathered(self) -> Gathered:
        """Make the examples of every snapshot. In an ordered log, several may share the tables of the earliest."""
        run, most = self.run, max(_TABLE_EVENTS // self.corpus.n_events, 1)
        states = snapshots(self.log, most, generator(run.seed, 0), self.corpus.windows)
        rows = example_rows(self.corpus.n_events)
        every = -(-len(states) // most) if self.log.clock.ordered else 1

        def advance(done: Gathered, at: int) -> Gathered:
            snapshot = states[at]
            state, tables = self._state(snapshot.keep, snapshot.moment, done.tables)
            sampler, rng = Sampler.of(state.families, state.log.n_items), generator(run.seed, 6, at)
            share = done.share or min(
                rows / (_rows_each(snapshot, state, sampler, rng) * sum(map(_n_requests, states))), 1
            )
            snapshot = thinned(snapshot, share, rng)
            parts = [
                snapshot.cases.take(np.arange(block.start, block.stop))
                for block in blocks(len(snapshot.cases.next), _BLOCK)
            ]
            tasks = list(enumerate([snapshot.replay, *parts] if snapshot.replay else parts))
            found = self.executor.each(_examples, tasks, state, snapshot.history, sampler, key_of(run.seed, 2, at))
            is_reused = (at + 1) % every and at + 1 < len(states)
            examples, answers = (list(chain(*parts)) for parts in zip(*found, strict=True))
            return Gathered(
                done.examples + examples,
                done.answers + answers,
                [*done.n_cold, sampler.n_cold],
                tables if is_reused else None,
                share,
            )

        return run.iterate(
            "Replaying the log's past", Gathered, lambda: Gathered([], [], [], None, 0.0), advance, len(states)
        )


def train(
    source: Source, tables: dict[str, SideTable | None], run: Run, cluster: str | None, shards: Sequence[Any] = ()
) -> EventRecord:
    """`shards` are handles to the source's history, if that is on the cluster already."""
    history = source.history
    run.need(peak_bytes(source, is_sharded=bool(shards)))
    for name, fact in source.facts().items():
        run.fact(name, fact)
    with executor_for(cluster, run.workers) as executor:
        corpus = Corpus(history, source.clock, source.slates, run.workers, executor, shards)
        fitting = Fitting(source, corpus, tables, run, executor)
        if content := fitting.recipe.content:
            run.fact("content used", ", ".join(f"{field.label} ({field.kind})" for field in content.fields))
        if context := fitting.context:
            run.fact("context used", ", ".join(grouping.label for grouping in context.groupings))
        return fitting.record()


def _rows_each(snapshot: Snapshot, state: State, sampler: Sampler, rng: np.random.Generator) -> float:
    cases = snapshot.cases.take(rng.permutation(len(snapshot.cases.next))[:_PILOT])
    found = examples_of(state.families, cases.requests(state.log, snapshot.history), cases, sampler, rng)
    return max(len(found.examples.columns) / len(cases.next), 1)


def _n_requests(snapshot: Snapshot) -> int:
    return len(snapshot.cases.next) + (len(snapshot.replay.stops) if snapshot.replay else 0)


def _examples(
    task: tuple[int, Cases | Replay], state: State, history: History, sampler: Sampler, key: int
) -> tuple[list[Packed], list[Answers]]:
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
    return examples, answers
