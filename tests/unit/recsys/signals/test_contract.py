"""The built-in signals against `SignalContract`, and the properties that their docs add."""

from dataclasses import dataclass

import numpy as np
import pytest

from backdrop.tasks.purchases.settings import create_default_settings
from recsys.errors import ConfigError
from recsys.settings import get_section_types
from recsys.signals import SIGNALS, ByItem, Past, Signal
from recsys.signals.graph import GraphSettings
from recsys.testing import SignalContract
from recsys.testing.scenario import Scenario

HOURS = [30, 36, 48, 54]
SCENARIO = Scenario.generate()
STREAM = SCENARIO.stream
SHOP_DATA = SCENARIO.shop_data
SNAPSHOT_SIGNALS = [name for name in SIGNALS if name != "realtime"]  # see test_realtime.py


class TestBuiltinSignals(SignalContract):
    @pytest.fixture(params=SIGNALS, autouse=True)
    def _select_signal(self, request):
        self.signal = SIGNALS[request.param]
        if GraphSettings in get_section_types(self.signal):
            self.settings = {"graph.phi": 0.5}


@dataclass(frozen=True)
class FutureSales(Signal):
    reads = "sales"

    def step(self, state, past):
        purchases = past._shop_data.shop.purchases.select_before((past.hour + 1) * 3600)
        return state, ByItem(np.bincount(purchases.item, minlength=len(past.item_ids)))


@dataclass(frozen=True)
class FuturePosts(Signal):
    def step(self, state, past):
        past.hour += 1
        return state, past.counts(6)


@pytest.mark.parametrize("signal", [FutureSales, FuturePosts])
def test_signal_contract_fails_for_signal_that_reads_future(signal):
    contract = SignalContract()
    contract.signal = signal

    with pytest.raises(AssertionError, match="its own hour or later"):
        contract.test_signal_does_not_read_future()


def compute_snapshots(name, scenario=SCENARIO, seed=0, settings=None):
    """Return the stacked snapshots, with `CandidateFeatures` evaluated for every item."""
    signal = create_default_settings().replace_values(settings or {}).build_component(SIGNALS[name])
    items = np.arange(len(SHOP_DATA.shop.items.ids))
    return np.array(
        [
            output if isinstance(output, np.ndarray) else output.get_item_features(SHOP_DATA, items)
            for _, output in scenario.run_signal(signal, HOURS, seed)
        ]
    )


@pytest.mark.parametrize(
    ("name", "expected_shape"),
    [
        ("boew", (60, 24)),
        ("iegcn", (60, 32)),
        ("bow", (60,)),
        ("tfidf", (60, 24)),
        ("ibtm", (60, 20)),
        ("e-emb", (16, 24)),
        ("gcn", (60, 32)),
        ("buzz", (40, 12)),
        ("shop", (40, 10)),
    ],
)
def test_signal_has_documented_shape(name, expected_shape):
    snapshots = compute_snapshots(name)

    assert snapshots.shape[1:] == expected_shape
    assert snapshots.dtype in (np.uint8, np.float32)


@pytest.mark.parametrize("name", SNAPSHOT_SIGNALS)
def test_signal_values_are_near_unit_scale_by_default(name):
    snapshots = compute_snapshots(name)

    assert 0.1 < np.abs(snapshots).max() < 12


@pytest.mark.parametrize("name", SNAPSHOT_SIGNALS)
def test_signal_reads_previous_hour_and_seed_only_if_stateful(name):
    settings = {"graph.phi": 0.5}
    expected = compute_snapshots(name, settings=settings)

    changed = compute_snapshots(name, SCENARIO.replace_future(HOURS[-1] - 1), settings=settings)
    reseeded = compute_snapshots(name, seed=1, settings=settings)

    assert not np.array_equal(changed[-1], expected[-1])
    assert np.array_equal(reseeded, expected) != SIGNALS[name].stateful


@pytest.mark.parametrize("member", ["sales", "items"])
def test_past_rejects_sales_access_from_posts_signal(member):
    with pytest.raises(ConfigError, match='reads="posts" accessed sales'):
        getattr(Past(STREAM, 30, SHOP_DATA, "posts"), member)


def test_past_rejects_posts_access_from_sales_signal():
    with pytest.raises(ConfigError, match='reads="sales" accessed posts'):
        Past(STREAM, 30, SHOP_DATA, "sales").volume(1)
