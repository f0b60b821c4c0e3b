"""The models that were trained outside a run, and their rows in its results.

A run keeps each one's score for every candidate, so that a later sweep can compute more metrics.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.protocols.external_evaluation import ExternalScoresTask
from backdrop.runs.formats import write_dataclass
from backdrop.runs.result_schema import Results, VariantResult
from backdrop.runs.run_files import RunFiles
from backdrop.storage import hash_file
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.prediction_files import write_seed_tables
from backdrop.sweep.request_matching import read_request_keys, to_request_keys
from recsys.errors import ConfigError, CorruptArtifactError, InputError, format_truncated
from recsys.variant_names import shorten_variant_name

MAX_NAME_LENGTH = 50  # of up to 4 bytes each, in a file name of 255 bytes
RENAMED_SUFFIX = ".external"


def validate_external_name(name: str, results: Results) -> None:
    """Raise `ConfigError` unless `name` is a valid file name that no variant of `results` has."""
    if not re.fullmatch(r"\w[\w-]*", name) or len(name) > MAX_NAME_LENGTH:
        raise ConfigError(
            f"{format_truncated(name)} can't name an external model: give a --name of up to "
            f"{MAX_NAME_LENGTH} letters, digits, underscores and inner hyphens"
        )
    for variant in results.variants:
        is_replaced = variant.kind == "external" and variant.name == name
        if _is_same_name(name, variant.name) and not is_replaced:
            raise ConfigError(f"the run already has a variant {variant.name}: give another --name")


def add_external_model(
    run: RunFiles, results: Results, task: ExternalScoresTask, name: str, scores: pa.Table
) -> None:
    """Store `scores` in the locked `run`, and add or replace the row `name` in results.json.

    Raises:
        InputError: If `scores` can't be evaluated. Nothing has been written then.
    """
    predictions = task.evaluate_scores(scores)
    best_path = run.download_path(run.get_predictions_path(results.best))
    if to_request_keys(next(iter(predictions.values()))) != read_request_keys(best_path):
        raise CorruptArtifactError(
            f"the requests in {best_path} don't match the data of the run's model: sweep again"
        )
    scores_path = run.external_directory / f"{name}.parquet"
    with run.write_and_upload(scores_path) as path:
        pq.write_table(scores, path)
    row = _save_predictions(run, results, name, scores_path, predictions)
    rows = {variant.name: variant for variant in results.variants} | {name: row}
    # External models are last, in the order of their names. The sort is stable for the others.
    variants = sorted(rows.values(), key=lambda row: row.name if row.kind == "external" else "")
    write_dataclass(run.results_path, replace(results, variants=variants))
    run.upload_path(run.results_path)


def include_external_models(run: RunFiles, results: Results, task: ExternalScoresTask) -> Results:
    """Evaluate the stored scores with the metrics of `task`, and append their rows to `results`.

    A model whose name a variant has since taken is renamed, and one that fails is a warning.
    """
    rows = []
    warnings = []
    for path in sorted(run.external_directory.glob("[!.]*.parquet"), key=lambda path: path.stem):
        name = path.stem
        if any(_is_same_name(name, variant_name) for variant_name in results):
            name += RENAMED_SUFFIX
        try:
            predictions = task.evaluate_scores(pq.read_table(path))
        except (InputError, pa.ArrowException) as error:
            warnings.append(f"The external model {name} is omitted: {error}")
        else:
            rows.append(_save_predictions(run, results, name, path, predictions))
    return replace(
        results, variants=[*results.variants, *rows], cautions=[*results.cautions, *warnings]
    )


def _is_same_name(external_name: str, variant_name: str) -> bool:
    """Compare as a case-insensitive file system does. `MODEL` is short for `MODEL:base`."""
    return external_name.casefold() == shorten_variant_name(variant_name).casefold()


def _save_predictions(
    run: RunFiles,
    results: Results,
    name: str,
    scores_path: Path,
    predictions: Mapping[int, pa.Table],
) -> VariantResult:
    """Write the predictions of the external model `name`, and return its row."""
    path = run.get_predictions_path(name)
    # The scores take the role of a variant's weights: they determine the predictions.
    metadata = {"weights": hash_file(scores_path), "artifacts": ""}
    write_seed_tables(run, path, predictions, results.synthetic, metadata)
    scores = RequestScores.from_parquet(path)
    best_scores = RequestScores.from_parquet(run.get_predictions_path(results.best))
    over_best = scores - best_scores
    intervals = scores.estimate_metrics()
    return VariantResult(
        name=name,
        kind="external",
        trials=0,
        failed=0,
        trial=0,
        params={},
        validation={},
        test={metric: estimate.value for metric, estimate in intervals.items()},
        retrainings=[],
        intervals=intervals,
        slices=scores.estimate_slices(results.objective),
        over_best=over_best.estimate_metrics(),
        slices_over_best=over_best.estimate_slices(results.objective),
    )
