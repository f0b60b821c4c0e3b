"""The Serve deployment that answers HTTP requests."""

import asyncio
import logging
import sys
import uuid
from typing import Any

import uvicorn
from fastapi import FastAPI

from backdrop.serve.config import ServerConfig, create_listening_socket, require_ray_token_auth
from backdrop.serve.messages import ServerStatus, WriterStatus
from backdrop.serve.replica_state import ReplicaState
from backdrop.serve.routes import build_api
from backdrop.serve.writer_client import WriterClient

KEEP_ALIVE_SECONDS = 75  # longer than load balancers keep an idle connection
POLL_RETRY_SECONDS = 0.5
SWITCH_INTERVAL_SECONDS = 0.0005  # a request's wait for the GIL while a thread loads or explains

logger = logging.getLogger("ray.serve")


class Replica:
    """A process that polls the writer for updates and serves the HTTP API.

    With `config.address`, it runs its own HTTP server on a port that a node's replicas share. That
    bypasses Serve's proxy, which takes longer than scoring and reads a whole body before the
    request can be rejected.
    """

    async def __init__(self, config: ServerConfig, writer: Any) -> None:  # type: ignore[misc]
        require_ray_token_auth()
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        replica_id = uuid.uuid4().hex[:8]
        self._writer = WriterClient(writer)
        self._state = ReplicaState(replica_id)
        update = await self._writer.wait_for_first_update(replica_id)
        await self._state.apply_update(update)
        self._api = build_api(self._state, self._writer, update.tables, config.tokens)
        self._tasks = [asyncio.create_task(self._poll_writer())]
        if config.address:
            http_config = uvicorn.Config(
                self._api,
                lifespan="off",
                log_config=None,
                access_log=False,
                proxy_headers=False,
                ws="none",
                timeout_keep_alive=KEEP_ALIVE_SECONDS,
            )
            self._http_server = uvicorn.Server(http_config)
            listening_socket = create_listening_socket(config.address, reuse_port=True)
            self._tasks.append(asyncio.create_task(self._http_server.serve([listening_socket])))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return self._api

    async def check_health(self) -> None:
        """Raise if a background task has ended, so that Serve replaces this replica."""
        if any(task.done() for task in self._tasks):
            raise RuntimeError("the replica's HTTP server or its polling loop has stopped")

    async def __del__(self) -> None:
        """Finish the requests in progress. Serve awaits this before it stops a replica."""
        if hasattr(self, "_http_server"):
            self._http_server.should_exit = True
            await self._tasks[-1]

    def get_status(self, writer_status: WriterStatus | None) -> ServerStatus:
        """Return the status to a caller with a deployment handle."""
        return self._state.get_status(writer_status)

    async def _poll_writer(self) -> None:
        while True:
            poll = self._state.create_poll_request()
            try:
                await self._state.apply_update(await self._writer.wait_for_update(poll))
            except Exception:
                logger.exception("The update failed, so the previous state is still served")
                await asyncio.sleep(POLL_RETRY_SECONDS)
