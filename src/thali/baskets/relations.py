"""The queries about how one item relates to others. Every set model answers them alike."""

from dataclasses import dataclass
from typing import Unpack

import numpy as np
import polars as pl

from thali.baskets.ids import SetIds
from thali.baskets.queries import relations
from thali.baskets.queries.assortment import Loans, widened
from thali.baskets.queries.together import best_partners
from thali.data.ids import Id, Ids, Unknown, as_list, is_one
from thali.errors import InputError, blaming, counted, examples, option, warn
from thali.numerics.rows import Rows
from thali.numerics.threads import one_blas_thread
from thali.selection.lists import pick, pick_among
from thali.selection.options import BatchArguments, ListArguments, ListOptions, list_query


@dataclass(kw_only=True, eq=False)
class ItemRelations(SetIds):
    @list_query
    def together(
        self, items: Ids | None = None, *, unknown: Unknown = "error", **arguments: Unpack[BatchArguments]
    ) -> pl.DataFrame:
        """Return what is bought with some items, or all: item, rank, partner, baskets, support, confidence, lift.

        `baskets` is the exact number that hold both. `support` is that over all baskets, `confidence` over the item's,
        and `lift` is the confidence over the partner's support. An item that never shared a basket gets no rows.
        """
        record, assortment = self._record, self._assortment
        if (pairs := record.pair_counts) is None:
            raise InputError("This model was saved by a release that kept no exact counts of pairs. Fit it again.")
        options, listed = self._scope(arguments)
        subjects = np.arange(len(record.items), dtype=np.int32)
        if items is not None:
            with blaming("items"):
                known, ids = self._vocabulary_of(as_list(items))
                subjects = known.resolve(ids[0] if is_one(items) else ids, "item", unknown, "given no partners")
            if new := known.take(subjects[subjects >= len(record.items)]).ids:
                problem = f"{counted(len(new), 'item')} with no sales ({examples(new)}): given no partners."
                warn(f"{problem} Ask complete, which borrows from like items.")
            subjects = subjects[(subjects >= 0) & (subjects < len(record.items))]
        if (barred := arguments.get("exclude_pairs")) is not None:
            options = options.barring(barred, record.items.take(subjects).ids, listed, record.items)
        variety = assortment.variety(options, None)
        lists = best_partners(pairs, assortment.standing, subjects, options, variety, self.n_jobs)
        owners, partners, shared = subjects[lists.owners()], lists.indices, lists.data
        confidence = shared / pairs.counts[owners]
        columns = {
            "item": record.items.decode(owners),
            "rank": lists.places() + 1,
            "partner": record.items.decode(partners),
            "baskets": shared,
            "support": shared / pairs.n_baskets,
            "confidence": confidence,
            "lift": confidence * pairs.n_baskets / pairs.counts[partners],
        }
        return pl.DataFrame(columns | record.items.name_column(partners))

    @list_query
    def substitutes(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return what could be offered in place of `item`: item, score (0 to 1).

        With an item table or names, these are the items of its kind, or like it in words, size and price, and those
        that sell now come first. With neither, they are the items that are bought with the same things and yet rarely
        with `item`, which takes many baskets to show. The list holds no others, and if it is empty a warning says why.
        """
        record, assortment = self._record, self._assortment
        options, subject = self._options(arguments), self._subject(item, unknown)
        if not len(subject) or not self._is_described:
            shortlist = record.relations.substitutes.take(subject)
            found, has_any = self._supported(shortlist, options), bool(len(shortlist.indices))
        else:
            loans = assortment.loans(options, subject)
            variety = assortment.variety(options, loans)
            offers, scores = relations.replacements(assortment, subject[0], loans)
            chosen = pick_among(offers.where(offers.indices < len(variety.vectors)), options, variety).indices
            found = self._frame(chosen, score=scores[np.searchsorted(offers.indices, chosen)])
            has_any = bool((offers.indices < assortment.n_sold).any())
            has_evidence = subject[0] < assortment.n_sold and len(record.relations.substitutes[subject[0]])
            if len(found) and assortment.likeness.support == "refuted" and not has_evidence:
                warn("These go by the table and names alone: items that are alike there are not seen to sell alike.")
        if len(subject) and options.n and not len(found):
            warn(self._why_no_substitute(subject[0], has_any))
        return found

    @list_query
    def complements(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that share more baskets with `item` than chance explains: item, score.

        The score is in standard deviations. The list holds only what the evidence supports, and may be empty.
        """
        options, subject = self._options(arguments), self._subject(item, unknown)
        complements, assortment = self._record.relations.complements, self._assortment
        if not (subject >= assortment.n_sold).any():
            return self._supported(complements.take(subject), options)
        donors = self._sources(subject[0], assortment.loans(ListOptions(0), subject))
        scores = relations.mixed(complements, donors, assortment.n_sold)
        return self._supported(Rows.one(np.flatnonzero(scores).astype(np.int32), scores[scores > 0]), options)

    @list_query
    def similar(self, item: Id, *, unknown: Unknown = "error", **arguments: Unpack[ListArguments]) -> pl.DataFrame:
        """Return the items that are bought with the same things as `item`: item, score (0 to 1).

        The score is a cosine, shrunk for items with few sales. The fallback for an unknown item is the most popular
        ones, scored by their share of all purchases.
        """
        record, assortment = self._record, self._assortment
        options, subject = self._options(arguments), self._subject(item, unknown)
        loans, counts = assortment.loans(options, subject), record.relations.counts
        variety = assortment.variety(options, loans)
        counts = counts if loans is None else np.append(counts, assortment.sales[assortment.n_sold :])
        scores = counts / record.relations.counts.sum()
        if len(subject):
            mixture = self._sources(subject[0], loans)
            if record.pair_counts is None and loans is None:  # a file of format 1 gives its old answers
                scores = relations.cosines(record.relations, mixture)
            else:
                scores = relations.similarities(record.relations, mixture, loans)
        # Among items with no context in common, the popular come first.
        logs = np.log(np.maximum(scores, counts * np.float32(1e-30)))
        logs[subject] = -np.inf
        n_items = len(variety.vectors)
        chosen = pick(widened(logs[None, :n_items], n_items), options, variety).indices
        return self._frame(chosen, score=scores[chosen])

    def item_vectors(self) -> pl.DataFrame:
        """Return a unit vector for each item with sales, for a vector database: item, vector.

        For an item in 30 baskets or more, six to eight of its ten nearest by cosine are among the ten of `similar`.
        """
        items = self._record.items
        with one_blas_thread():
            vectors = pl.Series(relations.dense_vectors(self._record.relations))
        positions = np.arange(len(items))
        return pl.DataFrame({"item": items.decode(positions), "vector": vectors, **items.name_column(positions)})

    @property
    def _is_described(self) -> bool:
        """Whether a table or names say what the items are. In a file of format 1, names never did."""
        record = self._record
        return self._table() is not None or (record.items.names is not None and record.pair_counts is not None)

    def _why_no_substitute(self, subject: int, has_any: bool) -> str:
        assortment = self._assortment
        start = f"No substitute for {assortment.items.label(subject)}:"
        if has_any:
            return f"{start} the options rule out all that could replace it. Loosen them, or ask for similar items."
        evidence = "no item is bought with the same things and yet clearly kept apart from it"
        if not self._is_described:
            remedy = f"With a product table ({option('item_features')}) or names, every product gets replacements."
            return f"{start} {evidence}. {remedy}"
        return (
            f"{start} no other item with sales is of its kind, or like it in words. "
            f"A column of product types in {option('item_features')} would help, or a value in its own row."
        )

    def _sources(self, subject: int, loans: Loans | None) -> Rows:
        """Return the items whose sales speak for `subject`, with a warning if it is new and there are none."""
        found = relations.sources(subject, self._assortment.n_sold, loans)
        if not len(found.indices):
            label = self._assortment.items.label(subject)
            warn(f"{label} has no sales, and nothing in the table shows which items with sales it is like.")
        return found
