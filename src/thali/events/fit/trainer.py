"""The whole fit: rewind the log, learn a ranker from what came next, then gather the evidence as it stands."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from thali.engine.examples import Examples
from thali.engine.ranker import Ranker
from thali.events.fit.examples import examples_of
from thali.events.fit.rewinds import rewinds
from thali.events.fit.tables import LogShape, Spread, tables_of
from thali.events.queries.evidence.activity import activity_of
from thali.events.record.columns import COLUMNS
from thali.events.record.evidence import Clock, Snapshot, Tables
from thali.events.record.fitted import SOON
from thali.events.record.history import History
from thali.model.run import Run
from thali.numerics.arrays import joined
from thali.numerics.streams import generator, key_of
from thali.numerics.threads import blocks

_TABLE_EVENTS = 2_500_000  # the most events that earlier tables are built from, in all, unless one set takes more
_BLOCK = 250  # questions
_EVENT_BYTES, _PERSON_BYTES, _ITEM_BYTES = 90, 900, 9000  # at the peak of a fit


class Learned(NamedTuple):
    ranker: Ranker
    knows_soon: bool


class Rewound(NamedTuple):
    examples: list[Examples]
    tables: Tables | None  # the latest, which the next state may reuse


def train(history: History, clock: Clock, shape: LogShape, run: Run, cluster: str | None) -> tuple[Snapshot, Learned]:
    run.need(_EVENT_BYTES * len(history.item) + _PERSON_BYTES * history.n_people + _ITEM_BYTES * shape.n_items)
    with _spreading(run, cluster) as spread:
        learned = run.resume("ranker", Learned)
        if learned is None:
            examples = joined(past_examples(history, clock, shape, run, spread))
            with run.stage("Learning what comes next"):
                learned = learn(examples, run)
            del examples
            run.keep("ranker", learned, done=True)
        tables = run.once(
            "Finding what goes together",
            Tables,
            lambda: tables_of(history, shape, generator(run.seed, 1), run.workers, spread),
        )
    return Snapshot(history, clock, tables, activity_of(history, clock, shape.n_items, run.workers)), learned


@contextmanager
def _spreading(run: Run, cluster: str | None) -> Iterator[Spread]:
    def in_threads(function: Callable[..., Any], tasks: list[Any], *shared: Any) -> list[Any]:
        return run.workers.map(lambda task: function(task, *shared), tasks)

    if cluster is None:
        yield in_threads
        return
    from thali.cluster.connection import connect

    with connect(cluster) as connection:

        def on_cluster(function: Callable[..., Any], tasks: list[Any], *shared: Any) -> list[Any]:
            groups = [tasks[block] for block in blocks(len(tasks), -(-len(tasks) // connection.cores))]
            return [result for group in connection.map(_each, groups, function, *shared) for result in group]

        yield on_cluster


def _each(tasks: list[Any], function: Callable[..., Any], *shared: Any) -> list[Any]:
    return [function(task, *shared) for task in tasks]


def past_examples(history: History, clock: Clock, shape: LogShape, run: Run, spread: Spread) -> list[Examples]:
    """Gather evidence at earlier states of the log. In an ordered log, several states may share earlier tables."""
    most = max(_TABLE_EVENTS // len(history.item), 1)
    states = rewinds(history, clock, shape.has_baskets, most, generator(run.seed, 0))
    every = -(-len(states) // most) if clock.ordered else 1

    def advance(done: Rewound, at: int) -> Rewound:
        keep, now, lessons = states[at]
        past, then, tables = history.where(keep), clock._replace(now=now), done.tables
        if tables is None:
            tables = tables_of(past, shape, generator(run.seed, 1), run.workers, spread)
        evidence = Snapshot(past, then, tables, activity_of(past, then, shape.n_items, run.workers))
        tasks = [(block.start, block.stop) for block in blocks(len(lessons.next), _BLOCK)]
        examples = spread(examples_of, tasks, lessons, evidence, key_of(run.seed, 2, at))
        return Rewound(done.examples + examples, tables if (at + 1) % every and at + 1 < len(states) else None)

    run.fact(
        "learned from", f"{sum(len(state.lessons.next) for state in states):,} lists at {len(states)} earlier states"
    )
    return run.iterate("Rewinding the log", Rewound, lambda: Rewound([], None), advance, len(states)).examples


def learn(examples: Examples, run: Run) -> Learned:
    firsts = np.minimum(examples.sizes.cumsum() - examples.sizes, len(examples.columns) - 1)
    sizes = examples.columns[firsts, COLUMNS.index("person: step size")]
    ranker, losses = Ranker.fit(
        examples, COLUMNS, key_of(run.seed, 3), run.workers, pointwise=1 / np.sqrt(np.maximum(sizes, 1))
    )
    for epoch, loss in enumerate(losses):
        run.trace("objective: listwise loss", epoch + 1, loss)
    return Learned(ranker, bool(examples.counts[:, SOON].any()))
