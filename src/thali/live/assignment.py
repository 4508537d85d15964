"""Which variant a user gets: by a hash of their id, unless a login has carried another over to it."""

import hashlib
from typing import Any, NamedTuple

import sqlalchemy as sa

from thali.live.database import Writer
from thali.live.schema import experiments, head, lists, members

_RUNNING = sa.select(experiments, head.c.salt).join(head, sa.true()).where(experiments.c.stopped_at.is_(None))
_SUMS = ("lists", "clicks", "goals", "value", "past_orders", "past_units", "past_value")


class Variant(NamedTuple):
    name: str
    options: dict[str, Any]
    share: float


class Experiment(NamedTuple):
    name: str
    variants: tuple[Variant, ...]
    started_at: float
    salt: str

    def drawn(self, user: str) -> Variant:
        """Each experiment splits users afresh, and alike in every process."""
        digest = hashlib.blake2b(f"{self.salt}\0{self.name}\0{user}".encode(), digest_size=8).digest()
        point = int.from_bytes(digest) / 2**64
        for variant in self.variants[:-1]:
            if (point := point - variant.share) < 0:
                return variant
        return self.variants[-1]


def running(connection: sa.Connection) -> Experiment | None:
    if (row := connection.execute(_RUNNING).first()) is None:
        return None
    return Experiment(row.name, tuple(Variant(*each) for each in row.variants), row.started_at, row.salt)


def join(writer: Writer, source: str, target: str) -> str | None:
    """Make one member of two. Return the variant that they keep: the one that they saw first, else the visitor's."""
    if (experiment := running(writer.connection)) is None:
        return None
    both = (source, target)
    rows = {row.user: row for row in writer.execute(sa.select(members).where(members.c.user.in_(both)))}
    in_test = lists.c.user.in_(both) & (lists.c.at >= experiment.started_at) & (lists.c.experiment == experiment.name)
    first = writer.execute(sa.select(lists.c.variant).where(in_test).order_by(lists.c.at).limit(1)).scalar()
    pinned = [rows[user].variant for user in (target, source) if user in rows and rows[user].pinned]
    variant = first or (pinned[0] if pinned else experiment.drawn(source).name)
    entered = [(row.since_at, row.since) for row in rows.values() if row.since is not None]
    since_at, since = min(entered, default=(None, None))
    member = {"user": target, "variant": variant, "pinned": True, "since": since, "since_at": since_at}
    writer.execute(members.delete().where(members.c.user.in_(both)))
    writer.execute(
        members.insert(), member | {name: sum(getattr(row, name) for row in rows.values()) for name in _SUMS}
    )
    return variant
