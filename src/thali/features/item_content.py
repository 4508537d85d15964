"""What items are, by their table and names: similarities, nearest items, and the one way to place a cold item."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.features._content import PROFILES, match_dense, match_tokens, search_tokens
from thali.features.field_weights import weighed
from thali.features.fields import Field, read_fields
from thali.numerics.arrays import Array, single
from thali.numerics.keys import run_starts
from thali.numerics.rows import Ragged, Rows
from thali.numerics.scratch import scratch
from thali.numerics.threads import one_blas_thread
from thali.selection.top import top_entries, top_n

_QUERY_TOKENS, _HOLDERS = 24, 120  # how many of a query's tokens a search reads, and how many items for each
_PRIOR_HOLDERS = 3.0
_RIDGE = 0.02  # of the number of items, for each dimension


class Index(NamedTuple):
    """Some items, to search among."""

    items: Array
    holders: Ragged  # of each token, the most promising first
    vectors: Array


@dataclass(frozen=True, eq=False)
class ItemContent:
    """The fields that matter. Two items' similarity is the weighted mean of their cosines in each, from 0 to 1."""

    fields: tuple[Field, ...]

    @classmethod
    def learn(cls, items: Vocabulary, table: SideTable | None, behaviour: Any, counts: Array) -> Self | None:
        """Read and weigh the table and the names, or return None if nothing in them tells of the items.

        The first items have `counts` and rows of `behaviour`, of length 1, which point the same way for like items.
        """
        with one_blas_thread():
            fields = weighed(read_fields(items, table), behaviour, counts)
        return cls(tuple(fields)) if fields else None

    def reread(self, items: Vocabulary, table: SideTable | None, changed: Array | None = None) -> Self:
        """Read the same fields from another table: for all items, or for the `changed` ones and all that are new."""
        fields = tuple(field.reread(items, table, changed) for field in self.fields)
        return self if fields == self.fields else type(self)(fields)

    def __len__(self) -> int:
        return len(self.fields[0].terms)

    @cached_property
    def compared(self) -> tuple[Field, ...]:
        """The fields in which items are compared by a cosine: those with terms first, then the vectors."""
        with_terms = [field for field in self.fields if field.has_terms]
        return (*with_terms, *(field for field in self.fields if field.kind == "vector"))

    @cached_property
    def shares(self) -> Array:
        weights = single([field.weight for field in self.compared])
        return weights / weights.sum()

    def matches(self, sources: Rows, targets: Rows) -> Array:
        """Return targets x `compared` x (PROFILES + 1): products with weighted sums of sources, then with their peak.

        Each source has PROFILES float32 weights.
        """
        out = np.zeros((len(targets.indices), len(self.compared), PROFILES + 1), np.float32)
        tokens, fields = self._tokens
        if len(fields):
            sums = scratch("token sums", len(fields) * (PROFILES + 1), np.float32)[: len(fields) * (PROFILES + 1)]
            match_tokens(
                Ragged.of(tokens), fields, Ragged.of(sources), targets.starts, targets.indices,
                sums.reshape(-1, PROFILES + 1), out,
            )  # fmt: skip
        for at, field in enumerate(self.compared):
            if field.kind == "vector":
                out[:, at] = vector_matches(field.vectors, field.vectors, sources, targets)
        return out

    def similarities(self, item: int, others: Array) -> Array:
        one = Rows.one(np.array([item], np.int32), np.ones((1, PROFILES), np.float32))
        return self.matches(one, Rows.one(others.astype(np.int32)))[:, :, 0] @ self.shares

    def index(self, items: Array) -> Index:
        """Prepare to search among some items. Where many share a term, the earliest of them are found."""
        tokens, fields = self._tokens
        held = tokens.take(items)
        holders = Rows.from_pairs(held.indices, held.owners(), len(fields), held.data).head(8 * _HOLDERS)
        named = Ragged(holders.starts, items.astype(np.int32)[holders.indices], holders.data)
        return Index(items, named, self._vectors[items])

    def nearest(self, sources: Rows, index: Index, n: int, *, effort: int = 1) -> Rows:
        """Return up to n items for each row of weighted sources, most similar first, with rough products above 0."""
        return self.search(self.queries(sources), index, n, effort=effort)

    def queries(self, sources: Rows) -> tuple[Rows, Array | None]:
        """Return the weightiest tokens of each row of weighted sources, and its summed vector."""
        tokens, fields = self._tokens
        held = tokens.take(sources.indices)
        values = held.data * sources.data.repeat(held.sizes) * self.shares[fields[held.indices]]
        vectors = sources.matrix(len(self), sources.data) @ self._vectors if self._vectors.size else None
        return _best(_summed(Rows(held.starts[sources.starts], held.indices, values)), _QUERY_TOKENS), vectors

    def search(self, asked: tuple[Rows, Array | None], index: Index, n: int, *, effort: int = 1) -> Rows:
        (queries, vectors), most, starts = asked, _HOLDERS * effort, index.holders.starts
        sizes = np.minimum(starts[queries.indices + 1] - starts[queries.indices], most)
        room = Ragged.room(len(queries), int(sizes.sum()))
        search_tokens(Ragged.of(queries), index.holders, most, scratch("item sums", len(self), np.float32), room)
        found = room.rows()
        if vectors is not None and index.vectors.size:
            near = top_n(vectors @ index.vectors.T, n)
            near = Rows(near.starts, index.items[near.indices].astype(np.int32), near.data).where(near.data > 0)
            found = _summed(_best(found, n).beside(near))
        return _best(found, n)

    def borrowed(self, values: Array, is_known: Array) -> Array:
        """Guess each item's row of `values`, which should be centred, from the other known items that are like it.

        The known items are among the first. For words and categories it is a mean of each term's shrunk mean, and for
        vectors a ridge regression. An item that is like none gets zeros.
        """
        is_known = np.pad(is_known, (0, len(self) - len(is_known)))
        values = single(np.pad(values, ((0, len(self) - len(values)), (0, 0))) * is_known[:, None])
        (tokens, fields), owners = self._tokens, self._tokens[0].owners()
        own = tokens.data * is_known[owners]
        others = np.bincount(tokens.indices, own, len(fields))[tokens.indices] - own
        weights = self.shares[fields[tokens.indices]] * tokens.data
        weights = single(weights / np.bincount(owners, weights)[owners] / (others + _PRIOR_HOLDERS * tokens.data))
        weights *= sum(share for field, share in zip(self.compared, self.shares, strict=True) if field.has_terms)
        guessed = tokens.matrix(len(fields), weights) @ (tokens.matrix(len(fields), own).T @ values)
        guessed -= single(np.bincount(owners, weights * own, len(self)))[:, None] * values
        for field, share in zip(self.compared, self.shares, strict=True):
            if field.kind == "vector":
                known = field.vectors[is_known]
                ridge = (_RIDGE * len(known) / known.shape[1] + 1) * np.eye(known.shape[1])
                guessed += (
                    share * field.vectors @ single(np.linalg.solve(known.T @ known + ridge, known.T @ values[is_known]))
                )
        return guessed

    def check(self, n_items: int) -> None:
        for field in self.fields:
            field.check(n_items)

    @cached_property
    def _tokens(self) -> tuple[Rows, Array]:
        """Every field's tokens side by side, and the field of each."""
        rows, widths = Rows.empty(len(self), np.float32), list[int]()
        for own, width in (field.tokens for field in self.compared if field.has_terms):
            rows = rows.beside(Rows(own.starts, own.indices + np.int32(sum(widths)), own.data))
            widths.append(width)
        return rows, np.arange(len(widths), dtype=np.int32).repeat(widths)

    @cached_property
    def _vectors(self) -> Array:
        pairs = zip(self.compared, self.shares, strict=True)
        scaled = [field.vectors * np.sqrt(share) for field, share in pairs if field.kind == "vector"]
        return np.hstack([np.zeros((len(self), 0), np.float32), *scaled])


def vector_matches(of_sources: Array, of_targets: Array, sources: Rows, targets: Rows) -> Array:
    """Like `ItemContent.matches`, for dense rows."""
    out = np.zeros((len(targets.indices), PROFILES + 1), np.float32)
    match_dense(of_sources, of_targets, Ragged.of(sources), targets.starts, targets.indices, out)
    return out


def _summed(rows: Rows) -> Rows:
    keys = rows.keys()
    order = np.argsort(keys, kind="stable")
    firsts = np.flatnonzero(run_starts(keys[order]))
    return Rows.from_keys(keys[order[firsts]], len(rows), single(np.add.reduceat(rows.data[order], firsts)))


def _best(rows: Rows, n: int) -> Rows:
    starts, entries = top_entries(rows.data, rows.starts, n)
    return Rows(starts, rows.indices[entries], rows.data[entries])
