"""The page of one customer."""

from functools import partial

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from ubp_platform.app.showing import Current, attempt, page

router = APIRouter()
SHOWN = 6


@router.get("/customers")
def customer(request: Request, served: Current, id: str = "") -> HTMLResponse:
    table, searched = served.table, id.strip()
    [client_id] = served.published_ids([searched]) if searched else [""]
    if not (found := served.found(client_id, table)):
        best = "spend" if "spend" in table.columns else "orders"
        examples = table.rows.top_k(SHOWN, by=best).sort(best, descending=True, nulls_last=True)
        return page(request, served, "search", 404 if searched else 200, searched=searched, examples=examples)
    explained = [name for name in served.explained if found.facts.get(name) is not None]
    return page(
        request,
        served,
        "customer",
        searched=searched,
        client_id=client_id,
        facts=found.facts,
        table=table,
        pending=served.pending(table),
        failures=served.failures,
        task_days={name: task.horizon_days for name, task in served.settings.own_tasks.items()},
        has_opted_out=attempt(lambda: served.has_opted_out(client_id)).value,
        orders=attempt(lambda: served.orders(client_id)),
        reasons={name: attempt(partial(served.reasons_for, client_id, name)) for name in explained},
        recommended=attempt(lambda: served.recommended(client_id, SHOWN)),
        alike=attempt(lambda: served.select_audience([client_id], size=SHOWN).clients if found.has_history else None),
    )
