"""The HTTP routes and their handlers."""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cache, partial
from importlib.metadata import version
from typing import Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.docs import SwaggerUI
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import TypeAdapter, ValidationError

from backdrop.protocols.recommendation import Recommendation
from backdrop.protocols.serving import TableSpec
from backdrop.serve import openapi
from backdrop.serve.admission import ConcurrencyLimiter, authorize_request, read_json_body
from backdrop.serve.config import TokenHashes
from backdrop.serve.messages import (
    MAX_QUERY_BYTES,
    MAX_WRITE_BYTES,
    HealthResponse,
    RecommendRequest,
    ServerStatus,
    SwapRequest,
    WriteOptions,
    WriteResponse,
)
from backdrop.serve.replica_state import ReplicaState
from backdrop.serve.writer_client import WriterClient
from recsys.errors import InputError, ModelError

logger = logging.getLogger(__name__)

MAX_PENDING_QUERIES = 256
MAX_PENDING_WRITES = 32
MAX_GROUPED_WRITES = 256  # pending, besides MAX_PENDING_WRITES
MAX_GROUPED_WRITE_BYTES = 2**13  # of a body of interactions that shares a call to the writer
MAX_REPORTED_ERRORS = 10

type Handler = Callable[[Request], Awaitable[object]]
type Access = Literal["open", "read", "write"]


class _RequestHandlers:
    """One handler for each route.

    The handlers read request bodies themselves, because FastAPI would read a body before the
    request is authorized.
    """

    def __init__(self, state: ReplicaState, writer: WriterClient) -> None:
        self._state = state
        self._writer = writer
        self._query_limiter = ConcurrencyLimiter(MAX_PENDING_QUERIES, max_concurrency=1)
        self._explain_limiter = ConcurrencyLimiter(MAX_PENDING_QUERIES, max_concurrency=1)
        self._write_limiter = ConcurrencyLimiter(MAX_PENDING_WRITES, MAX_PENDING_WRITES)
        self._group_limiter = ConcurrencyLimiter(MAX_GROUPED_WRITES, MAX_GROUPED_WRITES)

    async def recommend_items(self, request: Request) -> Recommendation:
        query = RecommendRequest.model_validate_json(await read_json_body(request, MAX_QUERY_BYTES))
        if query.explain:  # it can take far longer, and must not block other requests
            async with self._explain_limiter.acquire_slot():
                return await asyncio.to_thread(self._state.router.handle_request, query)
        async with self._query_limiter.acquire_slot():
            return self._state.router.handle_request(query)

    async def write_rows(self, table: str, request: Request) -> WriteResponse:
        options = WriteOptions.model_validate(dict(request.query_params))
        async with self._write_limiter.acquire_slot():
            body = await read_json_body(request, MAX_WRITE_BYTES)
            response = await self._writer.write_rows(table, body, options.exported_at)
        self._state.metrics.record_write(table, response)
        return response

    async def write_interactions(self, table: str, request: Request) -> WriteResponse:
        body_size = int(request.headers.get("content-length", MAX_WRITE_BYTES))
        if body_size > MAX_GROUPED_WRITE_BYTES or request.query_params:
            return await self.write_rows(table, request)
        async with self._group_limiter.acquire_slot():
            body = await read_json_body(request, MAX_GROUPED_WRITE_BYTES)
            response = await self._writer.write_rows_in_group(table, body)
        self._state.metrics.record_write(table, response)
        return response

    async def write_undeclared_table(self, request: Request) -> WriteResponse:
        return await self.write_rows(request.path_params["table"], request)

    async def swap_model(self, request: Request) -> ServerStatus:
        async with self._write_limiter.acquire_slot():
            body = await read_json_body(request, MAX_QUERY_BYTES)
            await self._writer.swap_model(SwapRequest.model_validate_json(body))
        return await self.get_status(request)

    async def get_status(self, _request: Request) -> ServerStatus:
        return self._state.get_status(await self._writer.get_status())

    async def get_health(self, _request: Request) -> HealthResponse:
        return HealthResponse("stale" if self._state.stale_reason else "ok")

    async def render_metrics(self, _request: Request) -> bytes:
        writer_status = await self._writer.get_status()
        status = self._state.get_status(writer_status)
        return self._state.metrics.render_exposition(status, writer_status)


def build_api(
    state: ReplicaState, writer: WriterClient, tables: Sequence[TableSpec], tokens: TokenHashes
) -> FastAPI:
    """Build a replica's HTTP API, with one write route for each of `tables`."""
    api = FastAPI(title="Backdrop", version=version("backdrop"), docs=SwaggerUI())
    handlers = _RequestHandlers(state, writer)

    def create_endpoint(path: str, handler: Handler, access: Access) -> Handler:
        async def handle_request(request: Request) -> Response:
            start_time = time.perf_counter()
            try:
                if access != "open":
                    authorize_request(request, tokens, is_write=access == "write")
                response = _to_response(await handler(request))
            except HTTPException as error:
                response = _to_error_response(error.status_code, error.detail, error.headers)
            except ModelError as error:  # its message may have the plug-in's path and data
                logger.error("The model failed on a request: %s", error)
                response = _to_error_response(500, "the model failed: see the server's log")
            except InputError as error:
                response = _to_error_response(422, str(error))
            except ValidationError as error:
                response = _to_error_response(422, _format_validation_error(error))
            elapsed_seconds = time.perf_counter() - start_time
            state.metrics.record_request(path, response.status_code, elapsed_seconds)
            return response

        return handle_request

    def add_route(
        path: str,
        handler: Handler,
        summary: str,
        response_type: type | None,
        body_schema: dict[str, Any] | None = None,
        access: Access = "read",
    ) -> None:
        api.add_api_route(
            path,
            create_endpoint(path, handler, access),
            methods=["POST" if body_schema else "GET"],
            response_model=response_type,
            summary=summary,
            operation_id=path.rpartition("/")[2],
            openapi_extra=openapi.build_operation_schema(
                body_schema, requires_auth=access != "open", returns_text=response_type is None
            ),
        )

    add_route(
        "/v1/recommend",
        handlers.recommend_items,
        "Rank items for a user",
        Recommendation,
        RecommendRequest.model_json_schema(),
    )
    for table in tables:
        write = handlers.write_interactions if table.interaction_columns else handlers.write_rows
        add_route(
            f"/v1/{table.name}",
            partial(write, table.name),
            f"Add {table.name}",
            WriteResponse,
            openapi.build_rows_schema(table),
            access="write",
        )
    add_route(
        "/v1/model",
        handlers.swap_model,
        "Serve another run's model",
        ServerStatus,
        SwapRequest.model_json_schema(),
        access="write",
    )
    add_route("/v1/status", handlers.get_status, "Model, snapshot and event log", ServerStatus)
    add_route("/metrics", handlers.render_metrics, "Prometheus metrics", None)
    add_route("/healthz", handlers.get_health, "Health check", HealthResponse, access="open")
    if not tables:  # the writer's 422 explains more than a 404 would
        endpoint = create_endpoint("/v1/{table}", handlers.write_undeclared_table, "write")
        api.add_api_route("/v1/{table}", endpoint, methods=["POST"], include_in_schema=False)

    description = api.openapi()  # FastAPI caches it, so these changes persist
    description["components"]["securitySchemes"] = openapi.SECURITY_SCHEMES
    for table in tables:
        if table.is_mutable:
            operation = description["paths"][f"/v1/{table.name}"]["post"]
            operation["parameters"] = openapi.describe_query(WriteOptions)
    return api


_get_type_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def _to_response(value: object) -> Response:
    if isinstance(value, bytes):
        return Response(value, media_type=CONTENT_TYPE_PLAIN_0_0_4)
    content = _get_type_adapter(type(value)).dump_json(value, exclude_none=True)
    return Response(content, media_type="application/json")


def _to_error_response(
    status_code: int, detail: str, headers: Mapping[str, str] | None = None
) -> Response:
    # `detail` may quote a lone surrogate, which `json.dumps` escapes and UTF-8 can't encode.
    return Response(json.dumps({"detail": detail}), status_code, headers, "application/json")


def _format_validation_error(error: ValidationError) -> str:
    messages = []
    for details in error.errors()[:MAX_REPORTED_ERRORS]:
        location = ".".join(map(str, details["loc"])) or "body"
        messages.append(f"{location}: {details['msg']}")
    return "; ".join(messages)
