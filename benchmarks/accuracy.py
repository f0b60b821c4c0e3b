"""Compares the default sweep's served model with a RecTools model that gets equal CPU time."""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from backdrop import api
from backdrop.storage.atomic import remove_path, replace_atomically, write_json
from benchmarks.environments import ensure_environment
from benchmarks.harness import describe_hardware, print_report
from benchmarks.process_tree import measure_cpu_seconds
from recsys.environment import SINGLE_CORE_ENVIRONMENT
from recsys.errors import ConfigError, InputError

ROOT = Path(__file__).resolve().parent.parent
PEER_PYTHONS = ("python3.13",)
PEER_REQUIREMENTS = ROOT / "benchmarks" / "accuracy_peer" / "requirements.txt"
SWEEP_ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": ""}  # work on a GPU wouldn't be counted
# A second thread would cost more CPU time for the same work.
PEER_ENVIRONMENT = SINGLE_CORE_ENVIRONMENT | {"PYTHONPATH": str(ROOT)}
PEER_NAME = "rectools"
METRIC = "ndcg@10"


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks accuracy", description=__doc__)
    parser.add_argument("--data", required=True, type=Path, help="the dataset's directory")
    parser.add_argument("--out", type=Path, help="keeps finished steps, so that a rerun skips them")
    parser.add_argument(
        "--peer-python",
        type=Path,
        help="an interpreter with accuracy_peer/requirements.txt; by default one is installed",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="the sweep's settings")
    arguments = parser.parse_intermixed_args(argv)
    if not arguments.data.is_dir():
        parser.error(f"--data: no such directory: {arguments.data}")
    for override in arguments.overrides:
        if "=" not in override:
            parser.error(f"expected key=value, not {override}")
        if override.startswith("store="):
            parser.error(f"{override}: the sweep is timed with an empty store of its own")

    try:
        with tempfile.TemporaryDirectory() as temporary_directory:
            report = run_comparison(
                arguments.data.resolve(),
                arguments.overrides,
                (arguments.out or Path(temporary_directory)).resolve(),
                arguments.peer_python,
            )
    except (InputError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    print_report(report, as_json=arguments.json)


def run_comparison(
    data: Path, overrides: Sequence[str], output_directory: Path, peer_python: Path | None
) -> dict[str, Any]:
    """Run the steps that `output_directory` lacks, and return the report's fields."""
    state = load_state(output_directory, data, overrides)
    run_directory = output_directory / "run"
    export_directory = output_directory / "export"
    scores_file = output_directory / "scores.parquet"
    summary_file = output_directory / "search.json"
    # The peer is checked before the sweep, so that a bad environment fails at once.
    peer_command = [] if "peer_cpu_seconds" in state else _build_peer_command(peer_python)

    def record_step(key: str, cpu_seconds: float) -> None:
        state[key] = cpu_seconds
        write_json(output_directory / "state.json", state)

    if "sweep_cpu_seconds" not in state:
        # A resumed sweep's time would omit the earlier attempt's work.
        store = output_directory / "store"
        remove_path(run_directory)
        remove_path(store)
        command: list[str | Path] = [sys.executable, ROOT / "cli.py", "sweep", "--data", data]
        command += ["--out", run_directory, *overrides, f"store={store}"]
        record_step("sweep_cpu_seconds", measure_cpu_seconds(command, SWEEP_ENVIRONMENT))
    if not export_directory.exists():
        with replace_atomically(export_directory) as new_directory:
            api.evaluate(run_directory, export=new_directory)
    results = api.load_run(run_directory).results
    if peer_command:
        delay = results.record["settings"]["realtime.delay"]
        peer_command += [export_directory, f"--cpu-seconds={state['sweep_cpu_seconds']}"]
        peer_command += [f"--delay={delay}", "--scores", scores_file, "--summary", summary_file]
        record_step("peer_cpu_seconds", measure_cpu_seconds(peer_command, PEER_ENVIRONMENT))
    if PEER_NAME not in results:
        results = api.evaluate(run_directory, scores=scores_file, name=PEER_NAME).results

    search = json.loads(summary_file.read_text())
    best, peer = results[results.best], results[PEER_NAME]
    difference = -peer.over_best[METRIC]
    return {
        "name": "accuracy",
        "dataset": results.dataset,
        "protocol": results.protocol,
        "test_requests": results.cases["test"],
        "ours_model": best.name,
        f"ours_{METRIC}": best.test[METRIC],
        f"peer_{METRIC}": peer.test[METRIC],
        "difference": difference.value,
        "difference_low": difference.low,
        "difference_high": difference.high,
        "ours_cpu_seconds": state["sweep_cpu_seconds"],
        "peer_cpu_seconds": state["peer_cpu_seconds"],
        "ours_validation": best.validation[METRIC],
        "peer_validation": search["validation"],
        "peer_trials": len(search["trials"]),
        "hardware": describe_hardware(),
    }


def load_state(output_directory: Path, data: Path, overrides: Sequence[str]) -> dict[str, Any]:
    """Return the arguments and the finished steps' CPU seconds, creating state.json if it is new.

    Raises:
        ConfigError: If `output_directory` has other files, or the results of other arguments.
    """
    state_file = output_directory / "state.json"
    arguments = {"data": str(data), "overrides": list(overrides)}
    if not state_file.exists():
        if output_directory.is_file() or any(output_directory.glob("*")):
            raise ConfigError(f"--out {output_directory} must be a new or empty directory")
        write_json(state_file, {"arguments": arguments})
    state: dict[str, Any] = json.loads(state_file.read_text())
    if state.keys() == {"arguments"}:  # no step has finished
        return {"arguments": arguments}
    if state.get("arguments") != arguments:
        raise ConfigError(
            f"--out {output_directory} is for {state.get('arguments')}, not {arguments}. "
            "Repeat those arguments, or use a new directory"
        )
    return state


def _build_peer_command(peer_python: Path | None) -> list[str | Path]:
    """Return the peer's command, after checking that its imports succeed."""
    if peer_python is None:
        lines = PEER_REQUIREMENTS.read_text().splitlines()
        requirements = [line for line in lines if not line.startswith("#")]
        peer_python = ensure_environment("RecTools", PEER_PYTHONS, [requirements])
    executable = shutil.which(peer_python)
    if executable is None:
        raise ConfigError(f"--peer-python: no such executable: {peer_python}")
    command: list[str | Path] = [executable, "-m", "benchmarks.accuracy_peer"]
    check = subprocess.run(
        [*command, "--help"], env=os.environ | PEER_ENVIRONMENT, capture_output=True, text=True
    )
    if check.returncode:
        raise ConfigError(
            f"--peer-python: {peer_python} can't run the peer. Install {PEER_REQUIREMENTS} with "
            f"it, or omit the option\n{check.stderr.strip()}"
        )
    return command
