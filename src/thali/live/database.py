"""Connections and transactions, alike on SQLite and PostgreSQL. No message quotes the URL or its password."""

import hashlib
import json
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from thali.errors import InputError, import_extra, option
from thali.live import schema
from thali.live.errors import StoreError

_Value = TypeVar("_Value")

_WAIT_SECONDS = 8  # for another writer
_ANSWER_SECONDS = 2  # for a server that may have hung
_MOST_PARAMETERS = 5000
_OPENING_LOCK = int.from_bytes(b"thali")
_HEAD = sa.select(schema.head)
_LOCKED_HEAD = _HEAD.with_for_update()
_UPDATE_HEAD = schema.head.update()


class Mark(NamedTuple):
    """The little of the head row that every request checks."""

    position: int
    last_event: int
    last_change: int
    last_list: int
    last_muted: int
    generation: int
    scrubbed: int
    dropped: int


_MARK = f"SELECT {', '.join(Mark._fields)} FROM {schema.head.name}"


def in_parts(values: Iterable[_Value]) -> Iterator[list[_Value]]:
    """Cut values into lists that fit in one `IN (...)`."""
    whole = list(values)
    for first in range(0, len(whole), _MOST_PARAMETERS):
        yield whole[first : first + _MOST_PARAMETERS]


def rows_among(connection: sa.Connection, query: Any, values: Iterable[Any], **parameters: Any) -> list[Any]:
    """Run a query that is filtered by `among(column)`, for any number of values."""
    return [row for part in in_parts(values) for row in connection.execute(query, {"among": part, **parameters}).all()]


def among(column: Any) -> Any:
    return column.in_(sa.bindparam("among", expanding=True))


def between(table: sa.Table, *names: str) -> Any:
    """Select some columns of the rows whose numbers run from the parameter `first` to `last`."""
    is_within = table.c.seq.between(sa.bindparam("first"), sa.bindparam("last"))
    return sa.select(*(table.c[name] for name in names)).where(is_within).order_by(table.c.seq)


class Writer:
    """A transaction that holds the head row's lock, so that nothing changes under it."""

    def __init__(self, connection: sa.Connection) -> None:
        self.connection, self.execute = connection, connection.execute
        self.head = connection.execute(_LOCKED_HEAD).one()
        self.now = time.time()
        self.changed: dict[str, Any] = {}  # the head row's new values

    @property
    def position(self) -> int:
        return self.changed.get("position", self.head.position)

    def append(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Insert rows, which this uses up, under the next numbers of the sequence."""
        if not rows:
            return
        for seq, row in enumerate(rows, self.position + 1):
            row["seq"] = seq
        self._insert(table, rows)
        last = {schema.events: "last_event", schema.changes: "last_change", schema.lists: "last_list"}[table]
        self.changed |= dict.fromkeys(("position", last), rows[-1]["seq"])

    def _insert(self, table: sa.Table, rows: Sequence[dict[str, Any]]) -> None:
        """Hand the driver plain tuples, on PostgreSQL by COPY. SQLAlchemy's way costs twice as much."""
        names = list(rows[0])
        for name in (name for name in names if isinstance(table.c[name].type, sa.JSON)):
            for row in rows:
                row[name] = None if row[name] is None else json.dumps(row[name])
        columns, values = ", ".join(f'"{name}"' for name in names), list(map(itemgetter(*names), rows))
        if self.connection.dialect.name == "sqlite":
            marks = ", ".join("?" * len(names))
            self.connection.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) VALUES ({marks})", values)
            return
        driver: Any = self.connection.connection.driver_connection
        with driver.cursor() as cursor, cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:
            for each in values:
                copy.write_row(each)

    def announce(self, kind: str, body: Any = None, user: str | None = None) -> None:
        """Append one change, for every follower to take up."""
        self.append(schema.changes, [{"at": self.now, "kind": kind, "user": user, "body": body}])

    def upsert(self, table: sa.Table, rows: Sequence[dict[str, Any]], *, adding: bool = False) -> None:
        """Insert rows. Where a key exists, set the columns that they have or, if `adding`, add to them."""
        if not rows:
            return
        dialect: Any = sqlite if self.connection.dialect.name == "sqlite" else postgresql
        insert, names = dialect.insert(table), [name for name in rows[0] if not table.c[name].primary_key]
        values = {name: insert.excluded[name] + table.c[name] if adding else insert.excluded[name] for name in names}
        self.execute(insert.on_conflict_do_update(index_elements=list(table.primary_key), set_=values), rows)


class Database:
    def __init__(self, url: str) -> None:
        self._url = _parsed(url)
        self.is_sqlite = self._url.get_backend_name() == "sqlite"
        self._engine = _sqlite_engine(self._url) if self.is_sqlite else _postgresql_engine(self._url)
        self._turn = threading.Lock()  # SQLite's own waiting is by sleeps, which is slow and unfair
        self._asker = ThreadPoolExecutor(2, "thali-ask")
        self._unanswered: Future[Mark] | None = None
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        with self.reading() as connection:
            if self.is_sqlite:
                _use_write_ahead_log(connection)
            if schema.version_of(connection) != schema.VERSION:
                with self._transaction(connection):
                    if not self.is_sqlite:
                        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_OPENING_LOCK)))
                    schema.bring_up_to_date(connection)
            head = connection.execute(_HEAD).one()
        self.id, self._salt, self._inode = head.store, bytes.fromhex(head.salt), self._file_number()

    def _file_number(self) -> int | None:
        """SQLite would go on writing to a file that has been deleted."""
        file = Path(str(self._url.database))
        return file.stat().st_ino if self.is_sqlite and file.exists() else None

    @property
    def url(self) -> str:
        """The whole URL, password included, for another process of ours."""
        return self._url.render_as_string(hide_password=False)

    def close(self) -> None:
        self._asker.shutdown(wait=False, cancel_futures=True)
        self._engine.dispose()

    def hash(self, text: str) -> bytes:
        """Hash with the store's own salt, so that no table made in advance reverses it."""
        return hashlib.blake2b(text.encode(), digest_size=16, salt=self._salt).digest()

    def head(self) -> Any:
        with self.reading() as connection:
            return connection.execute(_HEAD).one()

    def mark(self) -> Mark:
        """Say how far the store has come. A server that hangs delays one caller, briefly, and then nobody."""
        if self.is_sqlite:
            return self._read_mark()
        if self._unanswered is None or self._unanswered.done():
            asked = self._asker.submit(self._read_mark)
            with suppress(TimeoutError):
                return asked.result(_ANSWER_SECONDS)
            self._unanswered = asked
        raise StoreError("The store does not answer.")

    def _read_mark(self) -> Mark:
        """Every request waits for this, and it is four times as quick on the driver's own connection."""
        with self._refusing():
            with closing(self._engine.raw_connection()) as connection:
                try:
                    return Mark(*connection.execute(_MARK).fetchall()[0])
                except self._engine.dialect.loaded_dbapi.Error:
                    connection.invalidate()
            self._engine.dispose()  # the server may have restarted, which leaves every connection dead
            with self._engine.connect() as fresh:
                return Mark(*fresh.exec_driver_sql(_MARK).one())

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """Give a connection on which each statement sees all that is committed."""
        with self._refusing(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        try:
            yield
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())
            if self._url.password:
                cause = cause.replace(self._url.password, "***")
            raise StoreError(f"The store cannot be used: {cause.rstrip('.?')}.") from None

    @contextmanager
    def writing(self) -> Iterator[Writer]:
        """Give a transaction that is on disk once the block has ended."""
        if not self._turn.acquire(timeout=_WAIT_SECONDS):
            raise StoreError(f"The store has been busy for {_WAIT_SECONDS} seconds.")
        try:
            with self.reading() as connection, self._transaction(connection):
                writer = Writer(connection)
                found = writer.head.store, writer.head.version, self._file_number()
                if found != (self.id, schema.VERSION, self._inode):
                    raise StoreError("The store has been removed, replaced or migrated since it was opened. Restart.")
                yield writer
                if writer.changed:
                    connection.execute(_UPDATE_HEAD, writer.changed)
        finally:
            self._turn.release()

    @contextmanager
    def _transaction(self, connection: sa.Connection) -> Iterator[None]:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else "BEGIN ISOLATION LEVEL READ COMMITTED")
        try:
            yield
            connection.exec_driver_sql("COMMIT")
        except BaseException:
            with suppress(sa.exc.SQLAlchemyError):  # a full disk or a lost connection has ended it already
                connection.exec_driver_sql("ROLLBACK")
            raise

    def purge(self) -> None:
        """Have SQLite overwrite deleted rows now, in its log too. PostgreSQL does so in its own time."""
        if self.is_sqlite:
            with self.reading() as connection:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _parsed(url: str) -> sa.URL:
    kinds = f"{option('store')} must be a URL such as sqlite:///shop.db or postgresql://user@host/shop."
    try:
        parsed = sa.make_url(url)
    except (sa.exc.ArgumentError, ValueError):
        raise InputError(kinds, argument="store") from None
    if parsed.get_backend_name() in ("postgresql", "postgres"):
        if re.search("[@/]", url.partition("://")[2].rpartition("@")[0]):  # or the password's end passes for a host
            raise InputError("Percent-encode any @ or / in the URL's password.", argument="store")
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.host or (parsed.database or ":memory:") == ":memory:":
        raise InputError(kinds, argument="store")
    file = Path(str(parsed.database)).expanduser().resolve()
    if not file.parent.is_dir():
        raise InputError(f"Cannot make the store {file}: its folder does not exist.", argument="store")
    return sa.URL.create("sqlite", database=str(file))


def _engine(url: sa.URL, **arguments: Any) -> sa.Engine:
    return sa.create_engine(
        url, isolation_level="AUTOCOMMIT", max_overflow=20, pool_timeout=_WAIT_SECONDS, connect_args=arguments
    )


def _sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = _engine(url, timeout=_WAIT_SECONDS)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        for setting in ("synchronous = FULL", "secure_delete = ON", "cache_size = -16000"):
            connection.execute(f"PRAGMA {setting}")

    return engine


def _use_write_ahead_log(connection: sa.Connection) -> None:
    """Let readers go on beside a writer. SQLite does not wait for the lock that this takes, so openers retry."""
    deadline = time.monotonic() + _WAIT_SECONDS
    while True:
        try:
            connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            return
        except sa.exc.OperationalError as error:
            if "locked" not in str(error.orig) or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def _postgresql_engine(url: sa.URL) -> sa.Engine:
    import_extra("psycopg", "sql")
    timeouts = {"connect_timeout": _ANSWER_SECONDS, "tcp_user_timeout": 1000 * _WAIT_SECONDS, "keepalives_idle": 10}
    timeouts = {name: value for name, value in timeouts.items() if name not in url.query}
    engine = _engine(url, client_encoding="utf8", **timeouts)

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        connection.execute(f"SET lock_timeout = '{_WAIT_SECONDS}s'")
        connection.execute("SET idle_in_transaction_session_timeout = '60s'")  # a lost machine must not keep the lock
        connection.execute("SET synchronous_commit = on")
        connection.commit()

    return engine
