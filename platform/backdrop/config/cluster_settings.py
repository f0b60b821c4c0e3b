"""The settings that select where work runs. They change no result."""

from dataclasses import dataclass
from typing import Annotated

from backdrop.config import units
from backdrop.config.resumable import Resumable
from recsys.errors import ConfigError, make_unknown_name_error
from recsys.settings import Between, Section

EXECUTOR_NAMES = ("ray", "local")
MIN_GPU_FRACTION = 0.01


@dataclass(frozen=True)
class ClusterSettings(Section):
    """The executor and its resources.

    Attributes:
        executor: One of `EXECUTOR_NAMES`.
        cpus: The CPU count of a Ray instance that the command starts itself.
        gpus: Each trial's fraction of a GPU, or None to choose it automatically.
        node_wait: The timeout for work that no node can schedule.
    """

    executor: Annotated[str, Resumable()] = "ray"
    cpus: Annotated[int | None, Between(1, 1024), Resumable()] = None
    gpus: Annotated[float | None, Between(0, 1), Resumable()] = None
    node_wait: Annotated[str, Resumable()] = "30m"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.executor not in EXECUTOR_NAMES:
            raise make_unknown_name_error("executor", self.executor, EXECUTOR_NAMES)
        units.parse_duration(self.node_wait, "node_wait", allow_unitless=True)
        if self.gpus and self.gpus < MIN_GPU_FRACTION:
            raise ConfigError(f"gpus must be 0 or at least {MIN_GPU_FRACTION}, not {self.gpus}")
