"""Asking an event model for many users' lists, each in the context of their own visit."""

from typing import Any

import numpy as np

from thali.data.containers import Events
from thali.data.ids import Vocabulary
from thali.data.impressions import Impressions
from thali.numerics.arrays import Array, starts_of
from thali.numerics.rows import Rows


def context_of(data: Events | Impressions, row: int) -> dict[str, Any]:
    """Return a row's context, of a log or of impressions, as a query's arguments."""
    columns = data.context.items()
    context = {name: values.ids[codes[row]] for name, (values, codes) in columns if codes[row] >= 0}
    return {"context": context} if context else {}


def recommended(model: Any, test: Events, rows: Array, items: Vocabulary, **options: Any) -> Rows:
    """Return a list for the user of each of some held-out rows, who all differ, with any probabilities as values."""
    visits = np.array([np.zeros(len(rows)), *(codes[rows] for _, codes in test.context.values())])
    visit = np.unique(visits, axis=1, return_inverse=True)[1].ravel()
    order = np.argsort(visit, kind="stable")
    lists = []
    for alike in np.split(rows[order], np.flatnonzero(np.diff(visit[order])) + 1):
        asked = test.users.take(test.user[alike])
        found = model.recommend(list(asked), unknown="fallback", **context_of(test, alike[0]), **options)
        sizes = np.bincount(asked.encode(found["user"]), minlength=len(asked))
        chances = found["probability"].to_numpy() if "probability" in found else None
        lists.append(Rows(starts_of(sizes), items.encode(found["item"]), chances))
    return Rows.stacked(lists).take(np.argsort(order))
