"""Adding to a run with `sweep --out` and `extend`."""

import json
import shlex
import shutil
from pathlib import Path
from unittest.mock import Mock

import pyarrow.parquet as pq
import pytest

from backdrop import api
from backdrop.protocols.callbacks import CallbackList, SweepCallback
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs import run_directory
from backdrop.sweep import driver
from backdrop.tasks.purchases.task import PurchaseTask
from backdrop.tasks.sweep_job import SweepJob
from tests.support.cli_runner import invoke_command, invoke_sweep
from tests.support.format_1 import DIRECTORY, copy_fixture
from tests.support.minimal_sweep import (
    DATASET,
    OVERRIDES,
    find_command,
    raise_divergence,
    read_settings,
    read_trials,
)

PLUGIN = """
from dataclasses import dataclass
import numpy as np
from recsys.settings import Section
from recsys.signals import Signal

@dataclass(frozen=True)
class LevelSettings(Section):
    name = "level"
    scale: float = 1.0

@dataclass(frozen=True)
class Level(Signal):
    settings: LevelSettings
    def step(self, state, past):
        return state, np.full(2, self.settings.scale)

SIGNALS = {"level": Level}
"""
METRIC_PLUGIN = """
from recsys.evaluation.metrics import Metric

class Constant(Metric):
    def compute(self, rankings):
        return 0.25 + 0 * rankings.tie_count

METRICS = {"constant": Constant}
"""
FAILING_PLUGIN = PLUGIN.replace("self.settings.scale", "np.nan")


class FailingCallback(SweepCallback):
    """Raises `error` once the sweep has removed results.json."""

    def __init__(self, error):
        self.error = error

    def on_stage_start(self, stage):
        if stage.label == "Test and export":
            raise self.error


def test_sweep_adds_to_run_and_original_command_changes_nothing(minimal_run):
    old_trials = read_trials(minimal_run)
    Path("level.py").write_text(PLUGIN)
    addition = "plugins=[level.py]", "variants=[level]", "search.level.scale=[2.0]"

    invoke_sweep(
        DATASET, minimal_run, *OVERRIDES, *addition, "baselines=[recent]", "recent.half_life=9"
    )

    extended = api.load_run(minimal_run).results
    trials = read_trials(minimal_run)
    assert list(extended) == ["base", "level", "recent"]
    assert extended["level"].params["level.scale"] == 2.0
    assert trials[: len(old_trials)] == old_trials
    assert not (minimal_run / "rollback").exists()

    arguments = "--data", DATASET, "--out", minimal_run, *OVERRIDES, "executor=local"
    rejected = invoke_command("sweep", *arguments, status=2)
    repeated = invoke_command(*find_command(rejected.stderr, "sweep"))

    assert "Test and export" not in repeated.stderr
    assert read_trials(minimal_run) == trials
    assert api.load_run(minimal_run).results.variants == extended.variants
    assert read_settings(minimal_run) == extended.record["settings"]
    assert find_command(repeated.stdout, "serve .*--plugin")[-1] == str(Path("level.py").resolve())

    Path("level.py").write_text(PLUGIN + "# edited")
    rejected = invoke_command("extend", minimal_run, "--plugin", "level.py", status=2)
    assert "plugin level has changed" in rejected.stderr
    Path("level.py").unlink()
    rejected = invoke_command("extend", minimal_run, status=2)
    assert "level.py does not exist" in rejected.stderr
    Path("FILE.py").write_text(PLUGIN)
    invoke_command(*find_command(rejected.stderr, "extend"))
    assert read_settings(minimal_run)["plugins"] == [str(Path("FILE.py").resolve())]


def test_extend_adds_slices_that_stored_predictions_lack(minimal_run):
    expected = api.load_run(minimal_run).results["base"].slices
    path = minimal_run / "predictions" / "base.parquet"
    pq.write_table(pq.read_table(path).drop_columns(["slice:repeat", "slice:first-time"]), path)

    command = invoke_command("extend", minimal_run, "baselines=[popular]")

    extended = api.load_run(minimal_run)
    assert "Retrain on fresh seeds (1)" in command.stderr
    assert extended.results["base"].slices == expected
    assert extended.read_predictions("base")["slice:first-time"].any()
    frame = extended.to_dataframe()
    assert frame.loc["base", "slices.first-time"] == expected["first-time"].value


def edit_stored_settings(directory, values):
    """Change the settings in a run's files, as its sender can."""
    for name in ("run.json", "results.json"):
        content = json.loads((directory / name).read_text())
        content.get("record", content)["settings"] |= values
        (directory / name).write_text(json.dumps(content))


def test_commands_execute_stored_plugin_only_when_named(minimal_run):
    marker = Path("executed")
    plugin = Path("my level.py").resolve()
    plugin.write_text(f"{PLUGIN}\nopen('{marker}', 'w').close()")
    edit_stored_settings(minimal_run, {"plugins": [str(plugin)], "baselines": ["recent"]})
    sweep_arguments = "--data", DATASET, "--out", minimal_run, *OVERRIDES, "executor=local"

    invoke_command("report", minimal_run)
    invoke_command("compare", minimal_run, minimal_run)
    invoke_command("evaluate", minimal_run, "--export", "export")
    invoke_command("sweep", *sweep_arguments, "--dry-run")
    invoke_command("extend", minimal_run, "--out", "new", status=2)
    with pytest.raises(api.ConfigError, match=r"doesn't name: .*my level\.py"):
        api.extend(api.load_run(minimal_run))
    rejected = invoke_command("extend", minimal_run, "trials=1", "--address", "auto", status=2)

    assert not marker.exists()
    options = ["--plugin", str(plugin), "--address", "auto"]
    expected = ["extend", str(minimal_run), *options, "trials=1"]
    assert find_command(rejected.stderr, "extend") == expected
    open_extension(minimal_run, [plugin.name])
    assert marker.exists()


def open_extension(directory, plugins=(), overrides=()):
    return SweepJob.from_run(directory, overrides, plugins, None, "new", None, CallbackList())


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"plugins=[level.py] #": 1}, "is not a key"),
        ({"store": "${oc.env:HOME}/store"}, "interpolation in store"),
        ({"metrics": ["${oc.env:HOME}"]}, "interpolation in metrics"),
    ],
)
def test_extend_rejects_stored_setting_that_is_not_literal(minimal_run, values, expected_message):
    edit_stored_settings(minimal_run, values)

    with pytest.raises(api.InputError, match=expected_message):
        open_extension(minimal_run)


def test_extend_follows_edited_plugin_and_advice_names_it(minimal_run, caplog):
    fields = "scale: float = 1.0\n    offset: float = 1.0\n    width: int = 1\n    depth: int = 1"
    source = PLUGIN.replace("scale: float = 1.0", fields)
    Path("level.py").write_text(source)
    overrides = "level.offset=1.0", "level.width=3", "search.level.scale=[4.0]"
    stdout = invoke_command("extend", minimal_run, "--plugin", "level.py", *overrides).stdout
    edited = source.replace("= 1.0", "= 2.0").replace("width", "size").replace("depth", "layers")
    Path("level.py").write_text(edited)

    spec = open_extension(minimal_run, ["level.py"]).spec

    values = {key: value for key, value in spec.settings.items() if key.startswith("level.")}
    assert values == {"level.scale": 2.0, "level.offset": 1.0, "level.size": 1, "level.layers": 1}
    assert spec.search["level.scale"] == (4.0,)
    assert "level.width" not in spec.command
    assert "level.width=3 is dropped" in caplog.text
    assert "level.depth" not in caplog.text
    options = ["--plugin", str(Path("level.py").resolve())]
    assert find_command(stdout, "seeds=")[2:4] == options
    (minimal_run / "results.json").unlink()
    unfinished = invoke_command("report", minimal_run, status=2)
    assert find_command(unfinished.stderr, "extend")[2:] == options


def test_extend_records_command_that_repeats_whole_run(minimal_run, monkeypatch):
    results = api.extend(api.load_run(minimal_run), settings={"baselines": ["popular"]}).results
    monkeypatch.chdir(DIRECTORY)

    _, _, space, _, data, *overrides = shlex.split(results.record["command"])
    job = SweepJob.from_request(
        DataRequest(space, overrides, data, CallbackList()), minimal_run / "new"
    )

    assert list(results) == ["base", "popular"]
    assert job.spec.to_json()["settings"] == results.record["settings"]
    assert job.spec.to_json()["search"] == results.record["search"]


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("variants=[shpo]", "did you mean 'shop'"),
        ("train.lr=0.01", "search.train.lr was"),
        ("vocab.size=30", "vocab.size was 40 and is now 30"),
        ("trials", "expected key=value"),
    ],
)
def test_extend_rejects_invalid_override_without_changing_run(
    minimal_run, original_run, override, expected_message
):
    assert expected_message in invoke_command("extend", minimal_run, override, status=2).stderr
    for name in ("run.json", "results.json", "journal.log"):
        assert (minimal_run / name).read_bytes() == (original_run / name).read_bytes()


def test_extend_rolls_back_variant_whose_trials_fail_and_accepts_its_fix(minimal_run, original_run):
    Path("level.py").write_text(FAILING_PLUGIN)

    failed = invoke_command(
        "extend", minimal_run, "plugins=[level.py]", "variants=[level]", status=2
    )

    assert "NaN" in failed.stderr
    assert (minimal_run / "results.json").read_bytes() == (
        original_run / "results.json"
    ).read_bytes()
    assert json.loads((minimal_run / "run.json").read_text())["settings"] == read_settings(
        minimal_run
    )

    Path("level.py").write_text(PLUGIN)
    invoke_command(*find_command(failed.stderr, r"extend .*\[level\]'$"))

    assert api.load_run(minimal_run).results["level"].failed == 0


def test_extend_rolls_back_when_all_trials_of_added_variant_diverge(minimal_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PurchaseTask, "fit", raise_divergence)
        failed = invoke_command("extend", minimal_run, "baselines=[recent]", status=2)

    assert "can't add recent to the run. recent: 1 of 1 trials failed" in failed.stderr
    assert list(api.load_run(minimal_run).results) == ["base"]

    invoke_command(*find_command(failed.stderr, "extend"))

    assert list(api.load_run(minimal_run).results) == ["base", "recent"]


@pytest.mark.parametrize(("half_life", "is_reused"), [(9, True), (99, False)])
def test_extend_reuses_interrupted_trials_only_for_same_settings(
    minimal_run, tracked_runs, half_life, is_reused
):
    addition = {"baselines": ["recent"], "recent.half_life": 9, "tracking": ["mlflow"]}
    with pytest.raises(KeyboardInterrupt):
        api.extend(minimal_run, settings=addition, callbacks=[FailingCallback(KeyboardInterrupt())])
    assert list(api.load_run(minimal_run).results) == ["base"]
    assert (minimal_run / "report.html").exists()

    command = invoke_command(
        "extend",
        minimal_run,
        "baselines=[recent]",
        f"recent.half_life={half_life}",
        "tracking=mlflow",
    )

    assert ("recent 1/1" not in command.stderr) is is_reused
    assert ("Retrain" not in command.stderr) is is_reused
    assert [trial["variant"] for trial in read_trials(minimal_run)] == ["base", "recent"]
    names_by_key = {run.key: run.name for run in tracked_runs if run.kind == "trial"}
    restarted_names = set() if is_reused else {"recent 1 (restart 1)"}
    assert sorted(names_by_key.values()) == ["base 1", "recent 1", *restarted_names]


def test_extend_recomputes_rolled_back_metric_after_its_plugin_changes(minimal_run, monkeypatch):
    addition = {"plugins": ["constant.py"], "metrics": ["constant@5"]}
    Path("constant.py").write_text(METRIC_PLUGIN)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "write_results", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            api.extend(minimal_run, settings=addition)
    Path("constant.py").write_text(METRIC_PLUGIN.replace("0.25", "0.5"))

    results = api.extend(minimal_run, settings=addition).results

    assert results["base"].test["constant@5"] == 0.5


def test_extend_after_kill_finishes_run_without_uncommitted_addition(minimal_run, monkeypatch):
    callbacks = [FailingCallback(SystemExit())]
    with monkeypatch.context() as patch:
        patch.setattr(run_directory, "roll_back_extension", lambda _: None)  # as after SIGKILL
        with pytest.raises(SystemExit):
            api.extend(minimal_run, settings="baselines=[recent]", callbacks=callbacks)

    invoke_command(*find_command(invoke_command("report", minimal_run, status=2).stderr, "extend"))

    assert list(api.load_run(minimal_run).results) == ["base"]


def test_sweep_without_out_uses_other_directory_for_other_variants(
    original_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)

    def open_job(*overrides):
        request = DataRequest(None, [*OVERRIDES, *overrides], DATASET, CallbackList())
        return SweepJob.from_request(request, None)

    directory = shutil.copytree(original_run, open_job().output_location)
    api.extend(directory, settings="baselines=[popular]")

    assert open_job().output_location == directory
    assert open_job().spec.settings["baselines"] == ["popular"]
    assert open_job("variants=[shop]").output_location != directory
    assert open_job("variants=[base,shop]").output_location != directory


@pytest.mark.usefixtures("original_run")
def test_extend_format_1_run_asks_for_dataset_and_keeps_trials(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = copy_fixture("follow_run", tmp_path)
    old_trials = read_trials(directory)

    failed = invoke_command("extend", directory, "baselines=[random]", "executor=local", status=2)
    Path("DIR").symlink_to(DIRECTORY / "microblog")
    invoke_command(*find_command(failed.stderr, "--data DIR"))

    results = api.load_run(directory).results
    assert list(results) == ["hybrid", "hybrid+learned", "accept-rate", "random"]
    assert results.space == "hybrid"
    assert read_trials(directory)[: len(old_trials)] == old_trials


def test_extend_adds_ensemble_without_new_trials(minimal_run):
    trials = read_trials(minimal_run)

    invoke_command("extend", minimal_run, "variants=ensemble", "seeds=2", "executor=local")

    run = api.load_run(minimal_run)
    assert set(run.results["ensemble"].component_variants) == {"base"}
    assert run.recommend("nobody", variant="ensemble").model == "ensemble"
    assert read_trials(minimal_run) == trials
