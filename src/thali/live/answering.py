"""One query of a live model: its user's account and variant, the model's answer, and the log."""

import inspect
import threading
import time
from collections.abc import Callable, Collection, Mapping
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

from thali.data.ids import as_list, is_one, spelling
from thali.errors import InputError, collect_notes, examples, shown
from thali.events import EventModel
from thali.live.assignment import Variant
from thali.live.bestsellers import Bestsellers
from thali.live.follower import View
from thali.live.intake import as_id, as_known, as_user
from thali.live.known import catalogue, knows_user
from thali.live.limits import DAY
from thali.live.logbook import Logbook, Shown, new_id
from thali.live.logs import log_of
from thali.live.variants import layered
from thali.tasks import TASKS

POPULAR = "popular"
_LISTS = ("recommend", "recommend_for", "trending", "similar", "substitutes", "together", "rank", "page")
_ROWS_ONLY = {"cooldown", "explore"}  # of a variant's options, which a page takes only in its rows
_PERSONAL = ("recommend", "rank", "page")


class Answer(NamedTuple):
    """`list` is the id that an event may quote, or None for a batch or what is no list. `variant` is the user's."""

    results: Any
    list: str | None = None
    variant: str | None = None


@cache
def _parameters(query: str) -> tuple[str, ...]:
    return tuple(inspect.signature(getattr(EventModel, query)).parameters)[1:]


class Answerer:
    def __init__(self, logbook: Logbook) -> None:
        self._logbook, self._counting = logbook, threading.Lock()
        self._bestsellers: Bestsellers | None = None
        self._counted_for: tuple[int, int] | None = None

    def ask(
        self,
        view: View,
        query: str,
        given: tuple[Any, ...],
        arguments: dict[str, Any],
        log: bool = True,
        viewer: Any = None,
        placement: Any = None,
        ready: Callable[[EventModel, dict[str, Any]], Any] | None = None,
    ) -> Answer:
        """`ready` gives the model's own answer if it has been worked out already, and else None."""
        if query not in TASKS["events"].queries:
            raise InputError(f"There is no query {shown(query)}. There are: {', '.join(TASKS['events'].queries)}.")
        arguments = dict(zip(_parameters(query), given, strict=False)) | arguments
        directory, model, users = view.directory, view.replica.model, []

        def account(user: Any) -> str:
            return directory.account(as_known(spelling(user), "user", model))

        if viewer is not None:
            users = [account(as_id(viewer, "viewer"))]
        if isinstance(pairs := arguments.get("exclude_pairs"), list):
            arguments["exclude_pairs"] = [
                (account(pair[0]), *pair[1:]) if pair and isinstance(pair, list | tuple) else pair for pair in pairs
            ]
        if not is_one(arguments.get("items")) and not hasattr(arguments["items"], "__len__"):
            arguments["items"] = list(arguments["items"])
        for name in ("users", "user"):
            if (subject := arguments.get(name)) is not None:
                users = list(map(account, as_list(subject)))
                arguments[name] = users[0] if is_one(subject) else users
        batch = {"recommend": "users", "together": "items"}.get(query)
        if query not in _LISTS or (batch and (arguments.get(batch) is None or len(as_list(arguments[batch])) != 1)):
            return Answer(getattr(model, query)(**arguments))
        user = as_user(as_id(users[0], "user"), model) if users and users[0] else None
        label, at = query if placement is None else as_id(placement, "placement"), time.time()
        variant = None if user is None else directory.variant(user, viewer)
        if variant is not None and variant.options.get("model") not in (None, POPULAR, *view.challengers):
            variant = None  # this server was started without it, which the check of the split will show
        if user and user in directory.muted and query in _PERSONAL:
            if arguments.get("history") is None:
                arguments["history"] = _muted_history(model, user, directory.muted.get(user, ()))
            if query == "recommend":
                arguments["unknown"] = "fallback"
            with collect_notes(quiet=True):  # of an unknown user, which they are not
                results = self._results(view, query, arguments, variant)
        else:
            results = ready(model, arguments) if ready and not (variant and variant.options) else None
            results = self._results(view, query, arguments, variant) if results is None else results
        list_id, variant_name = new_id(), variant.name if variant else None
        if log:
            context, clock = arguments.get("context") or {}, model._now or at
            self._logbook.add(
                Shown(
                    id=list_id,
                    user=user,
                    at=at,
                    time=clock if at - clock > DAY else at,  # a replay keeps its clock
                    known=view.replica.position,
                    experiment=directory.experiment.name if directory.experiment and variant else None,
                    variant=variant_name,
                    context={name: context[name] for name in model._account.reading.context if name in context} or None,
                    placement=label,
                    is_seen=user is not None,
                    subjects=_subjects(model, arguments.get("rows")),
                    results=results,
                )
            )
        return Answer(results, list_id, variant_name)

    def _results(self, view: View, query: str, arguments: Mapping[str, Any], variant: Variant | None) -> Any:
        model, options = view.replica.model, {} if variant is None else variant.options
        if query == "page" and arguments.get("rows") is None and options.keys() & _ROWS_ONLY and "model" not in options:
            arguments = {**arguments, "rows": _usual_rows(model, arguments)}
        if options:
            arguments = _with_options(query, arguments, options)
        if (name := options.get("model")) is None:
            return getattr(model, query)(**arguments)
        if "unknown" in _parameters(query):  # who is unknown must not depend on the variant, or the split would
            if arguments.get("unknown", "error") == "error" and not _knows(model, arguments):
                return getattr(model, query)(**arguments)
            arguments = {**arguments, "unknown": "fallback"}
        if name == POPULAR:
            return self.bestsellers(view).answer(model, query, arguments)
        return getattr(view.challengers[name].model, query)(**arguments)

    def bestsellers(self, view: View, *, refreshing: bool = False) -> Bestsellers:
        """Count them once. Only the upkeep's thread counts them again: hourly, and for each new or scrubbed model."""
        known = self._bestsellers
        if known is None or (refreshing and (known.is_stale or self._counted_for != view.edition)):
            with self._counting:
                if (known := self._bestsellers) is None or refreshing:
                    known = self._bestsellers = Bestsellers.of(view.replica.model)
                    self._counted_for = view.edition
        return known

    def try_out(self, view: View, variant: Variant, challengers: Collection[str]) -> None:
        """Refuse a variant now, rather than each of its users later."""
        options = dict(variant.options)
        if (name := options.pop("model", None)) not in (None, POPULAR, *challengers):
            problem = f"The variant {shown(variant.name)} names the model {shown(name)}, but the server has only"
            raise InputError(f"{problem} {examples([POPULAR, *challengers], 10)}.", argument="variants")
        model = view.challengers.get(name, view.replica).model
        try:
            model.recommend(model.users_[0], **options)
        except (InputError, TypeError) as error:
            raise InputError(
                f"The variant {shown(variant.name)} cannot be used. {error}", argument="variants"
            ) from None


def _with_options(query: Any, arguments: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Lay on the options that a query takes. Those that only a page's rows take, such as `explore`, go to them."""
    taken = _parameters(query) if query in _LISTS else ()
    joined = layered(arguments, {name: value for name, value in options.items() if name in taken})
    if query == "page" and isinstance(rows := joined.get("rows"), list):
        rest = {name: value for name, value in options.items() if name not in taken}
        joined["rows"] = [_row_with(row, rest) if isinstance(row, dict) else row for row in rows]
    return joined


def _row_with(row: dict[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """A row's own `repeats` stands, since it makes the row what its title says."""
    return _with_options(row.get("query"), row, options) | ({"repeats": row["repeats"]} if row.get("repeats") else {})


def _usual_rows(model: EventModel, arguments: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    visit = model._visit(history=arguments.get("history"))
    return model._usual_rows(visit.requests(model._record.log, model._person(arguments.get("user"))))


def _muted_history(model: EventModel, user: str, rows: tuple[Any, ...]) -> Any:
    """Events past an untrusted sender's bounds move nobody else's lists, but their own user's."""
    is_known = catalogue(model).encode([row[0] for row in rows]) >= 0
    known = [(user, *row) for row in compress(rows, is_known)]
    return log_of(known, model) if known else None


def _subjects(model: EventModel, rows: Any) -> list[str]:
    """Return the ids and names of the items that a page's rows are about."""
    items, ids = catalogue(model), [row["item"] for row in rows or () if row.get("item") is not None]
    return [*(items.names[at] or "" for at in items.encode(ids) if items.names and at >= 0), *map(spelling, ids)]


def _knows(model: EventModel, arguments: Mapping[str, Any]) -> bool:
    if is_one(user := arguments.get("users", ())):
        return knows_user(model, user)
    return bool((catalogue(model).encode(arguments.get("item", ())) >= 0).all())
