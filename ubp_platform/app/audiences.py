"""The pages on which an audience is put together, saved and downloaded."""

import json
from typing import Any
from urllib.parse import urlencode

import numpy as np
import polars as pl
from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response

from ubp_platform.api.background import Pending
from ubp_platform.api.served import Served
from ubp_platform.api.vectors import Audience
from ubp_platform.app.forms import LIST_SUFFIXES, MAX_SEEDS, MAX_WORKBOOK_BYTES, AudienceForm, Posted, typed
from ubp_platform.app.guard import MAX_BODY_BYTES
from ubp_platform.app.showing import Current, Part, attempt, download, page
from ubp_platform.marketing.audiences.customers import BUILT_IN

router = APIRouter(prefix="/audiences")
SAMPLE = 8


@router.get("")
def audiences(request: Request, served: Current, saved: str = "") -> Response:
    if saved:
        form = AudienceForm.of(served.audience_filters(saved), BUILT_IN | served.table.columns, saved)
        return _shown(request, served, form)
    return _shown(request, served, AudienceForm(request.query_params))


@router.post("")
def changed(request: Request, served: Current, posted: Posted) -> Response:
    """Each of the form's buttons comes here, so that whatever goes wrong is said beside what was typed."""
    form, action = AudienceForm(posted), typed(posted, "action")

    def act() -> Response | None:
        filters = form.filters(BUILT_IN | served.table.columns)
        if action == "save":
            is_own = form["name"].casefold() == form["replaces"].casefold()
            name = served.save_audience(form["name"], replace=is_own, **filters)["name"]
            return RedirectResponse(f"/audiences?{urlencode({'saved': name, 'done': 'yes'})}", 303)
        if action == "download":
            return download(_readable(served, served.select_audience(**filters).clients), form["name"] or "audience")
        return None

    if (read := attempt(form.read_seeds)).problem:
        return _shown(request, served, form, done=read, found=read)
    done = attempt(act)
    response: Response = done.value or _shown(request, served, form, done)
    return response


@router.get("/download")
def saved_download(served: Current, name: str) -> Response:
    return download(_readable(served, served.saved_audience(name)), name)


@router.post("/delete")
def delete(served: Current, posted: Posted) -> Response:
    served.delete_audience(typed(posted, "name"))
    return RedirectResponse("/audiences", 303)


def _shown(
    request: Request, served: Served, form: AudienceForm, done: Part | None = None, found: Part | None = None
) -> Response:
    table = served.table
    pending = served.pending(table)
    columns = {name: each for name, each in BUILT_IN.items() if name in (*table.columns, *pending)} | table.columns
    found = found or attempt(lambda: _summary(served.select_audience(**form.filters(columns))))
    choices = {name: table.choices(name) for name, each in table.columns.items() if each.kind == "choice"}
    return page(
        request,
        served,
        "audiences",
        422 if done and (done.problem or done.is_pending) else 200,
        form=form,
        seeds=form.seeds and json.dumps(form.seeds),
        columns=columns,
        choices=choices | {"is_overdue": ["true", "false"]},
        everyone=len(table.rows),
        found=found,
        done=done,
        is_saved="done" in request.query_params,
        saved=attempt(served.audiences),
        limits={
            "suffixes": LIST_SUFFIXES,
            "bytes": MAX_BODY_BYTES,
            "workbook_bytes": MAX_WORKBOOK_BYTES,
            "customers": MAX_SEEDS,
        },
    )


def _summary(audience: Audience) -> dict[str, Any]:
    """Not its rows, because what a template is given stays in memory until the garbage collector comes by."""
    rows = audience.clients
    step = 1 if "similarity" in rows.columns else max(1, len(rows) // SAMPLE)
    return {
        "count": len(rows),
        "value": rows["value"].sum() if "value" in rows.columns else None,
        "churn": rows["churn"].mean(),
        "sample": rows[np.arange(0, len(rows), step)[:SAMPLE]],
        "seeds_not_found": audience.seeds_not_found,
    }


def _readable(served: Served, rows: pl.DataFrame) -> pl.DataFrame:
    """Always with the same columns, so not before all are there."""
    if served.pending(served.table) or not set(served.table.rows.columns) <= set(rows.columns):
        raise Pending
    names = pl.col("segment").replace_strict(served.segment_names, return_dtype=pl.String)
    scores = [
        name for name in rows.select(pl.selectors.float()).columns if name not in served.table.of_group("attribute")
    ]
    return rows.with_columns(*(rows[name].cast(pl.Float64).round(4) for name in scores), segment=names)
