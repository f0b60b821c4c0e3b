from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

from backdrop.ingest.snapshots import SnapshotSeries
from backdrop.storage import ArtifactStore
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.variants import list_ablations, resolve_variants
from recsys.errors import InputError
from recsys.signals import ByItem, ByWord, run_signal
from recsys.signals.snapshots import validate_consistent_shapes, validate_snapshot
from recsys.testing.factories import make_random_shop, make_shop_data

PLUGIN_SOURCE = """from __future__ import annotations
from dataclasses import dataclass
from typing import Annotated
from recsys.settings import Between, Section
from recsys.signals import Signal

@dataclass(frozen=True)
class MySettings(Section):
    name = "options"
    hours: Annotated[int, Between(1, 48)] = 12

@dataclass(frozen=True)
class Mine(Signal):
    settings: MySettings
    def step(self, state, past):
        return state, self.settings.hours

SIGNALS = {"mine": Mine}
"""
SHOP_DATA = make_shop_data(make_random_shop(0))


def build_signal(settings):
    return settings.build_component(settings.registry.signals["mine"])


def load_plugin_settings(directory, source, *overrides):
    (directory / "mine.py").write_text(source)
    return load_task_space("quick", [f"plugins=[{directory / 'mine.py'}]", *overrides]).settings


def test_plugin_settings_have_bounds(tmp_path):
    settings = load_plugin_settings(tmp_path, PLUGIN_SOURCE, "options.hours=3")
    assert build_signal(settings).step({}, None) == ({}, 3)
    with pytest.raises(InputError, match="between 1 and 48"):
        settings.replace_values({"options.hours": 99})


def test_plugin_step_error_names_its_line(tmp_path):
    settings = load_plugin_settings(
        tmp_path, PLUGIN_SOURCE.replace("settings.hours", "settings.hour")
    )
    with pytest.raises(InputError, match=r"mine.py, line 16: AttributeError: .* 'hour'"):
        build_signal(settings).step({}, None)


@pytest.mark.parametrize(
    ("name", "file"), [("third_party", "third_party.py"), ("pack", "pack/__init__.py")]
)
def test_load_plugins_accepts_importable_module_name(tmp_path, monkeypatch, name, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(PLUGIN_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    assert "mine" in load_task_space("quick", [f"plugins={name}"]).settings.registry.signals


def test_plugin_step_mutating_state_preserves_earlier_snapshots(tmp_path):
    body = 'state["n"] += 1; return state, state["n"]'
    settings = load_plugin_settings(
        tmp_path, PLUGIN_SOURCE.replace("return state, self.settings.hours", body)
    )
    steps = list(run_signal(build_signal(settings), {"n": 0}, None, range(3)))
    assert [(state["n"], snapshot) for state, snapshot in steps] == [(1, 1), (2, 2), (3, 3)]


@pytest.mark.parametrize(
    ("new", "expected_message"), [("return ", "state, snap"), ("return None, ", "dict")]
)
def test_plugin_step_must_return_state_and_snapshot(tmp_path, new, expected_message):
    settings = load_plugin_settings(tmp_path, PLUGIN_SOURCE.replace("return state, ", new))
    with pytest.raises(InputError, match=expected_message):
        build_signal(settings).step({}, None)


def test_plugin_version_changes_with_file(tmp_path):
    def load_version(source):
        return load_plugin_settings(tmp_path, source).registry.signals["mine"].version

    original_version = load_version(PLUGIN_SOURCE)

    assert load_version(PLUGIN_SOURCE) == original_version
    assert load_version(PLUGIN_SOURCE + "#") != original_version


@pytest.mark.parametrize(("reads", "control"), [("posts", "shop"), ("sales", "shop+mine")])
def test_resolve_variants_keeps_sales_plugin_in_control(tmp_path, reads, control):
    source = PLUGIN_SOURCE.replace(
        "    settings: MySettings", f"    reads = {reads!r}\n    settings: MySettings"
    )
    settings = load_plugin_settings(tmp_path, source, "variants=[mine+buzz+shop]", "baselines=[]")
    assert [variant.name for variant in resolve_variants(settings)] == [control, "shop+buzz+mine"]


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("SIGNALS =", "OTHER =", "must list its classes"),
        ("SIGNALS =", "SIGNALS = =", "SyntaxError"),
        ("import Signal", "import Nothing", "line 5: ImportError"),
        ('"mine":', '"buzz":', "name that is already in use"),
        ('"mine":', '"../mine":', "lowercase letters"),
        (": Mine}", ": MySettings}", "subclass of recsys.signals.Signal"),
        ("def step", "def stop", "with a `step`"),
        ("settings: MySettings", "hours: int", "subclasses of recsys.settings.Section"),
        ('"options"', '"train"', "'train', which is already in use"),
        ('name = "options"', "", "needs a `name`"),
        (" = 12", "", "a default"),
        ("    def step", "    @__import__('functools').cache\n    def step", "sent to workers"),
        ("@dataclass(frozen=True)\nclass Mine", "class Mine", "@dataclass"),
        ("@dataclass(frozen=True)\nclass MySettings", "class MySettings", "@dataclass"),
    ],
)
def test_load_plugins_rejects_invalid_module_with_cause(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_plugin_settings(tmp_path, PLUGIN_SOURCE.replace(old, new))


@pytest.mark.parametrize("name", ["nowhere", "nowhere.py", "no.where"])
def test_load_plugins_rejects_missing_module(name):
    with pytest.raises(InputError, match=name):
        load_task_space("quick", [f"plugins=[{name}]"])


@pytest.mark.parametrize(
    ("snapshot", "expected_message"),
    [
        ([1.0], "NumPy array"),
        (np.array([np.nan]), "NaN"),
        (np.zeros((2, 2, 2)), "a vector or a matrix"),
        (ByItem(np.zeros(39)), "40 rows"),
        (ByWord(np.zeros(40)), "47 rows"),
    ],
)
def test_validate_snapshot_rejects_invalid_plugin_snapshot(snapshot, expected_message):
    with pytest.raises(InputError, match=expected_message):
        validate_snapshot("mine", snapshot, SHOP_DATA)


def test_validate_consistent_shapes_rejects_changing_width():
    with pytest.raises(InputError, match="every step"):
        validate_consistent_shapes(
            "mine", [validate_snapshot("mine", np.ones(width), SHOP_DATA) for width in (2, 3)]
        )


def test_section_ignores_annotated_metadata_other_than_between(tmp_path):
    source = PLUGIN_SOURCE.replace("Between(1, 48)", '"hours", Between(1, 48)')

    settings = load_plugin_settings(tmp_path, source, "options.hours=3")

    assert settings.to_flat_dict()["options.hours"] == 3
    with pytest.raises(InputError, match="between 1 and 48"):
        settings.replace_values({"options.hours": 99})


def test_plugin_step_propagates_store_error_unchanged(tmp_path):
    """A `SignalError` would fail the trial permanently for a transient error."""

    def read_from_bucket():
        raise ConnectionError("bucket is unreachable")

    source = PLUGIN_SOURCE.replace("self.settings.hours", "past()")
    settings = load_plugin_settings(tmp_path, source)
    past = partial(
        ArtifactStore(str(tmp_path / "store")).get_or_build, "stage/key", read_from_bucket
    )

    with pytest.raises(Exception, match="bucket is unreachable") as raised:
        build_signal(settings).step({}, past)

    assert "mine.py" not in str(raised.value)


def test_series_keys_change_with_submodule_of_plugin_package(tmp_path, monkeypatch):
    package = tmp_path / "layered_plugin"
    package.mkdir()
    (package / "__init__.py").write_text("from layered_plugin.signals import SIGNALS")
    monkeypatch.syspath_prepend(tmp_path)
    stream = SimpleNamespace(compute_fingerprint=str)

    def compute_keys(source):
        (package / "signals.py").write_text(source)
        settings = load_task_space("quick", ["plugins=layered_plugin"]).settings
        signal = build_signal(settings)
        return SnapshotSeries(stream, None, "mine", signal, 0, [[1]]).keys

    original_keys = compute_keys(PLUGIN_SOURCE)

    assert compute_keys(PLUGIN_SOURCE) == original_keys
    assert compute_keys(PLUGIN_SOURCE + "# edited") != original_keys


MODEL_SOURCE = """from recsys.evaluation.metrics import Metric
from recsys.models import Model

class Mine(Model):
    def fit(self, data): ...
    def score(self, requests): ...
    def save(self): ...
    def load(self, state): ...

class Loss(Metric):
    higher_is_better = False
    def compute(self, rankings): ...

MODELS = {"mine": Mine}
METRICS = {"loss": Loss}
"""


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("def score", "def rank", "subclass of recsys.models.Model with a `score`"),
        ("def save", "def store", "needs `save` and `load`"),
        ("def load", "def read", "needs a `load`"),
        ('"mine":', '"shop":', "already in use"),
        ('"loss":', '"ndcg":', "already in use"),
        ("def compute", "def measure", "with a `compute`"),
        ('{"mine": Mine}', "[Mine]", "must list its classes by name"),
    ],
)
def test_load_plugins_rejects_invalid_model_or_metric(tmp_path, old, new, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_plugin_settings(tmp_path, MODEL_SOURCE.replace(old, new))


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("objective=loss", "higher_is_better = False"),
        ("protocol=all", "unknown protocol"),
        ("ablate=shop.repeats", "did you mean 'shop.repeat'"),
        ("baselines=mine", "unknown baseline"),
        ("neumf.loss=hinge", "unknown neumf.loss"),
    ],
)
def test_load_task_space_rejects_invalid_evaluation_setting(tmp_path, override, expected_message):
    with pytest.raises(InputError, match=expected_message):
        load_plugin_settings(tmp_path, MODEL_SOURCE, override)


def test_list_ablations_expands_all_on_best_variant_with_signals():
    settings = load_task_space("quick", ["variants=[base,buzz+boew,shop]", "ablate=all"]).settings

    ablations = list_ablations(resolve_variants(settings), settings)

    assert {variant.ablation.treatment for variant in ablations} == {"boew+buzz"}
    assert [variant.ablation.component for variant in ablations][:2] == ["boew", "buzz.words"]
    assert len(ablations) == 6


def test_plugin_model_version_changes_with_submodule_and_methods_take_keywords(
    tmp_path, monkeypatch
):
    package = tmp_path / "model_package"
    package.mkdir()
    (package / "__init__.py").write_text("from model_package.models import MODELS")
    monkeypatch.syspath_prepend(tmp_path)

    def load_definition(source):
        (package / "models.py").write_text(source)
        return load_task_space("quick", ["plugins=model_package"]).settings.registry.models["mine"]

    definition = load_definition(MODEL_SOURCE)

    assert definition.model_type().score(requests=None) is None
    assert load_definition(MODEL_SOURCE).version == definition.version
    assert load_definition(MODEL_SOURCE + "# edited").version != definition.version
