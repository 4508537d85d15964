"""Whether a new model may go live: it must not have lost most of what the old one has, or be clearly worse."""

import math
from collections.abc import Mapping

import numpy as np

from thali.data.ids import Vocabulary
from thali.errors import collect_notes
from thali.events import EventModel

LEAST_USERS = 20  # with held-out events, for accuracy to be judged at all
_MOST_USERS = 2000
_DEPTH = 10
_ERRORS = 2.5  # standard errors by which a model must be behind: an equal one is declined once in 160 times at most
_MARGIN = 0.05  # and the share of the old model's accuracy by which it must be


def losses(old: EventModel, new: EventModel) -> str | None:
    """Say what the new model has lost most of, if anything."""
    for role, ids in old._ids.items():
        if (held := _held(ids, new._ids[role])) < len(ids) / 2:
            return f"it has only {held:,} of the {len(ids):,} {role} that the current model has"
    for side in ("items", "users"):
        before, after, name = old._table(side), new._table(side), f"{side[:-1]} table"
        if before is None or not before.columns or not len(before.ids):
            continue
        if after is None:
            return f"it has no {name}, and the current model has one"
        if (held := _held(before.ids, after.ids)) < len(before.ids) / 2:
            return f"its {name} has only {held:,} of the current one's {len(before.ids):,} rows"
        labels = {column.label for column in before.columns}
        if (held := len(labels & {column.label for column in after.columns})) < len(labels) / 2:
            return f"its {name} has only {held} of the current one's {len(labels)} columns"
    return None


def _held(ids: Vocabulary, other: Vocabulary) -> int:
    return int((ids.positions_in(other) >= 0).sum())


def shortfall(old: EventModel, new: EventModel, goals: Mapping[str, set[str]]) -> str | None:
    """Say how the new model is clearly worse, if it is, at the items that each user went on to take."""
    users = list(goals)[:_MOST_USERS]
    if len(users) < LEAST_USERS:
        return None
    before, after = (_ndcg(model, users, goals) for model in (old, new))
    error = np.std(before - after, ddof=1) / math.sqrt(len(users))
    if before.mean() - after.mean() <= max(_ERRORS * error, _MARGIN * before.mean()):
        return None
    return (
        f"it is clearly worse on the latest events of {len(users):,} users: "
        f"an NDCG@{_DEPTH} of {after.mean():.3f}, against the current model's {before.mean():.3f}"
    )


def _ndcg(model: EventModel, users: list[str], goals: Mapping[str, set[str]]) -> np.ndarray:
    with collect_notes(quiet=True):
        listed = model.recommend(users, n=_DEPTH)
    discounts = 1 / np.log2(np.arange(_DEPTH) + 2)
    gains = dict.fromkeys(users, 0.0)
    for user, rank, item in listed.select("user", "rank", "item").iter_rows():
        if str(item) in goals[str(user)]:
            gains[str(user)] += discounts[rank - 1]
    return np.array([gains[user] / discounts[: len(goals[user])].sum() for user in users])
