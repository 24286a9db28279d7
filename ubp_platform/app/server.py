"""Putting the app together, and running it."""

import socket
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from ubp_platform.api.background import Pending, keep_warnings_as_notes
from ubp_platform.api.live import Live, Unavailable
from ubp_platform.app import audiences, campaigns, customers, json_api, overview
from ubp_platform.app.guard import MAX_BODY_BYTES, TOO_LARGE, Access, Guard
from ubp_platform.app.showing import page
from ubp_platform.errors import UbpError
from ubp_platform.pages import STATIC

RETRY_SECONDS = 5


def application(live: Live, access: Access) -> ASGIApp:
    app = FastAPI(
        title="Customer profiles",
        version="1",
        docs_url=None,  # FastAPI's own pages load their scripts from another host
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for kind in (UbpError, OSError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _failed)
    app.state.live = live
    app.include_router(json_api.router, prefix="/api")
    for pages in (overview, customers, audiences, campaigns):
        app.include_router(pages.router, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    return Guard(app, access)


def serve(workspace: Path, config: Path | None, access: Access, port: int, say: Callable[[str], None]) -> None:
    """Until it is interrupted. It keeps no log of requests, since their addresses hold customers' ids."""
    is_v6 = ":" in access.host
    try:
        listener = socket.create_server((access.host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        raise UbpError(f"Cannot listen on {access.host}, port {port}: {error.strerror}. Try another --port.") from None
    keep_warnings_as_notes()
    with listener, closing(Live(workspace, config)) as live, suppress(KeyboardInterrupt):
        say(f"The app is at http://{f'[{access.host}]' if is_v6 else access.host}:{port}")
        settings = uvicorn.Config(
            application(live, access),
            log_level="warning",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            lifespan="off",
            ws="none",
            timeout_graceful_shutdown=3,
        )
        uvicorn.Server(settings).run([listener])


def _failed(request: Request, error: Exception) -> Response:
    headers = {}
    match error:
        case Pending() | Unavailable():
            status, message, headers = 503, str(error), {"retry-after": str(RETRY_SECONDS)}
        case UbpError():
            status, message = 422, str(error)
        case OSError():
            status, message = 500, f"Cannot use a file: {error.strerror}."
        case HTTPException(status_code=413):
            status, message = 413, TOO_LARGE
        case HTTPException():
            status, message, headers = error.status_code, error.detail, dict(error.headers or {})
        case RequestValidationError():
            wrong = error.errors()[0]
            status, message = 422, f"Cannot use {' '.join(map(str, wrong['loc']))}: {wrong['msg']}."
        case _:
            status, message = 500, "Something went wrong. The server's log says where."
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": message}, status, headers)
    live, is_empty = request.app.state.live, isinstance(error, Unavailable)
    facts = {"message": message, "is_empty": is_empty, "last_run": live.last_run()}
    facts["is_unpublished"] = is_empty and not live.workspace.versions.exists()
    return page(
        request,
        None if is_empty else live.ready(),
        "problem",
        status=200 if facts["is_unpublished"] else status,
        **facts,
    )
