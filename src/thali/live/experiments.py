"""Starting, stopping and reading experiments."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import sqlalchemy as sa

from thali.engine.snapshots import as_numbers
from thali.errors import InputError, examples, shown
from thali.events import EventModel
from thali.live import assignment, lift, people
from thali.live.assignment import Variant
from thali.live.database import Database, Writer
from thali.live.errors import ConflictError, UnknownExperimentError
from thali.live.limits import DAY, iso
from thali.live.replay import Replica
from thali.live.schema import events, experiments, forgotten, members
from thali.live.summary import summarise
from thali.live.tally import tally, tally_next
from thali.selection.options import ListArguments

OPTIONS = (*ListArguments.__annotations__, "repeats", "cooldown", "explore", "model")
MOST_VARIANTS = 10
_PAST_SECONDS = 365 * DAY
_MOST_PASTS = 200_000  # the most active users: other writers wait while their rows go in
_NAME = re.compile(r"\w[\w .+-]{0,63}")


def checked_variants(name: Any, variants: Any, shares: Any) -> list[Variant]:
    """Check an experiment's form. Whether a model takes its options is for the caller to try."""
    if not isinstance(variants, Mapping) or not 2 <= len(variants) <= MOST_VARIANTS:
        example = '{"control": {}, "boosted": {"boost": "margin"}}'
        raise InputError(f"Give 2 to {MOST_VARIANTS} variants, such as {example}.", argument="variants")
    for argument, label in (("name", name), *(("variants", label) for label in variants)):
        if not isinstance(label, str) or not _NAME.fullmatch(label):
            problem = f"A name is up to 64 letters, digits, spaces and . + - _, but got {shown(label)}."
            raise InputError(problem, argument=argument)
    for label, options in variants.items():
        if not isinstance(options, Mapping) or not options.keys() <= set(OPTIONS):
            given = examples(options.keys() - set(OPTIONS)) if isinstance(options, Mapping) else shown(options)
            problem = f"The variant {shown(label)} may set {', '.join(OPTIONS)}, but has {given}."
            raise InputError(problem, argument="variants")
    try:
        plain = json.loads(json.dumps(list(variants.values()), allow_nan=False))
    except (TypeError, ValueError) as error:
        raise InputError(f"A variant's options are stored as JSON: {error}.", argument="variants") from None
    return [Variant(*each) for each in zip(variants, plain, _checked_shares(shares, list(variants)), strict=True)]


def _checked_shares(shares: Any, names: list[str]) -> list[float]:
    if shares is None:
        shares = [1] * len(names)
    elif isinstance(shares, Mapping) and shares.keys() == set(names):
        shares = [shares[name] for name in names]
    is_list = isinstance(shares, list | tuple) and len(shares) == len(names)
    if not is_list or not all(
        isinstance(each, Real) and not isinstance(each, bool) and 0 < float(each) < 1e15 for each in shares
    ):
        raise InputError(f"Give a share above 0 for each variant ({examples(names, 10)}).", argument="shares")
    return [share / math.fsum(shares) for share in shares]


def start(database: Database, name: str, variants: Sequence[Variant], replica: Replica) -> None:
    """Start it, with each user's past: their orders and units in the model's history, and their value in the store."""
    pasts = _pasts(replica.model)
    spent = sa.select(events.c.user, sa.func.sum(events.c.value)).group_by(events.c.user)
    is_past = (events.c.role == "goal") & (events.c.time > time.time() - _PAST_SECONDS)
    with database.reading() as connection:
        values = dict(iter(connection.execute(spent.where(is_past, events.c.value > 0))))
    with database.writing() as writer:
        if other := assignment.running(writer.connection):
            raise ConflictError(f"The experiment {shown(other.name)} is running. Stop it first.", argument="name")
        if writer.execute(sa.select(experiments.c.name).where(experiments.c.name == name)).first():
            raise ConflictError(f"There has been an experiment named {shown(name)}. Give another.", argument="name")
        lately = writer.execute(sa.select(forgotten.c.hash).where(forgotten.c.seq > replica.position)).scalars()
        gone = people.bearers(database, lately, pasts)
        rows = [
            {"user": user, "past_orders": orders, "past_units": units, "past_value": values.get(user, 0.0)}
            for user, (orders, units) in pasts.items()
            if user not in gone
        ]
        writer.upsert(members, rows)
        writer.execute(experiments.insert(), {"name": name, "variants": list(variants), "started_at": writer.now})
        writer.announce("experiment")


def _pasts(model: EventModel) -> dict[str, tuple[float, float]]:
    log = model._events()
    is_past = model._is_goal(log) & (log.user >= 0)
    if model._now is not None and log.time is not None:
        is_past &= as_numbers(log.time) > model._now - _PAST_SECONDS
    steps, size = log._steps()[:-1], len(log.users)
    orders = np.bincount(log.user[steps[np.logical_or.reduceat(is_past, steps)]], minlength=size)
    units = np.bincount(log.user[is_past], None if log.weight is None else log.weight[is_past], size)
    active = np.argsort(-units, kind="stable")[: min(np.count_nonzero(units), _MOST_PASTS)]
    return {str(log.users.ids[at]): (float(orders[at]), float(units[at])) for at in active}


def stop(database: Database, name: str) -> None:
    """Keep the results as they stand, and nothing about its users."""
    tally(database)
    with database.writing() as writer:
        row = _row(writer.connection, name)
        if row.stopped_at is None:
            _finish(writer, row)


def _finish(writer: Writer, row: Any) -> None:
    while tally_next(writer) < writer.position:
        pass
    results = _results(writer.connection, row, writer.now, is_over=True)
    writer.execute(
        experiments.update().where(experiments.c.name == row.name), {"stopped_at": writer.now, "results": results}
    )
    writer.execute(members.delete())
    writer.announce("experiment")


def read(connection: sa.Connection, name: str) -> dict[str, Any]:
    return _described(connection, _row(connection, name))


def read_all(connection: sa.Connection) -> list[dict[str, Any]]:
    rows = connection.execute(sa.select(experiments).order_by(experiments.c.started_at.desc())).all()
    return [_described(connection, row) for row in rows]


def _row(connection: sa.Connection, name: str) -> Any:
    rows = {row.name: row for row in connection.execute(sa.select(experiments))}
    if name not in rows:
        known = f"There are: {examples(rows, 10)}." if rows else "None has been started."
        raise UnknownExperimentError(f"There is no experiment named {shown(name)}. {known}", argument="name")
    return rows[name]


def _described(connection: sa.Connection, row: Any) -> dict[str, Any]:
    return {
        "name": row.name,
        "status": "running" if row.stopped_at is None else "stopped",
        "started_at": iso(row.started_at),
        "stopped_at": iso(row.stopped_at),
        "variants": {name: options for name, options, _ in row.variants},
        "shares": {name: share for name, _, share in row.variants},
        **(row.results or _results(connection, row, time.time(), is_over=False)),
    }


def _results(connection: sa.Connection, row: Any, now: float, *, is_over: bool) -> dict[str, Any]:
    names, shares = [name for name, _, _ in row.variants], np.array([share for _, _, share in row.variants])
    # Most users are alike in having done nothing, so the database groups them.
    traits = members.c["variant", "goals", "value", "past_orders", "past_units", "past_value"]
    sums = (sa.func.count(), sa.func.sum(members.c.lists), sa.func.sum(members.c.clicks))
    groups = connection.execute(sa.select(*traits, *sums).where(members.c.since.is_not(None)).group_by(*traits)).all()
    table = np.array([(names.index(group[0]), *group[1:]) for group in groups], np.float64).reshape(-1, 9)
    variants, goals, value, *pasts, sizes, n_lists, n_clicks = table.T
    variant, converted, each_user = (
        variants.astype(int),
        1.0 * (goals > 0),
        np.arange(len(table)).repeat(sizes.astype(int)),
    )
    users, lists, clicks, conversions, values = (
        np.bincount(variant, part, len(names)) for part in (sizes, n_lists, n_clicks, sizes * converted, sizes * value)
    )
    has_values = bool(value.any())
    outcome = value if has_values else converted
    lifts = lift.lifts(variant[each_user], outcome[each_user], np.column_stack(pasts)[each_user], len(names))
    results = [
        {
            "variant": name,
            "users": int(users[at]),
            "lists": int(lists[at]),
            "clicks": int(clicks[at]),
            "conversions": int(conversions[at]),
            "value_per_user": float(values[at] / users[at]) if users[at] else 0.0,
            **{part: _plain(getattr(found, part, None)) for part in ("lift", "low", "high")},
        }
        for at, (name, found) in enumerate(zip(names, [None, *lifts], strict=True))
    ]
    metric = "value_per_user" if has_values else "conversion_rate"
    days = None if is_over else (now - row.started_at) / DAY
    return {"metric": metric, "results": results, **summarise(results, lifts, shares, metric, days)._asdict()}


def _plain(number: float | None) -> float | None:
    return None if number is None else float(number)
