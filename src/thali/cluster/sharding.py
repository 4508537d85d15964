"""Baskets and ratings on a cluster, as ragged rows."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from thali.cluster.connection import Cluster
from thali.cluster.dealing import Found, deal, gathered, users_of
from thali.cluster.shards import Shards
from thali.data.baskets import read_baskets
from thali.data.containers import Baskets, Ratings
from thali.data.ids import Vocabulary
from thali.data.ratings import read_ratings
from thali.data.reading import Reading
from thali.errors import collect_notes, counted
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows


@dataclass(frozen=True, eq=False)
class Sharded:
    """A data set on the cluster. A row is a basket's items, or a user's items with the ratings as float64 values."""

    rows: Shards
    items: Vocabulary
    item_counts: Array
    reading: Reading
    fingerprint: list[str]  # a digest of each shard, by which a checkpoint recognises its data
    users: Vocabulary  # empty for baskets
    outlines: list[Any]  # of each shard, if its baskets have ids


def shard_baskets(cluster: Cluster, data: Any, outline: Callable[[Baskets], Any] | None = None) -> Sharded:
    sharded = _shard(cluster, data, read_baskets, outline)
    read = f"{counted(sharded.rows.n_rows, 'basket')} of {counted(len(sharded.items), 'item')}"
    return replace(sharded, reading=replace(sharded.reading, facts=sharded.reading.facts | {"read": read}))


def shard_ratings(cluster: Cluster, data: Any) -> Sharded:
    sharded = _shard(cluster, data, read_ratings)
    read = f"{counted(int(sharded.item_counts.sum()), 'rating')} by {counted(len(sharded.users), 'user')}"
    facts = {name: fact for name, fact in sharded.reading.facts.items() if name != "scale"}
    facts["read"] = f"{read} of {counted(len(sharded.items), 'item')}"
    return replace(sharded, reading=replace(sharded.reading, facts=facts))


def _shard(cluster: Cluster, data: Any, reader: Callable[..., Any], outline: Any = None) -> Sharded:
    dealt = deal(cluster, data, reader, _has_ids)
    has_ids = any(piece.outline for piece in dealt.pieces)  # else a shard's ids are only the rows' places
    shared = [reader, cluster.ray.put(dealt.items), dealt.dropped, outline if has_ids else None]
    built = [cluster.submit(_build, *shared, *hands, results=2) for hands in dealt.hands]
    shards = [pair for pair in zip(built, cluster.get([found for _, found in built]), strict=True) if pair[1].n_rows]
    summaries = [found for _, found in shards]
    users = users_of(summaries)
    return Sharded(
        rows=Shards(cluster, [rows for (rows, _), _ in shards], starts_of([found.n_rows for found in summaries])),
        items=dealt.items,
        item_counts=np.sum([found.item_counts for found in summaries], axis=0),
        reading=dealt.reading(summaries, users),
        fingerprint=[found.fingerprint for found in summaries],
        users=users,
        outlines=[found.outline for found in summaries if found.outline is not None],
    )


def _has_ids(data: Baskets | Ratings) -> bool:
    return isinstance(data, Baskets) and data.ids is not None


def _build(
    reader: Callable[..., Any], items: Vocabulary, dropped: list[str], outline: Any, *hands: pl.DataFrame | None
) -> tuple[Rows | None, Found]:
    """Make one shard of the rows that each piece dealt to it."""
    if (sheet := gathered(hands, dropped)) is None:
        return None, Found(Vocabulary(()))
    with collect_notes() as notes:
        data = reader(sheet)
    positions = data.items.positions_in(items)
    if isinstance(data, Ratings):
        rows, users = Rows.from_pairs(data.user, positions[data.item], len(data.users), data.rating), data.users
    else:
        rows, users = Rows.from_pairs(data.sets.owners(), positions[data.sets.indices], len(data)), Vocabulary(())
    counts = np.bincount(rows.indices, minlength=len(items))
    fingerprint = _fingerprint(rows, users, data.items)
    return rows, Found(users, notes, len(rows), counts, fingerprint, outline=outline and outline(data))


def _fingerprint(rows: Rows, users: Vocabulary, items: Vocabulary) -> str:
    digest = hashlib.sha256(repr((users.ids, items.ids)).encode())
    for array in (rows.starts, rows.indices, rows.values):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
