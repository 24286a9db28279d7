"""Who may ask: nobody but this machine's own user, unless there is a secret."""

import base64
import binascii
import hmac
import ipaddress
import logging
import traceback
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ubp_platform.errors import UbpError

SECRET_VARIABLE, MIN_SECRET_LENGTH = "UBP_SERVE_SECRET", 16
MAX_BODY_BYTES = 10_000_000
TOO_LARGE = f"That is more than the limit of {MAX_BODY_BYTES // 10**6} MB."
_POLICY = b"default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
_HEADERS = [
    (b"content-security-policy", _POLICY + b"form-action 'self'; frame-ancestors 'none'; base-uri 'none'"),
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
]


@dataclass(frozen=True)
class Access:
    host: str = "127.0.0.1"  # that it listens on
    names: tuple[str, ...] = ()  # by which it is reached, as through a proxy
    secret: str = ""

    def __post_init__(self) -> None:
        if 0 < len(self.secret) < MIN_SECRET_LENGTH:
            raise UbpError(f"{SECRET_VARIABLE} is too short. It needs at least {MIN_SECRET_LENGTH} characters.")
        if not self.secret and (self.names or not is_loopback(self.host)):
            raise UbpError(
                "The app shows customers' data, so other machines reach it only with a secret. Set "
                f"{SECRET_VARIABLE} in the environment to one of at least {MIN_SECRET_LENGTH} characters."
            )

    def refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        if not self._knows(host):
            return PlainTextResponse("This is not the app's address. To add one, start it with --allow-host.", 400)
        if not _is_from_here(headers, host):
            return PlainTextResponse("Another site's page asked for this. Paste the address into a new tab.", 403)
        if self.secret and not hmac.compare_digest(_given_secret(headers), self.secret.encode()):
            challenge = {"www-authenticate": 'Basic realm="Any name, and the secret as the password", charset="UTF-8"'}
            return PlainTextResponse("This needs the secret: as a password, or as a bearer token.", 401, challenge)
        if int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            return PlainTextResponse(TOO_LARGE, 413)
        return None

    def _knows(self, host: str) -> bool:
        """Another site can point a name of its own at this machine, but not a number."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            return False
        is_named = name in (each.lower() for each in (self.host, *self.names))
        return "@" not in host and (is_named or is_loopback(name) or bool(self.secret and _address(name)))


@dataclass(frozen=True)
class Guard:
    app: ASGIApp
    access: Access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), *_HEADERS]
            await send(message)

        try:
            await (self.access.refusal(Headers(scope=scope)) or self.app)(scope, receive, with_headers)
        except Exception as error:  # which has been answered. Its message may quote an id, so only its place is logged
            place = "".join(traceback.format_tb(error.__traceback__, -5))
            logging.getLogger("uvicorn.error").error("A request failed with %s, at\n%s", type(error).__name__, place)


def is_loopback(host: str) -> bool:
    return host in ("localhost", "127.0.0.1") or bool((address := _address(host)) and address.is_loopback)


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_from_here(headers: Headers, host: str) -> bool:
    """Over plain HTTP to another machine, a browser says only which page it came from."""
    pages = (headers[name].lower() for name in ("origin", "referer") if name in headers)
    is_ours = all(page.partition("://")[2].partition("/")[0] == host for page in pages)
    return is_ours and headers.get("sec-fetch-site", "none") in ("none", "same-origin")


def _given_secret(headers: Headers) -> bytes:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    try:
        return base64.b64decode(given).partition(b":")[2] if scheme.lower() == "basic" else given.encode("latin-1")
    except (binascii.Error, ValueError):
        return b""
