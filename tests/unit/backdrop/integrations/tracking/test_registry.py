import sys

import pytest

from backdrop.integrations.tracking.registry import resolve_trackers
from recsys.errors import ConfigError


def test_resolve_trackers_drops_repeated_names():
    trackers = resolve_trackers(["wandb", "mlflow", "wandb"])

    assert [tracker.label for tracker in trackers] == ["W&B", "MLflow"]


@pytest.mark.parametrize("has_output_directory", [False, True])
def test_resolve_trackers_names_missing_extra(tmp_path, monkeypatch, has_output_directory):
    if has_output_directory:
        (tmp_path / "wandb").mkdir()

    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "wandb", raising=False)
        patch.setattr(sys, "path", [str(tmp_path)])
        with pytest.raises(ConfigError, match=r"wandb extra.*`pip install wandb`"):
            resolve_trackers(["wandb"])


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_sweep_rejects_unknown_tracker_before_any_work(
    tiny_dataset, tmp_path, expect_input_error, options
):
    arguments = "--data", tiny_dataset, "--out", tmp_path / "run", "tracking=mlflw", *options

    message = expect_input_error("sweep", *arguments)

    assert "unknown tracker 'mlflw'; did you mean 'mlflow'?" in message
    assert not (tmp_path / "run").exists()
