"""A loopback load generator, with minimal HTTP handling so that the server gets the CPU."""

import asyncio
import gc
import json
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from recsys.arrays import Floats

CONNECTIONS = 16
_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
_LAST_CHUNK = b"\r\n0\r\n\r\n"


@dataclass(frozen=True)
class RequestTimes:
    """The scheduled time and response time of each request, from `time.monotonic`."""

    due_times: Floats
    response_times: Floats

    @property
    def requests_per_second(self) -> float:
        return float(len(self.due_times) / (self.response_times.max() - self.due_times.min()))

    def compute_latency_ms(self, percentile: float) -> float:
        return float(1000 * np.percentile(self.response_times - self.due_times, percentile))


def make_deadline_check(seconds: float) -> Callable[[], bool]:
    end = time.monotonic() + seconds
    return lambda: time.monotonic() > end


def generate_load(
    port: int,
    path: str,
    queries: Sequence[object],
    is_done: Callable[[], bool],
    rate: float = 0,
    connection_count: int = CONNECTIONS,
) -> RequestTimes:
    """Send requests until `is_done()`, and raise on any status other than 200.

    With `rate=0`, each connection sends again on receiving a response. Otherwise `rate` is in
    requests per second, and latency counts from the scheduled time, so a stall delays many.
    """
    head = f"POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n".encode()
    bodies = (json.dumps(query).encode() for query in queries)
    requests = [b"%scontent-length: %d\r\n\r\n%s" % (head, len(body), body) for body in bodies]
    numbers = count()
    times = []
    start_time = time.monotonic()

    async def send_requests() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            due = start_time + number / rate if rate else time.monotonic()
            if is_done():
                break
            if rate:
                await asyncio.sleep(due - time.monotonic())
            writer.write(requests[number % len(requests)])
            headers = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(headers)
            body = await (
                reader.readexactly(int(length[1])) if length else reader.readuntil(_LAST_CHUNK)
            )
            if not headers.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(f"{headers!r} {body!r}")
            times.append((due, time.monotonic()))
        writer.close()

    async def run_connections() -> None:
        await asyncio.gather(*(send_requests() for _ in range(connection_count)))

    gc.disable()  # collection pauses would count as server latency
    try:
        asyncio.run(run_connections())
    finally:
        gc.enable()
    return RequestTimes(*np.array(times).T)
