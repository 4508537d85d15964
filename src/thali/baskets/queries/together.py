"""What is bought together, on positions."""

import numpy as np

from thali.baskets.record.pair_counts import PairCounts, Standing, shared_baskets
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers, balanced_blocks
from thali.selection.lists import pick_among
from thali.selection.options import ListOptions
from thali.selection.variety import Variety

_BLOCK_PAIRS = 1 << 17


def best_partners(
    pairs: PairCounts, standing: Standing, subjects: Array, options: ListOptions, variety: Variety, n_jobs: int | None
) -> Rows:
    """Return each subject's list, chosen among all its partners. The values are counts of shared baskets."""

    def answer(block: slice) -> Rows:
        partners = pairs.partners(subjects[block])
        merits = Rows(partners.starts, partners.indices, standing.merits(partners.indices, partners.data))
        lists = pick_among(merits, options.take(np.arange(block.start, block.stop)), variety)
        codes = partners.data[np.searchsorted(partners.keys(), lists.keys())]
        return Rows(lists.starts, lists.indices, shared_baskets(codes))

    parts = balanced_blocks(starts_of(pairs.sizes[subjects]), _BLOCK_PAIRS)
    if len(parts) < 2:
        return answer(slice(0, len(subjects)))
    with Workers(n_jobs) as workers:
        return Rows.stacked(workers.map(answer, parts))
