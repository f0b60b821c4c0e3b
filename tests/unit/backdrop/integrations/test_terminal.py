import logging
from dataclasses import replace

import pytest

from backdrop.integrations.terminal import TerminalCallback, show_progress
from backdrop.protocols.callbacks import StageInfo, TrialInfo
from tests.support.recording_callback import RecordingCallback

TRIAL = TrialInfo("id", "base", number=2, params={"train.lr": 0.5}, max_epochs=3, objective="hr@3")


@pytest.fixture
def print_events(capfd, monkeypatch):
    """A function that passes a `TerminalCallback` to `send_events`, and returns standard error."""
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE"):
        monkeypatch.delenv(name, raising=False)

    def capture_output(send_events):
        terminal = TerminalCallback()
        send_events(terminal)
        terminal.close()
        stdout, stderr = capfd.readouterr()
        assert stdout == ""
        return stderr

    return capture_output


@pytest.mark.parametrize(("seconds", "expected"), [(1.26, "✓ Count [words] (1.3 s)\n"), (None, "")])
def test_terminal_callback_prints_only_successful_stage(print_events, seconds, expected):
    def run_stage(terminal):
        stage = StageInfo("Count [words]", 2)
        terminal.on_stage_start(stage)
        terminal.on_stage_progress(stage, 1)
        terminal.on_stage_end(stage, seconds)

    assert print_events(run_stage) == expected


@pytest.mark.parametrize(
    ("status", "failure", "expected_outcome"),
    [
        ("complete", None, "validation hr@3 0.2500"),
        ("pruned", None, "validation hr@3 0.2500, pruned at epoch 2"),
        ("failed", "diverged: NaN", "diverged: NaN"),
        ("retrying", "lost its node", "lost its node, so it will run again"),
    ],
)
def test_terminal_callback_prints_aligned_line_for_trial(
    print_events, status, failure, expected_outcome
):
    def run_trial(terminal):
        trial = replace(TRIAL, curve=(0.25, 0.125))
        terminal.on_search_start({"base": 4, "boew+iegcn": 4})
        terminal.on_trial_start(TRIAL)
        terminal.on_epoch_end(trial, {"hr@3": 0.125})
        terminal.on_trial_end(replace(trial, status=status, failure=failure))

    assert print_events(run_trial) == f"  base 2/4       {expected_outcome}  train.lr=0.5\n"


def test_terminal_callback_escapes_control_characters(print_events):
    output = print_events(lambda terminal: terminal.print_message("before\x1b[2Jafter"))

    assert "\x1b" not in output
    assert "after" in output


def test_show_progress_prints_log_messages_only_inside_context(capfd):
    package_logger = logging.getLogger("backdrop")
    logger = package_logger.getChild("test")
    expected_state = package_logger.level, package_logger.propagate, list(package_logger.handlers)

    with show_progress():
        logger.debug("hidden")
        logger.info("Resuming after trial %d", 3)

    assert capfd.readouterr().err == "Resuming after trial 3\n"
    actual_state = package_logger.level, package_logger.propagate, package_logger.handlers
    assert actual_state == expected_state


def test_show_progress_calls_extra_callbacks_after_terminal():
    recorder = RecordingCallback()

    with show_progress([recorder]) as callbacks:
        first_callback, second_callback = callbacks

    assert isinstance(first_callback, TerminalCallback)
    assert second_callback is recorder
