"""Incremental computation of one signal, with checkpoints from which late rows are replayed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from backdrop.storage.serialization import deserialize_arrays, select_by_prefix, serialize_arrays
from recsys.features.catalog import ShopData
from recsys.signals import Signal, State, Stream, run_signal
from recsys.signals.snapshots import Snapshot, validate_snapshot


@dataclass(frozen=True)
class StateCheckpoint:
    """The input state of a signal's step at `hour`, in hours since 1970."""

    hour: int
    state: State

    def serialize(self) -> memoryview:
        arrays = {f"state.{name}": array for name, array in self.state.items()}
        return serialize_arrays(arrays | {"hour": np.array(self.hour)})

    @classmethod
    def deserialize(cls, data: bytes) -> StateCheckpoint:
        arrays = {name: np.array(array) for name, array in deserialize_arrays(data).items()}
        return cls(int(arrays["hour"]), select_by_prefix(arrays, "state."))


class SignalRunner:
    """A signal with checkpoints for the first step of each day and for the last two steps."""

    def __init__(self, name: str, signal: Signal, initial_checkpoint: StateCheckpoint) -> None:
        self.name = name
        self.signal = signal
        self._checkpoints = [initial_checkpoint]
        self._snapshot_hour: int | None = None
        self._snapshot: Snapshot | None = None

    @property
    def committed_checkpoint(self) -> StateCheckpoint:
        """The oldest checkpoint. It is stored in the event log, and no late row changes it."""
        return self._checkpoints[0]

    def rewind_to(self, hour: int, stream: Stream) -> None:
        """Discard the results of the steps that should have read a row of `hour`."""
        self._checkpoints[1:] = [
            checkpoint
            for checkpoint in self._checkpoints[1:]
            if stream.find_previous_segment_start(checkpoint.hour) <= hour
        ]
        if self._snapshot_hour is not None and hour < self._snapshot_hour:
            self._snapshot = None

    def compute_snapshot(
        self, edge_hours: Sequence[int], stream: Stream, shop_data: ShopData
    ) -> Snapshot:
        """Return the snapshot for the segment `[edge_hours[-2], edge_hours[-1])`.

        A stateful signal first steps through the earlier segments after its last checkpoint.
        Segments before `edge_hours[0]` are skipped.
        """
        start_hours = edge_hours[:-1]
        target_hour = start_hours[-1]
        if self._snapshot is not None and self._snapshot_hour == target_hour:
            return self._snapshot

        self._checkpoints[1:] = [
            checkpoint for checkpoint in self._checkpoints[1:] if checkpoint.hour <= target_hour
        ]
        checkpoint = self._checkpoints[-1]
        if self.signal.stateful:
            step_hours = [hour for hour in start_hours if hour >= checkpoint.hour]
        else:
            step_hours = [target_hour]
        end_hours = edge_hours[len(edge_hours) - len(step_hours) :]
        steps = run_signal(self.signal, checkpoint.state, stream, step_hours, shop_data)
        for end_hour, step in zip(end_hours, steps, strict=True):
            state, snapshot = step
            if self.signal.stateful:
                self._add_checkpoint(StateCheckpoint(end_hour, state))
        self._snapshot = validate_snapshot(self.name, snapshot, shop_data)
        self._snapshot_hour = target_hour
        return self._snapshot

    def commit_before(self, hour: int) -> bool:
        """Drop the checkpoints that only a rewind to before `hour` would need.

        Returns:
            Whether `committed_checkpoint` changed.
        """
        eligible_count = sum(checkpoint.hour <= hour for checkpoint in self._checkpoints[:-2])
        drop_count = max(eligible_count - 1, 0)
        del self._checkpoints[:drop_count]
        return drop_count > 0

    def _add_checkpoint(self, checkpoint: StateCheckpoint) -> None:
        checkpoints = self._checkpoints
        checkpoints.append(checkpoint)
        if len(checkpoints) > 3 and checkpoints[-3].hour // 24 == checkpoints[-4].hour // 24:
            del checkpoints[-3]
