"""`evaluate` and `compare`: operations on finished runs that need no dataset and no Ray."""

from collections.abc import Sequence
from functools import partial
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow.parquet as pq

from backdrop.protocols.external_evaluation import StoredEvaluation
from backdrop.protocols.task_definition import TaskDefinition
from backdrop.runs.manifest import MANIFEST_NAME
from backdrop.runs.result_schema import Results
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import is_same_dataset
from backdrop.storage.atomic import replace_atomically
from backdrop.sweep.external_models import add_external_model, validate_external_name
from backdrop.sweep.run_comparison import (
    ComparedRun,
    RunComparison,
    compare_runs,
    list_input_differences,
)
from backdrop.tasks.registry import get_bundle_task
from backdrop.tasks.synthetic_data import create_empty_directory
from recsys.arrays import Ints
from recsys.errors import ConfigError
from recsys.io.scores import convert_scores, read_scores
from recsys.io.tables import COMPRESSION_SUFFIXES
from recsys.paths.storage_path import StoragePath

SAMPLING_KEYS = ("seed", "full.pairs")  # with the data and the protocol, they fix the candidates


def export_requests(location: str | Path, output_directory: str | Path) -> dict[str, int]:
    """Write what an external model may read as Parquet, and return each file's row count.

    `output_directory` must be local, and new or empty. It is left empty after an error.
    """
    target = StoragePath.from_location(output_directory)
    if target.scheme:
        raise ConfigError(f"--export must be a local directory, not {target}")
    run = RunFiles.from_location(location)
    evaluation = _load_evaluation(run, run.read_results())
    directory = Path(target.path)
    create_empty_directory(directory)
    row_counts: dict[str, int] = {}
    try:
        for name, chunks in evaluation.iter_export_tables():
            file_name = f"{name}.parquet"
            tables = iter(chunks)
            first_table = next(tables)
            with (
                replace_atomically(directory / file_name) as path,
                pq.ParquetWriter(path, first_table.schema) as writer,
            ):
                writer.write_table(first_table)
                for table in tables:
                    writer.write_table(table)
            row_counts[file_name] = pq.read_metadata(directory / file_name).num_rows
    except BaseException:
        for file_name in row_counts:
            (directory / file_name).unlink()
        raise
    return row_counts


def add_external_scores(
    location: str | Path, source: Any, name: str | None, plugins: Sequence[str]
) -> str:
    """Add a model to a run's results, rewrite the report, and return the model's name.

    Args:
        location: The run's directory or URL.
        source: The scores: a file's path or URL, or a pandas, Polars or Arrow table.
        name: The model's name. Defaults to the file's name without its suffixes.
        plugins: The modules that define the run's plug-in metrics.
    """
    from backdrop.report.page import write_report  # matplotlib takes a second to load

    path = StoragePath.from_location(str(source)) if isinstance(source, str | PathLike) else None
    if name is None:
        if path is None:
            raise ConfigError("name is required when scores is a table and not a file")
        name = _remove_suffixes(path.name)
    run = RunDirectory.from_location(location, writable=True)
    with run.acquire_for_update() as results:
        task = _load_evaluation(run, results).load_scoring_task(plugins)
        validate_external_name(name, results)
        scores = convert_scores(source) if path is None else read_scores(path)
        add_external_model(run, results, task, name, scores)
        write_report(run, location)
        for report_path in (run.tables_directory, run.report_path):
            run.upload_path(report_path)
    return name


def compare_finished_runs(
    location_a: str | Path, location_b: str | Path, variant_a: str | None, variant_b: str | None
) -> RunComparison:
    """Compare two runs. A variant of None selects that run's best."""
    run_a, run_b = _open_run(location_a, variant_a), _open_run(location_b, variant_b)
    task_a, task_b = (_get_task(run.files, run.results) for run in (run_a, run_b))
    if task_a is not task_b:
        raise ConfigError(
            f"{location_a} is a run of the {task_a.name} task and {location_b} of the "
            f"{task_b.name} task: compare runs of one task"
        )
    return compare_runs(run_a, run_b, partial(_count_same_candidates, task_a, run_a, run_b))


def _open_run(location: str | Path, variant: str | None) -> ComparedRun:
    files = RunFiles.from_location(location)
    results = files.read_results()
    return ComparedRun(files, results, results[results.best if variant is None else variant].name)


def _count_same_candidates(
    task: TaskDefinition, run_a: ComparedRun, run_b: ComparedRun, rows_a: Ints, rows_b: Ints
) -> int | None:
    """Count the paired requests that have equal candidates, or return None if that is unknown."""
    differences = list_input_differences(run_a.results, run_b.results)
    has_same_data = is_same_dataset(run_a.results.record["data"], run_b.results.record["data"])
    has_same_sampling = all(entry.key not in SAMPLING_KEYS for entry in differences["settings"])
    if has_same_data and has_same_sampling:
        return len(rows_a)
    if task.load_evaluation is None:  # its candidates come from the data, and aren't sampled
        return len(rows_a) if has_same_data else None
    try:
        hashes_a, hashes_b = (
            _load_evaluation(run.files, run.results).hash_candidates() for run in (run_a, run_b)
        )
    except ConfigError:  # another release sampled them
        return None
    return sum(hashes_a[a] == hashes_b[b] for a, b in zip(rows_a, rows_b, strict=True))


def _get_task(run: RunFiles, results: Results) -> TaskDefinition:
    manifest_path = run.download_path(run.get_bundle_path(results.best) / MANIFEST_NAME)
    return get_bundle_task(manifest_path.parent)


def _load_evaluation(run: RunFiles, results: Results) -> StoredEvaluation:
    task = _get_task(run, results)
    if task.load_evaluation is None:
        raise ConfigError(
            f"evaluate is not supported for {run.root}, a run of the {task.name} task"
        )
    bundle = run.download_path(run.get_bundle_path(results.best))
    return task.load_evaluation(bundle, results.record)


def _remove_suffixes(file_name: str) -> str:
    """Remove the format's suffix, and that of any compression."""
    path = PurePosixPath(file_name)
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    return PurePosixPath(path.stem).stem if is_compressed else path.stem
