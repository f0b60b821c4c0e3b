"""A sweep from its request to its report: validation without Ray, and then execution."""

import glob
import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from backdrop.config import units
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.formatting import format_advice, format_plugin_options
from backdrop.config.overrides import format_override, merge_overrides, remove_overrides
from backdrop.config.search_space import HYBRID_SPACE, Range, SearchSpace, SweepSettings
from backdrop.integrations.tracking.callback import create_tracking_callbacks
from backdrop.integrations.tracking.registry import resolve_trackers
from backdrop.protocols.callbacks import CallbackList, SweepInfo
from backdrop.protocols.executor import Executor
from backdrop.protocols.task_data import TaskData
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.extension import commit_extension, list_trained_variants
from backdrop.runs.result_schema import RunMetadata
from backdrop.runs.run_directory import OLDER_METHOD_NOTICES, RunDirectory
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import RunSpec, list_plugin_modules
from backdrop.runtime import create_executor
from backdrop.storage import hash_values
from backdrop.sweep.lead_lag import add_lead_lag
from backdrop.sweep.warm_start import validate_warm_start
from backdrop.tasks.error_advice import Invocation, add_commands_to_errors
from backdrop.tasks.registry import list_valid_keys, open_task_data
from backdrop.tasks.stored_plugins import resolve_extension_plugins, validate_sweep_plugins
from backdrop.tasks.stored_settings import (
    SweepCommand,
    list_default_overrides,
    list_inherited_overrides,
    list_split_overrides,
    merge_stored_lists,
    parse_list_setting,
    restore_overrides,
)
from recsys.errors import ConfigError, InputError
from recsys.paths.storage_path import StoragePath

logger = logging.getLogger(__name__)

RUNS_DIRECTORY = Path("runs")


@dataclass(frozen=True)
class SweepJob:
    """A validated sweep that is ready to run.

    Attributes:
        spec: The description of the sweep that run.json records.
        invocation: The user's command, for advice.
    """

    space: SearchSpace
    task_data: TaskData
    spec: RunSpec
    invocation: Invocation
    run_directory: RunDirectory

    @property
    def output_location(self) -> str | Path:
        """The run's directory or URL as the user wrote it, for messages."""
        return self.invocation.output_location

    @classmethod
    def from_request(
        cls, request: DataRequest, output_location: str | Path | None, address: str | None = None
    ) -> SweepJob:
        """Open the space and the dataset. Without `output_location`, use a directory in runs/.

        The job includes the run's split, and its variants, baselines, metrics and ablations.
        """
        space, task_data, spec = _open_request(request)
        if not output_location:
            prefix = f"{task_data.directory.name}-{space.name}"
            output_location = _choose_run_directory(prefix, spec)
        arguments = _make_command(request, space).list_leading_arguments()
        invocation = Invocation(arguments, request.overrides, output_location, address=address)
        stored = _read_started_run(output_location)
        # The split comes first, since only a run of the same data and split passes on its lists.
        for list_overrides in (list_split_overrides, list_inherited_overrides):
            if stored and (inherited := list_overrides(stored, spec, request.overrides)):
                validate_sweep_plugins(stored, spec, invocation)
                logger.info("Keeping what the run has: %s", " ".join(inherited))
                request = replace(request, overrides=merge_overrides(request.overrides, inherited))
                space, task_data, spec = _open_request(request)
        return cls._create(space, task_data, spec, invocation)

    @classmethod
    def from_run(
        cls,
        run_location: str | Path,
        overrides: Sequence[str],
        plugins: Sequence[str],
        data_location: str | Path | None,
        output_location: str | Path | None,
        address: str | None,
        callbacks: CallbackList,
    ) -> SweepJob:
        """Open the sweep that a run records, with `overrides`. It needs no search space file.

        Args:
            run_location: The run's directory or URL.
            overrides: `key=value` pairs. Those of additive settings add to the run's lists.
            plugins: Modules to execute, besides those that `overrides` name. Together they must
                include the run's.
            data_location: The dataset, or None for the one that the run records.
            output_location: A new run, which is warm-started from the stored one if that has
                finished, or None to extend the stored run itself.
            address: The Ray cluster to join.
            callbacks: Receivers of progress events.
        """
        run = RunFiles.from_location(run_location)
        stored = run.read_committed_metadata()
        stored_command = SweepCommand.from_metadata(stored)
        data_option = ["--data", str(data_location)] if data_location else []
        invocation = Invocation(
            ["extend", str(run_location), *data_option, *format_plugin_options(plugins)],
            overrides,
            output_location or run_location,
            has_output_option=bool(output_location),
            address=address,
        )
        named_modules = [
            *parse_list_setting("plugins", [format_override("plugins", list(plugins))]),
            *parse_list_setting("plugins", overrides),
        ]
        modules = resolve_extension_plugins(stored, named_modules, invocation)
        dropped_keys = _list_removed_plugin_keys(stored, modules)
        changes = remove_overrides(merge_stored_lists(stored, overrides), {"plugins"})
        if modules != list_plugin_modules(stored):
            changes.append(format_override("plugins", modules))
        is_new_run = StoragePath.from_location(invocation.output_location) != run.root
        if is_new_run and run.has_file(run.results_path):
            changes = merge_overrides([format_override("warm_start", str(run.root))], changes)
        restore = partial(restore_overrides, stored, plugins=modules, dropped_keys=dropped_keys)
        request = DataRequest(
            HYBRID_SPACE if stored_command.space == HYBRID_SPACE else None,
            restore(changes),
            data_location or _locate_dataset(stored, stored_command, invocation),
            callbacks,
        )
        space, task_data, spec = _open_request(request)
        if spec.settings.keys() - stored["settings"].keys():
            run.download_path(run.journal_path)
            trained_variants = list_trained_variants(run, stored)
            if defaults := list_default_overrides(stored, spec, trained_variants, changes):
                changes = [*defaults, *changes]
                space, task_data, spec = _open_request(replace(request, overrides=restore(changes)))
        command = SweepCommand(
            stored_command.space,
            data_location or stored_command.data,
            merge_overrides(remove_overrides(stored_command.overrides, dropped_keys), changes),
        )
        space = replace(space, name=Path(command.space).stem)
        return cls._create(space, task_data, replace(spec, command=str(command)), invocation)

    @classmethod
    def _create(
        cls, space: SearchSpace, task_data: TaskData, spec: RunSpec, invocation: Invocation
    ) -> SweepJob:
        run_directory = RunDirectory.from_location(invocation.output_location, writable=True)
        warm_start = space.settings[SweepSettings].warm_start
        # A run that has a journal was validated before, and has its own copy of the trials.
        if warm_start and not run_directory.has_file(run_directory.journal_path):
            validate_warm_start(warm_start, task_data)
        return cls(space, task_data, spec, invocation, run_directory)

    def run_to_completion(self, callbacks: CallbackList) -> None:
        """Run or resume the sweep, and write its results and report."""
        tracking_callbacks = create_tracking_callbacks(self.space.settings, self.run_directory)
        callbacks = CallbackList(
            [*callbacks, *self.task_data.create_callbacks(), *tracking_callbacks]
        )
        sweep = SweepInfo(
            str(self.run_directory.root), self.spec.command, self.spec.settings, self.spec.search
        )
        settings = self.space.settings[ClusterSettings]
        invocation = self.invocation
        executor = create_executor(
            settings,
            self.task_data.store,
            callbacks,
            self.run_directory.log_path,
            invocation.address,
        )
        # The run is locked until the executor's workers have stopped.
        with (
            add_commands_to_errors(invocation, self.space),
            self.run_directory.acquire_for_sweep(self.spec) as state,
            callbacks.track_sweep(sweep),
            executor,
        ):
            if state != "current":
                command = invocation.format_new_run() if state == "finished" else None
                logger.warning("%s", format_advice(OLDER_METHOD_NOTICES[state], command))
            if state != "finished":
                logger.info(
                    "Writing to %s. If you stop the sweep, the same command resumes it.",
                    self.output_location,
                )
                self.task_data.run_with_store_repair(partial(self.run_sweep, executor))
            self._write_report()
            for callback in callbacks:
                callback.on_report_written(self.run_directory.report_path)
            for callback in callbacks:
                callback.on_sweep_end(self.run_directory.read_results())

    def run_sweep(self, executor: Executor) -> None:
        """Prepare the data and run what remains of the sweep. The run must be locked."""
        # Imported late: Optuna takes a second to load, which would delay input errors.
        from backdrop.sweep import driver

        task = self.task_data.build_task(executor)
        dataset_summary = task.describe_dataset()
        for table, counts_by_reason in dataset_summary.left_out.items():
            for reason, row_count in counts_by_reason.items():
                logger.warning("Rows dropped from %s: %s (%s)", table, f"{row_count:,}", reason)
        for warning in dataset_summary.cautions:
            logger.warning("%s", warning)
        driver.run_sweep(
            task,
            self.space,
            self.task_data.list_variants(),
            self.run_directory,
            executor,
            partial(self.task_data.add_later_folds, executor),
        )
        commit_extension(self.run_directory, self.spec)
        add_lead_lag(task, self.run_directory, executor)

    def _write_report(self) -> None:
        from backdrop.report.page import write_report  # matplotlib takes a second to load

        write_report(self.run_directory, self.output_location)
        for path in (self.run_directory.tables_directory, self.run_directory.report_path):
            self.run_directory.upload_path(path)


def _open_request(request: DataRequest) -> tuple[SearchSpace, TaskData, RunSpec]:
    space, task_data = open_task_data(request)
    resolve_trackers(space.settings[SweepSettings].tracking)  # a dry run validates them too
    spec = RunSpec(
        command=str(_make_command(request, space)),
        settings=space.settings.to_flat_dict(),
        search={
            key: asdict(dimension) if isinstance(dimension, Range) else dimension
            for key, dimension in space.search.items()
        },
        data=task_data.compute_fingerprints(),
        method_version=task_data.method_version,
        default_settings=space.settings.get_defaults().to_flat_dict(),
        keys_by_variant={
            variant.name: variant.setting_keys for variant in task_data.list_variants()
        },
        component_keys=task_data.list_component_keys(),
        data_location=str(request.directory) if request.directory else None,
        unset_plugin_keys=space.list_unset_plugin_keys(),
    )
    return space, task_data, spec


def _make_command(request: DataRequest, space: SearchSpace) -> SweepCommand:
    return SweepCommand(request.space_name or space.name, request.location, request.overrides)


def _read_started_run(location: str | Path) -> RunMetadata | None:
    """Return the metadata of the run at `location`, or None if there is none or it has no trial."""
    run = RunFiles.from_location(location)
    if run.root.is_file() or not all(map(run.has_file, (run.metadata_path, run.journal_path))):
        return None
    return run.read_committed_metadata()


def _list_removed_plugin_keys(stored: RunMetadata, modules: Sequence[str]) -> set[str]:
    """Return the `stored` run's keys that `modules` no longer define, and warn of those in use."""
    if not list_plugin_modules(stored):
        return set()
    removed_keys = stored["settings"].keys() - list_valid_keys(modules)
    unset_keys = set(stored.get("unset_plugin_keys", ())) - stored["search"].keys()
    for key in sorted(removed_keys - unset_keys):
        value = stored["search"].get(key, stored["settings"][key])
        logger.warning(
            "The run's %s is dropped: no plug-in defines that key now.", format_override(key, value)
        )
    return removed_keys


def _locate_dataset(
    stored: RunMetadata, stored_command: SweepCommand, invocation: Invocation
) -> str | Path | None:
    """Return the dataset that a run records, or None if that is the built-in one.

    A run without `data_location` has only its command's `--data`, which may be a relative path.

    Raises:
        ConfigError: If the directory doesn't exist.
    """
    location = stored.get("data_location", stored_command.data)
    if location is None:
        return None
    location = units.parse_location(location)
    if isinstance(location, Path) and not location.is_dir():
        with_option = replace(invocation, arguments=[*invocation.arguments, "--data", "DIR"])
        message = f"the run's dataset, {location}, does not exist. Give its directory as DIR:"
        raise ConfigError(format_advice(message, with_option.format_rerun()))
    return location


def _choose_run_directory(prefix: str, spec: RunSpec) -> Path:
    """Return the run that `spec` started or that is the same sweep, or else a new directory name.

    Other `variants` or `baselines` are another sweep: only `--out` adds them to an existing run.
    The hash in a name changes when a release adds a setting, so runs are also matched by content.
    """
    named_directory = RUNS_DIRECTORY / f"{prefix}-{hash_values(spec.get_identity())[:6]}"
    if RunFiles(named_directory).metadata_path.exists():
        return named_directory
    for directory in sorted(RUNS_DIRECTORY.glob(f"{glob.escape(prefix)}-{'[0-9a-f]' * 6}")):
        with suppress(InputError):
            if not spec.list_differences(RunFiles(directory).read_committed_metadata()):
                return directory
    return named_directory
