"""The HTTP client of the `feed` and `swap` commands."""

import os
import time
from collections.abc import Callable
from typing import Any

import httpx

from backdrop.serve.config import READ_TOKEN_VARIABLE, WRITE_TOKEN_VARIABLE
from recsys.errors import ConfigError, InputError, ResourceError

RECONNECT_TIMEOUT_SECONDS = 180  # applies only once the server has responded
RESPONSE_TIMEOUT_SECONDS = 1000  # longer than the server's own timeout for a swap
RETRYABLE_STATUS_CODES = (502, 503, 504)


class ServerClient:
    """A client that retries requests. Retries are safe because the server deduplicates rows."""

    def __init__(self, url: str) -> None:
        self._url = url if "://" in url else f"http://{url}"
        self._has_connected = False
        headers = {"content-type": "application/json"}
        token = (
            os.environ.get(WRITE_TOKEN_VARIABLE, "").strip()
            or os.environ.get(READ_TOKEN_VARIABLE, "").strip()
        )
        if token:
            headers["authorization"] = f"Bearer {token}"
        self._client = httpx.Client(
            headers=headers,
            timeout=httpx.Timeout(RESPONSE_TIMEOUT_SECONDS, connect=10),
            trust_env=False,  # a proxy would see the token
        )

    def get_status(self) -> Any:
        """Poll `/v1/status` until the response includes the writer's `log`, and return it."""
        return self.send_request("/v1/status", is_ready=lambda status: "log" in status)

    def send_request(
        self, path: str, body: bytes | None = None, is_ready: Callable[[Any], bool] = bool
    ) -> Any:
        """POST `body`, or GET without one, until `is_ready` accepts the JSON, and return that.

        Raises:
            ResourceError: If the first connection fails, or retries exceed the reconnect timeout.
            InputError: If the server rejects the request.
        """
        method = "POST" if body else "GET"
        deadline = time.monotonic() + RECONNECT_TIMEOUT_SECONDS
        while True:
            try:
                response = self._client.request(method, self._url.rstrip("/") + path, content=body)
            except (httpx.TransportError, httpx.InvalidURL) as error:
                last_error = str(error)
            else:
                self._has_connected = True
                last_error = response.text[:500]
                if response.status_code not in RETRYABLE_STATUS_CODES:
                    content = self._parse_response(response)
                    if is_ready(content):
                        return content
            if not self._has_connected or time.monotonic() > deadline:
                raise ResourceError(f"can't reach a server at {self._url}: {last_error}")
            time.sleep(1)

    def _parse_response(self, response: httpx.Response) -> Any:
        description = f"{response.url} returned status {response.status_code}"
        try:
            if response.is_success:
                return response.json()
            if response.status_code == httpx.codes.UNAUTHORIZED:
                raise ConfigError(
                    f"{self._url} requires its write token: set {WRITE_TOKEN_VARIABLE}"
                )
            raise InputError(f"{description}: {response.json()['detail']}")
        except ValueError, KeyError, TypeError:
            raise ConfigError(
                f"{description} with a body that is not a Backdrop response; check --url"
            ) from None
