"""The record that every link model fits."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from thali.data.containers import Links
from thali.data.ids import Vocabulary
from thali.errors import counted
from thali.links.record.graph import NON_LINK, OUT, RELATION, Graph
from thali.links.record.scorers import EngineScorer, LatentScorer, RelationalScorer, Scorer
from thali.links.record.sides import Sides
from thali.links.record.timeline import Timeline
from thali.numerics.arrays import expect, expect_array
from thali.numerics.rows import Rows
from thali.selection.variety import Variety


@dataclass(frozen=True, eq=False)
class LinkRecord:
    nodes: Vocabulary  # in a bipartite graph, the sources
    targets: Vocabulary | None  # its other side, numbered after them
    relations: Vocabulary | None
    graph: Graph  # the links of all relations together
    # Every known link and non-link, listed at both ends with its code as the value. None if that is `graph`.
    known: Rows | None
    scorer: Scorer
    variety: Variety

    @cached_property
    def sides(self) -> Sides:
        return Sides(self.nodes, self.targets)

    @property
    def known_cells(self) -> Rows:
        return self.graph.neighbours if self.known is None else self.known

    @property
    def ranking(self) -> EngineScorer | None:
        scorer = self.scorer.any_link if isinstance(self.scorer, RelationalScorer) else self.scorer
        return scorer if isinstance(scorer, EngineScorer) else None

    @property
    def timeline(self) -> Timeline | None:
        return None if self.ranking is None else self.ranking.timeline

    @property
    def n_links(self) -> int:
        """Those of each relation count apart."""
        return self.graph.n_links if self.known is None else int(np.count_nonzero(self.known.data & NON_LINK == 0)) // 2

    @property
    def size(self) -> str:
        return f"{counted(self.n_links, 'link')} among {counted(self.graph.n_nodes, 'node')}"

    @property
    def last_date(self) -> float | None:
        """The Unix time of a dated model's clock."""
        timeline = self.timeline
        return timeline.now if timeline and timeline.contacts.has_dates and len(timeline.contacts.times) else None

    def memberships(self) -> Rows:
        """Return each node's communities or latent features, with its shares in them."""
        return (self.scorer if isinstance(self.scorer, LatentScorer) else self.scorer.communities).memberships()

    def cells(self) -> Links:
        """Return the links and known non-links that the model was fitted to."""
        known = self.known_cells
        sources, targets = known.owners(), known.indices
        once = np.flatnonzero(sources < targets if self.graph.symmetric else known.data & OUT)
        once = once[np.argsort(known.data[once] // RELATION, kind="stable")]
        codes = known.data[once].astype(np.int32)
        return Links(
            source=sources[once],
            target=targets[once],
            nodes=self.nodes,
            targets=self.targets,
            directed=self.graph.directed,
            relation=None if self.relations is None else codes // RELATION,
            relations=self.relations,
            value=np.where(codes & NON_LINK, -1, 1).astype(np.int8) if (codes & NON_LINK).any() else None,
        )

    def check(self) -> None:
        for vocabulary in (self.nodes, self.targets, self.relations):
            if vocabulary is not None:
                expect(len(vocabulary), "ids")
                vocabulary.check()
        self.graph.check()
        expect(self.graph.n_nodes == len(self.nodes) + len(self.targets or ()), "the number of nodes")
        expect(self.graph.n_sources == (None if self.targets is None else len(self.nodes)), "the two sides")
        if self.known is not None:
            self.known.check("the known cells", self.graph.n_nodes, self.graph.n_nodes, np.int32)
            codes = self.known.data
            expect_array(codes, "the known cells", np.int32, (None,), below=RELATION * len(self.relations or [0]))
        self.scorer.check(self.graph, len(self.relations or [0]))
        self.variety.check(self.graph.n_nodes)
