"""What came of each attempt to change the current model."""

from typing import Any

import sqlalchemy as sa

from thali.live import lease
from thali.live.database import Database, Writer
from thali.live.limits import iso
from thali.live.schema import outcomes

_LATEST = sa.select(*outcomes.c["at", "source", "status", "generation", "reason", "seconds"]).order_by(
    outcomes.c.number.desc()
)


def note(
    writer: Writer, source: str, status: str, reason: str | None = None, seconds: float = 0.0, holder: str = ""
) -> None:
    """End an attempt, and its lease with it, so that whoever sees the outcome can begin the next."""
    row = {"source": source, "status": status, "reason": reason, "generation": writer.changed.get("generation")}
    writer.execute(outcomes.insert(), row | {"at": writer.now, "seconds": seconds})
    if writer.head.lease_holder == holder:
        writer.changed["lease_holder"] = None


def last(database: Database) -> Any:
    with database.reading() as connection:
        return connection.execute(_LATEST.limit(1)).one()


def last_file_at(database: Database) -> float:
    """Return when a model that was fitted elsewhere last went live."""
    is_file = outcomes.c.source.in_(("start", "file")) & (outcomes.c.status == "accepted")
    with database.reading() as connection:
        return connection.execute(sa.select(sa.func.max(outcomes.c.at)).where(is_file)).scalar() or 0.0


def history(connection: sa.Connection, most: int) -> list[dict[str, Any]]:
    return [row._asdict() | {"at": iso(row.at)} for row in connection.execute(_LATEST.limit(most))]


def state(database: Database) -> dict[str, Any]:
    database.mark()  # which gives up on a store that hangs
    head, latest = database.head(), last(database)
    refit = {
        "status": "none" if latest.source == "start" else latest.status,
        "at": iso(latest.at),
        "reason": latest.reason,
    }
    return {
        "generation": head.generation,
        "position": head.position,
        "kept": [number for number, _ in head.kept],
        "problem": latest.reason if latest.status in ("declined", "failed") else None,
        "refit": refit | {"status": "running", "reason": None} if lease.is_held(head) else refit,
    }
