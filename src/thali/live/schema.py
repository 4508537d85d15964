"""The store's tables, its version, and the migrations between versions.

`events`, `changes` and `lists` share one sequence, `seq`, and a model's position says how much of it the model holds.
Times are seconds since 1970: `at` is when a row arrived, and `time` when it happened.
"""

import secrets
from collections.abc import Callable
from typing import Any

import sqlalchemy as sa

from thali.errors import InputError

VERSION = 1
# MIGRATIONS[n] takes a store from version n to n + 1, inside the transaction that then raises the version.
MIGRATIONS: dict[int, Callable[[sa.Connection], None]] = {}

metadata = sa.MetaData()
_Count = sa.BigInteger().with_variant(sa.Integer(), "sqlite")  # only an INTEGER key is SQLite's own row id
_Json = sa.JSON(none_as_null=True)


def _key(name: str, kind: Any = sa.Text) -> sa.Column[Any]:
    return sa.Column(name, kind, primary_key=True, autoincrement=False)


def _columns(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind) for name in names]


def _sums(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False, server_default="0") for name in names]


# One row. Every writer locks it, so numbers of the sequence commit in their order, on PostgreSQL too.
head = sa.Table(
    "thali_head",
    metadata,
    sa.Column("version", sa.Integer, nullable=False),
    sa.Column("store", sa.Text),  # its id, which model files quote
    sa.Column("salt", sa.Text),
    *_sums(_Count, "position", "last_event", "last_change", "last_list", "last_muted"),
    *_sums(_Count, "tallied", "scrubbed", "dropped"),  # how far attribution, forgetting and retention have come
    *_sums(_Count, "generation"),  # rises whenever another model goes live
    sa.Column("kept", _Json),  # [number, position] of each kept model, the current one last
    *_columns(sa.Text, "placed", "refused"),  # checksums of files at the model's path: see kept.py
    sa.Column("challengers", _Json),
    sa.Column("lease_holder", sa.Text),
    *_sums(sa.Double, "lease_until", "own_impressions_at"),
)

events = sa.Table(
    "thali_events",
    metadata,
    _key("seq", _Count),
    sa.Column("key", sa.LargeBinary),  # a hash that a retry repeats
    *_columns(sa.Text, "user", "item", "event", "role", "basket", "list"),
    *_columns(sa.Double, "at", "time", "weight", "value"),
    sa.Column("slot", sa.Integer),
    sa.Column("context", _Json),
    sa.Column("stamped", sa.Boolean),  # the time is the server's
    sa.Column("muted", sa.Boolean),  # beyond an untrusted sender's bounds, so it counts only for its user
    sa.Column("credit", sa.Text),  # the list that it is attributed to
    sa.Index(
        "thali_events_key",
        "key",
        unique=True,
        sqlite_where=sa.text('"key" IS NOT NULL'),
        postgresql_where=sa.text('"key" IS NOT NULL'),
    ),
    sa.Index("thali_events_user", "user"),
)

changes = sa.Table(
    "thali_changes",
    metadata,
    _key("seq", _Count),
    sa.Column("at", sa.Double),
    sa.Column("kind", sa.Text),  # items, users, merge, forget or experiment
    sa.Column("user", sa.Text, index=True),  # whose row it is, if anyone's
    sa.Column("body", _Json),
)

lists = sa.Table(
    "thali_lists",
    metadata,
    _key("seq", _Count),
    sa.Column("id", sa.Text, index=True, unique=True),
    sa.Column("user", sa.Text),
    *_columns(sa.Double, "at", "time"),
    sa.Column("known", _Count),  # the position of the model that made it: every later event came after it
    *_columns(sa.Text, "experiment", "variant"),
    sa.Column("rows", sa.Text),  # JSON: [[placement, [item, ...]], ...]
    sa.Column("clicked", _Json),
    sa.Column("context", _Json),
    sa.Column("is_impression", sa.Boolean),
    sa.Index("thali_lists_user", "user", "at"),
)

aliases = sa.Table("thali_aliases", metadata, _key("source"), sa.Column("target", sa.Text, index=True))

forgotten = sa.Table(
    "thali_forgotten", metadata, _key("hash"), sa.Column("at", sa.Double), sa.Column("seq", _Count, index=True)
)

outcomes = sa.Table(
    "thali_outcomes",
    metadata,
    sa.Column("number", _Count, primary_key=True),
    *_columns(sa.Double, "at", "seconds"),
    *_columns(sa.Text, "source", "status", "reason"),
    sa.Column("generation", _Count),
)

experiments = sa.Table(
    "thali_experiments",
    metadata,
    _key("name"),
    sa.Column("variants", _Json),  # [name, options, share] of each, the control first
    *_columns(sa.Double, "started_at", "stopped_at"),
    sa.Column("results", _Json),  # once it has stopped
)

# A user's row in the running experiment. It may come before their first list, to hold their past or their variant.
members = sa.Table(
    "thali_members",
    metadata,
    _key("user"),
    sa.Column("variant", sa.Text),
    sa.Column("pinned", sa.Boolean),  # a login gave them the variant, not their id's hash
    sa.Column("since", _Count),  # `known` and `at` of their first list
    sa.Column("since_at", sa.Double),
    *_sums(_Count, "lists", "clicks", "goals"),
    *_sums(sa.Double, "value", "past_orders", "past_units", "past_value"),
)

# The dashboard's sums, by minute and by hour. `part` is event, list or slot.
counts = sa.Table(
    "thali_counts",
    metadata,
    _key("step", sa.Integer),
    _key("start", sa.BigInteger),
    _key("part"),
    _key("label"),
    *_sums(_Count, "events", "lists", "shown", "clicks", "orders"),
    *_sums(sa.Double, "value"),
)

items = sa.Table("thali_items", metadata, _key("item"), *_columns(sa.Double, "added_at", "shown_at"))


def version_of(connection: sa.Connection) -> int | None:
    """Return the store's version, or None if there is no store yet."""
    if not sa.inspect(connection).has_table(head.name):
        return None
    version = connection.execute(sa.select(head.c.version)).scalar_one()
    if version > VERSION:
        problem = f"The store has version {version}, from a newer thali; this one reads up to {VERSION}. Upgrade thali."
        raise InputError(problem, argument="store")
    return version


def bring_up_to_date(connection: sa.Connection) -> None:
    """Make the tables, or migrate them. The caller holds a transaction that keeps other openers out."""
    version = version_of(connection)
    if version is None:
        metadata.create_all(connection)
        first = {"version": VERSION, "store": secrets.token_hex(8), "salt": secrets.token_hex(16), "kept": []}
        connection.execute(head.insert(), first)
        return
    for step in range(version, VERSION):
        MIGRATIONS[step](connection)
        connection.execute(head.update().values(version=step + 1))
