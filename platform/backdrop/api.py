"""The Python API: run a sweep, load a run and recommend. Invalid input raises `InputError`."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np

from backdrop.config import units
from backdrop.config.python_values import to_builtin, to_config_value
from backdrop.protocols.callbacks import StageInfo, SweepCallback, SweepInfo, TrialInfo
from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.recommendation import (
    Item,
    Query,
    Reason,
    Recommendation,
    normalize_attributes,
    normalize_candidates,
    normalize_id,
)
from backdrop.protocols.task import FULL_RANKING
from backdrop.runs.result_schema import Results
from backdrop.runs.run_directory import RunDirectory
from recsys.errors import ConfigError, CorruptArtifactError, DataError, InputError, ResourceError

if TYPE_CHECKING:  # each function imports its own dependencies, to keep `import` fast
    import pandas as pd

    from backdrop.protocols.serving import OfflineRecommender
    from backdrop.sweep.run_comparison import RunComparison

__all__ = [
    "ConfigError",
    "CorruptArtifactError",
    "DataError",
    "FinishedRun",
    "InputError",
    "Item",
    "Reason",
    "Recommendation",
    "ResourceError",
    "Results",
    "StageInfo",
    "SweepCallback",
    "SweepInfo",
    "TrialInfo",
    "compare",
    "evaluate",
    "extend",
    "load_run",
    "sweep",
]


@dataclass(frozen=True)
class FinishedRun:
    """A completed sweep.

    Attributes:
        folder: The run directory, as a `Path`, or its URL, as a string.
        results: The contents of results.json.
    """

    folder: Path | str
    results: Results = field(repr=False)
    _run_directory: RunDirectory = field(repr=False)
    _plugins: Sequence[str] = field(default=(), repr=False)
    _models: dict[str, OfflineRecommender] = field(default_factory=dict, repr=False, compare=False)

    def __repr__(self) -> str:
        results = self.results
        score = results[results.best].test[results.objective]
        label = ", synthetic data" if results.synthetic else ""
        return (
            f"<FinishedRun {str(self.folder)!r}: best {results.best!r}, "
            f"test {results.objective} {score:.4f}{label}>"
        )

    def _repr_html_(self) -> str:
        """Return the summary that a notebook displays."""
        from backdrop.report.notebook import render_run_summary

        return render_run_summary(self.results, str(self.folder))

    def to_dataframe(self) -> pd.DataFrame:
        """Return `results` with a row for each variant, in descending order of validation score."""
        from backdrop.report.dataframes import build_results_frame

        return build_results_frame(self.results)

    def read_trials(self) -> pd.DataFrame:
        """Return trials.parquet: a row for each trial, with its settings and validation score."""
        return self._run_directory.read_table(self._run_directory.trials_path).to_pandas()

    def read_predictions(self, variant: str | None = None, *, full: bool = False) -> pd.DataFrame:
        """Return a row for each test request and seed, with its score, metrics and slices.

        Args:
            variant: Any variant in `results`, including a placebo. Defaults to the run's best.
            full: Whether to return the ranking against all items, whatever the run's `protocol`.
        """
        result = self.results[self.results.best if variant is None else variant]
        path = self._run_directory.get_predictions_path(result.name)
        if full and self.results.record["settings"].get("protocol") != "full":
            if not result.full:
                raise ConfigError(f"{result.name} has no full ranking in this run: omit full=True")
            path = self._run_directory.get_artifact_path(FULL_RANKING, result.name)
        return self._run_directory.read_table(path).to_pandas()

    def recommend(
        self,
        user_id: str | int | np.generic,
        k: SupportsIndex = 10,
        *,
        at: str | date | np.datetime64 | None = None,
        candidates: Iterable[str | int | np.generic] | None = None,
        user: Mapping[str, object] | None = None,
        exclude_bought: bool = False,
        explain: bool = False,
        variant: str | None = None,
    ) -> Recommendation:
        """Return the response of `POST /v1/recommend`, computed from the run's own data.

        A NumPy scalar, an array or a series may take the place of a value, a list or a dict.

        Args:
            user_id: The user to recommend for. An id that is not in the run is a new user.
            k: The maximum number of items.
            at: The time of the request. Defaults to the end of the run's data.
            candidates: The ids of the items to rank. Defaults to all that are available at `at`.
            user: User attributes that replace the stored ones.
            exclude_bought: Whether to exclude the items that the user bought before `at`.
            explain: Whether to fill in each item's `because`.
            variant: The variant to use. Defaults to the run's best.
        """
        from recsys.io.timestamps import parse_time

        query = Query(
            normalize_id(user_id, "the user's id"),
            to_builtin(k),
            None if candidates is None else normalize_candidates(candidates),
            None if user is None else normalize_attributes(user),
            bool(explain),
        )
        query.validate()  # before the slow step of loading a model

        model = self.model(variant)
        timestamp = model.default_time
        if at is not None:
            time_text = str(to_builtin(at) or at)  # NaT is converted to None
            timestamp = parse_time(time_text, model.timezone, "at")
        excluded_item_ids = []
        if exclude_bought:
            excluded_item_ids = model.list_purchased_items(query.user_id, timestamp)
        recommendation = model.recommend(query, timestamp, excluded_item_ids)
        return ModelEvidence.from_results(self.results, variant).apply_to(recommendation)

    def model(self, variant: str | None = None) -> OfflineRecommender:
        """Return the recommender of `variant`, or of the best variant. It is loaded only once."""
        from backdrop.tasks.registry import get_bundle_task

        name = self.results.resolve_variant_name(variant)
        if name not in self._models:
            bundle = self.bundle(name)
            self._models[name] = get_bundle_task(bundle).load_recommender(bundle, self._plugins)
        return self._models[name]

    def bundle(self, variant: str | None = None) -> Path:
        """Return the local bundle directory of `variant`, or of the best variant."""
        name = self.results.resolve_variant_name(variant)
        return self._run_directory.download_path(self._run_directory.get_bundle_path(name))

    def write_report(self) -> Path:
        """Rewrite report.html and its tables, and return the path of report.html.

        For a run in a bucket, only the local copy is written.
        """
        from backdrop.report.page import write_report

        write_report(self._run_directory, self.folder)
        return self._run_directory.report_path


def load_run(folder: str | Path, plugins: Sequence[str | Path] = ()) -> FinishedRun:
    """Open a completed run by path or URL. This needs no Ray or dataset.

    Args:
        folder: The run's directory or URL.
        plugins: The modules that define its plug-in models. No other code is loaded.
    """
    run_directory = RunDirectory.from_location(folder)
    results = run_directory.read_results()
    return FinishedRun(units.parse_location(folder), results, run_directory, _list_modules(plugins))


def compare(
    run_a: FinishedRun | str | Path,
    run_b: FinishedRun | str | Path,
    *,
    variant_a: str | None = None,
    variant_b: str | None = None,
) -> RunComparison:
    """Compare two completed runs, as the `compare` command does. Differences are B minus A.

    Args:
        run_a: The reference run, or its directory or URL.
        run_b: The other run.
        variant_a: Any variant in the results of `run_a`. Defaults to its best.
        variant_b: The same for `run_b`.
    """
    from backdrop.tasks.run_evaluation import compare_finished_runs

    return compare_finished_runs(_get_location(run_a), _get_location(run_b), variant_a, variant_b)


def evaluate(
    run: FinishedRun | str | Path,
    *,
    export: str | Path | None = None,
    scores: object = None,
    name: str | None = None,
    plugins: Sequence[str | Path] = (),
) -> FinishedRun:
    """Export a run's requests or add an external model, as `evaluate` does, and reload the run.

    Args:
        run: The completed run, or its directory or URL.
        export: A new or empty directory for the run's data, requests and candidates.
        scores: A file, or a pandas, Polars or Arrow table, with the columns `request_id`,
            `item_id`, `score` and optionally `seed`.
        name: The external model's name. Defaults to the stem of the file `scores`.
        plugins: The modules that define the run's plug-in metrics. Defaults to those with which
            a `FinishedRun` was loaded.
    """
    from backdrop.tasks.run_evaluation import add_external_scores, export_requests

    location = _get_location(run)
    modules = _get_plugins(run, plugins)
    if (export is None) == (scores is None):
        raise ConfigError("give either export or scores")
    if export is None:
        add_external_scores(location, scores, name, modules)
    else:
        export_requests(location, export)
    return load_run(location, modules)


def extend(
    run: FinishedRun | str | Path,
    *,
    settings: Mapping[str, object] | Sequence[str] = (),
    data: str | Path | None = None,
    out: str | Path | None = None,
    address: str | None = None,
    plugins: Sequence[str | Path] = (),
    callbacks: Sequence[SweepCallback] = (),
) -> FinishedRun:
    """Add to a run or resume it, as the `extend` command does, and return the completed run.

    Args:
        run: The run, or its directory or URL.
        settings: Overrides of the run's settings, as for `sweep`. Those of `variants`,
            `baselines`, `metrics` and `ablate` add to the run's lists.
        data: The dataset's directory or URL. Defaults to the one that the run records.
        out: The directory or URL of a new run, which may differ from `run` in any setting and
            starts from its best trials. By default `run` itself is extended.
        address: The Ray cluster to join, as for `sweep`.
        plugins: The run's plug-in modules, and any new ones. Defaults to those with which a
            `FinishedRun` was loaded. Only these and the `plugins` of `settings` are executed.
        callbacks: Receivers of progress events.
    """
    from backdrop.config.search_space import SweepSettings
    from backdrop.integrations.terminal import show_progress
    from backdrop.tasks.sweep_job import SweepJob

    with show_progress(callbacks) as callback_list:
        job = SweepJob.from_run(
            _get_location(run),
            _format_overrides(settings),
            _get_plugins(run, plugins),
            data_location=None if data is None else units.parse_location(data),
            output_location=None if out is None else units.parse_location(out),
            address=address,
            callbacks=callback_list,
        )
        job.run_to_completion(callback_list)
    return load_run(job.output_location, job.space.settings[SweepSettings].plugins)


def sweep(
    space: str | Path | None = None,
    *,
    data: str | Path | Mapping[str, Any] | None = None,
    data_config: Mapping[str, object] | str | Path | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, object] | Sequence[str] = (),
    address: str | None = None,
    callbacks: Sequence[SweepCallback] = (),
) -> FinishedRun:
    """Run or resume a sweep, as the `sweep` command does, and return the completed run.

    Args:
        space: A built-in search space's name, or a YAML file. The default depends on `data`.
        data: The dataset's directory or URL, or a dict from a table's name to a pandas, Polars or
            Arrow table, or to the path of its files. Defaults to synthetic data.
        data_config: For a dict of tables, the keys of dataset.yaml, or the path of such a file.
        out: The run's directory or URL. Defaults to a directory under runs/.
        settings: Overrides by key, as in `{"train.epochs": 20}`, or `key=value` strings.
        address: The Ray cluster to join. By default, the Ray of an earlier `ray.init()` is
            used, or else a private local one is started.
        callbacks: Receivers of progress events.
    """
    from backdrop.config.search_space import SweepSettings
    from backdrop.integrations.terminal import show_progress
    from backdrop.protocols.task_definition import DataRequest
    from backdrop.tasks.sweep_job import SweepJob

    overrides = _format_overrides(settings)
    output_location = None if out is None else units.parse_location(out)
    space_name = str(Path(space).expanduser()) if space else None
    with show_progress(callbacks) as callback_list, _open_data(data, data_config) as data_location:
        request = DataRequest(space_name, overrides, data_location, callback_list)
        job = SweepJob.from_request(request, output_location, address)
        job.run_to_completion(callback_list)
    return load_run(job.output_location, job.space.settings[SweepSettings].plugins)


def _open_data(
    data: str | Path | Mapping[str, Any] | None,
    data_config: Mapping[str, object] | str | Path | None,
) -> AbstractContextManager[str | Path | None]:
    """Return a context that yields the dataset's location, or None for the default dataset."""
    if isinstance(data, Mapping):
        from backdrop.tasks.table_dataset import open_table_dataset

        return open_table_dataset(data, data_config)
    if not isinstance(data, str | PathLike | None):
        raise ConfigError(
            "data must be a path, a URL or a dict of tables, as in "
            f"data={{'interactions': ..., 'items': ...}}, not a {type(data).__name__}"
        )
    if data_config is not None:
        raise ConfigError(
            "data_config applies only when data is a dict of tables: a directory has dataset.yaml"
        )
    return nullcontext(None if data is None else units.parse_location(data))


def _get_location(run: FinishedRun | str | Path) -> str | Path:
    return run.folder if isinstance(run, FinishedRun) else units.parse_location(run)


def _get_plugins(run: FinishedRun | str | Path, plugins: Sequence[str | Path]) -> list[str]:
    return _list_modules(plugins or (run._plugins if isinstance(run, FinishedRun) else ()))


def _list_modules(plugins: Sequence[str | Path] | str | Path) -> list[str]:
    return [str(plugins)] if isinstance(plugins, str | Path) else list(map(str, plugins))


def _format_overrides(settings: Mapping[str, object] | Sequence[str]) -> Sequence[str]:
    """Convert `settings` to `key=value` strings, which run.json records as a command line."""
    if isinstance(settings, str):
        return [settings]
    if hasattr(settings, "items"):  # a mapping, or a pandas row
        # JSON with a space after each colon is valid YAML.
        to_yaml = partial(json.dumps, ensure_ascii=False, separators=(",", ": "))
        return [f"{key}={to_yaml(to_config_value(value))}" for key, value in settings.items()]
    return [str(pair) for pair in settings]
