"""Loaded by every Python process of a command under test, Ray's own included.

It rejects any non-loopback address, and appends the attempt to the file at $FENCE_LOG.
"""

import os
import socket
import sys
from pathlib import Path

LOCAL = (None, "", "localhost", "::1", socket.gethostname())


def fence(event, arguments):
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    host = host.decode() if isinstance(host, bytes) else host
    if host not in LOCAL and not host.removeprefix("::ffff:").startswith("127."):
        with Path(os.environ["FENCE_LOG"]).open("a") as log:
            log.write(f"{event} {host}\n")
        raise OSError(f"{host} is not loopback")


sys.addaudithook(fence)
