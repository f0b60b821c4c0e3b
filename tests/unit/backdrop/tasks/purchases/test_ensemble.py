"""An ensemble with chosen members, from its bundle to a server's updater."""

import json
from dataclasses import replace

import numpy as np
import pytest

from backdrop.protocols.recommendation import Query
from backdrop.protocols.task import TrainingSpec
from backdrop.runtime import LocalExecutor
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.recommender import PurchaseRecommender
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.task_builder import build_task
from recsys.arrays import join_member_weights
from recsys.data.times import DAY, HOUR
from recsys.errors import ConfigError
from recsys.evaluation.candidates import build_sampled_candidates
from recsys.signals.realtime import RealtimeFeatures
from tests.support.cli_runner import SMALL_MODEL_OVERRIDES
from tests.support.updater_harness import UpdaterHarness, assert_same_scores, parse_local_time

# Each member's variant, seed, settings and weight.
MEMBERS = (
    ("lightgbm:realtime+buzz", 1, {}, 0.5),
    ("sasrec:realtime+iegcn", 1, {}, 0.3),
    ("realtime+iegcn~realtime.velocity", 2, {"realtime.history": 3}, 0.2),
)


@pytest.fixture(scope="module")
def task(tiny_dataset):
    overrides = *SMALL_MODEL_OVERRIDES, "variants=[realtime+buzz+iegcn]", "lightgbm.rounds=5"
    settings = load_task_space("quick", overrides).settings
    return build_task(PurchaseData.open(tiny_dataset, settings), LocalExecutor())


@pytest.fixture(scope="module")
def candidates(task):
    specs = [
        TrainingSpec(variant, task.settings.replace_values(values), seed)
        for variant, seed, values, _ in MEMBERS
    ]
    return [(spec, next(task.fit(spec)).weights) for spec in specs]


@pytest.fixture(scope="module")
def bundle_directory(task, candidates, tmp_path_factory):
    members = [(spec, member[-1]) for (spec, _), member in zip(candidates, MEMBERS, strict=True)]
    spec = TrainingSpec("ensemble", task.settings, 1, members=members)
    directory = tmp_path_factory.mktemp("bundle")
    task.export_bundle(spec, join_member_weights([pair[1] for pair in candidates]), directory)
    return directory


def test_ensemble_scores_are_weighted_sum_of_members(task, candidates, bundle_directory):
    scorer = PurchaseBundle.load(bundle_directory).scorer

    actual = task._test.build_prediction_table(scorer, task._test.requests)["score"].to_numpy()

    scores = [task.predict_test_split(*pair)["score"].to_numpy() for pair in candidates]
    np.testing.assert_allclose(actual, np.dot([0.5, 0.3, 0.2], scores), atol=1e-5)


def test_bundle_stores_signal_once_for_equal_settings_and_state(bundle_directory):
    keys = PurchaseBundle.load(bundle_directory).snapshots.keys()

    assert keys == {"realtime", "realtime#2", "buzz", "iegcn", "iegcn#2"}


def test_ensemble_computes_shared_features_once(task, bundle_directory, monkeypatch):
    scorer = PurchaseBundle.load(bundle_directory).scorer
    query = build_sampled_candidates(task.shop, "test", 0)[0].query
    history_lengths = []
    get_pair_features = RealtimeFeatures.get_pair_features

    def record_call(snapshot, *arguments):
        history_lengths.append(snapshot.history_length)
        return get_pair_features(snapshot, *arguments)

    monkeypatch.setattr(RealtimeFeatures, "get_pair_features", record_call)
    scorer.score(*query)

    assert history_lengths == [10, 3]


def test_updater_gives_offline_scores_of_ensemble(bundle_directory, tiny_dataset, tmp_path):
    offline = PurchaseRecommender.from_bundle(PurchaseBundle.load(bundle_directory))
    harness = UpdaterHarness(bundle_directory, tmp_path)
    harness.feed_dataset(tiny_dataset)
    now = harness.updater.start_time + DAY + HOUR

    assert_same_scores(harness.advance_to(now), offline, now)


def test_ensemble_scales_reasons_by_member_weight(task, candidates, bundle_directory):
    query = Query("u000007", 100, explain=True)
    now = task.shop.timeline.get_segment_start(task.shop.timeline.test)

    def list_effects(bundle):
        items = PurchaseRecommender.from_bundle(bundle).recommend(query, now).items
        return {(item.item_id, why.word): why.effect for item in items for why in item.because}

    effects = list_effects(PurchaseBundle.load(bundle_directory))

    member_effects = list_effects(task._create_bundle(*candidates[0]))
    assert effects
    assert effects == pytest.approx({key: member_effects[key] / 2 for key in effects}, abs=1e-5)


def test_bundle_rejects_member_whose_plugin_is_missing(bundle_directory, tmp_path):
    manifest = json.loads((bundle_directory / "model.json").read_text()) | {"files": {}}
    manifest["members"][1]["model"] = "mine"
    (tmp_path / "model.json").write_text(json.dumps(manifest))

    with pytest.raises(ConfigError, match="plug-in that defines the model mine"):
        PurchaseBundle.load(tmp_path)


@pytest.mark.parametrize(("latency_ms", "is_blend"), [(0.01, False), (60_000, True)])
def test_fit_ensemble_adds_members_only_within_budget(task, candidates, latency_ms, is_blend):
    settings = task.settings.replace_values({"ensemble.latency_ms": latency_ms})

    blend = replace(task, settings=settings).fit_ensemble(candidates[::-1])

    assert blend.members[0][0] is candidates[-1][0]
    assert (len(blend.members) > 1) == is_blend == (blend.latency_ms <= latency_ms)


@pytest.mark.parametrize(
    ("variants", "message"),
    [
        ("[ensemble]", "ensemble needs a model to blend"),
        ("[ensemble,recent]", "ensemble needs a model to blend"),
        ("['ensemble:shop']", "so it is named alone"),
        ("[shop+ensemble]", "so it is named alone"),
    ],
)
def test_load_task_space_rejects_invalid_ensemble(variants, message):
    with pytest.raises(ConfigError, match=message):
        load_task_space("quick", [f"variants={variants}"])


def test_compute_validation_effects_sums_reasons_of_ensemble(task, candidates, bundle_directory):
    members = [(spec, member[-1]) for (spec, _), member in zip(candidates, MEMBERS, strict=True)]
    spec = TrainingSpec("ensemble", task.settings, 1, members=members)

    table = task.compute_validation_effects(spec, [weights for _, weights in candidates])

    rows = table.to_pylist()
    start, end = task.shop.timeline.get_split_range("validation")
    assert all(start <= parse_local_time(row["as_of"]) < end for row in rows)
    row = max((row for row in rows if row["user_id"]), key=lambda row: row["effect"])
    recommender = PurchaseRecommender.from_bundle(PurchaseBundle.load(bundle_directory))
    query = Query(row["user_id"], candidates=[row["item_id"]], explain=True)
    (item,) = recommender.recommend(query, parse_local_time(row["as_of"])).items
    assert item.because
    assert row["effect"] == pytest.approx(sum(reason.effect for reason in item.because), abs=1e-5)
