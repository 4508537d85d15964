"""What decides how a log is coded, in a form that can be gathered from its pieces."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from thali.data.containers import Events
from thali.data.ids import Vocabulary, spelling
from thali.engine.snapshots import has_dates
from thali.events.fit.kinds import kinds_and_roles, named_kinds
from thali.events.log.coding import MOST_CONTEXT_VALUES, Coding
from thali.numerics.arrays import Array


class Outline(NamedTuple):
    kinds: Counter[str]
    context: dict[str, Counter[str]]  # each column's commonest values
    weights: Array  # a row for each piece: the least, the median and the greatest
    is_dated: bool
    has_positions: bool

    @classmethod
    def of(cls, log: Events) -> Self:
        kinds = Counter[str]() if log.kinds is None or log.event is None else _counts(log.kinds, log.event)
        weights = np.zeros((0, 3)) if log.weight is None or not len(log) else np.quantile(log.weight, [[0, 0.5, 1]])
        context = {name: _counts(*column) for name, column in log.context.items()}
        return cls(kinds, context, weights, log.time is not None and has_dates(log.time), log.position is not None)

    @classmethod
    def joined(cls, parts: Sequence["Outline"]) -> Self:
        kinds = sum((part.kinds for part in parts), Counter[str]())
        context = {name: sum((part.context[name] for part in parts), Counter[str]()) for name in parts[0].context}
        return cls(kinds, context, np.concatenate([part.weights for part in parts]), *parts[0][3:])

    def coding(self, settings: dict[str, Any]) -> Coding:
        """`settings` name the kinds that are the goal, negative and shown."""
        named = {setting: named_kinds(setting, value) for setting, value in settings.items()}
        roles = kinds_and_roles(list(self.kinds), np.array([*self.kinds.values()]), named)
        commonest = {name: dict(counts.most_common(MOST_CONTEXT_VALUES)) for name, counts in self.context.items()}
        is_weighed = self.weights.size and np.ptp(self.weights) > 0
        return Coding(
            *(tuple(roles), tuple(roles.values()), named["negative"], named["shown"]),
            has_steps=True,
            has_baskets=False,
            is_dated=self.is_dated,
            typical_weight=float(np.median(self.weights[:, 1])) if is_weighed else 0.0,
            context={name: Vocabulary(tuple(values)) for name, values in commonest.items()},
        )


def _counts(values: Vocabulary, codes: Array) -> Counter[str]:
    counts = np.bincount(codes + 1, minlength=len(values) + 1)[1:]
    commonest = np.sort(np.argsort(-counts, kind="stable")[:MOST_CONTEXT_VALUES])
    return Counter({spelling(values.ids[at]): int(counts[at]) for at in commonest.tolist()})
