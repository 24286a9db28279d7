"""From what is typed into a form, or uploaded with it, to the API's arguments."""

import json
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlencode

from fastapi import Depends, Request
from starlette.datastructures import FormData, ImmutableMultiDict, UploadFile

from ubp_platform.app.guard import MAX_BODY_BYTES
from ubp_platform.config.source import Table
from ubp_platform.errors import UbpError
from ubp_platform.marketing.audiences.customers import Column
from ubp_platform.sources.lists import read_ids
from ubp_platform.temporary import temporary_folder

MAX_WORKBOOK_BYTES, MAX_SEEDS, MAX_FIELDS = 2_000_000, 100_000, 5_000
LIST_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")


async def _posted(request: Request) -> AsyncIterator[FormData]:
    async with request.form(max_files=1, max_fields=MAX_FIELDS, max_part_size=MAX_BODY_BYTES) as form:
        yield form


Posted = Annotated[FormData, Depends(_posted)]


def typed(form: ImmutableMultiDict[str, Any], name: str) -> str:
    return given.strip() if isinstance(given := form.get(name), str) else ""


def number(text: str, what: str) -> float | None:
    """A browser's field for numbers sends them with a point, whatever the user's language."""
    if not text:
        return None
    if not re.fullmatch(r"-?(\d{1,15}(\.\d*)?|\.\d+)(e[-+]?\d\d?)?", text):
        raise UbpError(f"{what} must be a number, such as 12.5, and not {text[:40]!r}.")
    return float(text)


@dataclass
class AudienceForm:
    """The server keeps nothing of it: even an uploaded list goes to and fro, as the value of a ticked box."""

    fields: ImmutableMultiDict[str, Any] = field(default_factory=ImmutableMultiDict)
    seeds: list[str] | None = None
    refused: str = ""  # why the last file could not be used

    @classmethod
    def of(cls, filters: dict[str, Any], columns: dict[str, Column], name: str = "") -> Self:
        """The inverse of `filters`."""
        fields = [("name", name), ("replaces", name)] if name else []
        for column, condition in filters.get("where", {}).items():
            scale = 100 if column in columns and columns[column].kind == "chance" else 1
            ends = {end: condition[end] * scale for end in ("min", "max") if condition.get(end) is not None}
            fields += [(f"{end}.{column}", f"{value:.12g}") for end, value in ends.items()]
            fields += [(f"among.{column}", value) for value in condition.get("among") or ()]
        fields += [(key, "\n".join(filters[key])) for key in ("bought", "not_bought") if key in filters]
        fields += [(key, str(filters[key])) for key in ("within_days", "size") if key in filters]
        return cls(ImmutableMultiDict(fields), filters.get("like"))

    @property
    def query(self) -> str:
        return urlencode(self.fields.multi_items())

    def __getitem__(self, name: str) -> str:
        return typed(self.fields, name)

    def among(self, column: str) -> list[str]:
        return [each for each in self.fields.getlist(f"among.{column}") if isinstance(each, str)]

    @property
    def filtered(self) -> list[str]:
        """The columns that it has a condition on."""
        keys = (key.partition(".") for key, value in self.fields.multi_items() if value or key.startswith("among."))
        return list(dict.fromkeys(column for kind, _, column in keys if kind in ("min", "max", "among")))

    def read_seeds(self) -> None:
        """A new file takes the place of the list so far. One that is refused holds up the form until it is let go."""
        self.refused = self["refused"]
        if self["seeds"]:
            try:
                self.seeds = _within_limit([str(each) for each in json.loads(self["seeds"])])
            except (ValueError, TypeError, RecursionError):
                self.refused = "The list of customers did not arrive whole. Upload it again."
        if isinstance(upload := self.fields.get("upload"), UploadFile) and upload.filename:
            try:
                self.seeds, self.refused = _within_limit(_uploaded_ids(upload.filename, upload.file.read())), ""
            except UbpError as error:
                self.refused = str(error)
        if self.refused:
            raise UbpError(self.refused)

    def filters(self, columns: dict[str, Column]) -> dict[str, Any]:
        """As `Profiles.select_audience` takes them. Chances are typed as percentages."""
        where: dict[str, dict[str, Any]] = {}
        for name in self.filtered:
            title, kind, *_ = columns.get(name, (name, "number"))
            ends = {end: number(self[f"{end}.{name}"], title) for end in ("min", "max")}
            scale = 100 if kind == "chance" else 1
            where[name] = {end: value / scale for end, value in ends.items() if value is not None}
            where[name] |= {"among": self.among(name)} if self.among(name) else {}
        terms = {key: list(filter(None, map(str.strip, self[key].splitlines()))) for key in ("bought", "not_bought")}
        counts = {key: self[key] for key in ("within_days", *["size"] * (self.seeds is not None)) if self[key]}
        return {"where": {name: each for name, each in where.items() if each}, "like": self.seeds} | terms | counts


def _uploaded_ids(name: str, content: bytes) -> list[str]:
    if (suffix := Path(name).suffix.lower()) not in LIST_SUFFIXES:
        raise UbpError(f"A list of customers must be a file that ends in {', '.join(LIST_SUFFIXES)}.")
    if suffix == ".xlsx" and len(content) > MAX_WORKBOOK_BYTES:
        raise UbpError(f"The limit for an Excel file is {MAX_WORKBOOK_BYTES // 10**6} MB. Save the ids alone, as CSV.")
    if max(map(content.count, (b"\n", b"\r"))) > 2 * MAX_SEEDS:
        raise _too_many()
    with temporary_folder() as scratch:
        (file := scratch / f"list{suffix}").write_bytes(content)
        try:
            return list(dict.fromkeys(read_ids(Table(path=file), "client_id")))
        except UbpError as error:
            if isinstance(error.__cause__, UnicodeError):
                raise UbpError(
                    "The file is not UTF-8 text. In Excel, save it as CSV UTF-8, or as a workbook."
                ) from None
            said = str(error).replace(str(file), "the file").replace(file.name, "the file")
            raise UbpError(said[0].upper() + said[1:]) from None


def _within_limit(ids: list[str]) -> list[str]:
    if not ids:
        raise UbpError("The list has no customers in it.")
    if len(ids) > MAX_SEEDS:
        raise _too_many()
    return ids


def _too_many() -> UbpError:
    return UbpError(f"The list is longer than the limit of {MAX_SEEDS:,} customers.")
