"""The SQL models: Jinja templates whose `ref()`s give their lineage."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from types import CodeType
from typing import Any, Literal

import jinja2

from ubp_platform import schema
from ubp_platform.config import Config
from ubp_platform.currencies import code_of
from ubp_platform.errors import UbpError

BUILT_IN = Path(str(files("dbt_like_sql")))
HISTORY_REFS = ("sequences", "event_counts")  # of the one derived table that is arrays, and not SQL
_HEADING = re.compile(r"(--.*\n)*")


@dataclass(frozen=True)
class SqlModel:
    name: str
    sql: str
    refs: tuple[str, ...]
    description: str
    group: str
    fitted: bool
    shards: Literal["split", "each"] | None  # whether its rows are split into shards, or it runs once for each
    is_own: bool = False  # whether it is the user's


def load_models(config: Config) -> dict[str, SqlModel]:
    """The built-in models, then the user's: one of the same name replaces ours. Ours may have no query."""
    folders = [BUILT_IN]
    if config.sql.folder:
        if not config.sql.folder.is_dir():
            raise UbpError(f"sql.folder is {config.sql.folder}, which is not a folder.")
        folders.append(config.sql.folder)
    environment = _environment(folders[::-1])
    environment.globals |= {"config": config, "schema": schema}
    models: dict[str, SqlModel] = {}
    for folder in folders:
        for path in sorted(folder.rglob("*.sql")):
            if path.parent.name != "macros":
                models[path.stem] = _render(environment, path, replaces=models.get(path.stem))
    return {name: model for name, model in models.items() if model.is_own or not _HEADING.fullmatch(model.sql + "\n")}


def render_text(template: str, **values: Any) -> str:
    """SQL that is not a model, but uses the built-in macros."""
    return _with_macros(template).render(values)


def literal(value: Any) -> str:
    """Text as an SQL string."""
    return "'" + str(value).replace("'", "''") + "'"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _environment(folders: list[Path]) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(folders)
    environment = jinja2.Environment(loader=loader, undefined=jinja2.StrictUndefined, trim_blocks=True, optimized=False)
    environment.filters |= {"literal": literal, "currency_code": code_of}
    return environment


@cache
def _with_macros(template: str) -> jinja2.Template:
    return _environment([BUILT_IN]).from_string(template)


@cache
def _compiled(template: str) -> CodeType:
    """Compiling is most of the time that loading the models takes, and a command loads them several times."""
    return _environment([]).compile(template)


def _render(environment: jinja2.Environment, path: Path, replaces: SqlModel | None) -> SqlModel:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", path.stem):
        raise UbpError(f"{path}: a model's file name becomes a table name, so use only a-z, 0-9 and _.")
    refs: list[str] = []
    options: dict[str, Any] = vars(replaces).copy() if replaces else {}

    def ref(name: str) -> str:
        refs.append(name)
        return identifier(name)

    def model(**given: Any) -> str:
        if given.get("shards", "each") not in ("split", "each"):
            raise UbpError(f"{path}: shards must be 'each' or 'split'.")
        options.update(given)
        return ""

    try:
        text = path.read_text("utf-8-sig")
        template = jinja2.Template.from_code(environment, _compiled(text), environment.globals)
        sql = template.render(ref=ref, model=model).strip().removesuffix(";")
    except (jinja2.TemplateError, UnicodeError) as error:
        raise UbpError(f"{path}: {error}") from error
    heading = _HEADING.match(text)
    description = " ".join(line.removeprefix("--").strip() for line in heading[0].splitlines()) if heading else ""
    return SqlModel(
        path.stem,
        sql,
        tuple(dict.fromkeys(refs)),
        description,
        group=options.get("group", "warehouse" if path.is_relative_to(BUILT_IN) else "own_sql"),
        fitted=options.get("fitted", False),
        shards=options.get("shards"),
        is_own=not path.is_relative_to(BUILT_IN),
    )


def cleaning(models: dict[str, SqlModel]) -> set[str]:
    """The tables that say what happened, before any feature is made of it."""
    return upstream({"events", "products", "snapshots"}, models)


def feature_models(models: dict[str, SqlModel], blocks: Iterable[str] = ()) -> dict[str, SqlModel]:
    """The SQL between the cleaned events and a model's inputs, which include the user's own `blocks`."""
    read = {"aggregated_features", "activity_features", "sequences", "candidates", *blocks}
    names = upstream(read, models) - cleaning(models)
    return {name: model for name, model in models.items() if name in names and not model.fitted}


def downstream(names: set[str], models: dict[str, SqlModel]) -> set[str]:
    """These tables, and all that are derived from them."""
    refs = {name: model.refs for name, model in models.items()} | {"history": HISTORY_REFS}
    found = set(names)
    while more := {name for name in refs.keys() - found if found.intersection(refs[name])}:
        found |= more
    return found


def upstream(names: set[str], models: dict[str, SqlModel]) -> set[str]:
    """These tables, and all that they are derived from."""
    found = set(names)
    while more := {ref for name in found & models.keys() for ref in models[name].refs} - found:
        found |= more
    return found
