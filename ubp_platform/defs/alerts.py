"""Posting a failed run to the user's webhook. The text says what failed, and holds none of the shop's data."""

import re

import requests
from requests.adapters import HTTPAdapter, Retry

from ubp_platform.config.operations import Schedule
from ubp_platform.errors import UbpError
from ubp_platform.remote.addresses import filled_in

# Dagster gives a sensor a minute. These waits are of 0, 2, 4 and 8 seconds, or what the server asks for, up to 8.
_RETRY = Retry(
    total=4, backoff_factor=1, retry_after_max=8, status_forcelist=[429, *range(500, 600)], allowed_methods=None
)
_TIMEOUT_SECONDS = 5


def without_data(message: str) -> str:
    """Our messages quote the user's values, or list them below the first line. A library's own words are cut too."""
    headline = message.strip().partition("\n")[0]
    if cut := re.search(r"""(?<!\w)['"]|(?<=Error):""", headline):
        return headline[: cut.start()].rstrip() + " ..."
    return headline


def post(settings: Schedule, body: dict[str, str]) -> None:
    """No error names the address, which is often a secret itself."""
    assert settings.failure_webhook
    headers = {name: filled_in(value, f"The header {name}") for name, value in settings.webhook_headers.items()}
    with requests.Session() as session:
        for scheme in ("http://", "https://"):
            session.mount(scheme, HTTPAdapter(max_retries=_RETRY))
        try:
            # A redirect would take the secret header elsewhere.
            answer = session.post(
                settings.failure_webhook, json=body, headers=headers, timeout=_TIMEOUT_SECONDS, allow_redirects=False
            )
        except requests.RequestException as error:
            raise UbpError(f"The failure webhook could not be posted to: {type(error).__name__}.") from None
    if answer.status_code >= 300:
        raise UbpError(f"The failure webhook refused the alert, with the status {answer.status_code}.")
