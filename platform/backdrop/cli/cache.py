"""The `cache` command."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence

from rich.filesize import decimal

from backdrop.cli import output
from backdrop.config import units
from backdrop.config.formatting import format_count
from backdrop.config.search_space import SweepSettings, apply_overrides
from backdrop.config.sources import parse_overrides
from backdrop.storage import ArtifactStore
from backdrop.storage.local_cache import (
    evict_oldest_copies,
    get_download_directory,
    get_local_copy_directory,
)
from backdrop.storage.maintenance import (
    StoreFile,
    find_corrupt_entries,
    list_store_files,
    remove_store_files,
    select_prunable_files,
)
from backdrop.storage.table_copies import get_table_copy_root, list_table_copies, remove_table_copy
from recsys.errors import ConfigError
from recsys.settings import Settings


def run_cache_command(
    overrides: Sequence[str], prune: bool, older_than: str | None, max_size: str | None, check: bool
) -> None:
    """Print the store's disk usage. With `prune`, first remove the files that are selected."""
    settings = apply_overrides(Settings([SweepSettings()]), parse_overrides(overrides))
    store = ArtifactStore(settings[SweepSettings].store)
    max_age_seconds = (
        math.inf if older_than is None else units.parse_duration(older_than, "--older-than")
    )
    max_size_bytes = math.inf if max_size is None else units.parse_byte_size(max_size, "--max-size")
    if not (store.is_private or store.root.is_dir()):
        raise ConfigError(f"there is no store at {store.root}")
    files = list_store_files(store)
    selected_files = set(select_prunable_files(files, max_age_seconds, max_size_bytes))
    if check:
        corrupt_files = find_corrupt_entries(
            store, (file for file in files if file not in selected_files)
        )
        output.print_line(f"Damaged entries: {len(corrupt_files):,}")
        for file in corrupt_files:
            output.print_line(f"  {file.key}")
        selected_files.update(corrupt_files)
    if prune:
        remove_store_files(store, selected_files)
        evict_oldest_copies(get_local_copy_directory(store.root), fraction=1)
        output.print_line(f"Removed {_format_total(list(selected_files))}.")
    _print_usage(store, [file for file in files if not (prune and file in selected_files)])
    if not prune and (selected_files or older_than or max_size):
        output.print_line(f"With --prune, this would remove {_format_total(list(selected_files))}.")
    _report_table_copies(max_age_seconds, prune)


def _report_table_copies(max_age_seconds: float, prune: bool) -> None:
    """Print the size of the tables passed from Python. With `prune`, remove the selected ones."""
    copies = list_table_copies()
    if not copies:
        return
    selected = [copy for copy in copies if copy.is_prunable(max_age_seconds)]
    output.print_line(
        f"Tables passed from Python take {decimal(sum(copy.size_bytes for copy in copies))} in "
        f"{get_table_copy_root()}."
    )
    if prune:
        for copy in selected:
            remove_table_copy(copy)
    if selected:
        action = "Removed" if prune else "With --prune, this would remove"
        size = decimal(sum(copy.size_bytes for copy in selected))
        output.print_line(f"{action} {format_count(len(selected), 'dataset')} of them, {size}.")


def _print_usage(store: ArtifactStore, files: Sequence[StoreFile]) -> None:
    """Print one row for each stage. `files` must be sorted from newest to oldest."""
    files_by_stage = defaultdict(list)
    for file in files:
        files_by_stage[file.stage].append(file)
    output.print_heading(
        f"The store at {store.root} holds {_format_total(files)}", is_synthetic=False
    )
    rows = [
        [
            stage,
            f"{len(stage_files):,}",
            _format_size(stage_files),
            _format_date(stage_files[-1]),
            _format_date(stage_files[0]),
        ]
        for stage, stage_files in sorted(files_by_stage.items())
    ]
    if rows:
        output.print_table(
            ["stage", "files", "size", "oldest", "newest"], rows, numeric_columns=[1, 2]
        )
    download_directory = get_download_directory()
    download_size = sum(
        path.stat().st_size for path in download_directory.rglob("*") if path.is_file()
    )
    if download_size:
        output.print_line(
            f"Copies from buckets take {decimal(download_size)} in {download_directory}."
        )


def _format_total(files: Sequence[StoreFile]) -> str:
    return f"{format_count(len(files), 'file')}, {_format_size(files)}"


def _format_size(files: Sequence[StoreFile]) -> str:
    return decimal(sum(file.size_bytes for file in files))


def _format_date(file: StoreFile) -> str:
    return time.strftime("%Y-%m-%d", time.localtime(file.modified_at))
