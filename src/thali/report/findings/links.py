"""What the report shows of a link model."""

from typing import Self

import numpy as np
import polars as pl

from thali.data.ids import Id
from thali.links.base import LinkBase
from thali.report.findings.base import MOST_CARDS, TOP, Card, Findings


class LinkFindings(Findings):
    model: LinkBase
    example_title = "Suggestions for {}"

    @classmethod
    def of(cls, model: LinkBase) -> Self:
        record = model._record
        return cls(model, list(model._ids.values()), record.graph.neighbours.sizes, record.variety.vectors)

    def example(self, subject: Id, diversity: float, n: int) -> pl.DataFrame:
        relation = next(iter(self.model.relations_), None)
        return self.model.suggest(subject, relation=relation, side="source", n=n, diversity=diversity)

    def dimensions(self) -> list[Card]:
        held = self.model._record.memberships()
        strongest = np.zeros(len(held))
        np.maximum.at(strongest, held.owners(), held.data)
        is_at_home = held.data >= strongest[held.owners()] / 2  # a hub is on the edge of many communities
        order = np.lexsort((-self.counts[held.owners()], ~is_at_home, held.indices))
        features, firsts, sizes = np.unique(held.indices[order], return_index=True, return_counts=True)
        members, cards = held.owners()[order], []
        for at in np.argsort(-sizes, kind="stable")[:MOST_CARDS]:
            leaders = [self.labels[node] for node in members[firsts[at] :][: min(TOP, sizes[at])]]
            cards.append(Card(f"Community {features[at]}", {f"{sizes[at]:,} members, led by": leaders}))
        return cards

    def relations(self) -> list[Card]:
        return []


FINDINGS = LinkFindings
