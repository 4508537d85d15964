"""From scores to lists: the options that every list query takes, the top n, and the diversity dial."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from thali.data.ids import Ids, Vocabulary
from thali.model.settings import check_value
from thali.numerics.arrays import Array
from thali.numerics.rows import Rows
from thali.selection._rerank import PAGE, POOL, Likeness, rerank
from thali.selection._top import best_entries
from thali.selection.variety import Variety

_STRENGTH = 0.5  # log score given up for one unit of likeness, with the dial at one half


@dataclass(frozen=True, eq=False)
class ListOptions:
    n: int
    allowed: Array | None = None  # a mask over the items
    diversity: float = 0.0

    @classmethod
    def of(
        cls,
        vocabulary: Vocabulary,
        n: int,
        candidates: Ids | None,
        exclude: Ids | None,
        diversity: float,
        noun: str = "item",
    ) -> Self:
        """Check a query's arguments. Unknown candidates and exclusions get a warning."""
        check_value("n", n, int, least=0)
        check_value("diversity", diversity, float, least=0, most=1)
        allowed = None
        if candidates is not None or exclude is not None:
            allowed = np.full(len(vocabulary), candidates is None)
            for ids, mark, remedy in (candidates, True, "left out of the candidates"), (exclude, False, "not excluded"):
                if ids is not None:
                    positions = vocabulary.lookup(ids, noun, remedy)
                    allowed[positions[positions >= 0]] = mark
        return cls(min(int(n), len(vocabulary)), allowed, float(diversity))

    @property
    def depth(self) -> int:
        """How many of a query's best eligible items decide its list."""
        return (self.n - 1) // PAGE * PAGE + POOL if self.diversity and self.n > 1 else self.n


def top_n(scores: Array, n: int) -> Rows:
    """Return each row's n best columns with their scores, best first. -inf is ineligible; ties go to the lower one."""
    starts = np.arange(len(scores) + 1) * scores.shape[1]
    flat = np.ascontiguousarray(scores, np.float32).reshape(-1)
    found, entries = top_entries(flat, starts, n)
    return Rows(found, (entries - np.repeat(starts[:-1], np.diff(found))).astype(np.int32), flat[entries])


def pick(scores: Array, options: ListOptions, variety: Variety) -> Rows:
    """Return the list for each row of log scores (queries x items), in the order picked, with the items' scores."""
    if options.allowed is not None:
        scores = np.where(options.allowed, scores, np.float32(-np.inf))
    return _varied(top_n(scores, options.depth), options, variety)


def pick_among(shortlists: Rows, options: ListOptions, variety: Variety) -> Rows:
    """Like `pick`, for rows of distinct items whose values are their log scores. Ties go to the earlier entry."""
    if options.allowed is not None:
        shortlists = shortlists.where(options.allowed[shortlists.indices])
    scores = np.ascontiguousarray(shortlists.values, np.float32)
    found, entries = top_entries(scores, shortlists.starts, options.depth)
    return _varied(Rows(found, shortlists.indices[entries], scores[entries]), options, variety)


def top_entries(scores: Array, starts: Array, n: int) -> tuple[Array, Array]:
    """Return where each ragged row's n best scores start, and their positions in `scores`, best first."""
    found = np.zeros(len(starts), np.int64)
    entries = np.empty(np.minimum(np.diff(starts), n).sum(), np.int64)
    if len(entries):
        best_entries(scores, starts, int(n), entries, found)
    return found, entries[: found[-1]]


def _varied(best: Rows, options: ListOptions, variety: Variety) -> Rows:
    if options.depth == options.n:
        return best
    categories = variety.categories
    likeness = Likeness(variety.vectors, categories.starts, categories.indices, categories.data)
    strength = _STRENGTH * options.diversity / max(1 - options.diversity, 1e-6)
    rerank(likeness, best.starts, best.indices, best.data, options.n, strength)
    return best.head(options.n)
