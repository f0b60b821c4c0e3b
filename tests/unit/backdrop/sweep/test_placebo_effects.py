"""Effect thresholds in a sweep of a task whose placebos have known effects."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.task import ATTRIBUTIONS, Blend
from backdrop.report.tables import build_attribution_table
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.runtime import LocalExecutor
from backdrop.sweep.driver import run_sweep
from recsys.settings import Settings
from tests.support.fake_task import FakeSettings, FakeTask, make_control_variant, make_fused_variant

PLACEBO_EFFECTS = np.linspace(0, 1, 101)  # of each member


class ExplainingTask(FakeTask):
    """Its models give one word an effect of 0.98. `effect_call_count` counts placebo jobs."""

    effect_call_count = 0

    def fit(self, spec):
        for epoch in super().fit(spec):
            yield replace(epoch, weights={**epoch.weights, "placebo": np.array([spec.is_placebo])})

    def fit_ensemble(self, candidates):
        specs = {spec.variant: spec for spec, _ in candidates}
        members = [(specs["timely"], 1.0), (specs["control"], 1.0), (specs["bigger"], 1.0)]
        return Blend(members, candidates[0][1], {"score": 0.0}, latency_ms=1)

    def predict_test_split(self, spec, weights):
        return super().predict_test_split(spec.members[0][0] if spec.members else spec, weights)

    def compute_artifacts(self, spec, bundle):
        row = {"as_of": "monday", "word": "storm", "item_id": "i0", "title": "", "effect": 0.98}
        return {ATTRIBUTIONS: pa.Table.from_pylist([row])}

    def compute_validation_effects(self, spec, member_weights):
        assert spec.is_placebo
        self.effect_call_count += 1
        placebo_count = sum(weights["placebo"].item() for weights in member_weights)
        return pa.table({"effect": placebo_count * PLACEBO_EFFECTS})


def run_explaining_sweep(directory, task, placebo=True):
    sweep_settings = SweepSettings(parallel=1, placebo=placebo, variants=("ensemble",))
    space = SearchSpace("fake", Settings([sweep_settings, FakeSettings(), EnsembleSettings()]), {})
    variants = [make_control_variant(2, 2), *map(make_fused_variant, ("timely", "bigger"))]
    run = RunDirectory(directory)
    with run.acquire_for_sweep(RunSpec("sweep", settings={}, search={}, data={})):
        run_sweep(task, space, variants, run, LocalExecutor())
    return run.read_results()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    run = RunDirectory(tmp_path_factory.mktemp("run"))
    run_explaining_sweep(run.local_path, ExplainingTask())
    return run


@pytest.mark.parametrize(
    ("variant", "expected_threshold", "expected_words"),
    [
        pytest.param("timely", 0.97, ["storm"], id="quantile with helps"),
        pytest.param("bigger", 1.0, [], id="maximum without helps"),
        pytest.param("ensemble", 1.94, [], id="blend of two placebos and a control"),
        pytest.param("control", None, ["storm"], id="no placebo"),
    ],
)
def test_run_sweep_filters_movers_by_placebo(run, variant, expected_threshold, expected_words):
    result = run.read_results()[variant]

    assert result.effect_threshold == pytest.approx(expected_threshold)
    assert [attribution.word for attribution in result.movers] == expected_words


def test_run_sweep_recomputes_only_missing_placebo_effects(run):
    run.get_artifact_path("placebo-effects", "timely").unlink()
    task = ExplainingTask()

    results = run_explaining_sweep(run.local_path, task)

    assert task.effect_call_count == results.seeds
    assert results["timely"].effect_threshold == pytest.approx(0.97)


def test_run_sweep_without_placebos_keeps_all_effects(tmp_path):
    results = run_explaining_sweep(tmp_path, ExplainingTask(), placebo=False)

    assert {variant.effect_threshold for variant in results.variants} == {None}
    table = build_attribution_table(results)
    assert [row[0] for row in table.rows] == ["storm"]
    assert "may be noise" in table.note
