"""From a folder or file to its summary."""

from pathlib import Path

import numpy as np
import polars as pl

from thali.baskets import FLID
from thali.data.baskets import read_baskets
from thali.data.files import PathLike
from thali.data.ids import Ids, as_list
from thali.errors import InputError, counted, shown, warn
from thali.media.pictures import check_sheet, find_pictures, write_sheet
from thali.media.sources import Pictures, Sentences, StoredVectors
from thali.model.progress import is_watched
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.selection.summary import kept_rows, summarize

Collection = Pictures | Sentences | StoredVectors

_NOISE_SETS = 200_000  # random sets that FLID learns to tell from the examples, as in its paper
_MOST_NOISE_RATIO = 2000


def summarize_collection(
    path: PathLike,
    *,
    n: int = 10,
    keep: Ids = (),
    examples: PathLike | None = None,
    model: str | None = None,
    sheet: PathLike | None = None,
    encoding: str | None = None,
    random_state: int = 0,
    progress: bool | None = None,
) -> pl.DataFrame:
    """Summarise a folder of pictures (rank, file), a text file (rank, line, text) or an .npy file (rank, row).

    The summary starts with `keep`. The rest is chosen to cover the collection, as the pretrained `model` embeds it.
    `examples` is a file of people's summaries of this collection, one a line: with it, FLID learns from them what to
    choose. `sheet` is where to write the chosen pictures as one image.
    """
    check_value("n", n, int, least=0)
    source, visible = Path(path).expanduser(), is_watched() if progress is None else progress
    if sheet is not None:
        if not source.is_dir():
            raise InputError(f"A contact sheet needs a folder of pictures, and {path} is not a folder.")
        check_sheet(sheet)
    collection: Collection
    if source.is_dir():
        collection = Pictures(source, find_pictures(source, apart_from=[sheet, examples]), visible)
        keep = [collection.member(name) for name in as_list(keep)]
    elif source.suffix.lower() == ".npy":
        if model is not None:
            raise InputError(f"{path} already holds vectors, so there is nothing for {shown(model)} to embed.")
        collection = StoredVectors(source)
    else:
        collection = Sentences(source, encoding, visible)

    members = collection.members
    rows = kept_rows([members.require(name, collection.noun) for name in as_list(keep)], len(members), n)
    n = min(n, len(members))
    if examples is not None:
        flid = learn_summaries(_read_examples(examples, collection), random_state=random_state, progress=visible)
        rows = _completed(flid, rows, n)
        if len(rows) < n:
            warn(f"The examples account for only {counted(len(rows), collection.noun)}. The rest cover what is left.")
    if len(rows) < n:
        rows = summarize(collection.vectors(model), n=n, keep=rows)

    if sheet is not None and isinstance(collection, Pictures):
        write_sheet(sheet, [collection.files[row] for row in rows], members.decode(rows).to_list())
    return pl.DataFrame({"rank": np.arange(1, len(rows) + 1), **collection.columns(rows)})


def learn_summaries(summaries: list[list[int]], *, random_state: int, progress: bool) -> FLID:
    ratio = min(max(_NOISE_SETS / len(summaries), 10), _MOST_NOISE_RATIO)
    return FLID(n_dimensions=10, noise_ratio=ratio, random_state=random_state, progress=progress).fit(summaries)


def _read_examples(path: PathLike, collection: Collection) -> list[list[int]]:
    examples = read_baskets(path, layout="lists", header=False)
    rows = collection.members.lookup(examples.items.ids, collection.noun, "left out of the examples")
    if (rows < 0).all():
        raise InputError(
            f"{path} names no {collection.noun} of this collection. Each of its lines is one summary, such as: "
            + ",".join(map(str, collection.members.ids[:3]))
        )
    known = examples.sets.where(rows[examples.sets.indices] >= 0)
    return [rows[known[summary]].tolist() for summary in np.flatnonzero(known.sizes).tolist()]


def _completed(flid: FLID, kept: Array, n: int) -> Array:
    """Add to the kept rows their most likely completion, as far as the rows that FLID has seen allow."""
    given = [row for row in kept.tolist() if row in flid.items_]
    best = flid.best_set(size=min(n - len(kept) + len(given), len(flid.items_)), given=given)
    return np.concatenate([kept, np.array(best[len(given) :], np.int64)])
