"""Admission control: authorization, body limits and load shedding."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from backdrop.serve.config import (
    READ_TOKEN_VARIABLE,
    WRITE_TOKEN_VARIABLE,
    TokenHashes,
    hash_token,
    is_loopback,
)

BODY_TIMEOUT_SECONDS = 30
QUEUE_TIMEOUT_SECONDS = 2.0
EVENT_LOOP_YIELDS = 3


def authorize_request(request: Request, tokens: TokenHashes, is_write: bool) -> None:
    """Raise a 401 or 403 `HTTPException` unless the caller has the required access.

    The write token also grants read access. Access that no token guards is for localhost only.
    """
    if not tokens.read and not (is_write and tokens.write):
        if not _is_local_request(request):
            raise HTTPException(
                403, f"without {READ_TOKEN_VARIABLE}, this server answers only at localhost"
            )
        return
    if is_write and not tokens.write:
        raise HTTPException(
            403, f"to accept writes, start the server with {WRITE_TOKEN_VARIABLE} set"
        )

    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    token_hash = hash_token(token) if scheme.lower() == "bearer" else b""
    can_read = _matches_token(token_hash, tokens.read)
    can_write = _matches_token(token_hash, tokens.write)
    if not can_read and not can_write:
        variable = WRITE_TOKEN_VARIABLE if is_write else READ_TOKEN_VARIABLE
        detail = f"send the bearer token in the server's {variable}"
        raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
    if is_write and not can_write:
        raise HTTPException(403, f"the token is read-only: send the one in {WRITE_TOKEN_VARIABLE}")


def _is_local_request(request: Request) -> bool:
    # With DNS rebinding a web page can reach 127.0.0.1, but the Host header has the page's name.
    host = request.headers.get("host", "localhost").lower()
    hostname = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    return bool(request.client and is_loopback(request.client.host) and is_loopback(hostname))


def _matches_token(actual_hash: bytes, expected_hash: bytes | None) -> bool:
    return expected_hash is not None and secrets.compare_digest(actual_hash, expected_hash)


async def read_json_body(request: Request, max_bytes: int) -> bytes:
    """Read a JSON body, or raise a 408, 413 or 415 `HTTPException`.

    Starlette's `RequestBodyLimitMiddleware` has no read timeout, and replaces any response to an
    oversized request, even a 401, with a plain-text 413.
    """
    # A browser sends this content type to another origin only after a CORS preflight succeeds.
    content_type = request.headers.get("content-type", "").partition(";")[0]
    if content_type.strip().lower() != "application/json":
        raise HTTPException(415, "send JSON, with the header content-type: application/json")

    content_length = int(request.headers.get("content-length", 0))
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_TIMEOUT_SECONDS):
            chunks = request.stream()
            while max(content_length, len(body)) <= max_bytes:
                chunk = await anext(chunks, None)
                if chunk is None:
                    return bytes(body)
                body += chunk
    except TimeoutError, ClientDisconnect:
        detail = f"the body did not arrive within {BODY_TIMEOUT_SECONDS} s"
        raise HTTPException(408, detail) from None
    raise HTTPException(413, f"send a body of at most {max_bytes:,} bytes")


class ConcurrencyLimiter:
    """A queue that runs `max_concurrency` requests at a time and holds `max_pending` in total."""

    def __init__(self, max_pending: int, max_concurrency: int) -> None:
        self._max_pending = max_pending
        self._pending_count = 0
        self._semaphore = asyncio.Semaphore(max_concurrency)

    @asynccontextmanager
    async def acquire_slot(self) -> AsyncIterator[None]:
        """Wait for a slot. Raise a 503 if the queue is full or the wait exceeds the timeout."""
        if self._pending_count >= self._max_pending:
            raise _create_overload_error()
        self._pending_count += 1
        deadline = time.monotonic() + QUEUE_TIMEOUT_SECONDS
        try:
            async with self._semaphore:
                # Scoring blocks the event loop, which accepts one connection per iteration. Without
                # extra iterations a burst would queue in the kernel, where it can't be rejected.
                for _ in range(EVENT_LOOP_YIELDS):
                    await asyncio.sleep(0)
                if time.monotonic() > deadline:
                    raise _create_overload_error()
                yield
        finally:
            self._pending_count -= 1


def _create_overload_error() -> HTTPException:
    return HTTPException(503, "the server is overloaded: try again", {"Retry-After": "1"})
