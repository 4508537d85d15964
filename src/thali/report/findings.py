"""What a model learned, as lists of labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from thali.catalogue import task_of
from thali.numerics.arrays import Array

_TOP = 5
_MOST_CARDS = 200
_EXAMPLES = 3
_SUBJECTS = 12
_WELL_KNOWN = 1000  # a rare item's weights are mostly noise, so dimensions are described by the commonest


@dataclass(frozen=True)
class Card:
    """A title over one or more headed lists."""

    title: str
    lists: dict[str, list[str]]


@dataclass(frozen=True)
class Catalogue:
    """A model's items, or a graph's nodes."""

    ids: list[Any]
    labels: list[str]
    counts: Array
    vectors: Array

    @classmethod
    def of(cls, model: Any) -> "Catalogue":
        record, task = model._record, task_of(model)
        if task == "links":
            sides, counts = [record.nodes, *filter(None, [record.targets])], record.graph.neighbours.sizes
        else:
            sides, counts = [record.items], record.relations.counts if task == "baskets" else record.item_counts()
        ids = [one for side in sides for one in side]
        names = [name for side in sides for name in side.names or [None] * len(side)]
        return cls(
            ids, [name or str(one) for one, name in zip(ids, names, strict=True)], counts, record.variety.vectors
        )

    def commonest(self, count: int) -> Array:
        return np.argsort(-self.counts, kind="stable")[:count]

    def unlike(self, count: int, among: int | None = None) -> list[int]:
        """Choose common entries, among the first ones, that differ from each other."""
        pool = np.argsort(-self.counts[:among], kind="stable")[: 10 * count]
        chosen = [int(pool[0])]
        while len(chosen) < min(count, len(pool)):
            likeness = (self.vectors[pool] @ self.vectors[chosen].T).max(axis=1) + 10 * np.isin(pool, chosen)
            chosen.append(int(pool[np.argmin(likeness + np.arange(len(pool)) / len(pool) / 2)]))
        return chosen

    def top(self, weights: Array, pool: Array, floor: float = 0.0) -> list[str]:
        best = pool[np.argsort(-weights[pool], kind="stable")[:_TOP]]
        return [self.labels[at] for at in best if weights[at] > floor]


def _labels(results: pl.DataFrame) -> list[str]:
    ids = results["item" if "item" in results else "target"].cast(pl.String)
    return (results["name"].fill_null(ids) if "name" in results else ids).to_list()


def dimensions(model: Any, catalogue: Catalogue) -> list[Card]:
    """Describe each learned dimension or feature by its top entries, the strongest dimensions first."""
    record, task, pool = model._record, task_of(model), catalogue.commonest(_WELL_KNOWN)
    if task == "links":
        held = record.scorer.memberships()
        order = np.lexsort((-catalogue.counts[held.owners()], -held.values.round(1), held.indices))
        features, firsts, sizes = np.unique(held.indices[order], return_index=True, return_counts=True)
        members = held.owners()[order]
        return [
            Card(
                f"Feature {features[at]}",
                {
                    f"{sizes[at]:,} members, led by": [
                        catalogue.labels[node] for node in members[firsts[at] :][: min(_TOP, sizes[at])]
                    ]
                },
            )
            for at in np.argsort(-sizes, kind="stable")[:_MOST_CARDS]
        ]
    if task == "ratings":
        factors = record.factors
        columns = (factors.items.rows[:-1] - factors.items.rows[-1])[:, 1:] * factors.users.rows[:-1, 1:].std(axis=0)
        order = np.argsort(-(catalogue.counts @ columns**2), kind="stable")[: factors.n_dimensions]
        ends = [
            {"One end": catalogue.top(columns[:, at], pool), "The other": catalogue.top(-columns[:, at], pool)}
            for at in order
        ]
        return [Card(f"Taste {number + 1}", lists) for number, lists in enumerate(ends)]
    if not hasattr(flic := record.distribution, "signs"):
        return []
    cards: list[Card] = []
    for at in np.argsort(-(catalogue.counts @ flic.weights**2), kind="stable")[:_MOST_CARDS]:
        weights, heading = flic.weights[:, at], "Keep apart" if flic.signs[at] > 0 else "Go together"
        if flic.signs[at] and len(top := catalogue.top(weights, pool, weights[pool].max() / 10)) > 1:
            cards.append(Card(f"Dimension {len(cards) + 1}", {heading: top}))
    return cards


def relations(model: Any, catalogue: Catalogue) -> list[Card]:
    """Give substitutes and complements, or similar items, for some common items."""
    task = task_of(model)
    if task == "links":
        return []
    subjects, queries = catalogue.unlike(_SUBJECTS), ["similar"]
    if task == "baskets":
        replaceable = catalogue.commonest(len(catalogue.ids))
        replaceable = replaceable[model._record.relations.substitutes.sizes[replaceable] > 0][: _SUBJECTS // 2]
        subjects = list(dict.fromkeys([*replaceable.tolist(), *subjects]))[:_SUBJECTS]
        queries = ["substitutes"] * bool(len(replaceable)) + ["complements"]
    return [
        Card(
            catalogue.labels[at],
            {name.title(): _labels(getattr(model, name)(catalogue.ids[at], n=3)) for name in queries},
        )
        for at in subjects
    ]


def example_lists(model: Any, catalogue: Catalogue) -> list[Card]:
    """Show lists with and without variety. Rating examples are for newcomers, so no one's history is on the page."""
    task = task_of(model)

    def ask(subject: Any, diversity: float) -> list[str]:
        options = {"n": 6, "diversity": diversity}
        if task == "baskets":
            return _labels(model.complete([subject], **options))
        if task == "ratings":
            return _labels(model.recommend_for({subject: model.levels_[-1]}, **options))
        return _labels(model.suggest(subject, relation=next(iter(model.relations_), None), side="source", **options))

    title = {"baskets": "A basket with {}", "ratings": "Someone new who loves {}", "links": "Suggestions for {}"}[task]
    return [
        Card(
            title.format(catalogue.labels[at]),
            {"Best first": ask(catalogue.ids[at], 0.0), "With diversity 0.7": ask(catalogue.ids[at], 0.7)},
        )
        for at in catalogue.unlike(_EXAMPLES, len(model.nodes_) if task == "links" else None)
    ]
