"""The server's configuration: its model, bind address and access tokens."""

import hashlib
import ipaddress
import os
import socket
from dataclasses import dataclass
from pathlib import Path

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.serving import UpdaterFactory
from recsys.errors import ConfigError

READ_TOKEN_VARIABLE = "BACKDROP_TOKEN"
WRITE_TOKEN_VARIABLE = "BACKDROP_WRITE_TOKEN"


def hash_token(token: str) -> bytes:
    return hashlib.sha256(token.strip().encode(errors="replace")).digest()


@dataclass(frozen=True)
class TokenHashes:
    """Hashes of the bearer tokens that are set, so that no token is sent through Ray."""

    read: bytes | None
    write: bytes | None

    @classmethod
    def from_environment(cls) -> TokenHashes:
        read_hash = _read_token_hash(READ_TOKEN_VARIABLE)
        write_hash = _read_token_hash(WRITE_TOKEN_VARIABLE)
        if read_hash and read_hash == write_hash:
            raise ConfigError(
                f"{WRITE_TOKEN_VARIABLE} must differ from {READ_TOKEN_VARIABLE}, "
                "or readers could write"
            )
        return cls(read_hash, write_hash)


def _read_token_hash(variable: str) -> bytes | None:
    token = os.environ.get(variable, "").strip()
    return hash_token(token) if token else None


@dataclass(frozen=True)
class ServerConfig:
    """What the writer and the replicas need in order to start.

    Attributes:
        bundle: The directory of the model that the server is launched with.
        address: The IP address and port that the replicas bind. With None, they receive requests
            only from Serve's proxies.
    """

    bundle: Path
    model_id: str
    create_updater: UpdaterFactory
    state_directory: Path
    replay: bool
    replica_count: int
    address: tuple[str, int] | None
    tokens: TokenHashes
    accepts_writes: bool
    evidence: ModelEvidence


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def resolve_bind_address(host: str, port: int, tokens: TokenHashes) -> tuple[str, int]:
    """Return the IP address and port to bind. Any address but loopback requires a read token."""
    family = socket.AF_UNSPEC if ":" in host else socket.AF_INET
    try:
        *_, socket_address = socket.getaddrinfo(host, port, family)[0]
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"can't listen on {host}:{port}: {error}") from None
    address = str(socket_address[0])
    if not is_loopback(address) and not tokens.read:
        raise ConfigError(
            f"other machines can reach {host}: set {READ_TOKEN_VARIABLE} to a secret bearer token"
        )
    return address, port


def create_listening_socket(address: tuple[str, int], reuse_port: bool) -> socket.socket:
    """Bind `address`. With `reuse_port`, the kernel balances connections among its sockets."""
    host, port = address
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, reuse_port=reuse_port)
    except OSError as error:
        raise ConfigError(f"can't listen on {host}:{port}: {error}") from None


def require_ray_token_auth() -> None:
    """Require Ray's token, the only guard of the gRPC port that Serve opens on all interfaces."""
    if os.environ.get("RAY_AUTH_MODE", "").lower() != "token":
        raise ConfigError(
            "this Ray cluster accepts unauthenticated calls: start it with RAY_AUTH_MODE=token"
        )
