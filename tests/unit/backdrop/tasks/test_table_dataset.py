import os
import re
import shlex
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import yaml

from backdrop.api import ConfigError, InputError, SweepCallback, load_run, sweep
from backdrop.config.formatting import format_advice, format_command
from backdrop.storage.table_copies import list_table_copies
from backdrop.tasks.table_dataset import open_table_dataset
from recsys.io.dataset import open_dataset
from recsys.io.loading import load_shop
from tests.support.cli_runner import invoke_command
from tests.support.minimal_sweep import find_command

SETTINGS = {
    "executor": "local",
    "variants": np.array(["similar"]),
    "baselines": [],
    "trials": np.int64(1),
    "seeds": np.int64(1),
    "vectors.size": np.int64(16),
}


class StopAtFirstStage(SweepCallback):
    def on_stage_start(self, stage):
        pytest.fail(f"the input was accepted: {stage.label} started")


@pytest.fixture(autouse=True)
def _use_empty_copy_root(tmp_path, monkeypatch):
    """Isolate the copies, and keep the store that other tests have filled."""
    monkeypatch.setenv("BACKDROP_STORE", f"{os.environ['XDG_CACHE_HOME']}/backdrop/store")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def frames(tiny_dataset):
    frames = {
        name: pd.read_csv(tiny_dataset / f"{name}.csv")
        for name in ("interactions", "items", "users")
    }
    return frames | {"posts": tiny_dataset / "posts.parquet"}


@pytest.fixture
def data_config(tiny_dataset):
    return yaml.safe_load((tiny_dataset / "dataset.yaml").read_text())


def describe_shop(directory):
    loaded = load_shop(open_dataset(directory))
    shop = loaded.shop
    arrays = [shop.user_ids, shop.timeline.edges, *vars(shop.purchases).values()]
    arrays += loaded.attributes.values()
    return [array.tolist() for array in arrays], loaded.listings.to_pylist()


def convert_to_typed_pandas(frames):
    interactions = frames["interactions"].astype({"user_id": "category"})
    times = pd.to_datetime(interactions.pop("timestamp"))
    interactions.index = pd.Index(times.dt.tz_convert("Asia/Tokyo").dt.tz_localize(None))
    return {
        "interactions": interactions,
        "items": frames["items"].convert_dtypes().set_index("item_id"),
        "users": frames["users"].astype({"age": float}).sample(frac=1, random_state=0),
    }


def convert_to_polars_and_arrow(frames):
    interactions = pl.from_pandas(frames["interactions"]).lazy()
    return {
        "interactions": interactions.with_columns(
            pl.col("timestamp").str.to_datetime(time_zone="UTC")
        ),
        "items": pl.from_pandas(frames["items"]).cast({"category": pl.Categorical}),
        "users": pa.table(frames["users"]),
    }


@pytest.mark.parametrize("convert", [convert_to_typed_pandas, convert_to_polars_and_arrow])
def test_open_table_dataset_loads_same_shop_as_files(tiny_dataset, frames, data_config, convert):
    with open_table_dataset(frames | convert(frames), data_config) as directory:
        assert describe_shop(directory) == describe_shop(tiny_dataset)


def test_open_table_dataset_resolves_files_of_yaml_config_and_prefers_data(frames, tmp_path):
    (tmp_path / "orders-1.csv").touch()
    config_path = tmp_path / "shop.yaml"
    config_path.write_text("interactions: {file: orders-*.csv}\nitems: {file: absent.csv}\n")

    with open_table_dataset({"items": frames["items"], "users": None}, config_path) as directory:
        tables = open_dataset(directory).tables

    assert {name: table.files[0].path for name, table in tables.items()} == {
        "interactions": str(tmp_path / "orders-1.csv"),
        "items": str(directory / "items.parquet"),
    }


def test_open_table_dataset_keeps_one_private_copy_of_equal_tables(frames):
    for index_start in (0, 5):
        items = frames["items"].set_axis(frames["items"].index + index_start)
        with open_table_dataset({"items": items}, None) as directory:
            assert stat.S_IMODE(directory.stat().st_mode) == 0o700

    assert len(list_table_copies()) == 1


def test_open_table_dataset_keeps_earlier_copy_after_input_error(frames):
    with open_table_dataset(frames, None) as directory:
        pass
    with pytest.raises(ConfigError), open_table_dataset(frames, None):
        raise ConfigError("unknown key")

    assert directory.exists()


def test_open_table_dataset_keeps_command_in_error_and_copy_that_it_reads(frames):
    def raise_error_with_advice():
        with open_table_dataset({"items": frames["items"].head(3)}, None) as directory:
            command = format_command("sweep", "--data", directory)
            raise ConfigError(format_advice(f"{directory}/items.parquet is short:", command))

    with pytest.raises(ConfigError, match=r"^data\['items'\] is short:") as error:
        raise_error_with_advice()

    assert Path(find_command(str(error.value), "sweep")[-1], "items.parquet").is_file()


def test_sweep_of_frames_matches_files_and_resumes_from_python_and_command(
    completed_sweep, frames, data_config, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("backdrop.report.page.write_report", lambda *_: None)  # slow
    expected = load_run(completed_sweep.directory).results["similar"]

    run = sweep(data=frames, data_config=data_config, settings=SETTINGS)
    for copy in list_table_copies():
        os.utime(copy.path, (0, 0))
    invoke_command("cache", "--older-than", "3650d", "--prune")
    assert list_table_copies() == []
    resumed = sweep(data=frames, data_config=data_config, settings=SETTINGS)
    _, *arguments = shlex.split(run.results.record["command"])
    command = invoke_command(*arguments, "seeds=2", "--out", run.folder)

    result = run.results["similar"]
    assert (result.validation, result.intervals) == (expected.validation, expected.intervals)
    assert "vectors.size=16" in arguments
    assert resumed.folder == run.folder
    assert "Resuming after trial 1" in command.stderr
    assert load_run(run.folder).results.record["settings"]["seeds"] == 2


@pytest.mark.parametrize(
    ("replace_tables", "extra_config", "expected_message"),
    [
        (
            lambda frames: {"users": frames["users"].rename(columns={"user_id": "id"})},
            {},
            r"data\['users'\]: no column .*`{'users': {'user_id': 'NAME'}}` in data_config",
        ),
        (
            lambda frames: {"interactions": frames["interactions"].assign(timestamp="noon")},
            {},
            r"data\['interactions'\].*'noon'",
        ),
        (lambda frames: {"items": frames["items"][:0]}, {}, r"no rows: data\['items'\]"),
        (lambda _: {"interactions": None}, {}, "^data has no interactions table: add the key"),
        (lambda _: {"posts": "/absent"}, {}, r"^data\['posts'\]: there is no file .* /absent"),
        (lambda _: {"users": None}, {"users": {"user_id": "id"}}, "but data has no such key"),
        (lambda _: {"item": None}, {}, "unknown table 'item'; did you mean 'items'"),
        (lambda _: {}, {"langauge": "en"}, "^data_config: unknown key 'langauge'"),
        (lambda _: {}, {"items": "text"}, r"data_config\['items'\] must be a dict"),
    ],
)
def test_sweep_error_names_argument_and_leaves_no_copy(
    frames, data_config, tmp_path, replace_tables, extra_config, expected_message
):
    with pytest.raises(InputError, match=expected_message) as raised:
        sweep(
            data=frames | replace_tables(frames),
            data_config=data_config | extra_config,
            out=tmp_path / "run",
            settings=SETTINGS,
            callbacks=[StopAtFirstStage()],
        )

    assert not re.search(r"\.parquet|\.yaml|/datasets/", str(raised.value))
    assert list_table_copies() == []


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"data": pd.DataFrame()}, "a dict of tables.*not a DataFrame"),
        ({"data": "shop", "data_config": {}}, "data_config applies only"),
        ({"data": {}, "data_config": "absent.yaml"}, "absent.yaml, which is not a file"),
    ],
)
def test_sweep_rejects_invalid_data_argument(arguments, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        sweep(**arguments)


def test_cache_without_prune_or_age_keeps_table_copy(frames):
    with open_table_dataset(frames, None) as directory:
        pass

    preview = invoke_command("cache", "--older-than", "0").stdout
    invoke_command("cache", f"store={directory.parents[3]}", "--prune")

    assert "this would remove 1 dataset of them" in preview
    assert directory.exists()
