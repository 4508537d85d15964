"""From a Parquet data set to the rows of each shard.

Workers read pieces of the files with the ordinary readers, and deal the rows out by a hash of the user or basket, so
that all the rows of one user or basket end in one shard. The driver (the calling process) sees only ids and counts.
"""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from thali.cluster.connection import Cluster
from thali.cluster.dataset import ParquetDataset, Piece, is_parquet
from thali.data.baskets import read_baskets
from thali.data.containers import Baskets, Events, Ratings
from thali.data.events import read_events
from thali.data.ids import Id, Vocabulary, as_list, id_series
from thali.data.names import ignored, name_role, with_names
from thali.data.reading import Like, Reading
from thali.data.tables.sheet import FrameSheet
from thali.data.tables.values import note_lookalikes
from thali.errors import InputError, NoDataError, Note, added_up, collect_notes, warn
from thali.numerics.arrays import Array
from thali.numerics.keys import pack

_SHARD_ROWS = 5_000_000


class Found(NamedTuple):
    """What the driver learns of a piece or a shard."""

    ids: Vocabulary
    notes: Sequence[Note] = ()
    n_rows: int = 0
    item_counts: Array = np.zeros(0, np.int64)
    fingerprint: str = ""
    reading: Reading | None = None
    outline: Any = None
    refusal: InputError | None = None


@dataclass(frozen=True, eq=False)
class Dealt:
    hands: list[list[Any]]  # for each shard, a reference to its rows from each piece
    pieces: list[Found]
    items: Vocabulary
    unwanted: Vocabulary
    ignore: list[Id]
    notes: list[Note]  # on the items' names
    names: Any
    name: str | None  # of the Parquet data set

    @property
    def dropped(self) -> list[str]:
        return list(map(str, self.unwanted))

    def reading(self, shards: list[Found], users: Vocabulary) -> Reading:
        """Say how the data was read, and give the notes of all pieces and shards."""
        with collect_notes() as notes:
            for note in added_up(note for found in self.pieces + shards for note in found.notes):
                warn(note)
            for ids in (users, self.items) if self.name else ():
                note_lookalikes(self.name or "", ids)
        readings = [found.reading for found in self.pieces if found.reading and len(found.ids)]
        facts = readings[0].facts | {"shards": str(len(shards))}
        if dates := [reading.facts["last date"] for reading in readings if "last date" in reading.facts]:
            facts["last date"] = max(dates)
        reading = replace(readings[0], facts=facts, notes=() if self.name else readings[0].notes)
        return reading.ignoring(self.ignore, self.unwanted).noting(notes + self.notes, self.names)


def deal(cluster: Cluster, data: Any, reader: Callable[..., Any], outline: Callable[[Any], Any] | None = None) -> Dealt:
    """Read each piece, and gather the item ids. The driver also gets the `outline` of each piece's data."""
    data = ParquetDataset(data) if is_parquet(data) else data
    pieces: list[Any]
    if isinstance(data, ParquetDataset):
        pieces, options, name = data._pieces(), dict(data.options), Path(data.path).name
        n_rows = sum(piece.length for piece in pieces)
    else:
        pieces, options, name = [reader(data)], {}, None
        n_rows = len(pieces[0])
        warn("The data is not a Parquet data set, so this machine read all of it before sharing it out.")
    names = options.get("names") if name_role(options.get("names")).given is False else None
    options["names"] = options.get("names") if names is None else False
    # No one piece knows every item and name.
    ignore = options.pop("ignore", None) if reader in (read_baskets, read_events) else None
    fees, count, dealt = as_list(() if ignore is None else ignore), shard_count(n_rows, reader), []
    for number, piece in enumerate(pieces):
        dealt.append(cluster.submit(_deal, piece, number, reader, options, count, outline, results=count + 1))
        if reader is read_events and "like" not in options:  # a log leaves much to guess, and all must guess alike
            first: Found = cluster.get(dealt[-1][-1])
            options = options | ({"like": Like(first.reading)} if first.reading else {})
    read: list[Found] = cluster.get([hands[-1] for hands in dealt])
    if refusal := next((found.refusal for found in read if found.refusal), None):
        raise refusal
    items = reduce(Vocabulary.extended, (found.ids for found in read), Vocabulary(()))
    if not len(items):
        raise NoDataError(f"{data.path} holds no data: it has no complete row.")
    with collect_notes() as notes:
        items = with_names(items, names, options.get("encoding"), options.get("name_column"))
        unwanted = ignored(items, fees)
    kept, hands = np.delete(np.arange(len(items)), unwanted), [[each[at] for each in dealt] for at in range(count)]
    return Dealt(hands, read, items.take(kept), items.take(unwanted), fees, notes, names, name)


def shard_count(n_rows: int, reader: Callable[..., Any]) -> int:
    """Choose by the data alone, so that a checkpoint outlives a change in the cluster.

    More shards keep more cores busy, but each is sent its own copy of the model in every round. A shard of
    events lists partners for every item, so those are as few as will fit.
    """
    busy = 0 if reader is read_events else round(math.sqrt(n_rows / 100_000))
    return max(math.ceil(n_rows / _SHARD_ROWS), busy, min(2, 1 + n_rows // 1000))


def _deal(
    piece: Any,
    number: int,
    reader: Callable[..., Any],
    options: dict[str, Any],
    count: int,
    outline: Callable[[Any], Any] | None,
) -> list[Any]:
    """Read one piece, and return its clean rows for each shard, then what the driver needs to know."""
    try:
        with collect_notes() as notes:
            data = reader(piece.open(), **options) if isinstance(piece, Piece) else piece
    except NoDataError as error:
        return [None] * count + [Found(Vocabulary(()), [f"Left out part of the data. {error}"])]
    except InputError as error:  # if it were raised, Ray would log a traceback for each shard's unread result
        return [None] * count + [Found(Vocabulary(()), refusal=error)]
    frame = _rows(data, number)
    shards = shards_of(frame.to_series(), count)
    if shards.has_nulls():  # guests
        shards = shards.zip_with(shards.is_not_null(), shards_of(frame["basket"], count))
    hands = frame.with_columns(shards.alias("$shard")).partition_by("$shard", as_dict=True, include_key=False)
    found = Found(data.items, notes, reading=data.reading, outline=outline and outline(data))
    return [hands.get((at,)) for at in range(count)] + [found]


def _rows(data: Baskets | Ratings | Events, number: int) -> pl.DataFrame:
    """Return a piece's rows, with the user or basket first."""
    if isinstance(data, Baskets):
        ids = pl.Series(pack(np.full(len(data), number), np.arange(len(data)))) if data.ids is None else data.ids
        return pl.DataFrame({"basket": ids.gather(data.sets.owners()), "item": data.items.decode(data.sets.indices)})
    if isinstance(data, Events) and data.returns is not None:  # their purchases may lie in another piece
        returns = data.returns.to_frame().with_columns(-pl.col("weight"))
        return pl.concat([data.to_frame(), returns], how="diagonal_relaxed")
    return data.to_frame()


def shards_of(ids: pl.Series, count: int) -> pl.Series:
    """Give each id a shard, by its text. Polars' own hash will not do, as machines' versions of it may disagree."""
    distinct = ids.drop_nulls().unique()
    shards = [zlib.crc32(text.encode()) % count for text in distinct.cast(pl.String)]
    return ids.replace_strict(distinct, pl.Series(shards, dtype=pl.Int64), default=None, return_dtype=pl.Int64)


def gathered(hands: Sequence[pl.DataFrame | None], dropped: list[str]) -> FrameSheet | None:
    """Return a shard's rows, if it has any. Reading them again merges repeats across pieces."""
    is_kept = ~pl.col("item").cast(pl.String).is_in(pl.Series(dropped, dtype=pl.String).implode())
    frames = [hand.filter(is_kept) if dropped else hand for hand in hands if hand is not None]
    if not (frames := [frame for frame in frames if len(frame)]):
        return None
    sheet = FrameSheet(pl.concat(frames, how="diagonal_relaxed"), "Across its files", "a frame")
    sheet.is_piece = True
    return sheet


def users_of(shards: list[Found]) -> Vocabulary:
    return Vocabulary(tuple(id_series("", [user for found in shards for user in found.ids])))
