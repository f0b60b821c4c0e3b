"""The training of one trial, shared by all executors."""

from collections.abc import Iterator, Mapping
from typing import Any

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.executor import MODEL_FAILURE_PREFIX, SIGNAL_FAILURE_PREFIX
from backdrop.protocols.task import EpochResult, Task, TrainingSpec
from backdrop.runtime.worker_errors import is_out_of_memory
from recsys.errors import ModelError, SignalError
from recsys.settings import Settings

MAX_FAILURE_LENGTH = 200


class TrialFailedError(Exception):
    """The trial's settings failed. Other trials may succeed."""


def start_training(
    task: Task, settings: Settings, trial: Mapping[str, Any]
) -> Iterator[EpochResult]:
    """Return a lazy iterator over the epochs of `trial`, which has `variant` and `params`."""
    seed = settings[SweepSettings].seed
    return task.fit(TrainingSpec(trial["variant"], settings.replace_values(trial["params"]), seed))


def train_next_epoch(epochs: Iterator[EpochResult]) -> EpochResult:
    """Train one more epoch.

    Raises:
        TrialFailedError: For an invalid signal or model, divergence or a failed allocation. Any
            other exception is not caused by the settings, and stops the sweep.
    """
    try:
        return next(epochs)
    except SignalError as error:
        raise TrialFailedError(f"{SIGNAL_FAILURE_PREFIX}: {error}") from None
    except ModelError as error:
        raise TrialFailedError(f"{MODEL_FAILURE_PREFIX}: {error}") from None
    except FloatingPointError as error:
        raise TrialFailedError(f"diverged: {error}") from None
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        detail = str(error).partition("\n")[0][:MAX_FAILURE_LENGTH]
        raise TrialFailedError(f"ran out of memory: {detail}".removesuffix(": ")) from None
