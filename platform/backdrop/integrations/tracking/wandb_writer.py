"""Writes a sweep as a group of W&B runs: one for the sweep, and one for each trial."""

import hashlib
import netrc
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from backdrop.integrations.tracking.tracked_run import DEFAULT_PROJECT, TrackedRun, TrackerWriter

if TYPE_CHECKING:  # W&B reads its environment variables when it is imported
    from wandb import Run, Settings

# These describe the user's own run, or connect to the service process that holds it.
USER_RUN_VARIABLES = (
    "WANDB_CONFIG",
    "WANDB_CONFIG_PATHS",
    "WANDB_FORK_FROM",
    "WANDB_LAUNCH",
    "WANDB_RESUME",
    "WANDB_RESUME_FROM",
    "WANDB_RUN_ID",
    "WANDB_SERVICE",
    "WANDB_SWEEP_ID",
    "WANDB_SWEEP_PARAM_PATH",
)
GROUP_KEY_LENGTH = 6  # hexadecimal digits
REPORT_FILE_NAME = "report.html"


@dataclass
class _OpenRun:
    wandb_run: Run
    epoch_count: int


class WandbWriter(TrackerWriter):
    """Is offline unless the user is logged in or sets WANDB_MODE.

    Online, a run that continues is resumed. Offline, it is written again in a new directory, which
    replaces the earlier one. A file for each finished trial records that it needs neither.
    """

    def __init__(self, run_directory: Path) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"
        for name in USER_RUN_VARIABLES:
            os.environ.pop(name, None)
        import wandb

        settings = wandb.setup(
            wandb.Settings(
                # Otherwise W&B records the worker's output, code, packages and machine.
                console="off",
                disable_code=True,
                disable_git=True,
                save_code=False,
                sagemaker_disable=True,
                x_disable_machine_info=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_save_requirements=False,
            )
        ).settings
        self._mode = settings.mode
        is_default_mode = self._mode == "online" and "WANDB_MODE" not in os.environ
        if is_default_mode and not _is_logged_in(settings):
            self._mode = "offline"
        self.is_remote = self._mode not in ("offline", "dryrun", "disabled")
        self._project = settings.project or DEFAULT_PROJECT
        self._root_directory = Path(settings.root_dir).expanduser().absolute()
        self._wandb_directory = Path(settings.wandb_dir).absolute()
        if self.is_remote:
            self.destination = f"project {self._project} at {settings.base_url}"
        else:
            self.destination = f"{self._wandb_directory} ({self._mode})"
        target = repr((self._mode, settings.base_url, settings.entity, self._project))
        target_hash = hashlib.sha256(target.encode()).hexdigest()[:16]
        self._revisions_directory = self._wandb_directory / "backdrop" / target_hash
        self._revisions_directory.mkdir(parents=True, exist_ok=True)
        os.chdir(self._revisions_directory)  # W&B adds ./config-defaults.yaml to every run
        self._group: str | None = None
        self._open_runs: dict[str, _OpenRun] = {}

    def write_run(self, run: TrackedRun) -> None:
        revision_path = self._revisions_directory / run.key
        if run.key not in self._open_runs:
            if run.is_stored(revision_path):
                return
            revision_path.unlink(missing_ok=True)
            self._open_runs[run.key] = self._open_run(run)
        open_run = self._open_runs[run.key]
        for epoch, metrics in run.list_epochs_after(open_run.epoch_count):
            open_run.wandb_run.log(dict(metrics), step=epoch, commit=True)
            open_run.epoch_count = epoch
        if run.status != "running":
            self._finish_run(run, self._open_runs.pop(run.key).wandb_run)
            revision_path.write_text(run.revision)

    def _open_run(self, run: TrackedRun) -> _OpenRun:
        import wandb

        self._group = self._group or f"{run.name}-{run.key[:GROUP_KEY_LENGTH]}"
        wandb_run = wandb.init(
            id=run.key,
            name=run.name,
            project=self._project,
            group=self._group,
            job_type=run.kind,
            dir=self._root_directory,
            config={**run.params, **run.mutable_params},
            reinit="create_new",
            resume="allow" if self.is_remote else None,
            settings=wandb.Settings(mode=self._mode, allow_val_change=True),
        )
        wandb_run.summary.update({**run.tags, "status": run.status})
        return _OpenRun(wandb_run, epoch_count=max(wandb_run.step - 1, 0))

    def _finish_run(self, run: TrackedRun, wandb_run: Run) -> None:
        import wandb

        wandb_run.config.update(dict(run.mutable_params), allow_val_change=True)
        wandb_run.summary.update({**run.summary, **run.tags, "status": run.status})
        files_directory = Path(wandb_run.dir)
        run.write_files(files_directory)
        for name in run.files:
            wandb_run.save(files_directory / name, files_directory, policy="now", glob=False)
        if report := run.files.get(REPORT_FILE_NAME):
            wandb_run.summary["report"] = wandb.Html(
                report.decode(), inject=False, data_is_not_path=True
            )
        wandb_run.finish(exit_code=0 if run.status in ("complete", "pruned") else 1)
        if run.has_metrics and not self.is_remote:
            for directory in self._wandb_directory.glob(f"offline-run-*-{run.key}*"):
                if directory != files_directory.parent:
                    shutil.rmtree(directory)


def _is_logged_in(settings: Settings) -> bool:
    """Return whether W&B has credentials for its server. `wandb.login` would contact the server."""
    if settings.api_key or settings.identity_token_file:
        return True
    try:
        hosts = netrc.netrc(Path(os.environ.get("NETRC", "~/.netrc")).expanduser()).hosts
    except OSError, netrc.NetrcParseError:
        return False
    return urlsplit(settings.base_url).netloc in hosts
