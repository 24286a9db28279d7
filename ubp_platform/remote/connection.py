"""Connections to PostgreSQL, MySQL and SQLite. None waits for ever."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import sqlalchemy as sa

from ubp_platform.progress import log
from ubp_platform.remote.addresses import reaching, resolved

CONNECT_SECONDS, LOCK_SECONDS, STATEMENT_SECONDS = 15, 30, 3_600
READ_ATTEMPTS = 3
_DRIVERS = {"postgres": "postgresql+psycopg2", "mysql": "mysql+pymysql", "mariadb": "mysql+pymysql"}
_DRIVERS["postgresql"] = _DRIVERS["postgres"]
_LOCK_CODES = ("55P03", "40P01", "40001", 1205, 1213, "SQLITE_BUSY")
Found = TypeVar("Found")


def read(place: str | Path, work: Callable[[sa.Connection], Found]) -> Found:
    """In a transaction that cannot write. It is tried again if another program's lock was in the way."""
    with reaching(place, "read"):
        for _ in range(READ_ATTEMPTS - 1):
            try:
                with _transaction(place, writes=False) as connection:
                    return work(connection)
            except sa.exc.DBAPIError as error:
                if _code(error.orig) not in _LOCK_CODES:
                    raise
                log.warning(f"Another program has a lock in {place}. The read will be tried again.")
        with _transaction(place, writes=False) as connection:
            return work(connection)


@contextmanager
def writing(place: str | Path) -> Iterator[sa.Connection]:
    with reaching(place, "write to"), _transaction(place, writes=True) as connection:
        yield connection


@contextmanager
def _transaction(place: str | Path, writes: bool) -> Iterator[sa.Connection]:
    engine = _engine(place, writes)
    with engine.begin() as connection:
        for statement in _preamble(engine.name, writes):
            connection.exec_driver_sql(statement)
        yield connection


def _engine(place: str | Path, writes: bool) -> sa.Engine:
    if isinstance(place, Path):
        address = f"{place.as_uri()}?mode={'rwc' if writes else 'ro'}"
        return sa.create_engine("sqlite://", creator=partial(sqlite3.connect, address, uri=True), poolclass=sa.NullPool)
    url = sa.make_url(resolved(place))
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    limits = {
        "psycopg2": {"keepalives_idle": 60, "keepalives_interval": 10},
        "pymysql": {"read_timeout": STATEMENT_SECONDS, "write_timeout": STATEMENT_SECONDS},
    }.get(url.get_driver_name(), {})
    limits |= {} if url.get_backend_name() == "sqlite" else {"connect_timeout": CONNECT_SECONDS}
    unset = {name: value for name, value in limits.items() if name not in url.query}
    return sa.create_engine(url, connect_args=unset, poolclass=sa.NullPool)


def _preamble(dialect: str, writes: bool) -> list[str]:
    if dialect == "sqlite":  # a replaced row may be a forgotten customer's, and must not stay in a free page
        return [
            f"pragma busy_timeout = {1000 * LOCK_SECONDS}",
            f"pragma {'secure_delete' if writes else 'query_only'} = on",
        ]
    read_only = [] if writes else ["set transaction read only"]
    if dialect != "postgresql":
        return [
            f"set session lock_wait_timeout = {LOCK_SECONDS}, innodb_lock_wait_timeout = {LOCK_SECONDS}",
            *read_only,
        ]
    limits = {"lock_timeout": LOCK_SECONDS, "statement_timeout": STATEMENT_SECONDS}
    return read_only + [  # a limit that the role or the address has already is kept
        f"select set_config('{name}', '{seconds}s', true) where current_setting('{name}') = '0'"
        for name, seconds in limits.items()
    ]


def _code(error: BaseException | None) -> object:
    """Each driver keeps it in a place of its own."""
    return getattr(error, "pgcode", None) or getattr(error, "sqlite_errorname", None) or (error and error.args[0])
