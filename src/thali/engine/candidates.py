"""Requests, and the candidates that retrieval finds for them."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from thali.numerics.arrays import Array
from thali.numerics.keys import find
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
            rows = rows.where(find(self._barred_keys, rows.keys()) < 0)
        return rows

    @cached_property
    def _barred_keys(self) -> Array:
        assert self.barred is not None
        return np.sort(self.barred.keys())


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
        # One key holds request, item and score, since sorting is several times quicker than finding an order.
        both = self.rows, found
        item_bits = max(int(rows.indices.max(initial=0)) for rows in both).bit_length()
        score_bits = min(63 - item_bits - len(found).bit_length(), 31)  # a huge block rounds its scores
        keys = np.concatenate([(rows.owners().astype(np.int64) << item_bits) | rows.indices for rows in both])
        keys <<= score_bits
        keys |= np.concatenate([rows.data for rows in both], dtype=np.float32).view(np.int32) >> (31 - score_bits)
        keys.sort()
        cells = keys >> score_bits
        is_best = np.append(cells[1:] != cells[:-1], True)
        cells, scores = cells[is_best], (keys[is_best] & (2**score_bits - 1)).astype(np.int32) << (31 - score_bits)
        starts = np.searchsorted(cells, np.arange(len(found) + 1) << item_bits)
        items = (cells & (2**item_bits - 1)).astype(np.int32)
        return type(self)(self.requests, Rows(starts, items, scores.view(np.float32)))

    def where(self, keep: Array) -> Self:
        computed = {family: values[keep] for family, values in self.computed.items()}
        return type(self)(self.requests, self.rows.where(keep), computed)

    def repeated(self, per_request: Array) -> Array:
        """Give each candidate its request's value or row."""
        return per_request.repeat(self.rows.sizes, axis=0)
