"""Who is who in the store: ids that a login joined, and people who have been forgotten."""

from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from thali.live import assignment
from thali.live.database import Database, Writer, among, in_parts, rows_among
from thali.live.schema import aliases, changes, events, forgotten, items, lists, members

_TARGETS = sa.select(aliases).where(among(aliases.c.source))
_SOURCES = sa.select(aliases).where(among(aliases.c.target))
_FORGOTTEN = sa.select(forgotten.c.hash, forgotten.c.at).where(among(forgotten.c.hash))


def accounts(connection: sa.Connection, users: Iterable[str]) -> dict[str, str]:
    """Map each of these ids that has been merged to the one that stands for it."""
    return dict(rows_among(connection, _TARGETS, users))


def all_ids(connection: sa.Connection, people: Iterable[str]) -> dict[str, list[str]]:
    """Map each of these accounts that has been joined by other ids to all of them, its own first."""
    ids: dict[str, list[str]] = {}
    for source, target in rows_among(connection, _SOURCES, people):
        ids.setdefault(target, [target]).append(source)
    return ids


def forgotten_at(database: Database, connection: sa.Connection, users: Iterable[str]) -> dict[str, float]:
    """Map each of these ids that has been forgotten to when that was."""
    user_of = {database.hash(user).hex(): user for user in users}
    return {user_of[digest]: at for digest, at in rows_among(connection, _FORGOTTEN, user_of)}


def bearers(database: Database, hashes: Iterable[str], users: Iterable[Any]) -> dict[Any, str]:
    """Find the users, among a model's, whose ids have these hashes."""
    wanted = {bytes.fromhex(digest): digest for digest in hashes}
    found = ((user, wanted.get(database.hash(str(user)))) for user in (users if wanted else ()))
    return {user: digest for user, digest in found if digest}


def merge(writer: Writer, source: str, target: str) -> int | None:
    """Give `target` all that is `source`'s, now and later. Return how many events moved, or None if nothing changed.

    An id is merged once: a second login on a shared device must not join two accounts.
    """
    known = accounts(writer.connection, (source, target))
    target = known.get(target, target)
    if source in known or source == target:
        return None
    variant = assignment.join(writer, source, target)
    writer.execute(aliases.update().where(aliases.c.target == source).values(target=target))
    writer.execute(aliases.insert(), {"source": source, "target": target})
    moved = [
        writer.execute(table.update().where(table.c.user == source).values(user=target)).rowcount
        for table in (events, lists, changes)
    ]
    writer.announce("merge", {"source": source, "target": target, "variant": variant}, target)
    return moved[0]


def forget(database: Database, writer: Writer, users: list[str]) -> dict[str, int]:
    """Delete these people, under all their ids. A hash of each id stays, with the time."""
    known = accounts(writer.connection, users)
    people = {known.get(user, user) for user in users}
    ids = people.union(*all_ids(writer.connection, people).values())
    deleted = dict.fromkeys((events, lists, changes, members), 0)
    for part in in_parts(people):
        writer.execute(aliases.delete().where(aliases.c.target.in_(part)))
        for table in deleted:
            deleted[table] += writer.execute(table.delete().where(table.c.user.in_(part))).rowcount
    hashes = sorted(database.hash(user).hex() for user in ids)
    writer.announce("forget", hashes)
    writer.upsert(forgotten, [{"hash": digest, "at": writer.now, "seq": writer.position} for digest in hashes])
    return {"users": len(people), "events": deleted[events], "lists": deleted[lists]}


def forget_items(writer: Writer, own: Iterable[str]) -> None:
    """Delete the dashboard's rows for items that only forgotten people had."""
    for part in in_parts(own):
        writer.execute(items.delete().where(items.c.item.in_(part)))
