"""The pages on which a campaign is started, and its result read."""

from collections.abc import Callable
from itertools import zip_longest
from typing import Any
from urllib.parse import urlencode

import polars as pl
from fastapi import APIRouter, Request
from fastapi.responses import RedirectResponse, Response
from starlette.datastructures import ImmutableMultiDict

from ubp_platform.api.campaigns import in_words, not_comparable
from ubp_platform.api.published import as_date
from ubp_platform.api.served import Served
from ubp_platform.app.forms import Posted, number, typed
from ubp_platform.app.showing import Current, Part, attempt, download, page
from ubp_platform.errors import UbpError
from ubp_platform.history.timeline import window_end

router = APIRouter(prefix="/campaigns")
Form = ImmutableMultiDict[str, Any]


@router.get("")
def campaigns(request: Request, served: Current) -> Response:
    return _listed(request, served, request.query_params)


@router.post("")
def start(request: Request, served: Current, posted: Posted) -> Response:
    def customers() -> pl.DataFrame:
        return served.saved_audience(typed(posted, "audience")).select("client_id")

    done = attempt(lambda: _start(request, served, posted, customers, _offers(posted), _share(posted, "margin")))
    response: Response = done.value or _listed(request, served, posted, done)
    return response


@router.get("/result")
def result(request: Request, served: Current, name: str) -> Response:
    starting = request.app.state.live.starting
    drawn = attempt(starting[name].result) if name in starting else Part()
    if not (facts := _facts(served, name)):
        drawn = drawn if drawn.problem or drawn.is_pending else attempt(lambda: served.campaign_mailing(name))
        return page(request, served, "campaign", 200 if name in starting else 404, name=name, drawn=drawn, facts=None)
    starting.pop(name, None)
    has_begun = as_date(facts["last_start"]) < served.as_of
    return page(
        request,
        served,
        "campaign",
        name=name,
        drawn=drawn,
        facts=facts,
        stage=_stage(served, facts),
        left_out=in_words(facts.get("left_out", {})),
        doubt=facts["differences"] and not_comparable(facts),
        report=attempt(lambda: served.report(name)) if has_begun else None,
    )


@router.post("/delete")
def delete(served: Current, posted: Posted) -> Response:
    served.delete_campaign(typed(posted, "name"))
    return RedirectResponse("/campaigns", 303)


@router.get("/mailing")
def mailing(served: Current, name: str) -> Response:
    return download(served.campaign_mailing(name), f"{name}_mailing")


@router.get("/next")
def next_list(request: Request, served: Current, name: str, budget: str = "") -> Response:
    return _planned(request, served, name, budget, ImmutableMultiDict())


@router.get("/next/download")
def next_download(served: Current, name: str, budget: str = "") -> Response:
    targets = served.plan(name, number(budget, "The budget")).targets.drop_nulls("offer")
    return download(targets.with_columns(pl.col("expected_profit").round(2)), f"{name}_next")


@router.post("/next")
def start_next(request: Request, served: Current, posted: Posted) -> Response:
    name, budget = typed(posted, "after"), typed(posted, "budget")

    def begin() -> Response:
        targets, facts = served.plan(name, number(budget, "The budget")).targets, _facts(served, name) or {}
        offers = {offer: f"{each['cost']:f}+{100 * each['share']:f}%" for offer, each in facts["offers"].items()}
        return _start(request, served, posted, lambda: targets, offers, facts["margin"])

    done = attempt(begin)
    response: Response = done.value or _planned(request, served, name, budget, posted, done)
    return response


def _facts(served: Served, name: str) -> dict[str, Any] | None:
    return next((facts for facts in served.campaigns() if facts["name"] == name), None)


def _stage(served: Served, facts: dict[str, Any]) -> str:
    """As far as the data goes."""
    if as_date(facts["start"]) >= served.as_of:
        return "Planned"
    return "Running" if window_end(as_date(facts["last_start"]), facts["horizon_days"]) > served.as_of else "Ended"


def _listed(request: Request, served: Served, form: Form, done: Part | None = None) -> Response:
    starting = request.app.state.live.starting
    return page(
        request,
        served,
        "campaigns",
        422 if done else 200,
        form=form,
        done=done,
        campaigns=attempt(lambda: [facts | {"stage": _stage(served, facts)} for facts in served.campaigns()]),
        starting=[name for name, job in list(starting.items()) if not job.future.done()],
        audiences=attempt(served.audiences),
        margin=served.margin,
        today=served.today,
    )


def _planned(
    request: Request, served: Served, name: str, budget: str, form: Form, done: Part | None = None
) -> Response:
    plan = attempt(lambda: served.plan(name, number(budget, "The budget")))
    facts = {"name": name, "budget": budget, "plan": plan, "form": form, "done": done, "today": served.today}
    return page(
        request,
        served,
        "next_list",
        422 if done else 200,
        left_out=plan.value and in_words(plan.value.left_out),
        **facts,
    )


def _start(
    request: Request,
    served: Served,
    form: Form,
    customers: Callable[[], pl.DataFrame],
    offers: dict[str, str],
    margin: float | None,
) -> Response:
    name, starting = "_".join(typed(form, "name").split()), request.app.state.live.starting
    days, control = number(typed(form, "days"), "The number of days"), _share(form, "control")
    terms: dict[str, Any] = {"offers": offers, "margin": margin, "horizon_days": None if days is None else int(days)}
    terms |= {"start": as_date(typed(form, "start"), "The day of the mailing")} if typed(form, "start") else {}
    terms |= {} if control is None else {"control_share": control}
    if name in starting and not starting[name].future.done():
        raise UbpError(f"A campaign {name} is being drawn already.")
    starting[name] = served.start_campaign(name, customers(), **terms)
    return RedirectResponse(f"/campaigns/result?{urlencode({'name': name})}", 303)


def _share(form: Form, name: str) -> float | None:
    if (percent := number(typed(form, name), f"The {name}")) is not None and not 0 < percent <= 100:
        raise UbpError(f"The {name} is a percentage, above 0 and up to 100.")
    return percent and percent / 100


def _offers(form: Form) -> dict[str, str]:
    offers, columns = {}, (form.getlist(name) for name in ("offer", "cost", "discount"))
    for name, cost, discount in (map(str.strip, map(str, row)) for row in zip_longest(*columns, fillvalue="")):
        if name in offers or (not name and (cost or discount)):
            raise UbpError("Each offer needs a name of its own.")
        if name:
            offers[name] = f"{number(cost, 'A cost') or 0:f}+{number(discount, 'A discount') or 0:f}%"
    if offers and not typed(form, "margin"):
        raise UbpError("A profit needs your margin: the share of the revenue that you keep.")
    return offers
