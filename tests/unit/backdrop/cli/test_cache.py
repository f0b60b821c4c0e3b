import os
import re
import time

import numpy as np
import pyarrow as pa
import pytest

from backdrop.storage import ArtifactStore, make_stage_key
from recsys.data.times import DAY
from tests.support.cli_runner import invoke_command

ENTRY_AGES_DAYS = [0, 10, 20]


@pytest.fixture
def store_directory(tmp_path):
    """A store with a 0.8 MB entry of each age, two temporary files and one unrelated file."""
    for age_days in ENTRY_AGES_DAYS:
        key = make_stage_key("boew", 1, age_days)
        ArtifactStore(str(tmp_path)).write_entry(key, pa.table({"n": np.arange(100_000)}))
        set_age(tmp_path / f"{key}.arrow", age_days)
    other_files = {"boew/.partial-a/new": 2, "boew/.partial-b/new": 0, "my/own.arrow": 99}
    for name, age_days in other_files.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text("x")
        set_age(tmp_path / name, age_days)
    return tmp_path


def set_age(path, age_days):
    modified_at = time.time() - age_days * DAY
    os.utime(path, (modified_at, modified_at))


def list_entry_ages(store_directory):
    store = ArtifactStore(str(store_directory))
    return [age for age in ENTRY_AGES_DAYS if make_stage_key("boew", 1, age) in store]


def test_cache_without_prune_prints_usage_and_removes_nothing(store_directory, monkeypatch):
    monkeypatch.setenv("BACKDROP_STORE", str(store_directory))
    expected_paths = set(store_directory.rglob("*"))

    stdout = invoke_command("cache", "--older-than", "5d").stdout

    assert re.search(r"boew +3 +2.4 MB", stdout)
    assert "With --prune, this would remove 3 files, 1.6 MB" in stdout
    assert set(store_directory.rglob("*")) == expected_paths


@pytest.mark.parametrize(
    ("options", "expected_ages"),
    [
        ([], [0, 10, 20]),
        (["--older-than", "15d"], [0, 10]),
        (["--max-size", "1MB"], [0]),
        (["--older-than", "0"], []),
    ],
)
def test_cache_prune_removes_oldest_entries_and_stale_temporary_files(
    store_directory, options, expected_ages
):
    invoke_command("cache", f"store={store_directory}", "--prune", *options)

    assert list_entry_ages(store_directory) == expected_ages
    assert (store_directory / "my/own.arrow").exists()
    assert not (store_directory / "boew/.partial-a").exists()
    assert (store_directory / "boew/.partial-b").exists(), "a writer may still be using it"


def test_cache_check_selects_corrupt_entry(store_directory):
    with (store_directory / f"{make_stage_key('boew', 1, 10)}.arrow").open("r+b") as file:
        file.seek(400_000)
        file.write(b"!")

    invoke_command("cache", f"store={store_directory}", "--prune", "--check")

    assert list_entry_ages(store_directory) == [0, 20]


@pytest.mark.parametrize("option", ["--older-than", "--max-size"])
def test_cache_rejects_number_without_unit(store_directory, expect_input_error, option):
    stderr = expect_input_error("cache", f"store={store_directory}", option, "30", "--prune")

    assert f"{option} must be" in stderr
    assert list_entry_ages(store_directory) == ENTRY_AGES_DAYS
