"""What the report shows of a set model."""

from typing import Self

import numpy as np
import polars as pl

from thali.baskets.base import SetModel
from thali.baskets.record.flic import Flic
from thali.data.ids import Id
from thali.errors import collect_notes
from thali.numerics.arrays import Array
from thali.report.findings.base import MOST_CARDS, SUBJECTS, TOP, WELL_KNOWN, Card, Findings, labels_of

_OFFERS = 10


class BasketFindings(Findings):
    model: SetModel
    example_title = "A basket with {}"

    @classmethod
    def of(cls, model: SetModel) -> Self:
        record = model._record
        return cls(model, [record.items], record.counts.sales, record.variety.vectors)

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        return self.model.complete([subject], n=n, diversity=diversity)

    def dimensions(self) -> list[Card]:
        if not isinstance(flic := self.model._record.distribution, Flic):
            return []
        cards, pool = list[Card](), self.commonest(WELL_KNOWN)
        spreads = flic.weights - flic.weights.min(axis=0)  # what all items share tells none apart
        for at in np.argsort(-(self.counts @ spreads**2), kind="stable")[:MOST_CARDS]:
            weights, is_apart = spreads[:, at], flic.signs[at] > 0
            top = pool[np.argsort(-weights[pool], kind="stable")[:TOP]]
            top = self._borne_out(top[weights[top] > weights[pool].max() / 10], is_apart)
            if flic.signs[at] and len(top) > 1:
                heading = "Keep apart" if is_apart else "Go together"
                cards.append(Card(f"Dimension {len(cards) + 1}", {heading: [self.labels[item] for item in top]}))
        return cards

    def _borne_out(self, items: Array, is_apart: bool) -> Array:
        """Keep those of a dimension's items that meet each other less often than chance, or the first more often.

        A dimension may only offset others, or a pair term.
        """
        record = self.model._record
        attracts = record.counts.relations.complements.take(items).matrix(len(self.counts)).toarray()[:, items] > 0
        if record.counts.pairs.n_baskets and len(ids := record.items.decode(items).to_list()) > 1:
            pairs = self.model.together(ids, n=len(ids), candidates=ids).filter(pl.col("lift") >= 1)
            for item, partner in pairs.select("item", "partner").rows():
                attracts[ids.index(item), ids.index(partner)] = True
        attracts |= attracts.T
        kept: list[int] = []
        for place in range(len(items)):
            if not kept or (not attracts[place, kept].any() if is_apart else attracts[place, 0]):
                kept.append(place)
        return items[kept]

    def relations(self) -> list[Card]:
        supported = self.model._record.counts.relations.substitutes
        by_sales = self.commonest(len(self.ids))
        replaceable = by_sales[supported.sizes[by_sales] > 0][: SUBJECTS // 2]
        subjects = list(dict.fromkeys([*replaceable.tolist(), *self.unlike(SUBJECTS)]))[:SUBJECTS]
        with collect_notes(quiet=True):  # that there is no substitute, which the card shows
            cards = self.related(subjects, ["complements"])
            return [
                Card(card.title, self._substitutes(at, supported[at]) | card.lists)
                for at, card in zip(subjects, cards, strict=True)
            ]

    def _substitutes(self, subject: int, supported: Array) -> dict[str, list[str]]:
        """Call an item a substitute only if the baskets bear that out. The model also offers those that read alike."""
        offered = self.model.substitutes(self.ids[subject], n=_OFFERS)
        is_supported = np.isin(self.model._record.items.encode(offered["item"]), supported)
        if is_supported.any():
            return {"Substitutes": labels_of(offered.filter(is_supported).head(3))}
        return {"Alike by description": labels_of(offered.head(3))} if len(offered) else {}


FINDINGS = BasketFindings
