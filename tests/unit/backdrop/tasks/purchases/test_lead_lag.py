import json
from dataclasses import replace

import pyarrow.csv as csv
import pytest

from benchmarks.lead_lag import measure_dataset, write_naive_posts
from recsys.io.synthetic import SynthSettings, get_locale, write_dataset
from tests.support.cli_runner import invoke_command

SETTINGS = SynthSettings(
    days=21, posts=10_000, words=100, items=400, users=100, purchases=8000, bursts=2, seed=1000
)


def write_shop(directory, **overrides):
    directory.mkdir()
    write_dataset(replace(SETTINGS, **overrides), directory, get_locale("en"))
    return directory


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.mark.parametrize(("delay", "named"), [(8, 1), (30, 0)])
def test_compute_lead_lag_recovers_planted_delay(tmp_path, store, delay, named):
    directory = write_shop(tmp_path / "shop", delay=delay, named=named)

    # With nearly as many dimensions as words, no two words would be neighbors.
    lead_lag = measure_dataset(directory, store, "vectors.size=32")

    assert lead_lag.peak.value == pytest.approx(delay, abs=2)


def test_compute_lead_lag_finds_no_peak_without_effect(tmp_path, store):
    lead_lag = measure_dataset(write_shop(tmp_path / "shop", effect=0), store)

    assert lead_lag.correlations
    assert lead_lag.peak is None


def test_compute_lead_lag_reports_purchases_without_times(tmp_path, store):
    path = write_shop(tmp_path / "shop") / "interactions.csv"
    table = csv.read_csv(path)
    csv.write_csv(table.set_column(2, "timestamp", table["timestamp"].cast("date32")), path)

    lead_lag = measure_dataset(path.parent, store)

    assert lead_lag.unavailable == "the purchases have dates but no times of day"


def test_prepare_warns_of_wrong_time_zone(tmp_path, store):
    directory = write_shop(tmp_path / "shop", delay=3)
    write_naive_posts(directory, actual_zone="Asia/Tokyo", declared_zone="UTC")

    command = invoke_command(
        "prepare",
        "--data",
        directory,
        "--json",
        "executor=local",
        "variants=[base]",
        f"store={store}",
    )

    (warning,) = [text for text in json.loads(command.stdout)["cautions"] if "timezone" in text]
    assert float(warning.removeprefix("Demand leads the posts by ").split()[0]) == pytest.approx(
        6, abs=2
    )
