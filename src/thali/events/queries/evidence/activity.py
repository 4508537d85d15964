"""Each item's popularity, trends and habits, and who took it lately."""

import numpy as np

from thali.events.queries.evidence import _activity as sums_of
from thali.events.queries.evidence.outliers import ordinary
from thali.events.record.columns import ITEM_COLUMNS
from thali.events.record.evidence import MOST_TAKERS, Activity, Clock
from thali.events.record.history import History
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks

# Five trends, the trend of small steps, and two trends of first takers.
_HALF_LIVES_IN_PERIODS = np.array([1 / 200, 1 / 40, 1 / 10, 1 / 3, 1.5, 1 / 2, 1 / 16, 1 / 2])
_HALF_LIVES_IN_STEPS = np.array([0.3, 1, 3, 10, 40, 5, 1, 10])
_PRIOR_EVENTS = 20
_BLOCK = 4_000_000  # events


def activity_of(history: History, clock: Clock, n_items: int, workers: Workers) -> Activity:
    half_lives = _HALF_LIVES_IN_PERIODS * clock.period if clock.period else _HALF_LIVES_IN_STEPS
    rates = (np.log(2) / half_lives * _has_trends(clock)).astype(np.float32)

    counts = ordinary(history)
    counted = history if counts.all() else history.where(counts)

    def count(people: slice) -> tuple[Array, Array]:
        sums, ages = np.zeros((n_items, sums_of.SUMS), np.float32), np.tile([0.0, np.inf], (n_items, 1))
        room = np.full((n_items, 4), -1, np.int32), np.empty_like(rates)
        sums_of.count_items(counted, people.start, people.stop, clock.now, rates, sums, ages, room)
        return sums, ages

    parts = workers.map(count, balanced_blocks(counted.starts, _BLOCK) or [slice(0, 0)])
    sums = np.sum([part[0] for part in parts], axis=0).T
    oldest, latest = np.max([part[1][:, 0] for part in parts], 0), np.min([part[1][:, 1] for part in parts], 0)
    columns = _columns(sums, oldest, np.minimum(latest, oldest.max()), clock)
    popularity = columns["share"] / 4 + columns["trend 2"] + columns["trend 3"] + 1e-3
    popularity = (popularity / popularity.max()).astype(np.float32)
    table = np.ascontiguousarray(np.array([columns[name] for name in ITEM_COLUMNS], np.float32).T)
    most_popular = np.argsort(-popularity, kind="stable").astype(np.int32)
    return Activity(table, popularity, most_popular, _takers(history, sums[sums_of.PEOPLE]))


def _columns(sums: Array, oldest: Array, latest: Array, clock: Clock) -> dict[str, Array]:
    """Counts become multiples of the average item's, so that they mean the same however long the log has grown."""
    people, goals, events = sums[sums_of.PEOPLE], sums[sums_of.GOALS], sums[sums_of.EVENTS]

    def relative(counts: Array) -> Array:
        return counts / max(counts.sum() / max(np.count_nonzero(people), 1), 1e-20)

    def shrunk(total: Array, count: Array) -> Array:
        """A mean for each item, drawn towards everyone's by two made-up cases."""
        return (total + 2 * total.sum() / max(count.sum(), 1)) / (count + 2)

    per_period = 1 / clock.period if clock.period else 0.0
    decayed = [name for name in ITEM_COLUMNS if name.startswith(("trend", "first takers"))]
    # After a silence, one event would otherwise be all that is trending.
    slowest = sums[decayed.index("trend 4")]
    prior = _PRIOR_EVENTS * slowest / max(slowest.sum(), 1e-20)
    return {name: relative(sums[lane] + prior) * _has_trends(clock) for lane, name in enumerate(decayed)} | {
        "people": people,
        "share of people": relative(people),
        "share": relative(goals),
        "repeat rate": shrunk(sums[sums_of.REPEATERS], sums[sums_of.GOAL_PEOPLE]),
        "usual gap": np.expm1(shrunk(sums[sums_of.GAP_TIME], sums[sums_of.GAPS])),
        "age": np.minimum(oldest * per_period, 4),  # past that, it only tells how long the log is
        "idle": latest * per_period,
        "strength": shrunk(sums[sums_of.STRENGTH], events),
        "alone": shrunk(sums[sums_of.ALONE], goals),
        "takers' size": np.expm1(shrunk(sums[sums_of.SIZE], people)),
        "place": shrunk(sums[sums_of.PLACE], people) * clock.ordered,
        "goal share": shrunk(sums[sums_of.GOAL_PEOPLE], people),
    }


def _has_trends(clock: Clock) -> bool:
    return clock.ordered or clock.period > 0


def _takers(history: History, counts: Array) -> Rows:
    people = np.flatnonzero(history.items.sizes)
    if len(history.time):
        people = people[np.argsort(-history.time[history.starts[people + 1] - 1], kind="stable")]
    starts = starts_of(np.minimum(counts, MOST_TAKERS).astype(np.int64))
    takers = Rows(starts, np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int32))
    room = starts[:-1].copy(), np.full(len(counts), -1, np.int32)
    sums_of.list_takers(history, people, starts, takers.indices, takers.data, room)
    return takers
