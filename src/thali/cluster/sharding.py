"""From a Parquet data set to shards.

Workers read pieces of the files with the ordinary readers, and deal the rows out by a hash of the user or basket, so
that all the rows of one user or basket end in one shard. The driver (the calling process) sees only ids and counts.
"""

import hashlib
import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.cluster.connection import Cluster
from thali.cluster.dataset import ParquetDataset, Piece, is_parquet
from thali.cluster.shards import Shards
from thali.data.baskets import read_baskets
from thali.data.containers import Baskets, Ratings, Reading
from thali.data.ids import Vocabulary, as_list, id_series
from thali.data.names import ignored, name_role, with_names
from thali.data.ratings import read_ratings
from thali.data.tables.sheet import FrameSheet
from thali.data.tables.values import note_lookalikes
from thali.errors import InputError, NoDataError, Note, added_up, collect_notes, counted, warn
from thali.numerics.arrays import Array, starts_of
from thali.numerics.keys import pack
from thali.numerics.rows import Rows

_SHARD_ROWS = 4_000_000


@dataclass(frozen=True, eq=False)
class Sharded:
    """A data set on the cluster. A row is a basket's items, or a user's items with the ratings as float64 values."""

    rows: Shards
    items: Vocabulary
    item_counts: Array
    reading: Reading
    fingerprint: list[str]  # a digest of each shard, by which a checkpoint recognises its data
    users: Vocabulary  # empty for baskets


class _Found(NamedTuple):
    """What the driver learns of a piece or a shard."""

    ids: Vocabulary
    facts: dict[str, str]
    notes: list[Note]
    n_rows: int = 0
    item_counts: Array = np.zeros(0, np.int64)
    fingerprint: str = ""
    refusal: InputError | None = None


def shard_baskets(cluster: Cluster, data: Any) -> Sharded:
    sharded = _shard(cluster, data, read_baskets)
    read = f"{counted(sharded.rows.n_rows, 'basket')} of {counted(len(sharded.items), 'item')}"
    return replace(sharded, reading=replace(sharded.reading, facts=sharded.reading.facts | {"read": read}))


def shard_ratings(cluster: Cluster, data: Any) -> Sharded:
    sharded = _shard(cluster, data, read_ratings)
    read = f"{counted(int(sharded.item_counts.sum()), 'rating')} by {counted(len(sharded.users), 'user')}"
    facts = {name: fact for name, fact in sharded.reading.facts.items() if name != "scale"}
    facts["read"] = f"{read} of {counted(len(sharded.items), 'item')}"
    return replace(sharded, reading=replace(sharded.reading, facts=facts))


def _shard(cluster: Cluster, data: Any, reader: Callable[..., Any]) -> Sharded:
    """Run `_deal` on each piece, gather the item ids, then run `_build` on each shard's rows from all the pieces."""
    data = ParquetDataset(data) if is_parquet(data) else data
    pieces: list[Any]
    if isinstance(data, ParquetDataset):
        pieces, options = data._pieces(), dict(data.options)
        n_rows, earlier = sum(piece.length for piece in pieces), Reading()
    else:
        pieces, options = [reader(data)], {}
        n_rows, earlier = len(pieces[0]), pieces[0].reading
        warn("The data is not a Parquet data set, so this machine read all of it before sharing it out.")
    names = options.get("names") if name_role(options.get("names")).given is False else None
    options["names"] = options.get("names") if names is None else False
    ignore = options.pop("ignore", None) if reader is read_baskets else None  # no one piece knows every item and name
    fees = as_list(() if ignore is None else ignore)
    count = shard_count(n_rows)
    dealt = [
        cluster.submit(_deal, piece, number, reader, options, count, results=count + 1)
        for number, piece in enumerate(pieces)
    ]
    read: list[_Found] = cluster.get([hands[-1] for hands in dealt])
    if refusal := next((found.refusal for found in read if found.refusal), None):
        raise refusal
    items = reduce(Vocabulary.extended, (found.ids for found in read), Vocabulary(()))
    if not len(items):
        raise NoDataError(f"{data.path} holds no data: it has no complete row.")
    with collect_notes() as item_notes:
        items = with_names(items, names, options.get("encoding"), options.get("name_column"))
        unwanted = ignored(items, fees)
    dropped, items = items.take(unwanted), items.take(np.delete(np.arange(len(items)), unwanted))
    shared = [reader, cluster.ray.put(items), list(map(str, dropped))]
    built = [cluster.submit(_build, *shared, *(hands[at] for hands in dealt), results=2) for at in range(count)]
    shards = [pair for pair in zip(built, cluster.get([found for _, found in built]), strict=True) if pair[1].n_rows]
    summaries = [found for _, found in shards]
    users = Vocabulary(tuple(id_series("", [user for found in summaries for user in found.ids])))
    with collect_notes() as notes:
        for note in added_up(note for found in read + summaries for note in found.notes):
            warn(note)
        for ids in (users, items) if isinstance(data, ParquetDataset) else ():
            note_lookalikes(Path(data.path).name, ids)
    facts = next(found.facts for found in read if len(found.ids)) | {"shards": str(len(shards))}
    if dates := [found.facts["last date"] for found in read if "last date" in found.facts]:
        facts["last date"] = max(dates)
    return Sharded(
        rows=Shards(cluster, [rows for (rows, _), _ in shards], starts_of([found.n_rows for found in summaries])),
        items=items,
        item_counts=np.sum([found.item_counts for found in summaries], axis=0),
        reading=replace(earlier, facts=facts).ignoring(fees, dropped).noting(notes + item_notes, names),
        fingerprint=[found.fingerprint for found in summaries],
        users=users,
    )


def shard_count(n_rows: int) -> int:
    """Choose by the data alone, so that a checkpoint outlives a change in the cluster.

    More shards keep more cores busy, but each is sent its own copy of the model in every round.
    """
    return max(math.ceil(n_rows / _SHARD_ROWS), round(math.sqrt(n_rows / 100_000)), min(2, 1 + n_rows // 1000))


def _deal(piece: Any, number: int, reader: Callable[..., Any], options: dict[str, Any], count: int) -> list[Any]:
    """Read one piece, and return its clean rows for each shard, then what the driver needs to know."""
    try:
        with collect_notes() as notes:
            data: Baskets | Ratings = reader(piece.open(), **options) if isinstance(piece, Piece) else piece
    except NoDataError as error:
        return [None] * count + [_Found(Vocabulary(()), {}, [f"Left out part of the data. {error}"])]
    except InputError as error:  # if it were raised, Ray would log a traceback for each shard's unread result
        return [None] * count + [_Found(Vocabulary(()), {}, [], refusal=error)]
    if isinstance(data, Ratings):
        frame = data.to_frame()
    else:
        ids = pl.Series(pack(np.full(len(data), number), np.arange(len(data)))) if data.ids is None else data.ids
        frame = pl.DataFrame({"basket": ids.gather(data.sets.owners()), "item": data.items.decode(data.sets.indices)})
    frame = frame.with_columns(shard=shards_of(frame.to_series(), count))
    hands = frame.partition_by("shard", as_dict=True, include_key=False)
    return [hands.get((at,)) for at in range(count)] + [_Found(data.items, data.reading.facts, notes)]


def shards_of(ids: pl.Series, count: int) -> pl.Series:
    """Give each id a shard, by its text. Polars' own hash will not do, as machines' versions of it may disagree."""
    distinct = ids.unique()
    shards = [zlib.crc32(text.encode()) % count for text in distinct.cast(pl.String)]
    return ids.replace_strict(distinct, shards, return_dtype=pl.Int64)


def _build(
    reader: Callable[..., Any], items: Vocabulary, dropped: list[str], *hands: pl.DataFrame | None
) -> tuple[Rows | None, _Found]:
    """Make one shard of the rows that each piece dealt to it. Reading them again merges repeats across pieces."""
    is_kept = ~pl.col("item").cast(pl.String).is_in(pl.Series(dropped, dtype=pl.String).implode())
    if not (frames := [kept for hand in hands if hand is not None and len(kept := hand.filter(is_kept))]):
        return None, _Found(Vocabulary(()), {}, [])
    frame = pl.concat(frames, how="diagonal_relaxed")
    sheet = FrameSheet(frame, "Across its files", "a frame")
    sheet.is_piece = True
    with collect_notes() as notes:
        data = reader(sheet)
    positions = data.items.positions_in(items)
    if isinstance(data, Ratings):
        rows, users = Rows.from_pairs(data.user, positions[data.item], len(data.users), data.rating), data.users
    else:
        rows, users = Rows.from_pairs(data.sets.owners(), positions[data.sets.indices], len(data)), Vocabulary(())
    counts = np.bincount(rows.indices, minlength=len(items))
    return rows, _Found(users, {}, notes, len(rows), counts, _fingerprint(rows, users, data.items))


def _fingerprint(rows: Rows, users: Vocabulary, items: Vocabulary) -> str:
    digest = hashlib.sha256(repr((users.ids, items.ids)).encode())
    for array in (rows.starts, rows.indices, rows.values):
        if array is not None:
            digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
