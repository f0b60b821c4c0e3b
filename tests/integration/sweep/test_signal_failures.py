"""A plug-in signal that fails for some settings, in ingest and in trials on Ray."""

import json

import pyarrow.parquet as pq

from tests.support import cli_runner

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from recsys.settings import Section
from recsys.signals import ByItem, Signal

@dataclass(frozen=True)
class FlakySettings(Section):
    name = "flaky"
    mode: str = "nan"

@dataclass(frozen=True)
class Flaky(Signal):
    settings: FlakySettings

    def step(self, state, past):
        mode = self.settings.mode
        if mode == "raise":
            raise ValueError("unsupported mode")
        row_count = 1 if mode == "shape" else len(past.item_ids)
        return state, ByItem(np.full(row_count, np.nan if mode == "nan" else 1.0))

SIGNALS = {"flaky": Flaky}
"""
SPACE = """
plugins: [flaky.py]
variants: [flaky]
baselines: []
search:
  flaky.mode: [nan, raise, shape, valid]
"""
OVERRIDES = (
    *cli_runner.SMALL_MODEL_OVERRIDES,
    "trials=4",
    "seeds=1",
    "placebo=false",
    "train.epochs=1",
    "train.lr=0.01",
    "train.negatives=1",
)


def test_sweep_fails_only_trials_with_invalid_signal(tiny_dataset, tmp_path):
    """The default value, whose snapshots ingest builds, is one of the invalid values."""
    (tmp_path / "flaky.py").write_text(PLUGIN)
    (tmp_path / "space.yaml").write_text(SPACE)
    directory = tmp_path / "run"
    options = "--data", tiny_dataset, "--out", directory

    cli_runner.run_command("sweep", tmp_path / "space.yaml", *options, *OVERRIDES)

    failures = {
        trial["flaky.mode"]: trial["failure"]
        for trial in pq.read_table(directory / "trials.parquet").to_pylist()
        if trial["variant"] == "flaky"
    }
    assert failures["valid"] is None
    assert failures["nan"].endswith("NaN or infinite, with flaky.mode=nan")
    assert "flaky.py, line 19: ValueError: unsupported mode" in failures["raise"]
    assert "rows, not the shape (1,)" in failures["shape"]
    assert json.loads((directory / "results.json").read_text())["selection"]["fused"] == "flaky"
