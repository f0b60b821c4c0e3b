"""The commands that follow the advice in a sweep's error messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from backdrop.config import units
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.formatting import add_location_suffix, format_advice, format_command
from backdrop.config.overrides import merge_overrides
from backdrop.config.search_space import MAX_TRIALS, SearchSpace, SweepSettings
from recsys.errors import InputError
from recsys.paths.storage_path import StoragePath

LEARNING_RATE_KEY = "train.lr"
# The bounds of the settings, which a suggested value must respect.
MIN_LEARNING_RATE = 1e-6


@dataclass(frozen=True)
class Invocation:
    """A `sweep` or `extend` command, as the user gave it.

    Attributes:
        arguments: All but the overrides, `--address` and `--out`.
        output_location: The run that the command writes.
        has_output_option: Whether the command needs `--out` to write that run.
        address: The Ray cluster to join.
    """

    arguments: Sequence[str]
    overrides: Sequence[str]
    output_location: str | Path
    has_output_option: bool = True
    address: str | None = None

    def format_rerun(self, *overrides: str) -> str:
        """Return the command with more `overrides`."""
        return self._format(overrides, self.output_location if self.has_output_option else None)

    def format_new_run(self, *overrides: str) -> str:
        """Return the command with more `overrides`, and with an unused location as `--out`."""
        for number in count(2):
            location = add_location_suffix(self.output_location, number)
            path = StoragePath.from_location(location)
            if not path.is_file() and not path.list_children():
                break
        return self._format(overrides, location)

    def _format(self, overrides: Sequence[str], output_location: str | Path | None) -> str:
        return format_command(
            *self.arguments,
            *(["--address", self.address] if self.address else []),
            *merge_overrides(self.overrides, overrides),
            *(["--out", output_location] if output_location else []),
        )


@contextmanager
def add_commands_to_errors(invocation: Invocation, space: SearchSpace) -> Iterator[None]:
    """Append to an `InputError` a command for each remedy that its message names."""
    try:
        yield
    except InputError as error:
        message = str(error)
        advice = [format_advice(*remedy) for remedy in _iter_remedies(message, invocation, space)]
        error.args = ("\n".join([message, *advice]),)
        raise


def _iter_remedies(
    message: str, invocation: Invocation, space: SearchSpace
) -> Iterator[tuple[str, str]]:
    """Yield a label and a command for each remedy in `message`.

    Errors come from workers and lower layers, which know neither the command nor the run.
    """
    # In these cases the variant has no scored trial.
    if any(phrase in message for phrase in ("can't add", "fix the signal", "fix the model")):
        yield "To try again after fixing the cause:", invocation.format_rerun()
    if "lower learning rate" in message and LEARNING_RATE_KEY in space.settings.to_flat_dict():
        rate = max(space.get_bounds(LEARNING_RATE_KEY)[0] / 10, MIN_LEARNING_RATE)
        override = f"{LEARNING_RATE_KEY}={rate:g}"
        yield "To start a new run with a lower learning rate:", invocation.format_new_run(override)
    elif "another --out" in message:
        yield "To start a new run:", invocation.format_new_run()
    if "more trials" in message:
        trial_count = min(2 * space.settings[SweepSettings].trials, MAX_TRIALS)
        yield "To run more trials:", invocation.format_rerun(f"trials={trial_count}")
    if "rerun the command" in message or "same command again" in message:
        yield "To resume:", invocation.format_rerun()
    if "gpus=0" in message:
        yield "To resume on CPUs:", invocation.format_rerun("gpus=0")
    if "increase node_wait" in message:
        timeout = space.settings[ClusterSettings].node_wait
        seconds = max(2 * units.parse_duration(timeout, "node_wait", allow_unitless=True), 60)
        yield (
            "To resume with a longer timeout:",
            invocation.format_rerun(f"node_wait={seconds:.0f}s"),
        )
    if "fewer CPUs" in message and not invocation.address:
        yield "To resume on one CPU:", invocation.format_rerun("cpus=1")
