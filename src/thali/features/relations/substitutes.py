"""`substitutes`: what could be offered in place of an item, for any model that has baskets."""

import numpy as np
import polars as pl

from thali.data.ids import Id, Unknown
from thali.errors import option, warn
from thali.features.fields import Field
from thali.features.relations.catalogue import Catalogue
from thali.features.relations.contexts import mixed
from thali.numerics.arrays import Array, single
from thali.numerics.rows import Rows
from thali.selection.lists import pick_among
from thali.selection.options import ListArguments

_NEARLY_AS_ALIKE = 0.4  # with no kind to go by, a substitute has this share of the best content log-odds
_LEAST_AGREEMENT = 1.5  # in those log-odds: more than a near price alone gives
_GRADE_GAP = 30.0  # between the log scores of one kind and the next wider, so that sales cannot bridge it
_WITHIN_KIND = 0.25  # the weight of content among items of one kind, against 1 for log sales
_SALES_WITHOUT_KIND = 0.4  # the weight of log sales where content must do the kind's work too
_SAME_CONTEXT = 0.4  # the least cosine of the context of a substitute that is only of a wider kind
_CONTEXT_WEIGHT, _EVIDENCE_WEIGHT = 0.3, 2.0


def substitutes(catalogue: Catalogue, item: Id, unknown: Unknown, arguments: ListArguments) -> pl.DataFrame:
    """Return item and score, from 0 to 1. If the list is empty, a warning says why."""
    options, subject = catalogue.scope(arguments)[0], catalogue.subject(item, unknown)
    if not len(subject) or not catalogue.is_described:
        offers = catalogue.counts.relations.substitutes.take(subject)
        found = catalogue.supported(offers, options)
    else:
        borrowing = catalogue.borrowing(subject, options if options.diversity else None)
        variety = catalogue.variety(options, borrowing)
        offers, scores = _offers(catalogue, subject[0], catalogue.sources(subject[0], borrowing))
        chosen = pick_among(offers.where(offers.indices < len(variety.vectors)), options, variety).indices
        found = catalogue.frame(chosen, score=scores[np.searchsorted(offers.indices, chosen)])
    if len(subject) and options.n and not len(found):
        warn(_why_none(catalogue, subject[0], bool((offers.indices < catalogue.n_sold).any())))
    return found


def _offers(catalogue: Catalogue, subject: int, sources: Rows) -> tuple[Rows, Array]:
    """Return one row of what could replace `subject`, ascending, with log scores, and scores from 0 to 1 to show.

    Items of the subject's kind come first, then those of its wider kinds. Within each, what sells now leads.
    """
    relations, n_sold, n_items = catalogue.counts.relations, catalogue.n_sold, len(catalogue.items)
    fields = () if catalogue.cold.content is None else catalogue.cold.content.fields
    is_proven = any(field.is_proven for field in fields)
    evidence = mixed(relations.substitutes, sources, n_items)
    is_open = np.arange(n_items) != subject
    matches = [_sharing(kind, subject) for kind in catalogue.kinds]
    if matches or not is_proven:
        # Sauce is in pasta's aisle, and no substitute for it. But flavours of one kind are bought together too.
        is_partner = mixed(relations.complements, sources, n_items) > 0
        is_open &= ~is_partner | (evidence > 0) | (matches[0] if matches else False)
    grades = sum(matches, np.zeros(n_items, np.float32)) * is_open
    if has_kind := grades[:n_sold].any():
        items = np.flatnonzero(grades).astype(np.int32)
        alike = catalogue.cold.log_odds(np.array([subject]), Rows.one(items))
    else:
        is_related = np.logical_or.reduce([evidence > 0, *(_sharing(field, subject) for field in fields)])
        items = np.flatnonzero(is_open & is_related).astype(np.int32)
        alike = catalogue.cold.log_odds(np.array([subject]), Rows.one(items))
        is_shown, least = evidence[items] > 0, _NEARLY_AS_ALIKE * alike[items < n_sold].max(initial=0)
        if not is_proven and is_shown.any():
            # What the baskets show comes first, and an unproven table adds to it only if it agrees.
            grades[items[is_shown]] = 1
            least = alike[is_shown].min() if alike[is_shown].min() >= max(least, _LEAST_AGREEMENT) else np.inf
        is_near = is_shown | (alike >= least)
        items, alike = items[is_near], alike[is_near]
    sold, grades, sales = items[items < n_sold], grades[items], np.log(catalogue.sales[items])
    context = np.pad(relations.cosines(sources, sold), (0, len(items) - len(sold)))
    if has_kind:
        logs = sales + _WITHIN_KIND * alike + _CONTEXT_WEIGHT * context
    else:
        logs = _SALES_WITHOUT_KIND * sales + alike + context
    logs += _EVIDENCE_WEIGHT * evidence[items]
    if has_kind and (matches[0] & is_open)[:n_sold].any():
        # A department alone makes no substitute: pot plants do not replace a newspaper.
        is_borne_out = matches[0][items] | (context >= _SAME_CONTEXT) | (evidence[items] > 0)
        items, logs, grades = items[is_borne_out], logs[is_borne_out], grades[is_borne_out]
    logs -= logs.max(initial=-np.inf)
    shown = (grades + np.exp(logs)) / (max(len(matches), grades.max(initial=0)) + 1)
    return Rows.one(items, single(logs + _GRADE_GAP * grades)), shown


def _sharing(field: Field, item: int) -> Array:
    """Mark the items that share a word or a category with one, or whose vector points its way."""
    marks = np.zeros(len(field.terms), bool)
    if field.kind == "vector":
        marks = np.einsum("ij,j->i", field.vectors, field.vectors[item]) > 0
    elif field.has_terms:
        rows, width = field.tokens
        is_own = np.zeros(width, bool)
        is_own[rows[item]] = True
        marks[np.searchsorted(rows.starts, np.flatnonzero(is_own.take(rows.indices)), "right") - 1] = True
    return marks


def _why_none(catalogue: Catalogue, subject: int, has_any: bool) -> str:
    start = f"No substitute for {catalogue.items.label(subject)}:"
    if has_any:
        return f"{start} the options rule out all that could replace it. Loosen them, or ask for similar items."
    evidence = "no item is bought with the same things and yet clearly kept apart from it"
    if not catalogue.is_described:
        remedy = f"With a product table ({option('item_features')}) or names, every product gets replacements."
        return f"{start} {evidence}. {remedy}"
    remedy = f"A column of product types in {option('item_features')} would help"
    if catalogue.cold.content is None:
        return f"{start} {evidence}, and items that are alike in the table or by name do not sell alike. {remedy}."
    return f"{start} no other item with sales is of its kind, or like it in words. {remedy}, or a value in its own row."
