"""Addresses such as `postgresql://ubp:${DB_PASSWORD}@db/shop`. What the environment fills in is never shown."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal
from urllib.parse import quote, unquote

from ubp_platform.errors import UbpError

_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN", "PGPASSWORD")
_EXTRAS = {"psycopg2": "postgres", "pymysql": "mysql", "boto3": "s3", "botocore": "s3", "deltalake": "delta"}
_SQLITE_HEADER = b"SQLite format 3\0"


def resolved(address: str) -> str:
    def value(match: re.Match[str]) -> str:
        text = filled_in(match[0], address)
        is_credential = "@" in address[match.end() :] or address[: match.start()].endswith("=")
        return quote(text, safe="") if is_credential else text

    return _VARIABLE.sub(value, address)


def filled_in(text: str, needed_by: str) -> str:
    """With each `${NAME}` replaced by its value."""
    if unset := [name for name in _VARIABLE.findall(text) if not os.environ.get(name)]:
        raise UbpError(f"{needed_by} needs the environment variable {unset[0]}, which is not set.")
    return _VARIABLE.sub(lambda match: os.environ[match[1]], text)


def kind_of(place: str | Path) -> Literal["files", "s3", "database"]:
    if isinstance(place, Path):
        return "database" if _is_sqlite(place) else "files"
    scheme = re.split(r"\+|://", resolved(place))[0]
    if scheme in ("s3", "s3a"):
        return "s3"
    if scheme in ("postgresql", "postgres", "mysql", "mariadb", "sqlite"):
        return "database"
    raise UbpError(f"{place} is no address that can be used. One starts with postgresql://, mysql:// or s3://.")


@contextmanager
def reaching(place: str | Path, action: str) -> Iterator[None]:
    """Turn whatever a client library raises into one message, with no secret in it."""
    try:
        yield
        return
    except UbpError:
        raise
    except ModuleNotFoundError as error:
        extra = _EXTRAS.get(error.name or "")
        problem = f'its library is not installed. Run: pip install "ubp-platform[{extra}]"' if extra else str(error)
    except Exception as error:
        problem = " ".join(str(getattr(error, "orig", error)).split())  # SQLAlchemy's own text quotes the rows
    raise UbpError(f"Cannot {action} {place}: {redacted(problem, str(place))[:500]}") from None


def redacted(text: str, address: str) -> str:
    for secret in sorted(_secrets(address), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def _secrets(address: str) -> set[str]:
    values = {os.environ.get(name, "") for name in (*_VARIABLE.findall(address), *_SECRET_VARIABLES)}
    for value in [address, *values]:  # a variable may hold a whole address, of which a message may quote any part
        for password in _passwords(value):
            values |= {password, unquote(password)}
    return (values | {quote(value, safe="") for value in values}) - {""}


def _passwords(address: str) -> list[str]:
    """With an `@` in a password, its second half is taken for the host."""
    import sqlalchemy as sa

    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        return re.split("[:@]", address.partition("://")[2].rpartition("@")[0])
    in_query = [each for key, values in url.normalized_query.items() if re.search("pass|pwd", key) for each in values]
    in_host = (url.host or "").split("@")[:-1]
    return [each for each in (url.password, *in_query, *in_host) if each and not _VARIABLE.fullmatch(each)]


def _is_sqlite(path: Path) -> bool:
    if not path.is_file():
        return not path.exists() and path.suffix.lower() in (".sqlite", ".sqlite3", ".db")
    with path.open("rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
