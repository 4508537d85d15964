"""The queries about how one item relates to others. Every set model answers them alike."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from thali.baskets.positions import SetPositions
from thali.baskets.queries.completion import fitted_to
from thali.baskets.queries.similarity import certainties, dense_vectors
from thali.data.ids import Id, Ids, Unknown
from thali.features.relations.contexts import mixed
from thali.features.relations.substitutes import substitutes
from thali.features.relations.together import together
from thali.numerics.rows import Rows
from thali.numerics.threads import one_blas_thread
from thali.selection.lists import pick
from thali.selection.options import BatchArguments, ListArguments, list_query


@dataclass(kw_only=True, eq=False)
class ItemRelations(SetPositions):
    @list_query
    def together(
        self, items: Ids | None = None, *, unknown: Unknown = "error", **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Return what is bought with some items, or all: item, rank, partner, baskets, support, confidence, lift.

        `baskets` is the exact number that hold both. `support` is that over all baskets, `confidence` over the item's,
        and `lift` is the confidence over the partner's support. An item that never shared a basket gets no rows.
        """
        return together(self._catalogue, items, unknown, arguments, self.n_jobs)

    @list_query
    def substitutes(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return what could be offered in place of `item`: item, score (0 to 1).

        With an item table or names, these are the items of its kind, or like it in words, size and price, and those
        that sell now come first. With neither, they are the items that are bought with the same things and yet rarely
        with `item`, which takes many baskets to show. The list holds no others, and if it is empty a warning says why.
        """
        return substitutes(self._catalogue, item, unknown, arguments)

    @list_query
    def complements(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that share more baskets with `item` than chance explains: item, score.

        The score is in standard deviations. The list holds only what the evidence supports, and may be empty.
        """
        catalogue = self._catalogue
        options, subject = catalogue.scope(arguments)[0], catalogue.subject(item, unknown)
        complements = catalogue.counts.relations.complements
        if not (subject >= catalogue.n_sold).any():
            return catalogue.supported(complements.take(subject), options)
        sources = catalogue.sources(subject[0], catalogue.borrowing(subject), warns=True)
        scores = mixed(complements, sources, catalogue.n_sold)
        return catalogue.supported(Rows.one(np.flatnonzero(scores).astype(np.int32), scores[scores > 0]), options)

    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that are bought with the same things as `item`: item, score (0 to 1).

        The score is a cosine, shrunk for items with few sales. The fallback for an unknown item is the most popular
        ones, scored by their share of all purchases.
        """
        catalogue, counts = self._catalogue, self._record.counts
        options, subject = catalogue.scope(arguments)[0], catalogue.subject(item, unknown)
        borrowing = catalogue.borrowing(subject, options)
        sales = counts.sales if borrowing is None else np.append(counts.sales, catalogue.sales[catalogue.n_sold :])
        scores = sales / counts.sales.sum()
        if len(subject):
            sources = catalogue.sources(subject[0], borrowing, warns=True)
            scores = counts.relations.cosines(sources) * certainties(counts.sales)
            if borrowing is not None:
                scores = np.append(scores, borrowing.average(scores)[catalogue.n_sold :])
        merits = np.where(scores > 0, scores, -1 / (1 + sales))  # with no context in common, the popular come first
        merits[subject] = -np.inf
        variety = catalogue.variety(options, borrowing)
        chosen = pick(fitted_to(merits[None], variety), options, variety, linear=True).indices
        return catalogue.frame(chosen, score=scores[chosen])

    def item_vectors(self) -> pl.DataFrame:
        """Return a unit vector for each item with sales, for a vector database: item, vector.

        For an item in 30 baskets or more, six to eight of its ten nearest by cosine are among the ten of `similar`.
        """
        items, counts = self._record.items, self._record.counts
        with one_blas_thread():
            vectors = pl.Series(dense_vectors(counts.relations, counts.sales))
        positions = np.arange(len(items))
        return pl.DataFrame({"item": items.decode(positions), "vector": vectors, **items.name_column(positions)})
