"""The pages about the whole shop: the overview and the segments."""

import polars as pl
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from ubp_platform.app.forms import AudienceForm
from ubp_platform.app.showing import Current, attempt, page
from ubp_platform.marketing.audiences.filters import AT_RISK
from ubp_platform.pages.segments import described

router = APIRouter()


@router.get("/")
def overview(request: Request, served: Current) -> HTMLResponse:
    return page(
        request,
        served,
        "overview",
        customers=len(served.table.rows),
        has_prices=served.has_prices,
        revenue=attempt(served.revenue),
        at_risk=attempt(lambda: len(served.select_audience(where=AT_RISK).clients)),
        at_risk_query=AudienceForm.of({"where": AT_RISK}, served.table.columns).query,
        last_run=served.last_run(),
        days_behind=(served.today - served.as_of).days,
        ledger=attempt(
            lambda: served.monitor().sort("as_of", descending=True).filter(pl.int_range(pl.len()).over("task") < 2)
        ),
    )


@router.get("/segments")
def segments(request: Request, served: Current) -> HTMLResponse:
    table = served.table
    values = table.rows["client_id", "value"] if "value" in table.columns else None
    return page(request, served, "segments", **described(served.segmented, values))
