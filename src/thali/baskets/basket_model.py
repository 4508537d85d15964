"""The default model of baskets."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from thali.baskets.base import SetModel, times_of
from thali.baskets.fit.completion.trainer import train_completion
from thali.baskets.fit.corpus import Corpus
from thali.baskets.fit.updates import with_baskets
from thali.baskets.record.completion import Completion
from thali.baskets.record.flic import Flic
from thali.data.containers import Baskets
from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.engine.snapshots import as_numbers, has_dates
from thali.errors import InputError, Remark, counted, examples, warn
from thali.features.content import Content
from thali.features.item_content import ItemContent
from thali.model.run import Run
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.numerics.threads import Workers


@dataclass(kw_only=True, eq=False)
class BasketModel(SetModel):
    """A two-stage model of what completes a basket, with nothing to tune.

    FLIC (facility location with complements), co-occurrence counts, popularity and the items' content each offer
    candidates and features to one ranker. It sizes itself to the data and stops on a validation slice. The
    probabilities of whole baskets come from a mixture of junction trees, which is matched to the same counts.
    """

    _is_distributed: ClassVar[bool] = True
    _has_joint: ClassVar[bool] = True

    def updated(self, new_baskets: Any) -> Self:
        """Return a new model that has counted these baskets too, with no refit. This one stays as it is.

        New items, new pairs and what sells now count at once. A basket that the model has seen counts once: one with a
        known id or, where there are no ids, with the same items and the same full timestamp.
        """
        record = self._record
        if not record.counts.pairs.n_baskets:
            raise InputError("This model holds no counts of pairs to add to. Fit it again.")
        new = self._read(new_baskets)
        if not len(new) or not len(new := self._unseen(new)):
            return self._with_record(record)
        items = record.items.joined_by(new.items)
        keys = Rows(new.sets.starts, items.encode(new.items.ids)[new.sets.indices]).keys()
        keys, entries = np.unique(keys, return_index=True)  # an item may be given by its id and by its name
        baskets, times = Rows.from_keys(keys, len(new)), times_of(new)
        if times is not None and new.entry_time is not None:
            times = times[entries]
        with Workers(self.n_jobs) as workers:
            record = with_baskets(record, baskets, items, times, self._table(), workers)
        held = f"{counted(record.counts.pairs.n_baskets, 'basket')} of {counted(len(items), 'item')}"
        latest, trend = None, record.counts.trend
        if trend is not None and len(trend.quantiles) and new.time is not None and has_dates(new.time):
            latest = float(trend.quantiles[-1])  # the clock, which a stray date does not move
        return self._with_record(replace(record, seen=record.seen.adding(new)), holds=held, latest=latest)

    def _unseen(self, new: Baskets) -> Baskets:
        """Leave out the baskets that were counted. A known id with other items is new only if its time is."""
        has_known_id, is_repeat = self._record.seen.matches(new)
        is_changed, trend = has_known_id & ~is_repeat, self._record.counts.trend
        if trend is not None and len(trend.quantiles) and new.time is not None:
            is_changed &= ~(as_numbers(new.time) > trend.quantiles[-1])
        if new.ids is not None and is_changed.any():
            problem = f"Left out {counted(int(is_changed.sum()), 'basket')} that came before with other items"
            remedy = "If they are new baskets, give them ids of their own."
            warn(Remark(problem, examples(new.ids.filter(is_changed).head(5).to_list()), remedy))
        return new._subset(np.flatnonzero(~is_changed & ~is_repeat))

    def _learn(
        self, corpus: Corpus, items: Vocabulary, table: SideTable | None, vectors: Callable[[], Array], run: Run
    ) -> tuple[Flic, Completion]:
        content = None
        if table is not None or items.names is not None:
            behaviour, contexts, counts = vectors(), corpus.relations.contexts, corpus.pair_counts.counts
            found = ItemContent.learn(items, table, contexts.matrix(len(items), contexts.data), counts)
            content = Content.of(found, behaviour, counts) if found and found.compared else None
        return train_completion(corpus, content, run)
