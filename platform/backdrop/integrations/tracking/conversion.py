"""Converts a sweep's settings, trials and results to the runs that trackers store."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from backdrop.integrations.tracking.tracked_run import RunStatus, TrackedRun
from backdrop.protocols.callbacks import SweepInfo, TrialInfo, TrialStatus
from backdrop.protocols.task import find_best_epoch
from backdrop.runs.journal import read_restart_counts
from backdrop.runs.result_schema import Results, VariantResult
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RESUMABLE_SETTINGS, get_method_version
from backdrop.storage import hash_values
from recsys.evaluation.intervals import Estimate

KEY_LENGTH = 16  # hexadecimal digits


def convert_sweep(sweep: SweepInfo, run: RunDirectory, tracking_id: str) -> TrackedRun:
    """Return the running sweep. `run` must have its run.json."""
    metadata = run.read_metadata()
    values = {key: value for key, value in sweep.settings.items() if key not in sweep.search}
    values |= {f"search.{key}": dimension for key, dimension in sweep.search.items()}
    return TrackedRun(
        # A search that starts again under a newer method has other scores, so it is another run.
        key=hash_values(tracking_id, get_method_version(metadata))[:KEY_LENGTH],
        kind="sweep",
        name=run.root.name,
        params={key: value for key, value in values.items() if key not in RESUMABLE_SETTINGS},
        mutable_params={key: value for key, value in values.items() if key in RESUMABLE_SETTINGS},
        tags={
            "location": sweep.location,
            "command": sweep.command,
            "version": metadata["versions"]["backdrop"],
            "data": hash_values(metadata["data"]),
        },
    )


def convert_trial(
    sweep: TrackedRun, trial: TrialInfo, epochs: Sequence[Mapping[str, float]], restart_count: int
) -> TrackedRun:
    """Return `trial`, given the validation metrics of each of its `epochs`.

    `restart_count` is how often its variant's trials were discarded. Those may have had the same
    parameters, with other fixed settings or other code.
    """
    restart_labels = [f"(restart {restart_count})"] if restart_count else []
    status: RunStatus = "running" if trial.status == "retrying" else trial.status
    summary = {}
    if status in ("complete", "pruned") and epochs:
        best_epoch = find_best_epoch([metrics[trial.objective] for metrics in epochs])
        summary = _prefix_keys("best", epochs[best_epoch - 1]) | {"best/epoch": best_epoch}
    return TrackedRun(
        # A trial that runs again has another id and number, but the same parameters.
        key=hash_values(sweep.key, trial.variant, dict(trial.params), *restart_labels)[:KEY_LENGTH],
        kind="trial",
        name=" ".join([trial.variant, str(trial.number), *restart_labels]),
        status=status,
        params={"variant": trial.variant, **trial.params},
        tags={"failure": trial.failure} if status == "failed" and trial.failure else {},
        history=[_prefix_keys("validation", metrics) for metrics in epochs],
        summary=summary,
        summary_step=len(epochs),
    )


def read_stored_trials(
    sweep: TrackedRun, run: RunDirectory, results: Results
) -> Iterator[TrackedRun]:
    """Yield the trials of a finished run. Of their epochs' metrics, it stores the objective."""
    trial_counts: Counter[str] = Counter()
    restart_counts = read_restart_counts(run)
    for row in run.read_table(run.trials_path).to_pylist():
        trial_counts[row["variant"]] += 1
        curve = row["curve"] or []
        status: TrialStatus = row["state"] if row["state"] in ("complete", "pruned") else "failed"
        trial = TrialInfo(
            trial_id=str(row["trial"]),
            variant=row["variant"],
            number=trial_counts[row["variant"]],
            params={key: row[key] for key in results.record["search"] if row.get(key) is not None},
            max_epochs=len(curve),
            objective=results.objective,
            status=status,
            failure=row["failure"],
        )
        epochs = [{results.objective: value} for value in curve]
        yield convert_trial(sweep, trial, epochs, restart_counts[trial.variant])


def add_results(sweep: TrackedRun, run: RunDirectory, results: Results) -> TrackedRun:
    """Return the finished `sweep`, with its final metrics and its report."""
    summary = _list_variant_metrics(results[results.best], results.objective)
    tags = {"best": results.best, "objective": results.objective, "dataset": results.dataset}
    tags["synthetic"] = str(results.synthetic).lower()
    winner_params: dict[str, Any] = {}
    for variant in results.variants:
        prefix = f"variants/{variant.name}"
        summary |= _prefix_keys(prefix, _list_variant_metrics(variant, results.objective))
        if variant.verdict:
            tags[f"{prefix}/verdict"] = variant.verdict
        if variant.trials:
            winner_params |= _prefix_keys(prefix, variant.params)
    paths = [run.report_path, run.results_path, *sorted(run.tables_directory.glob("*.md"))]
    return replace(
        sweep,
        status="complete",
        mutable_params={**sweep.mutable_params, **winner_params},
        tags={**sweep.tags, **tags},
        summary=summary,
        summary_step=sum(variant.trials for variant in results.variants),
        files={str(path.relative_to(run.local_path)): path.read_bytes() for path in paths},
    )


def _list_variant_metrics(variant: VariantResult, objective: str) -> dict[str, float]:
    """Return every score of `variant`, and the intervals and comparisons of the objective."""
    metrics = _prefix_keys("validation", variant.validation) | _prefix_keys("test", variant.test)
    metrics |= {f"full/{name}": estimate.value for name, estimate in variant.full.items()}
    estimates: dict[str, Estimate | None] = {
        "test": variant.intervals.get(objective),
        "lift": variant.lift.get(objective),
        "over_placebo": variant.over_placebo.get(objective),
        "ablation": variant.ablation.gain if variant.ablation else None,
    }
    for label, estimate in estimates.items():
        if estimate:
            metrics[f"{label}/{objective}"] = estimate.value
            if estimate.low is not None and estimate.high is not None:
                metrics[f"{label}_low/{objective}"] = estimate.low
                metrics[f"{label}_high/{objective}"] = estimate.high
    return metrics


def _prefix_keys[V](prefix: str, values: Mapping[str, V]) -> dict[str, V]:
    return {f"{prefix}/{key}": value for key, value in values.items()}
