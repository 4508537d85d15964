"""Similar items, complements and replacements, on positions.

An item's context (the record's `company`) is the items that it is bought with, as a sparse row of length 1.
"""

import numpy as np

from thali.baskets.queries.assortment import Loans, SetAssortment
from thali.baskets.record.relations import OWN_WEIGHT, Relations
from thali.numerics.arrays import Array, single
from thali.numerics.linear import leading_subspace
from thali.numerics.rows import Rows
from thali.numerics.streams import generator

_HALF_SURE = 15  # baskets
_SURE_WIDTH, _UNSURE_WIDTH = 224, 32  # of an item's vector

_NEARLY_AS_ALIKE = 0.4  # with no kind to go by, a replacement has this share of the best likeness
_LEAST_AGREEMENT = 1.5  # in likeness: more than a near price alone gives
_GRADE_GAP = 30.0  # between the log scores of one kind and the next wider, so that sales cannot bridge it
_WITHIN_KIND = 0.25  # the weight of likeness on paper among items of one kind, against 1 for log sales
_SALES_WITHOUT_KIND = 0.4  # the weight of log sales where likeness on paper must do the kind's work too
_CONTEXT_WEIGHT, _EVIDENCE_WEIGHT = 0.3, 2.0


def sources(subject: int, n_sold: int, loans: Loans | None) -> Rows:
    """Return one row of the items whose sales speak for `subject`, with weights: itself, or its donors."""
    if subject < n_sold or loans is None:
        return Rows.one(np.array([subject], np.int32), np.ones(1, np.float32))
    return loans.donors.take(np.array([subject - n_sold]))


def mixed(rows: Rows, mixture: Rows, n_items: int) -> Array:
    """Return the weighted sum of some rows of pairs, spread out."""
    chosen = rows.take(mixture.indices)
    return single(np.bincount(chosen.indices, chosen.data * mixture.data[chosen.owners()], n_items))


def cosines(relations: Relations, mixture: Rows, items: Array | None = None) -> Array:
    """Return the mean cosine of some items' contexts, or of all, with those of the mixture's items."""
    contexts = relations.company if items is None else relations.company.take(items)
    own = mixed(relations.company, mixture, len(relations.company))
    own[mixture.indices] += OWN_WEIGHT * mixture.data
    products = contexts.matrix(len(own), contexts.data) @ own + OWN_WEIGHT * (own if items is None else own[items])
    return single((products / (1 + OWN_WEIGHT**2)).clip(0, 1))


def certainties(counts: Array, most: float) -> Array:
    """Return how far the context of an item with these sales can be trusted, against that of the best seller."""
    return single((1 + (_HALF_SURE / most) ** 2) / (1 + (_HALF_SURE / counts) ** 2)).clip(max=1)


def similarities(relations: Relations, mixture: Rows, loans: Loans | None) -> Array:
    """Return cosines, each times the certainty of its item: two sales can point anywhere. New items come last."""
    scores = cosines(relations, mixture) * certainties(relations.counts, relations.counts.max())
    return scores if loans is None else np.append(scores, loans.average(scores))


def replacements(assortment: SetAssortment, subject: int, loans: Loans | None) -> tuple[Rows, Array]:
    """Return one row of what could replace `subject`, ascending, with log scores, and scores from 0 to 1 to show.

    Items of the subject's kind come first, then those of its wider kinds. Within each, what sells now leads.
    """
    likeness, relations, n_sold = assortment.likeness, assortment.record.relations, assortment.n_sold
    mixture, n_items = sources(subject, n_sold, loans), len(assortment.items)
    evidence = mixed(relations.substitutes, mixture, n_items)
    is_open = np.ones(n_items, bool)
    is_open[subject] = False
    matches = [kind.matches_with(subject) for kind in likeness.kinds]
    if matches or likeness.support != "proven":
        # Sauce is in pasta's aisle, and no replacement for it. But flavours of one kind are bought together too.
        is_partner = mixed(relations.complements, mixture, n_items) > 0
        is_open &= ~is_partner | (evidence > 0) | (matches[0] > 0 if matches else False)
    grades = sum(matches, np.zeros(n_items, np.float32)) * is_open
    has_kind = grades[:n_sold].any()
    items = np.flatnonzero(grades if has_kind else is_open & (likeness.sharing(subject) | (evidence > 0)))
    alike = likeness.between(np.array([subject]), Rows.one(items.astype(np.int32)))
    if not has_kind:
        is_shown, least = evidence[items] > 0, _NEARLY_AS_ALIKE * alike[items < n_sold].max(initial=0)
        if likeness.support != "proven" and is_shown.any():
            # What the baskets show comes first, and an unproven table adds to it only if it agrees.
            grades[items[is_shown]] = 1
            agrees = likeness.support == "believed" and alike[is_shown].min() >= max(least, _LEAST_AGREEMENT)
            least = alike[is_shown].min() if agrees else np.inf
        is_near = is_shown | (alike >= least)
        items, alike = items[is_near], alike[is_near]
    sold, grades = items[items < n_sold], grades[items]
    sales = np.log(assortment.sales[items])
    context = np.pad(cosines(relations, mixture, sold), (0, len(items) - len(sold)))
    if has_kind:
        logs = sales + _WITHIN_KIND * alike + _CONTEXT_WEIGHT * context
    else:
        logs = _SALES_WITHOUT_KIND * sales + alike + context
    logs += _EVIDENCE_WEIGHT * evidence[items]
    logs -= logs.max(initial=-np.inf)
    shown = (grades + np.exp(logs)) / (max(len(matches), grades.max(initial=0)) + 1)
    return Rows.one(items.astype(np.int32), single(logs + _GRADE_GAP * grades)), shown


def dense_vectors(relations: Relations) -> Array:
    """Return unit vectors whose cosines are near those of the contexts, and small between a rare and a common item."""
    from scipy import sparse

    n_items, counts = len(relations.counts), relations.counts
    contexts = relations.company.matrix(n_items, relations.company.data)
    contexts = (contexts + OWN_WEIGHT * sparse.eye_array(n_items, dtype=np.float32)).tocsr()
    sure = certainties(counts, counts.max())[:, None]
    parts = []
    for width, weights in ((_SURE_WIDTH, sure), (_UNSURE_WIDTH, np.sqrt(1 - sure**2))):
        basis = generator(0, width).standard_normal((n_items, min(width, n_items)), np.float32)
        if n_items <= width:
            basis = np.eye(n_items, dtype=np.float32)
        else:
            basis = leading_subspace(lambda basis: contexts.T @ (sure * (contexts @ basis)), basis, 1, width=width)
        vectors = contexts @ basis
        vectors[~vectors.any(axis=1), 0] = 1
        parts.append(vectors * (weights / np.linalg.norm(vectors, axis=1, keepdims=True)))
    return single(np.hstack(parts))
