"""The result of an SQL query. A URL may hold a password, so no part of one is ever quoted or kept."""

import re
import sqlite3
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from thali.data.tables.sheet import FrameSheet, Sheet
from thali.errors import InputError, MissingExtraError, import_extra, option

_URL = re.compile(r"\s*(?:jdbc:)?(?P<scheme>[a-z][a-z0-9]+)(?:\+\w+)?://(?P<rest>.*)", re.IGNORECASE | re.DOTALL)
_LOGIN = re.compile(r"postgres(ql)?(\+\w+)?:/|(.*[ ;])?password=", re.IGNORECASE)
_ENCODE = "Percent-encode any @, /, &, %, = or space in the URL's password."
_SYSTEMS = {"sqlite": "SQLite", "postgresql": "PostgreSQL", "postgres": "PostgreSQL"}


def is_url(data: object) -> bool:
    """Also true of a PostgreSQL URL that `Path` has mangled, and of a list of settings with a password."""
    return isinstance(data, str | PathLike) and bool(_URL.match(str(data)) or _LOGIN.match(str(data)))


def open_database(url: object, query: str | None) -> Sheet:
    match = _URL.match(url) if isinstance(url, str) else None
    if match is None or (system := _SYSTEMS.get(match["scheme"].lower())) is None:
        kinds = "sqlite:///shop.db or postgresql://user@host/shop"
        if query is None:
            raise InputError(
                f"The only URLs that can be read are a database's, such as {kinds}. Download a file first."
            )
        raise InputError(f"{option('query')} needs a database's URL as the data, such as {kinds}.", argument="query")
    if query is None:
        raise InputError(f"Say what to select from the database with {option('query')}.", argument="query")
    try:
        with closing(_connect(system, match["rest"])) as connection:
            query = _in_plain_types(connection, query) if system == "PostgreSQL" else query
            return FrameSheet(pl.read_database(query, connection, infer_schema_length=None), "The query", system)
    except (InputError, MissingExtraError):
        raise
    except Exception as error:  # each driver has its own kinds
        cause = _without_password(str(error), match["rest"]) if system == "PostgreSQL" else str(error)
    # Outside the handler, so that the driver's error, which may quote the URL, is not chained to this one.
    raise InputError(f"Cannot read from {system}: {' '.join(cause.split())}")


def _connect(system: str, rest: str) -> Any:
    if system == "PostgreSQL":
        if re.search("[@/]", rest.rpartition("@")[0]):  # the rest of the password would be looked up as a host
            raise InputError(_ENCODE)
        return import_extra("adbc_driver_postgresql.dbapi", "sql").connect(f"postgresql://{rest}")
    # Arrow's drivers refuse an SQLite column whose type varies, as that of ratings such as 4 and 4.5 does.
    file = Path(rest[1:]).expanduser()
    if not rest.startswith("/") or not file.is_file():
        raise InputError("The SQLite URL names no file. sqlite:///a.db is relative, and sqlite:////data/a.db absolute.")
    return sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro", uri=True)


def _in_plain_types(connection: Any, query: str) -> str:
    """Have PostgreSQL convert what its driver would send as bytes, or as values that Polars cannot hold."""
    rows = "(" + re.sub(r";(\s|--.*|/\*(?s:.*?)\*/)*\Z", "", query) + "\n)"
    # An outer join to none of the rows gives one row of nulls, which have the columns' names and types.
    nulls = f"(select) as one left join (select * from {rows} as q limit 0) as q on true"
    keys = f"select json_object_keys(to_json(r)) from (select q.* from {nulls}) as r"
    names = ['"' + name.replace('"', '""') + '"' for name in pl.read_database(keys, connection).to_series()]
    types = ", ".join(f"pg_typeof(q.{name})::text as {name}" for name in names)
    kinds = pl.read_database(f"select {types} from {nulls}", connection).row(0)
    columns = [f"{_conversion(kind).format(name)} as {name}" for name, kind in zip(names, kinds, strict=True)]
    return f"select {', '.join(columns)} from {rows} as q"


def _conversion(kind: str) -> str:
    if re.fullmatch(r"((small|big)int|integer|real|double precision|boolean|text)(\[\])?|bytea", kind):
        return "{0}"
    if re.fullmatch(r"date|timestamp.*zone", kind):
        return "case when isfinite({0}) then {0} end"
    if kind == "interval":
        return "extract(epoch from {0})::float8"
    return "{0}::text[]" if kind.endswith("[]") else "{0}::text"


def _without_password(message: str, rest: str) -> str:
    """Keep a driver's message only as far as it cannot show the password."""
    login, _, _ = rest.rpartition("@")
    passwords = [login.partition(":")[2], *re.findall(r"password=([^&]*)", rest, re.IGNORECASE)]
    is_malformed = re.search(r"\s|%(?![0-9a-f]{2})", "".join(passwords), re.IGNORECASE)
    if is_malformed or (passwords[1:] and "query parameter" in message):  # its pieces then pass for other settings
        return f"the connection or the query failed. {_ENCODE}"
    for password in sorted({*passwords, *map(unquote, passwords)} - {""}, key=len, reverse=True):
        message = message.replace(password, "***")
    return message
