"""What the pages share: the version that a request keeps to, and parts that may not be ready."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import quote

import polars as pl
from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, Response

from ubp_platform.api.background import Pending, noting
from ubp_platform.api.served import Served
from ubp_platform.errors import UbpError, explained
from ubp_platform.exports import for_spreadsheets
from ubp_platform.pages import render


def _current(request: Request) -> Served:
    served: Served = request.app.state.live.current()
    return served


Current = Annotated[Served, Depends(_current)]


@dataclass(frozen=True)
class Part:
    """Of a page, whose other parts stand without it."""

    value: Any = None
    problem: str | None = None
    is_pending: bool = False
    notes: list[str] = field(default_factory=list)


def attempt(work: Callable[[], object]) -> Part:
    try:
        with noting() as notes, explained():
            return Part(work(), notes=notes)
    except Pending:
        return Part(is_pending=True)
    except UbpError as error:
        return Part(problem=str(error))


def page(request: Request, served: Served | None, template: str, /, status: int = 200, **values: Any) -> HTMLResponse:
    shared: dict[str, Any] = {"section": request.url.path.split("/")[1], "stale": request.app.state.live.problem()}
    if served:
        shared |= {"as_of": served.as_of, "version": served.version, "currency": served.currency}
        shared |= {"horizon_days": served.manifest["horizon_days"], "segment_names": served.segment_names}
        shared |= {"value_days": served.settings.nightly.value_horizon_days}
        shared |= {"read_only": attempt(served.require_writable).problem}
    return HTMLResponse(render(template, **shared | values), status)


def download(rows: pl.DataFrame, name: str) -> Response:
    """With the mark by which Excel knows UTF-8."""
    text = for_spreadsheets(rows).write_csv(include_bom=True)
    attachment = f"attachment; filename*=UTF-8''{quote(name, safe='')}.csv"
    return Response(text, media_type="text/csv", headers={"content-disposition": attachment})
