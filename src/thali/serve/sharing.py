"""One batch for the plain lists that are asked for at the same moment: most of a single list's cost is fixed."""

from typing import Any

import numpy as np
import polars as pl

from thali.data.ids import Id, is_one, spelling
from thali.model.base import Model

_PLAIN = {"n", "repeats", "unknown"}
_MOST_USERS = 16  # so that no batch holds up the event loop


class Batch:
    """Some users, whose lists are made when the first is needed."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options, self.users = options, dict[str, Id]()
        self.model: Model[Any] | None = None
        self._lists: dict[str, pl.DataFrame] = {}

    def list_for(self, model: Any, arguments: dict[str, Any]) -> pl.DataFrame | None:
        """Return what `model.recommend(**arguments)` would, if the batch has it."""
        if _options_of(arguments) != self.options:
            return None
        if self.model is None:
            self.model, self._lists = model, self._made_by(model)
        return self._lists.get(spelling(arguments["users"])) if model is self.model else None

    def _made_by(self, model: Any) -> dict[str, pl.DataFrame]:
        if len(self.users) < 2 or model._record.inventory.items._is_mixed:
            return {}
        # Strangers get a note of their own, and a column has one type of id.
        users = model._record.log.users
        people = zip(self.users, users.people(list(self.users.values())).tolist(), strict=True)
        known = {user: type(users.id_of(at)) for user, at in people if at >= 0}
        if len(known) < 2 or len(set(known.values())) > 1:
            return {}
        lists = model.recommend([self.users[user] for user in known], **self.options)
        firsts = np.flatnonzero(lists["rank"].to_numpy() == 1).tolist()
        if len(firsts) != len(known):  # someone's list is empty
            return {}
        spans = zip(known, firsts, [*firsts[1:], len(lists)], strict=True)
        return {user: lists.slice(first, stop - first) for user, first, stop in spans}


class Batches:
    """Only the event loop uses this."""

    def __init__(self) -> None:
        self._open: Batch | None = None

    def joined(self, arguments: dict[str, Any]) -> Batch | None:
        """Add a request for an event model's `recommend`, if it is a plain one."""
        if not is_one(user := arguments["users"]) or not (options := _options_of(arguments)).keys() <= _PLAIN:
            return None
        batch = self._open
        if batch is None or batch.model is not None or batch.options != options or len(batch.users) == _MOST_USERS:
            batch = self._open = Batch(options)
        batch.users[spelling(user)] = user
        return batch


def _options_of(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name != "users"}
