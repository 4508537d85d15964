"""Storing events and side tables' rows, inside a writer's transaction."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import sqlalchemy as sa

from thali.live import people, schema
from thali.live.database import Database, Writer, among, rows_among
from thali.live.intake import Batch, keys_under

_TAKEN = sa.select(schema.events.c.key).where(among(schema.events.c.key))
_TICK = 1e-6  # seconds between the stamps of one batch, which keep its order


class Receipt(NamedTuple):
    """`ignored` counts events with no item, and a forgotten user's events from before they were forgotten."""

    accepted: int
    duplicates: int
    ignored: int


def record(database: Database, writer: Writer, batches: list[Batch]) -> list[Receipt]:
    """Store what is new in each batch. The batches stay as they were, so that they can be tried again."""
    logins = {login[:2]: login for batch in batches for login in batch.logins}
    timed = {row["user"] for batch in batches for row in batch.rows if row["user"] and not row["stamped"]}
    erased = people.forgotten_at(database, writer.connection, timed.union(*logins))
    merged = people.accounts(writer.connection, {source for source, _ in logins})
    for source, target, time in logins.values():
        if source not in merged and time > max(erased.get(source, 0), erased.get(target, 0)):
            people.merge(writer, source, target)
    accounts = people.accounts(writer.connection, {row["user"] for batch in batches for row in batch.rows} - {None})
    keyed = {row["key"]: accounts.get(row["user"], row["user"]) for each in batches for row in each.rows if row["key"]}
    ids = people.all_ids(writer.connection, {user for key, user in keyed.items() if user and keys_under(key, [user])})
    hashes = {key: database.hash(key) for key in keyed}
    # An order may come under the visitor's id from the page, and again under the account's from the back end.
    twins = {key: {*map(database.hash, keys_under(key, ids[user]))} for key, user in keyed.items() if user in ids}
    taken = {key for (key,) in rows_among(writer.connection, _TAKEN, set(hashes.values()).union(*twins.values()))}
    rows: list[dict[str, Any]] = []
    receipts = []
    for batch in batches:
        duplicates, ignored, before = batch.duplicates, batch.ignored, len(rows)
        own: set[bytes | None] = set()  # only a later batch repeats: an order may have two lines of one product
        for row in batch.rows:
            key = hashes.get(row["key"])
            if key in taken or not taken.isdisjoint(twins.get(row["key"], ())):
                duplicates += 1
            elif row["user"] in erased and not row["stamped"] and row["time"] <= erased[row["user"]]:
                ignored += 1
            else:
                user = accounts.get(row["user"], row["user"])
                rows.append(row | {"key": None if key in own else key, "user": user, "at": writer.now})
                own.add(key)
        taken |= own - {None}
        receipts.append(Receipt(len(rows) - before, duplicates, ignored))
    for ticks, row in enumerate(rows):
        if row["stamped"]:
            row["time"] = writer.now + ticks * _TICK
    if any(row["role"] == "shown" and not row["muted"] for row in rows):
        writer.changed["own_impressions_at"] = writer.now
    writer.append(schema.events, rows)
    if any(row["muted"] for row in rows):
        writer.changed["last_muted"] = writer.position
    _note_new(writer, set().union(*(batch.new_items for batch in batches)))
    return receipts


def put_items(writer: Writer, rows: list[dict[str, Any]], new: Iterable[str]) -> None:
    writer.announce("items", rows)
    _note_new(writer, new)


def put_users(writer: Writer, rows: list[dict[str, Any]]) -> None:
    """Each user's fields are a change of their own, under their id, where a merge or a deletion finds them."""
    accounts = people.accounts(writer.connection, {row["user"] for row in rows})
    changes = [
        {
            "at": writer.now,
            "kind": "users",
            "user": accounts.get(row["user"], row["user"]),
            "body": {name: cell for name, cell in row.items() if name != "user"},
        }
        for row in rows
    ]
    writer.append(schema.changes, changes)


def _note_new(writer: Writer, items: Iterable[str]) -> None:
    writer.upsert(schema.items, [{"item": item, "added_at": writer.now} for item in items])
