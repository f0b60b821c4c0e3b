"""The trackers that the `tracking` setting can name."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.util import find_spec

from recsys.errors import ConfigError, make_unknown_name_error


@dataclass(frozen=True)
class Tracker:
    """An experiment tracker.

    Attributes:
        name: Its name in `tracking`, which is also that of its extra and of its library's module.
        label: Its name in messages.
        distribution: The package that provides the library.
        writer: Its `TrackerWriter`, as `module:class`. Only the subprocess imports it.
        output_directory: The directory of the run to which it writes, if any.
    """

    name: str
    label: str
    distribution: str
    writer: str
    output_directory: str | None = None


TRACKERS = {
    tracker.name: tracker
    for tracker in (
        Tracker("mlflow", "MLflow", "mlflow-skinny", f"{__package__}.mlflow_writer:MlflowWriter"),
        Tracker(
            "tensorboard",
            "TensorBoard",
            "tensorboard",
            f"{__package__}.tensorboard_writer:TensorBoardWriter",
            output_directory="tensorboard",
        ),
        Tracker("wandb", "W&B", "wandb", f"{__package__}.wandb_writer:WandbWriter"),
    )
}


def resolve_trackers(names: Iterable[str]) -> list[Tracker]:
    """Return the distinct trackers called `names`, without importing their libraries.

    Raises:
        ConfigError: If a name is unknown, or its library is not installed.
    """
    trackers = []
    for name in dict.fromkeys(names):
        if name not in TRACKERS:
            raise make_unknown_name_error("tracker", name, TRACKERS)
        tracker = TRACKERS[name]
        module_spec = find_spec(name)
        # An output directory such as ./wandb is found as a namespace package, with no origin.
        if module_spec is None or module_spec.origin is None:
            raise ConfigError(
                f"tracking={name} needs Backdrop's {name} extra, which is not installed: "
                f"run `pip install {tracker.distribution}`"
            )
        trackers.append(tracker)
    return trackers
