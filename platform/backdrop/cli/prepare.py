"""The `prepare` command."""

from collections.abc import Mapping, Sequence

from backdrop.cli import output
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.integrations.terminal import show_progress
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import Executor
from backdrop.protocols.task_data import DataSummary, TaskData
from backdrop.protocols.task_definition import DataRequest
from backdrop.runtime import create_executor
from backdrop.storage import get_cache_directory
from backdrop.tasks.registry import open_task_data


def run_prepare_command(
    data: str, space: str | None, overrides: Sequence[str], address: str | None, as_json: bool
) -> None:
    """Run the ingest stages, and print what was read and what was dropped."""

    def summarize_data() -> DataSummary:
        with create_ingest_executor(task_data, callbacks, address) as executor:
            return task_data.summarize_dataset(executor)

    with show_progress() as callbacks:
        _, task_data = open_task_data(DataRequest(space, overrides, data, callbacks))
        summary = task_data.run_with_store_repair(summarize_data)
    if as_json:
        _print_json_summary(summary.count_kept_rows(), summary.dropped_counts, summary.warnings)
        return
    output.print_heading(summary.title, task_data.is_synthetic)
    for section in (*summary.sections, *summary.warnings):
        if isinstance(section, str):
            output.print_line(section)
        else:
            output.print_table(section.header, section.rows, section.numeric_columns)


def create_ingest_executor(
    task_data: TaskData, callbacks: CallbackList, address: str | None = None
) -> Executor:
    """Return an executor for a command that has no run directory for Ray's log."""
    log_path = get_cache_directory() / "ingest.log"
    settings = task_data.settings[ClusterSettings]
    return create_executor(settings, task_data.store, callbacks, log_path, address)


def _print_json_summary(
    kept_counts: Mapping[str, int],
    dropped_counts: Mapping[str, Mapping[str, int]],
    warnings: Sequence[str],
) -> None:
    tables = {
        name: {"kept": kept_count, "left_out": dict(dropped_counts.get(name, {}))}
        for name, kept_count in kept_counts.items()
    }
    output.print_json({"tables": tables, "cautions": warnings})
