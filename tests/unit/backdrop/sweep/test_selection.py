"""The choice of the best model, in sweeps whose validation scores are given for each request."""

from dataclasses import dataclass, field, replace

import numpy as np
import pytest

from backdrop.config.ensemble_settings import EnsembleSettings
from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.task import Blend, EpochResult, Variant
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.runtime import LocalExecutor
from backdrop.sweep.driver import run_sweep
from recsys.evaluation.intervals import estimate_mean
from recsys.settings import Settings
from tests.support.fake_task import REQUESTS_PER_DAY, FakeTask, make_fused_variant, make_predictions

DAY_COUNT = 9
# These have a mean of 0. The shared effect is larger than any lead, and cancels in a pair.
SHARED_DAY_EFFECTS = np.linspace(-0.2, 0.2, DAY_COUNT)
DAY_NOISE = np.linspace(-1, 1, DAY_COUNT)
SEED_NOISE = {0: 0, 1: -1, 2: 1, 3: 0, 4: 0}
VARIANTS = {
    "control": Variant("control", "model", (), max_epochs=1, patience=1),
    "fused": replace(make_fused_variant("fused"), max_epochs=1),
    "recent": Variant("recent", "baseline", (), max_epochs=1, patience=1, is_stochastic=False),
}


@dataclass(frozen=True)
class Scores:
    """A variant's mean validation score, with the scales of its noise."""

    mean: float
    day_noise: float = 0.001
    seed_noise: float = 0


FUSED_SCORES = Scores(0.5, day_noise=0)


@dataclass
class SelectionTask(FakeTask):
    """A task in which only `test_leader` scores above 0 on test data."""

    scores: dict
    test_leader: str = "fused"
    day_count: int = DAY_COUNT
    validated_names: list = field(default_factory=list)
    ablated_name: str | None = None

    def fit(self, spec):
        yield EpochResult({"score": self._compute_scores(spec).mean()}, {"weight": np.zeros(1)})

    def predict_validation_split(self, spec, weights):
        self.validated_names.append(spec.variant)
        return make_predictions(self._compute_scores(spec))

    def predict_test_split(self, spec, weights):
        hit_rate = 0.9 if spec.variant == self.test_leader else 0
        hits = np.random.default_rng(spec.seed).random(DAY_COUNT * REQUESTS_PER_DAY) < hit_rate
        is_repeat = np.arange(len(hits)) % 3 == 0
        table = make_predictions(np.where(is_repeat, hits, hits / 2))
        table = table.append_column("slice:repeat", [is_repeat])
        return table.append_column("slice:first-time", [~is_repeat])

    def list_ablations(self, ranked_variants):
        self.ablated_name = ranked_variants[0].name
        return []

    def _compute_scores(self, spec):
        scores = self.scores[spec.variant]
        mean = scores.mean + scores.seed_noise * SEED_NOISE[spec.seed]
        day_scores = mean + SHARED_DAY_EFFECTS + scores.day_noise * DAY_NOISE
        return day_scores[: self.day_count].repeat(REQUESTS_PER_DAY)


@dataclass
class BlendingTask(SelectionTask):
    """A task whose ensemble has the first `member_count` candidates and `blend_score`."""

    blend_score: float = 0.9
    member_count: int = 2
    blended_candidates: list = field(default_factory=list)

    def fit_ensemble(self, candidates):
        specs = [spec for spec, _ in candidates]
        self.blended_candidates.append([(spec.variant, spec.seed) for spec in specs])
        members = [(spec, 0.5) for spec in specs[: self.member_count]]
        return Blend(members, {"weight": np.zeros(1)}, {"score": self.blend_score}, latency_ms=1)


def sweep_task(directory, task, seed_count=3, **ensemble_limits):
    names = ["ensemble"] if isinstance(task, BlendingTask) else []
    sweep_settings = SweepSettings(names, parallel=1, placebo=False, seeds=seed_count)
    settings = Settings([sweep_settings, EnsembleSettings(**ensemble_limits)])
    run = RunDirectory(directory)
    variants = [VARIANTS[name] for name in task.scores]
    with run.acquire_for_sweep(RunSpec("sweep", settings={}, search={}, data={})):
        run_sweep(task, SearchSpace("fake", settings, {}), variants, run, LocalExecutor())
    return run.read_results()


@pytest.mark.parametrize(
    ("control", "recent", "expected"),
    [
        pytest.param(Scores(0.52), Scores(0.54), "recent", id="both lead"),
        pytest.param(Scores(0.52, day_noise=0.1), Scores(0.3), "fused", id="within day noise"),
        pytest.param(Scores(0.52, seed_noise=0.1), Scores(0.3), "fused", id="within seed noise"),
        pytest.param(Scores(0.52), Scores(0.54, day_noise=0.2), "control", id="noisy leader"),
    ],
)
def test_select_best_model_needs_paired_interval_above_zero(tmp_path, control, recent, expected):
    task = SelectionTask({"control": control, "fused": FUSED_SCORES, "recent": recent})

    results = sweep_task(tmp_path, task)

    assert results.best == task.ablated_name == expected
    assert results.selection.fused == "fused"
    assert results.selection.leads["control"].value == pytest.approx(0.02)


@pytest.mark.parametrize(("control_score", "expected"), [(0.48, "fused"), (0.52, "control")])
def test_select_best_model_ignores_test_scores(tmp_path, control_score, expected):
    scores = {"control": Scores(control_score), "fused": FUSED_SCORES}

    first, second = (sweep_task(tmp_path / name, SelectionTask(scores, name)) for name in scores)

    assert first["fused"].test != second["fused"].test
    assert first.best == second.best == expected
    assert first.selection == second.selection


def test_select_best_model_keeps_fused_model_without_interval(tmp_path):
    task = SelectionTask({"control": Scores(0.7), "fused": FUSED_SCORES}, day_count=3)

    results = sweep_task(tmp_path, task)

    assert results.best == "fused"
    assert results.selection.leads["control"].low is None


def test_select_best_model_takes_any_leader_without_fused_model(tmp_path):
    task = SelectionTask({"control": Scores(0.5), "recent": Scores(0.501, day_noise=0.2)})

    results = sweep_task(tmp_path, task)

    assert (results.best, results.selection, task.validated_names) == ("recent", None, [])


def test_select_best_model_scores_only_contenders_with_new_checkpoints(tmp_path):
    scores = {"control": Scores(0.4), "fused": FUSED_SCORES, "recent": Scores(0.6)}
    tasks = [SelectionTask(scores) for _ in range(3)]

    for task, seed_count in zip(tasks, (1, 1, 2), strict=True):
        sweep_task(tmp_path, task, seed_count)

    assert [task.validated_names for task in tasks] == [["fused", "recent"], [], ["fused"] * 2]


def test_write_results_stores_lead_over_baseline(tmp_path):
    task = SelectionTask({"control": Scores(0.5), "recent": Scores(0.4)}, test_leader="control")

    results = sweep_task(tmp_path, task)

    assert results.lead.reference == "recent"
    assert results.lead.overall == results["control"].intervals["score"]
    assert results.lead.first_time == results["control"].slices["first-time"]
    assert replace(results, slice_cases={"repeat": 0}).compute_lead().first_time is None


@pytest.mark.parametrize(
    ("blend_score", "member_count", "expected"),
    [
        pytest.param(0.53, 2, "ensemble", id="above every seed"),
        pytest.param(0.51, 2, "fused", id="above the mean only"),
        pytest.param(0.53, 1, "fused", id="one member"),
    ],
)
def test_run_sweep_serves_ensemble_that_beats_best_seed(
    tmp_path, blend_score, member_count, expected
):
    scores = {"control": Scores(0.4), "fused": Scores(0.5, seed_noise=0.02)}
    task = BlendingTask(scores, blend_score=blend_score, member_count=member_count)

    results = sweep_task(tmp_path, task)

    assert results.best == expected
    assert results.best_single_variant.name == task.ablated_name == "fused"
    assert results["ensemble"].ensemble.members[0].seed == results["fused"].seed == 2


def test_run_sweep_blends_no_fused_model_unless_one_is_selected(tmp_path):
    task = BlendingTask({"control": Scores(0.6), "fused": FUSED_SCORES, "recent": Scores(0.1)})

    sweep_task(tmp_path, task)

    assert task.blended_candidates == [[("control", 1), ("control", 2), ("control", 3)]]


def test_run_sweep_blends_again_only_for_other_seeds_or_limits(tmp_path):
    task = BlendingTask({"control": Scores(0.4), "fused": FUSED_SCORES})

    for seed_count, max_members in (1, 3), (1, 3), (2, 3), (2, 4):
        sweep_task(tmp_path, task, seed_count, members=max_members)

    assert list(map(len, task.blended_candidates)) == [2, 4, 4]


def test_select_best_model_uses_interval_without_autocorrelation_correction(tmp_path):
    scores = {"control": Scores(0.6, day_noise=0.07), "fused": FUSED_SCORES}
    day_indices = np.arange(DAY_COUNT).repeat(REQUESTS_PER_DAY)

    results = sweep_task(tmp_path, SelectionTask(scores))

    assert estimate_mean((0.1 + 0.07 * DAY_NOISE)[None, day_indices], day_indices).low < 0
    assert results.best == "control"
