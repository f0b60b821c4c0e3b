import pytest

from backdrop.protocols.callbacks import CallbackList, SweepInfo
from tests.support.recording_callback import RecordingCallback

SWEEP = SweepInfo("runs/shop", "backdrop sweep", settings={}, search={})


def test_track_stage_reports_start_progress_and_duration(monkeypatch):
    recorder = RecordingCallback()
    monkeypatch.setattr("time.monotonic", lambda: 10.0)

    with CallbackList([recorder]).track_stage("Count", 3) as progress:
        progress.add_steps()
        progress.add_steps(2)
        monkeypatch.setattr("time.monotonic", lambda: 12.5)

    stage = progress.stage
    assert (stage.label, stage.step_count) == ("Count", 3)
    assert recorder.events == [
        ("stage_start", stage),
        ("stage_progress", stage, 1),
        ("stage_progress", stage, 2),
        ("stage_end", stage, 2.5),
    ]


def test_track_stage_reports_no_duration_after_error():
    recorder = RecordingCallback()

    with pytest.raises(KeyError), CallbackList([recorder]).track_stage("Count") as progress:
        raise KeyError

    assert recorder.events[-1] == ("stage_end", progress.stage, None)


def test_track_sweep_reports_only_start_without_error():
    recorder = RecordingCallback()

    with CallbackList([recorder]).track_sweep(SWEEP):
        pass

    assert recorder.events == [("sweep_start", SWEEP)]


def test_track_sweep_reports_interrupt_although_another_handler_raises():
    class FailingCallback(RecordingCallback):
        def on_sweep_error(self, error):
            raise KeyError

    recorders = [RecordingCallback(), FailingCallback(), RecordingCallback()]
    interrupt = KeyboardInterrupt()

    with pytest.raises(KeyError), CallbackList(recorders).track_sweep(SWEEP):
        raise interrupt

    assert recorders[2].events == [("sweep_start", SWEEP), ("sweep_error", interrupt)]
    assert len(recorders[0].list_arguments("sweep_error")) == 1
