"""The transaction in which a locked run gets more variants, baselines, metrics or ablations.

An extension that doesn't finish is rolled back, so that it can't block the run's own command. Its
variants are then *withdrawn*: their trials stay in the journal, and are reused if the variants are
added again with the same inputs.
"""

import logging
import re
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

import pyarrow.parquet as pq

from backdrop.config.formatting import format_advice
from backdrop.runs.formats import RUN_FORMAT, read_versioned_json
from backdrop.runs.journal import count_scored_trials, delete_studies
from backdrop.runs.result_schema import RunMetadata
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import RunSpec, select_plugin_fingerprints
from backdrop.storage.atomic import write_json
from recsys.errors import ConfigError
from recsys.variant_names import get_searched_variant

logger = logging.getLogger(__name__)

_WEIGHTS_FILE_NAME = "weights.json"
_MODEL_FILE_PATTERN = re.compile(r"(?P<name>.+)\.(parquet|\d+\.\d+\.safetensors)")


def list_trained_variants(run: RunFiles, stored: RunMetadata) -> list[str]:
    """Return the variants that have a scored trial in the local journal, and aren't withdrawn."""
    withdrawn = stored.get("withdrawn", {})
    trial_counts = count_scored_trials(run)
    return [name for name, count in trial_counts.items() if count and name not in withdrawn]


def prepare_extension(run: RunFiles, spec: RunSpec) -> dict[str, str]:
    """Discard the trials that `spec` invalidates, and begin a transaction if it adds to the run.

    `spec` must not conflict with the run, so only withdrawn variants and those without a scored
    trial can have other inputs.

    Returns:
        The withdrawn variants and plug-in metrics that are not in `spec`, for run.json.
    """
    stored = run.read_metadata()
    withdrawn = stored.get("withdrawn", {})
    input_hashes = {name: spec.hash_variant_inputs(name) for name in spec.keys_by_variant}
    changed_names = {
        name
        for name, input_hash in input_hashes.items()
        if input_hash != withdrawn.get(name, spec.hash_variant_inputs(name, stored))
    }
    metric_hashes = select_plugin_fingerprints(spec.data, spec.settings.get("metrics", ()))
    changed_metrics = {
        key: version
        for key, version in metric_hashes.items()
        if withdrawn.get(key, version) != version
    }
    _discard_metric_scores(run, changed_metrics)
    is_extension = spec.adds_to(stored)
    if changed_names or is_extension:
        trial_counts = count_scored_trials(run)
        stale_names = [
            name
            for name in input_hashes.keys() & trial_counts.keys()
            if (name in withdrawn and name in changed_names)
            or (not trial_counts[name] and (name in withdrawn or name in changed_names))
        ]
        _discard_variants(run, stale_names)
        if is_extension:
            added_hashes = {
                name: input_hash
                for name, input_hash in input_hashes.items()
                if name not in trial_counts or name in withdrawn or name in stale_names
            }
            _save_rollback_state(
                run, {**stored, "withdrawn": withdrawn | added_hashes | metric_hashes}
            )
    current_names = input_hashes.keys() | metric_hashes.keys()
    return {name: input_hash for name, input_hash in withdrawn.items() if name not in current_names}


def commit_extension(run: RunFiles, spec: RunSpec) -> None:
    """End the transaction, if there is one, after the sweep has written its results.

    Raises:
        ConfigError: If an added variant has no result.
    """
    if not run.rollback_metadata_path.exists():
        return
    results = run.read_results()
    added_names = run.read_committed_metadata().get("withdrawn", {})
    result_names = {variant.name for variant in results.servable_variants}
    failed_names = [
        name for name in spec.keys_by_variant if name in added_names and name not in result_names
    ]
    if failed_names:
        prefixes = tuple(f"{name}{separator}" for name in failed_names for separator in ": ")
        causes = [warning for warning in results.cautions if warning.startswith(prefixes)]
        raise ConfigError(f"can't add {', '.join(failed_names)} to the run. {' '.join(causes)}")
    _remove_rollback_state(run)


def roll_back_extension(run: RunFiles) -> None:
    """Undo an uncommitted extension, if there is one. This is idempotent.

    The earlier results are restored only if the models that they describe haven't been replaced.
    """
    if not run.rollback_metadata_path.exists():
        return
    directory = run.rollback_directory
    saved_hashes = read_versioned_json(directory / _WEIGHTS_FILE_NAME, RUN_FORMAT)["hashes"]
    run.remove_results()
    _copy_and_upload(run, run.rollback_metadata_path, run.metadata_path)
    if saved_hashes.items() <= _read_weight_hashes(run).items():
        for path in _list_result_paths(run):
            _copy_and_upload(run, directory / path.name, path)
    _remove_rollback_state(run)
    message = "The extension didn't finish, so it was rolled back. Its scored trials are kept."
    if not run.results_path.exists():
        command = run.format_resume_command()
        message = format_advice(f"{message} To finish the run without it:", command)
    logger.warning("%s", message)


def _discard_variants(run: RunFiles, names: Collection[str]) -> None:
    """Delete the studies `names`, with the checkpoints and predictions of their models."""
    if not names:
        return
    for directory in (run.predictions_directory, run.checkpoints_directory):
        for path in directory.glob("*"):
            match = _MODEL_FILE_PATTERN.fullmatch(path.name)
            if match and (match["name"] in names or get_searched_variant(match["name"]) in names):
                run.remove_path(path)
    delete_studies(run, names)  # last, so that an interrupted call is repeated


def _discard_metric_scores(run: RunFiles, fingerprints: Mapping[str, str]) -> None:
    """Delete the predictions that have a column of any plug-in metric in `fingerprints`."""
    if not fingerprints:
        return
    for path in run.predictions_directory.glob("[!.]*.parquet"):
        if select_plugin_fingerprints(fingerprints, pq.read_schema(path).names):
            run.remove_path(path)


def _save_rollback_state(run: RunFiles, metadata: RunMetadata) -> None:
    directory = run.rollback_directory
    run.remove_path(directory)
    for path in _list_result_paths(run):
        _copy_and_upload(run, path, directory / path.name)
    for path, content in (
        (
            directory / _WEIGHTS_FILE_NAME,
            {"format": RUN_FORMAT, "hashes": _read_weight_hashes(run)},
        ),
        (run.rollback_metadata_path, metadata),
    ):
        write_json(path, content)
        run.upload_path(path)


def _remove_rollback_state(run: RunFiles) -> None:
    run.remove_path(run.rollback_metadata_path)
    run.remove_path(run.rollback_directory)


def _list_result_paths(run: RunFiles) -> list[Path]:
    """Return the outputs that a sweep rewrites. results.json is last: it marks a finished run."""
    return [run.trials_path, run.tables_directory, run.report_path, run.results_path]


def _read_weight_hashes(run: RunFiles) -> dict[str, str]:
    """Return the hash of the checkpoints from which each predictions file was computed."""
    return {
        path.name: (pq.read_schema(path).metadata or {}).get(b"weights", b"").decode()
        for path in run.predictions_directory.glob("[!.]*.parquet")
    }


def _copy_and_upload(run: RunFiles, source: Path, target: Path) -> None:
    """Copy the file or directory `source`, if it exists."""
    if not source.exists():
        return
    with run.write_and_upload(target) as path:
        if source.is_dir():
            shutil.copytree(source, path)
        else:
            shutil.copyfile(source, path)
