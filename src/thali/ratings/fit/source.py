"""Reading the ratings of a fit, and laying them out in this process or on a cluster, behind one interface."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from thali.data.containers import Ratings
from thali.data.ids import Vocabulary
from thali.data.ratings import read_ratings
from thali.data.reading import Reading
from thali.numerics.arrays import Array, joined, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers
from thali.ratings.fit.grouped import Grouped, Local, Step
from thali.ratings.fit.observed import Observed
from thali.ratings.fit.outliers import SetAside, find_set_aside, remaining
from thali.ratings.fit.scale import find_scale
from thali.ratings.record.scale import Scale

if TYPE_CHECKING:
    from thali.cluster.sharding import Sharded
    from thali.cluster.shards import Shards

_MOST_DISTINCT = 10_000  # values that a shard reports; more are rounded to that many of its own


class RatingMatrix(NamedTuple):
    users: Vocabulary
    items: Vocabulary
    scale: Scale
    by_user: Grouped
    by_item: Grouped
    histories: Callable[[], Rows]
    observed: Observed | None  # None on a cluster
    aside: SetAside | None  # what all the above leave out

    def traffic(self) -> dict[str, str]:
        """Describe a typical round on a cluster: half a sweep."""
        sides = {"round of users": self.by_user, "round of items": self.by_item}
        typical = {name: np.median(side.rounds, axis=0) for name, side in sides.items() if isinstance(side, Remote)}
        return {
            name: f"{shared / 1e6:.3g} MB to every machine, {own / 1e6:.3g} MB to and from shards, {seconds:.3g} s"
            for name, (shared, own, seconds) in typical.items()
        }


@dataclass(frozen=True)
class RatingSource:
    """Ratings that have been read, and how to lay them out for training."""

    users: Vocabulary
    items: Vocabulary
    reading: Reading
    fingerprint: object  # what a checkpoint must match
    n_held: int  # ratings in this process
    lay_out: Callable[[float | None, Workers], RatingMatrix]
    ratings: Ratings | None = None  # None on a cluster


@contextmanager
def open_ratings(data: Any, cluster: str | None) -> Iterator[RatingSource]:
    if cluster is None:
        ratings = read_ratings(data)
        inputs = ratings.user, ratings.item, ratings.rating, ratings.users.ids, ratings.items.ids
        yield RatingSource(
            ratings.users, ratings.items, ratings.reading, inputs, len(ratings), partial(_locally, ratings), ratings
        )
        return
    from thali.cluster.connection import connect
    from thali.cluster.sharding import shard_ratings

    with connect(cluster) as connection:
        sharded = shard_ratings(connection, data)
        yield RatingSource(
            sharded.users, sharded.items, sharded.reading, sharded.fingerprint, 0, partial(_remotely, sharded)
        )


def _locally(ratings: Ratings, liked: float | None, workers: Workers) -> RatingMatrix:
    users, items, scale = (
        ratings.users,
        ratings.items,
        find_scale(*np.unique(ratings.rating, return_counts=True), liked),
    )
    starts = np.searchsorted(ratings.user, np.arange(len(users) + 1, dtype=np.int32))
    rows = Rows(starts, np.require(ratings.item, np.int32, ["C", "W"]), scale.encode(ratings.rating))
    counts = np.bincount(rows.indices)
    if aside := find_set_aside(lambda step, *arguments: [step(rows, 0, *arguments)], counts, users, items):
        kept_items = np.flatnonzero(_less(counts, aside.item))
        users, items = users.take(np.flatnonzero(_less(rows.sizes, aside.user))), items.take(kept_items)
        rows = remaining(rows, 0, None, aside, kept_items)
    observed = Observed(rows, len(items), scale.levels)
    by_user, by_item = Local(rows, workers, by_user=True), Local(observed.by_item, workers, by_user=False)
    return RatingMatrix(users, items, scale, by_user, by_item, lambda: rows, observed, aside)


def _less(counts: Array, positions: Array) -> Array:
    return counts - np.bincount(positions, minlength=len(counts))


def _remotely(sharded: "Sharded", liked: float | None, _: Workers) -> RatingMatrix:
    values, counts = joined(sharded.rows.map(_shard_values))
    values, places = np.unique(values, return_inverse=True)
    scale = find_scale(values, np.bincount(places, counts), liked)
    users, items, counts = sharded.users, sharded.items, sharded.item_counts
    rows = sharded.rows.transformed(_encoded, None, scale)
    sizes = np.concatenate(rows.map(_shard_sizes))
    if aside := find_set_aside(rows.map, counts, users, items):
        sizes, counts = _less(sizes, aside.user), _less(counts, aside.item)
        rows = rows.transformed(remaining, None, aside, np.flatnonzero(counts))
        bounds = starts_of(sizes > 0)[rows.bounds]
        rows = replace(rows, references=list(compress(rows.references, np.diff(bounds))), bounds=np.unique(bounds))
        users, items = users.take(np.flatnonzero(sizes)), items.take(np.flatnonzero(counts))
        sizes, counts = sizes[sizes > 0], counts[counts > 0]
    by_user, by_item = Remote(rows, sizes, by_user=True), Remote(rows.transposed(counts), counts, by_user=False)
    return RatingMatrix(users, items, scale, by_user, by_item, rows.spooled, None, aside)


def _shard_values(rows: Rows, *_: object) -> tuple[Array, Array]:
    values, counts = np.unique(rows.data, return_counts=True)
    firsts = np.unique(np.linspace(0, len(values) - 1, _MOST_DISTINCT).round().astype(int))
    return values[firsts], np.add.reduceat(counts, firsts)


def _shard_sizes(rows: Rows, *_: object) -> Array:
    return rows.sizes


def _encoded(rows: Rows, _first: int, _own: None, scale: Scale) -> Rows:
    return replace(rows, values=scale.encode(rows.data))


class Remote:
    """Grouped ratings in a cluster's object store. A step runs as one task for each shard."""

    def __init__(self, shards: "Shards", sizes: Array, *, by_user: bool) -> None:
        self.sizes, self.gatherable = sizes, 0.5
        self._shards, self._by_user = shards, by_user
        self.rounds: list[tuple[int, int, float]] = []  # bytes shared, bytes of the shards' own rows, seconds

    def apply(self, step: Step, shared: Any, *own: Array) -> tuple[Array, ...]:
        parts = [tuple(array[rows] for array in own) for rows in self._shards.slices]
        start = time.perf_counter()
        results = joined(self._shards.map(_apply_to_shard, parts, (step, shared, self._by_user)))
        self.rounds.append((_n_bytes(shared), _n_bytes(own + results), time.perf_counter() - start))
        return results


def _n_bytes(value: object) -> int:
    return sum(map(_n_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


def _apply_to_shard(rows: Rows, first: int, own: tuple[Array, ...], job: tuple[Step, Any, bool]) -> tuple[Array, ...]:
    step, shared, by_user = job
    return Local(rows, Workers(1), by_user=by_user, first=first).apply(step, shared, *own)
