"""Adding later baskets to a fitted `BasketModel`. The counts take them in full; FLIC and the ranker are not trained."""

from dataclasses import replace

import numpy as np

from thali.baskets.features.cooccurrence import find_neighbours
from thali.baskets.features.popularity import joint_sales
from thali.baskets.fit.joint.counting import updated_joint
from thali.baskets.record.flic import Flic
from thali.baskets.record.sets import SetRecord
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.features.pairs import replaced
from thali.features.relations.pair_counts import PairCounts
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


def with_baskets(
    record: SetRecord, baskets: Rows, items: Vocabulary, times: Array | None, table: SideTable | None, workers: Workers
) -> SetRecord:
    """`items` are the record's, then any new ones."""
    assert isinstance(record.distribution, Flic)
    counts, stage = record.counts.updated(baskets, len(items), times), record.completion
    if stage is not None:
        touched, content = np.unique(baskets.indices), stage.content
        neighbours = find_neighbours(counts.pairs, workers, touched)
        if content is not None and len(items) > len(record.items):
            content = replace(
                content, items=content.items.reread(items, table, np.arange(len(record.items), len(items)))
            )
        neighbours = replaced(stage.neighbours.extended(len(items)), touched, neighbours)
        stage = replace(stage, neighbours=neighbours, content=content)
    flic = _following(record.distribution, record.counts.pairs, counts.pairs)
    joint, variety = (
        record.joint and updated_joint(record.joint, baskets, counts.pairs),
        record.variety.extended(len(items)),
    )
    return SetRecord(items, flic, counts, variety, record.seen, stage, record.lists_new_items, joint)


def _following(flic: Flic, before: PairCounts, after: PairCounts) -> Flic:
    """Move the utilities as the items' sales have moved. A new item starts as an average one with its sales."""
    old, new = joint_sales(before.sums), joint_sales(after.sums)
    more = len(new) - len(old)
    offsets = flic.utilities - np.log(old)
    utilities = np.append(offsets, np.full(more, np.median(offsets))) + np.log(new)
    weights = np.vstack([flic.weights, np.tile(np.median(flic.weights, axis=0), (more, 1))])
    return replace(flic, utilities=single(utilities), weights=single(weights), pairs=flic.pairs.extended(len(new)))
