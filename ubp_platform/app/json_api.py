"""The HTTP service for other systems."""

from collections.abc import Callable
from datetime import date
from typing import Annotated, Any, Literal

import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictFloat, StrictInt, StrictStr

from ubp_platform.api.background import noting
from ubp_platform.api.served import Found, Served
from ubp_platform.app.showing import Current
from ubp_platform.marketing.audiences.customers import CustomerTable

MAX_IDS, MAX_EVENTS, MAX_COLUMNS, MAX_K = 1_000, 20_000, 200, 100
Count = Annotated[int, Query(ge=1, le=MAX_K, description="How many.")]
Cell = StrictStr | Annotated[StrictInt, Field(ge=-(2**63), lt=2**63)] | StrictFloat | StrictBool | None


class Problem(BaseModel):
    detail: str


router = APIRouter(
    responses={
        422: {"model": Problem, "description": "The request cannot be used, and `detail` says why."},
        503: {"model": Problem, "description": "Nothing is published, or this is still being worked out."},
    }
)
_UNKNOWN: dict[int | str, dict[str, Any]] = {404: {"model": Problem, "description": "There is no such customer."}}


class Answer(BaseModel):
    """All of it is from this one version."""

    as_of: date
    version: str


class Health(Answer):
    status: Literal["ok", "stale"] = Field(description="`stale` if a later version could not be opened.")
    customers: int
    pending: list[str] = Field(description="The scores that are still being worked out.")


class Segment(BaseModel):
    number: int
    name: str


class Customer(Answer):
    client_id: str = Field(description="The id that they are published under.")
    has_history: bool
    embedding: list[float]
    segment: Segment
    scores: dict[str, Any] = Field(description="Churn, value, the next order, and each of your own tasks.")
    pending: list[str] = Field(description="The scores that are still being worked out.")
    history: dict[str, float | None]
    attributes: dict[str, Any]


class Ids(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, extra="forbid")

    ids: list[str] = Field(max_length=MAX_IDS)


class Customers(Answer):
    customers: list[Customer]
    not_found: list[str]


class Neighbour(BaseModel):
    client_id: str
    similarity: float


class Similar(Answer):
    client_id: str
    similar: list[Neighbour]


class Product(BaseModel):
    rank: int
    product_id: str
    name: str | None
    score: float


class Recommendations(Answer):
    client_id: str
    recommendations: list[Product]


class Events(BaseModel):
    model_config = ConfigDict(extra="forbid")

    events: list[dict[str, Cell]] = Field(
        min_length=1, max_length=MAX_EVENTS, description="Whole histories, as rows in the export's own columns."
    )
    as_of: date | None = Field(None, description="Only earlier events count. By default, all of them do.")


class Embedding(BaseModel):
    client_id: str
    embedding: list[float]


class Embeddings(Answer):
    embeddings: list[Embedding]
    warnings: list[str]


@router.get("/health")
async def health(request: Request) -> Health:
    """Whether there is a version to answer from."""
    served, is_stale = await _in_memory(request), request.app.state.live.problem()
    table = served.table
    return Health(
        **_of(served), status="stale" if is_stale else "ok", customers=len(table.rows), pending=served.pending(table)
    )


@router.get("/customers")
async def customers(request: Request, id: Annotated[list[str], Query(max_length=MAX_IDS)]) -> Customers:
    """Several at once, as in `?id=1&id=2`."""
    return await run_in_threadpool(_customers, await _in_memory(request), id)


@router.post("/customers")
async def customers_by_post(request: Request, wanted: Ids) -> Customers:
    """The same, for more ids than an address can hold."""
    return await run_in_threadpool(_customers, await _in_memory(request), wanted.ids)


@router.get("/customers/{id:path}/similar", responses=_UNKNOWN)
def similar(served: Current, id: str, k: Count = 10) -> Similar:
    """The customers who are most like this one, but for any who have opted out."""
    rows = served.similar(client_id := _known(served, id), k).cast({"client_id": pl.String})
    return Similar(**_of(served), client_id=client_id, similar=[Neighbour(**row) for row in rows.to_dicts()])


@router.get("/customers/{id:path}/recommendations", responses=_UNKNOWN)
def recommendations(served: Current, id: str, k: Count = 10) -> Recommendations:
    """The products that they are likeliest to buy."""
    rows = served.recommended(client_id := _known(served, id), k).cast({"product_id": pl.String})
    return Recommendations(
        **_of(served), client_id=client_id, recommendations=[Product(**row) for row in rows.to_dicts()]
    )


@router.get("/customers/{id:path}", responses=_UNKNOWN)
async def customer(request: Request, id: str) -> Customer:
    """By any of their ids."""
    served = await _in_memory(request)
    table = served.table
    found = served.found(id, table) or served.found(await run_in_threadpool(_known, served, id), table)
    assert found
    return _described(served, table)(found)


@router.post("/embed")
def embed(served: Current, given: Events) -> Embeddings:
    """Vectors for fresh events. Nothing is stored, and no published event is added to them."""
    with noting() as notes:
        rows = served.embedded(_frame(given.events), given.as_of)
    found = [Embedding(**row) for row in rows.cast({"client_id": pl.String}).to_dicts()]
    return Embeddings(**_of(served), embeddings=found, warnings=notes)


async def _in_memory(request: Request) -> Served:
    """Handing a request to a thread takes longer than a look-up does."""
    live = request.app.state.live
    served: Served = live.ready() or await run_in_threadpool(live.current, False)
    return served


def _of(served: Served) -> dict[str, Any]:
    return {"as_of": served.as_of, "version": served.version}


def _known(served: Served, client_id: str) -> str:
    [published] = served.published_ids([client_id])
    if not served.found(published, served.table):
        raise HTTPException(404, "There is no such customer.")
    return published


def _customers(served: Served, ids: list[str]) -> Customers:
    table = served.table
    found, describe = [served.found(each, table) for each in served.published_ids(ids)], _described(served, table)
    unknown = [given for given, each in zip(ids, found, strict=True) if not each]
    return Customers(**_of(served), customers=[describe(each) for each in found if each], not_found=unknown)


def _described(served: Served, table: CustomerTable) -> Callable[[Found], Customer]:
    pending = served.pending(table)

    def describe(found: Found) -> Customer:
        scores, segment = dict(found.facts), found.facts["segment"]
        history, attributes = (
            {name: scores.pop(name) for name in table.of_group(each)} for each in ("history", "attribute")
        )
        return Customer(
            **_of(served),
            client_id=str(scores.pop("client_id")),
            has_history=found.has_history,
            embedding=found.vector.tolist(),
            segment=Segment(number=scores.pop("segment"), name=served.segment_names[segment]),
            scores=scores,
            pending=pending,
            history=history,
            attributes=attributes,
        )

    return describe


def _frame(events: list[dict[str, Any]]) -> pl.DataFrame:
    """A column that mixes numbers and text is text, as in a CSV file."""
    names = list(dict.fromkeys(name for event in events for name in event))
    if not 0 < len(names) <= MAX_COLUMNS:
        raise HTTPException(422, f"The events have {len(names):,} columns. They may have from 1 to {MAX_COLUMNS}.")
    rows = pl.DataFrame([pl.Series(name, [event.get(name) for event in events], strict=False) for name in names])
    return rows.cast({pl.Null: pl.String})
