"""A model's items together with those that only the item table lists, and how alike they are on paper."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from thali.data.ids import Vocabulary
from thali.data.items import SideTable
from thali.data.tables import headers
from thali.learning.likeness._compare import Profiles, compare, gather_holders
from thali.learning.likeness.traits import Amounts, Tokens, find_traits, holds_names
from thali.learning.likeness.weights import Support, weigh
from thali.numerics.arrays import Array, single, starts_of
from thali.numerics.rows import Ragged, Rows
from thali.numerics.threads import blocks, one_blas_thread
from thali.selection.top import top_entries

N_DONORS = 16
_HOLDERS = 128  # of each token, the best sellers that are considered as donors
_SHARPNESS = 1.0  # a donor's weight is exp(this x likeness) x sales ** _SALES_POWER
_SALES_POWER = 0.5
_PRIOR_ITEMS = 2  # with mean sales, in every category
_FAINT = 1e-3  # the weight of the mean of all items, which decides only for an item with no trait


def with_table_items(items: Vocabulary, table: SideTable | None) -> Vocabulary:
    """Return a model's items, then those that only the table lists. If the former have names, so do the latter."""
    if table is None or not len(new := np.flatnonzero(table.ids.positions_in(items) < 0)):
        return items
    added = table.ids.take(new)
    if items.names is None:
        return items.extended(Vocabulary(added.ids))
    names = added.names or (None,) * len(new)
    if (at := _name_column(items, table)) is not None:
        texts, codes = (*table.columns[at].texts, None), table.columns[at].codes[new].tolist()
        names = tuple(name or texts[code] for name, code in zip(names, codes, strict=True))
    return items.extended(Vocabulary(added.ids, names))


def _name_column(items: Vocabulary, table: SideTable) -> int | None:
    """Find the column that agrees with the items' names or, failing that, one that is headed like names."""
    columns = table.aligned(items).columns
    agreeing = [at for at, column in enumerate(columns) if holds_names(column, items)]
    labels = {headers.plain(column.label): at for at, column in enumerate(columns) if column.kind == "text"}
    return next(iter(agreeing + [labels[name] for name in headers.NAME if name in labels]), None)


@dataclass(frozen=True, eq=False)
class PaperLikeness:
    """The log odds that the table and the names add to two items' behaving alike. It is derived, and never saved."""

    profiles: Profiles
    counts: Array  # each item's sales
    kinds: list[Tokens]  # the column that says what kind of thing an item is, if any does, then wider ones
    weights: dict[str, float]  # of the columns that matter
    support: Support  # nothing is borrowed by traits that are refuted

    @classmethod
    def learn(cls, items: Vocabulary, table: SideTable | None, behaviour: Any, counts: Array) -> Self:
        """Weigh the traits of `items`, of which the first have `counts` of sales and rows of `behaviour`.

        `behaviour` is a dense or sparse matrix with rows of length 1, which point the same way for like items.
        """
        with one_blas_thread():
            traits, weights, kinds, support = weigh(find_traits(items, table), behaviour, counts)
        tokens, n_tokens = Rows.empty(len(items), np.float32), 0
        amounts, by_label = list[tuple[Array, float]](), dict[str, float]()
        for trait, weight in zip(traits, weights.tolist(), strict=True):
            if not weight:
                continue
            by_label[trait.label] = by_label.get(trait.label, 0) + weight
            if isinstance(trait, Amounts):
                amounts.append((trait.places, weight))
            else:
                rows = trait.rows
                tokens = tokens.beside(Rows(rows.starts, rows.indices + n_tokens, rows.data * weight**0.5))
                n_tokens += trait.n_tokens
        places = single(np.reshape([places for places, _ in amounts], (len(amounts), len(items))).T)
        profiles = Profiles(Ragged.of(tokens), n_tokens, places, single([weight for _, weight in amounts]))
        return cls(profiles, np.pad(single(counts), (0, len(items) - len(counts))), kinds, by_label, support)

    def to_all(self, item: int) -> Array:
        """Return every item's likeness to one."""
        return self.between(np.array([item]), Rows.one(np.arange(len(self.counts), dtype=np.int32)))

    def between(self, subjects: Array, others: Rows) -> Array:
        """Return the likeness of each entry of `others` to the subject of its row."""
        values = np.empty(len(others.indices), np.float32)
        compare(self.profiles, subjects.astype(np.int32), Ragged(others.starts, others.indices, values))
        return values

    def sharing(self, item: int) -> Array:
        """Mark the items that share a category or a word that matters with one."""
        tokens = Rows(*self.profiles.tokens)
        is_own = np.zeros(self.profiles.n_tokens, bool)
        is_own[tokens[item]] = True
        return np.diff(starts_of(is_own.take(tokens.indices))[tokens.starts]) > 0

    def expected_sales(self, sales: Array) -> Array:
        """Guess every item's sales from the mean `sales` of the items that share each of its categories and words.

        Donors lean to best sellers, so their own sales would be a poor guess.
        """
        tokens, n_tokens = Rows(*self.profiles.tokens), self.profiles.n_tokens
        sales = np.pad(sales, (0, len(tokens) - len(sales)))
        holders, mean = tokens.matrix(n_tokens).T, sales.sum() / max(np.count_nonzero(sales), 1)
        logs = np.log((holders @ sales + _PRIOR_ITEMS * mean) / (holders @ (sales > 0) + _PRIOR_ITEMS))
        weights = tokens.matrix(n_tokens, tokens.data**2 * (self.support != "refuted"))
        return single(np.exp((weights @ logs + _FAINT * np.log(mean)) / (weights.sum(axis=1) + _FAINT)))

    def donors(self, subjects: Array, n: int = N_DONORS) -> Rows:
        """Return, for each subject, up to n other items with sales that it can borrow from, the best first.

        Their weights add up to 1. The row is empty if no such item shares a category or a word that matters.
        """
        parts = [self._donors(subjects[block].astype(np.int32), n) for block in blocks(len(subjects), 1024)]
        return Rows.stacked(parts) if parts else Rows.empty(0, np.float32)

    def _donors(self, subjects: Array, n: int) -> Rows:
        tokens, holders = self.profiles.tokens, self._holders
        room = Ragged.room(len(subjects), int(holders.sizes[Rows(*tokens).take(subjects).indices].sum()))
        gather_holders(tokens, holders.starts, holders.indices, subjects, room)
        found = room.rows()
        logs = _SHARPNESS * self.between(subjects, found) + _SALES_POWER * np.log(self.counts[found.indices])
        starts, best = top_entries(logs, found.starts, n)
        chosen = Rows(starts, found.indices[best])
        owners = chosen.owners()
        weights = np.exp(logs[best] - logs[best[starts[owners]]])
        return replace(chosen, values=single(weights / np.bincount(owners, weights)[owners]))

    @cached_property
    def _holders(self) -> Rows:
        """Each token's best sellers."""
        order = np.argsort(-self.counts, kind="stable")[: np.count_nonzero(self.counts)].astype(np.int32)
        tokens = Rows(*self.profiles.tokens).take(order[:0] if self.support == "refuted" else order)
        ranks = Rows.from_pairs(tokens.indices, tokens.owners(), self.profiles.n_tokens).head(_HOLDERS)
        return Rows(ranks.starts, order[ranks.indices])
