"""`together`: what is bought with an item, for any model that has baskets."""

import numpy as np
import polars as pl

from thali.data.ids import Ids, Unknown, as_list, is_one
from thali.errors import InputError, blaming, counted, examples, warn
from thali.features.relations.catalogue import Catalogue
from thali.features.relations.pair_counts import BASKETS
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks
from thali.selection.lists import pick_among
from thali.selection.options import BatchArguments, ListOptions

_BLOCK_PAIRS = 1 << 17


def together(
    catalogue: Catalogue, items: Ids | None, unknown: Unknown, arguments: BatchArguments, n_jobs: int | None
) -> pl.DataFrame:
    """Return item, rank, partner, baskets, support, confidence and lift, for some items or for all."""
    sold, pairs = catalogue.sold, catalogue.counts.pairs
    if not pairs.n_baskets and pairs.counts.any():
        raise InputError("This model holds no counts of pairs. Fit it again.")
    options, listed = catalogue.scope(arguments)
    subjects = np.arange(len(sold), dtype=np.int32) if items is None else _subjects(catalogue, items, unknown)
    if (barred := arguments.get("exclude_pairs")) is not None:
        options = options.barring(barred, sold.take(subjects).ids, listed, sold)
    lists = _best_partners(catalogue, subjects, options, n_jobs)
    owners, partners, shared = subjects[lists.owners()], lists.indices, lists.data
    confidence = shared / pairs.counts[owners]
    columns = {
        "item": sold.decode(owners),
        "rank": lists.places() + 1,
        "partner": sold.decode(partners),
        "baskets": shared,
        "support": shared / pairs.n_baskets,
        "confidence": confidence,
        "lift": confidence * pairs.n_baskets / pairs.counts[partners],
    }
    return pl.DataFrame(columns | sold.name_column(partners))


def _subjects(catalogue: Catalogue, items: Ids, unknown: Unknown) -> Array:
    with blaming("items"):
        known, ids = catalogue.vocabulary_of(as_list(items))
        subjects = known.resolve(ids[0] if is_one(items) else ids, "item", unknown, "given no partners")
    if new := known.take(subjects[subjects >= catalogue.n_sold]).ids:
        problem = f"{counted(len(new), 'item')} with no sales ({examples(new)}): given no partners."
        warn(f"{problem} Other lists borrow from items like it.")
    return subjects[(subjects >= 0) & (subjects < catalogue.n_sold)]


def _best_partners(catalogue: Catalogue, subjects: Array, options: ListOptions, n_jobs: int | None) -> Rows:
    """Return each subject's list, chosen among all its partners. The values are counts of shared baskets."""
    counts, variety = catalogue.counts, catalogue.variety(options)

    def answer(block: slice) -> Rows:
        partners = counts.pairs.partners(subjects[block])
        merits = Rows(partners.starts, partners.indices, counts.standing.merits(partners))
        lists = pick_among(merits, options.take(np.arange(block.start, block.stop)), variety)
        shared = partners.data[np.searchsorted(partners.keys(), lists.keys()), BASKETS]
        return Rows(lists.starts, lists.indices, shared.astype(np.int64))

    parts = balanced_blocks(starts_of(counts.pairs.sizes[subjects]), _BLOCK_PAIRS)
    if len(parts) < 2:
        return answer(slice(0, len(subjects)))
    with Workers(n_jobs) as workers:
        return Rows.stacked(workers.map(answer, parts))
