"""The `sweep --dry-run` command."""

import logging
from collections.abc import Sequence

from backdrop.cli import output
from backdrop.config.formatting import format_key_values
from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.integrations.terminal import show_progress
from backdrop.protocols.task import TrainingSpec
from backdrop.protocols.task_data import DryRunStatus, format_stage_status
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.run_directory import OLDER_METHOD_NOTICES, RunDirectory
from backdrop.sweep.backtest import BacktestPlan
from backdrop.sweep.dry_run import VariantPlan, plan_variants
from backdrop.tasks.error_advice import add_commands_to_errors
from backdrop.tasks.sweep_job import SweepJob

logger = logging.getLogger(__name__)


def print_dry_run(
    space_name: str | None, overrides: Sequence[str], data: str | None, out: str | None
) -> None:
    """Print the stages and trials that the sweep would run, and those that are cached."""
    with show_progress() as callbacks:
        job = SweepJob.from_request(DataRequest(space_name, overrides, data, callbacks), out)
        task_data = job.task_data
        run_directory = RunDirectory.from_location(job.output_location)
        with add_commands_to_errors(job.invocation, job.space):
            state = run_directory.check_resumable(job.spec)
        if state != "current":
            logger.warning(OLDER_METHOD_NOTICES[state])
        status = task_data.run_with_store_repair(task_data.get_dry_run_status)
    resumed_run = None if state == "restart" else run_directory
    backtest = BacktestPlan(status.folds, status.has_refit)
    plans = plan_variants(
        job.space,
        task_data.list_variants(),
        task_data.objective,
        resumed_run,
        status.supports_placebos,
        backtest,
    )
    output.print_heading(
        f"{task_data.directory.name}, space {job.space.name}: a dry run for {run_directory.root}",
        task_data.is_synthetic,
    )
    stage_rows = [*status.stages, *_format_training_stages(plans, backtest)]
    output.print_table(["stage", "state"], stage_rows, numeric_columns=[])
    trial_rows = [row for plan in plans for row in _format_trial_rows(plan, job.space, status)]
    if trial_rows:
        snapshot_header = "snapshots" if any(row[2] for row in trial_rows) else ""
        header = ["variant", "trial", snapshot_header, "settings"]
        output.print_table(header, trial_rows, numeric_columns=[1])
    output.print_line("Nothing was run.")


def _format_training_stages(
    plans: Sequence[VariantPlan], backtest: BacktestPlan
) -> list[tuple[str, str]]:
    untested_count = sum(plan.test_count - plan.finished_test_count for plan in plans)
    backtest_stages = []
    if backtest.list_fold_indices(includes_refit=True):
        backtest_stages = [
            (backtest.format_stage_label(), "to run" if untested_count else "cached")
        ]
    return [
        format_stage_status(
            "Trials",
            sum(plan.trial_budget for plan in plans),
            sum(plan.remaining_trial_count for plan in plans),
        ),
        format_stage_status(
            "Retrain on fresh seeds",
            sum(plan.retraining_count for plan in plans),
            sum(plan.retraining_count - plan.finished_retraining_count for plan in plans),
        ),
        *backtest_stages,
        format_stage_status(
            "Test and export", sum(plan.test_count for plan in plans), untested_count
        ),
    ]


def _format_trial_rows(
    plan: VariantPlan, space: SearchSpace, status: DryRunStatus
) -> list[list[str]]:
    """Return a row for each trial whose parameters are known, and one row for the others."""
    name = plan.variant.name
    seed = space.settings[SweepSettings].seed
    next_number = plan.trial_budget - plan.remaining_trial_count + 1
    rows = []
    for params in plan.upcoming_params:
        spec = TrainingSpec(name, space.settings.replace_values(params), seed)
        params_text = format_key_values(params) or "nothing to search"
        rows.append([name, str(next_number), status.get_snapshot_status(spec), params_text])
        next_number += 1
    if next_number <= plan.trial_budget:
        numbers = str(next_number)
        if next_number < plan.trial_budget:
            numbers += f"–{plan.trial_budget}"
        rows.append([name, numbers, "", "chosen from the earlier trials' scores"])
    return rows
