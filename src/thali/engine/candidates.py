"""Requests, and the candidates that retrieval finds for them."""

from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.rows import Rows


class RequestBlock(Protocol):
    """What is known when each of some lists is asked for: a user's history, a cart, a node. Each task has its own."""

    def __len__(self) -> int: ...

    def take(self, chosen: Array) -> Self: ...


Requests = TypeVar("Requests", bound=RequestBlock)


@dataclass(frozen=True, eq=False)
class Wanted:
    """What retrieval may return for a block of requests."""

    depth: int  # how many items the list is picked from; a source returns some multiple of it
    allowed: Array | None = None  # a mask over the items
    barred: Rows | None = None  # items that each request must not get

    def eligible(self, rows: Rows) -> Rows:
        if self.allowed is not None:
            rows = rows.where(self.allowed[rows.indices])
        if self.barred is not None and len(self.barred.indices):
            rows = rows.where(~np.isin(rows.keys(), self.barred.keys()))
        return rows


@dataclass(frozen=True, eq=False)
class Candidates(Generic[Requests]):
    """Distinct items for each request. The rows' values are retrieval scores: 0 for an item that was only given."""

    requests: Requests
    rows: Rows
    computed: dict[str, Array] = field(default_factory=dict)  # features that a source found on its way, by family

    @classmethod
    def given(cls, requests: Requests, items: Rows | None = None) -> Self:
        items = Rows.empty(len(requests)) if items is None else items
        scores = np.zeros(len(items.indices), np.float32)
        return cls(requests, Rows(items.starts, items.indices.astype(np.int32, copy=False), scores))

    @property
    def items(self) -> Array:
        return self.rows.indices

    def adding(self, found: Rows) -> Self:
        """Add a source's items, whose values are float32 scores above 0. An item keeps its highest score."""
        if not len(found.indices):
            return self
        keys, scores = np.append(self.rows.keys(), found.keys()), np.append(self.rows.data, found.data)
        order = np.argsort(keys)
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        best = np.maximum.reduceat(scores[order], firsts)
        return type(self)(self.requests, Rows.from_keys(keys[order[firsts]], len(found), best))

    def where(self, keep: Array) -> Self:
        computed = {family: values[keep] for family, values in self.computed.items()}
        return type(self)(self.requests, self.rows.where(keep), computed)

    def repeated(self, per_request: Array) -> Array:
        """Give each candidate its request's value or row."""
        return per_request.repeat(self.rows.sizes, axis=0)
