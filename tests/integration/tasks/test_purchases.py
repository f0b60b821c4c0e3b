"""For any time t after training, no event at or after t affects an input to a score at t."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from backdrop.protocols.task import TrainingSpec
from backdrop.runtime import LocalExecutor
from backdrop.storage.serialization import flatten_dataclass
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.task_builder import build_task
from recsys.data.timeline import SPLITS
from recsys.data.times import HOUR
from recsys.models.baselines import BASELINES
from recsys.registry import MODELS
from recsys.settings import get_section_types
from recsys.signals import SIGNALS, Past, run_signal
from recsys.signals.attention_keys import AttentionKeys
from recsys.signals.features import PairRequests
from recsys.signals.snapshots import validate_snapshot
from tests.support.cli_runner import SMALL_MODEL_OVERRIDES
from tests.support.factories import copy_with_perturbed_future
from tests.support.training_factories import (
    load_neumf,
)

SETTINGS = load_task_space("quick", [*SMALL_MODEL_OVERRIDES, "train.epochs=1"]).settings

ALL_SIGNALS_SPEC = TrainingSpec("+".join(SIGNALS), SETTINGS, seed=0)
SEGMENTS = {"start of validation": 43, "in validation": 51, "in test": 71}


def create_task(dataset):
    return build_task(PurchaseData.open(dataset, SETTINGS), LocalExecutor())


def train_all_signals(task):
    snapshots = task.load_snapshots(ALL_SIGNALS_SPEC, *SPLITS)
    weights = next(task.fit(ALL_SIGNALS_SPEC)).weights
    return SimpleNamespace(task=task, snapshots=snapshots, weights=weights)


@pytest.fixture(scope="module")
def task(tiny_dataset):
    task = create_task(tiny_dataset)
    timeline = task.shop.timeline
    assert timeline.validation == 43 < 51 < timeline.test < 71  # as `SEGMENTS` assumes
    return task


@pytest.fixture(scope="module")
def trained(task):
    return train_all_signals(task)


def flatten_features(snapshot, task, users, items, now):
    if isinstance(snapshot, AttentionKeys):
        return snapshot.rows
    candidates = np.tile(items, (len(users), 1))
    requests = PairRequests(users, candidates, np.full(len(users), now), task.features.items)
    parts = (
        snapshot.get_item_features(task.shop_data, items),
        snapshot.get_user_features(task.shop_data, users),
        snapshot.get_pair_features(task.shop_data, requests),
    )
    return np.concatenate([part.ravel() for part in parts])


def collect_model_inputs(trained, segment, user_ids, item_ids):
    """Return the scores at the start of `segment`, and every input to them, by name."""
    task = trained.task
    shop = task.shop
    now = shop.timeline.get_segment_start(segment)
    users = np.searchsorted(shop.user_ids, user_ids)
    items = np.searchsorted(shop.items.ids, item_ids)
    candidates = np.tile(items, (len(users), 1))
    snapshots = trained.snapshots
    placebo_spec = TrainingSpec("tfidf", SETTINGS, seed=0, is_placebo=True)
    placebo = task.load_snapshots(placebo_spec, *SPLITS)["tfidf"]
    model = load_neumf(task.shop_data, task.features, snapshots, trained.weights)
    baseline_inputs = replace(model.inputs, snapshots={"realtime": snapshots["realtime"]})
    baselines = {
        name: MODELS[name].load_scorer(baseline_inputs, SETTINGS, {}) for name in BASELINES
    }
    return {
        "dictionary": task.stream.dictionary.to_pylist(),
        "word vectors": task.stream.load_vocabulary_vectors()[1],
        "items": task.features.items[items],
        "users": task.features.compute_user_features(shop.purchases, users, now),
        "placebo": [placebo[earlier].rows for earlier in range(segment + 1)],
        "weights": model.export_weights(),
        "scores": model.score(segment, users, candidates),
        **{
            name: flatten_features(series[segment], task, users, items, now)
            for name, series in snapshots.items()
        },
        **{name: scorer.score(segment, users, candidates) for name, scorer in baselines.items()},
    }


@pytest.mark.parametrize("name", SIGNALS)
def test_load_snapshots_equals_unsharded_fold_for_each_setting_and_seed(task, name):
    """Detects stale store entries, and a state that restarts each week."""
    changes = {"boew.fp": 3, "boew.bp": 9, "graph.phi": 3.0, "graph.window": 9, "gcn.depth": 1}
    changes |= {"bow.segments": 2, "tfidf.window": 48, "ibtm.topics": 5, "buzz.window": 2}
    used_keys = [
        key
        for section in get_section_types(SIGNALS[name])
        for key in section.get_field_names_by_key()
    ]
    cases = [(0, {}), (1, {})]
    cases += [(0, {key: value}) for key, value in changes.items() if key in used_keys]
    for seed, change in cases:
        settings = SETTINGS.replace_values(change)
        signal = settings.build_component(SIGNALS[name])
        hours = task.shop.timeline.edges[:43] // HOUR
        state = signal.start(Past(task.stream, hours[0], task.shop_data, signal.reads), seed)
        steps = run_signal(signal, state, task.stream, hours.tolist(), task.shop_data)
        expected = [
            flatten_dataclass(validate_snapshot(name, snapshot, task.shop_data))
            for _, snapshot in steps
        ]
        stored_snapshots = task.load_snapshots(TrainingSpec(name, settings, seed), "train")[
            name
        ].values()
        np.testing.assert_equal(list(map(flatten_dataclass, stored_snapshots)), expected)


@pytest.mark.parametrize("segment", SEGMENTS.values(), ids=SEGMENTS)
def test_model_inputs_depend_only_on_earlier_events(trained, tiny_dataset, tmp_path, segment):
    shop = trained.task.shop
    start_time = shop.timeline.get_segment_start(segment)
    dataset = copy_with_perturbed_future(tiny_dataset, tmp_path / "data", start_time)
    perturbed = train_all_signals(create_task(dataset))
    ids = shop.user_ids, shop.items.ids[shop.items.available_from < start_time]

    np.testing.assert_equal(
        collect_model_inputs(perturbed, segment, *ids), collect_model_inputs(trained, segment, *ids)
    )

    # The perturbation must reach the next segment, or the assertion above proves nothing.
    original_inputs = collect_model_inputs(trained, segment + 1, *ids)
    perturbed_inputs = collect_model_inputs(perturbed, segment + 1, *ids)
    for name in ("users", "scores", "recent", "similar", "repeat", "itemknn", *SIGNALS):
        assert not np.array_equal(original_inputs[name], perturbed_inputs[name]), name


def test_load_snapshots_lags_placebo_by_one_week(task):
    real = task.load_snapshots(TrainingSpec("ibtm", SETTINGS, 1), *SPLITS)["ibtm"]
    placebo = task.load_snapshots(TrainingSpec("ibtm", SETTINGS, 1, is_placebo=True), *SPLITS)[
        "ibtm"
    ]

    np.testing.assert_equal(placebo[71].rows, real[50].rows)
    np.testing.assert_equal(placebo[0].rows, real[21].rows)  # the first week has no earlier one


def test_load_snapshots_does_not_lag_sales_signals_of_placebo(task):
    real = task.load_snapshots(TrainingSpec("shop+buzz", SETTINGS, 1), *SPLITS)
    placebo = task.load_snapshots(TrainingSpec("shop+buzz", SETTINGS, 1, is_placebo=True), *SPLITS)

    np.testing.assert_equal(
        flatten_dataclass(placebo["shop"][71]), flatten_dataclass(real["shop"][71])
    )
    np.testing.assert_equal(
        flatten_dataclass(placebo["buzz"][71]), flatten_dataclass(real["buzz"][50])
    )


def test_stream_segments_match_timeline(task):
    hours = (task.shop.timeline.edges // HOUR).tolist()

    assert [task.stream.find_previous_segment_start(hour) for hour in hours[1:]] == hours[:-1]


def test_export_bundle_preserves_test_scores_for_all_signals(task, trained, tmp_path):
    expected = task.predict_test_split(ALL_SIGNALS_SPEC, trained.weights)

    task.export_bundle(ALL_SIGNALS_SPEC, trained.weights, tmp_path)

    actual = task.compute_artifacts(ALL_SIGNALS_SPEC, tmp_path)["full"]
    np.testing.assert_allclose(actual["score"], expected["score"], atol=1e-5)
