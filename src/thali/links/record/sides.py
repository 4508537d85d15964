"""From the user's ids to node numbers, on a graph whose two sides may use the same ids."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from thali.data.ids import Id, Ids, Vocabulary, as_list
from thali.errors import InputError, blaming, counted, examples, shown, warn
from thali.numerics.arrays import Array

SideName: TypeAlias = Literal["source", "target"]


class NodeRange(NamedTuple):
    """Some consecutive nodes and their ids."""

    ids: Vocabulary
    first: int = 0

    def nodes(self, positions: Array) -> Array:
        """Turn positions among these ids into node numbers. An unknown one, -1, stays."""
        return np.where(positions < 0, positions, positions + self.first)


@dataclass(frozen=True, eq=False)
class Sides:
    sources: Vocabulary
    targets: Vocabulary | None  # None: every node can be either end of a link

    def named(self, side: SideName) -> NodeRange:
        return (
            NodeRange(self.sources)
            if self.targets is None or side == "source"
            else NodeRange(self.targets, len(self.sources))
        )

    @cached_property
    def joint(self) -> NodeRange | None:
        """All the nodes under one vocabulary, unless an id is on both sides."""
        ids = self.sources if self.targets is None else self.sources.extended(self.targets)
        return NodeRange(ids) if len(ids) == len(self.sources) + len(self.targets or ()) else None

    def holding(self, ids: Ids, expected: SideName) -> NodeRange:
        """Return the expected side, unless some ids are on the other and no id of the graph could be on either."""
        own, other = self.named(expected), self.named("target" if expected == "source" else "source")
        if self.targets is None or (found := own.ids.encode(ids) >= 0).all():
            return own
        if not (~found & (other.ids.encode(ids) >= 0)).any() or self.joint is None:
            return own
        return self.joint if found.any() else other

    def facing(self, side: NodeRange) -> NodeRange:
        """Return the side on which this side's partners are."""
        if side.ids is self.sources:
            return self.named("target")
        return self.named("source") if side.ids is self.targets else side

    def pairs(self, sources: Ids, targets: Ids, remedy: str) -> tuple[Array, Array]:
        """Number the ends of pairs, with -1 and a warning for unknown ones. A lone id pairs with each of the others."""
        left, right = self.holding(sources, "source"), self.holding(targets, "target")
        ends = [side.nodes(side.ids.lookup(ids, "node", remedy)) for side, ids in ((left, sources), (right, targets))]
        if len(ends[0]) != len(ends[1]) and 1 not in map(len, ends):
            raise InputError(f"Got {counted(len(ends[0]), 'source')} but {counted(len(ends[1]), 'target')}.")
        first, second = (np.array(end) for end in np.broadcast_arrays(*ends))
        if (same := self._same_side(first, second)).any():
            named = examples(np.broadcast_to(np.array(as_list(sources), object), len(same))[same])
            warn(f"{counted(int(same.sum()), 'pair')} within one side of a bipartite graph (from {named}): {remedy}.")
            first[same] = second[same] = -1
        return first, second

    def pair(self, source: Id, target: Id) -> tuple[int, int]:
        """Number the ends of one pair, or raise."""
        left, right = self.holding(source, "source"), self.holding(target, "target")
        first = left.first + left.ids.require(source, "node")
        with blaming("target"):
            second = right.first + right.ids.require(target, "node")
        if self._same_side(np.array(first), np.array(second)):
            raise InputError(
                f"{shown(source)} and {shown(target)} are on one side of a bipartite graph. Give one of each."
            )
        return first, second

    def _same_side(self, first: Array, second: Array) -> Array:
        alike = (first < len(self.sources)) == (second < len(self.sources))
        return alike & (first >= 0) & (second >= 0) & (self.targets is not None)
