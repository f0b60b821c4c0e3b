"""The Ray Serve application for a run. `serve deploy` imports `backdrop.app:build`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from platformdirs import user_data_path
from pydantic import BaseModel, ConfigDict, Field

from backdrop.api import load_run
from backdrop.protocols.evidence import ModelEvidence
from backdrop.runs.formats import compute_model_id
from backdrop.serve.config import ServerConfig, TokenHashes, resolve_bind_address
from backdrop.storage import hash_values
from backdrop.tasks.registry import create_model_updater, get_bundle_task
from recsys.errors import ConfigError
from recsys.paths.storage_path import StoragePath

MAX_REPLICAS = 256


class ServeOptions(BaseModel):
    """The options of `serve`. Without `port`, requests arrive through Ray Serve's proxies."""

    model_config = ConfigDict(extra="forbid")

    run: str
    variant: str | None = None
    state: Path | None = None
    replay: bool = False
    replicas: int = Field(1, ge=1, le=MAX_REPLICAS)
    host: str = "127.0.0.1"
    port: int | None = Field(None, ge=1, le=65535)
    plugins: list[str] = []

    def to_server_config(self) -> ServerConfig:
        """Resolve the options. The bundle's checksums are verified later, when it is loaded.

        Raises:
            InputError: If the run can't be loaded, `replay` is set for a static model, or `host`
                is not loopback and no token is set.
        """
        run = load_run(self.run)
        tokens = TokenHashes.from_environment()
        bundle = run.bundle(self.variant)
        accepts_writes = get_bundle_task(bundle).create_updater is not None
        if self.replay and not accepts_writes:
            raise ConfigError("--replay requires a model that accepts new rows; this one is static")
        mode = "replay" if self.replay else "live"
        state = self.state or _get_default_state_directory(self.run) / mode
        plugins = [
            str(Path(name).resolve()) if name.endswith(".py") else name for name in self.plugins
        ]
        return ServerConfig(
            bundle,
            compute_model_id(bundle),
            partial(create_model_updater, plugins=plugins),
            state.expanduser().resolve(),
            self.replay,
            self.replicas,
            resolve_bind_address(self.host, self.port, tokens) if self.port else None,
            tokens,
            accepts_writes,
            ModelEvidence.from_results(run.results, self.variant),
        )


def _get_default_state_directory(run: str) -> Path:
    """Return a persistent local directory: the event log can't be in a bucket or a cache."""
    run_path = StoragePath.from_location(run)
    if not run_path.scheme:
        return Path(run_path.path)
    data_directory = user_data_path("backdrop")
    data_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return data_directory / f"{run_path.name}-{hash_values(run_path.scheme, run_path.path)[:8]}"


def build(arguments: Mapping[str, Any]) -> Any:
    """Build the application from `arguments`, which has the fields of `ServeOptions`.

    The state directory, and a run that is not in a bucket, must be on the cluster's head node.
    """
    from backdrop.serve.application import build_application

    return build_application(
        ServeOptions(**arguments).to_server_config(),
        {"resources": {"node:__internal_head__": 0.001}},
    )
