"""One Optuna study per variant, each with its own budget and pruner. The journal is the state."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from optuna.storages import BaseStorage
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import FrozenTrial, Trial, TrialState

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.task import Variant, find_best_epoch
from backdrop.runtime import optuna_compat
from backdrop.storage.atomic import translate_disk_errors
from backdrop.sweep.importance import compute_stable_importances
from backdrop.sweep.pruning import create_pruner
from backdrop.sweep.sampling import (
    Params,
    count_combinations,
    create_optuna_study,
    fit_warm_start_params,
    list_initial_params,
    remove_duplicates,
    sample_params,
    to_distribution,
)
from backdrop.sweep.warm_start import WarmStartRun
from recsys.errors import ConfigError, CorruptArtifactError

SCORED_STATES = (TrialState.COMPLETE, TrialState.PRUNED)
# At these counts, a trial's own parameters are assumed to be the cause, and the trial fails.
MAX_CRASHES_PER_TRIAL = 3
MAX_NODE_LOSSES_PER_TRIAL = 20


class VariantStudy:
    """The search of one variant. A trial's value is the validation score of its best epoch.

    Attributes:
        trials: The trials that count toward the budget: all but the interrupted ones.
        planned_budget: The `trials` setting, or the size of the search space if that is smaller.
        budget: `planned_budget`, or less after the time budget is exhausted.
    """

    def __init__(
        self, storage: BaseStorage, variant: Variant, space: SearchSpace, objective: str
    ) -> None:
        self.variant = variant
        self.objective = objective
        sweep_settings = space.settings[SweepSettings]
        self._seed = sweep_settings.seed
        self._defaults = space.settings.to_flat_dict()
        self._dimensions = {
            key: space.search[key] for key in variant.setting_keys if key in space.search
        }
        self._costly_keys = []
        if sweep_settings.pruner == "halving":
            self._costly_keys = [
                key for key in self._dimensions if space.settings.find_section(key).costly
            ]
        self.planned_budget = int(min(sweep_settings.trials, count_combinations(self._dimensions)))
        self.budget = self.planned_budget
        self._study = create_optuna_study(
            study_name=variant.name,
            storage=storage,
            pruner=create_pruner(sweep_settings.pruner, variant.max_epochs),
            load_if_exists=True,
        )
        # Trials that a stopped sweep left unfinished do not count, and are run again.
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            optuna_compat.set_stored_trial_attribute(storage, trial, "interrupted", True)
            self._study.tell(trial.number, state=TrialState.FAIL)
        self.trials = self._list_counted_trials()

    @property
    def remaining_count(self) -> int:
        return max(0, self.budget - len(self.trials))

    @property
    def running_count(self) -> int:
        return sum(trial.state == TrialState.RUNNING for trial in self.trials)

    @property
    def started_count(self) -> int:
        """The number of trials, including interrupted ones that have not been retried yet."""
        return len(self.trials) + len(self._list_interrupted_params())

    @property
    def elapsed_seconds(self) -> float:
        """The duration of the whole search, as last passed to `record_elapsed_time`."""
        return float(self._study.user_attrs.get("search_seconds", 0))

    def record_elapsed_time(self, seconds: float) -> None:
        self._study.set_user_attr("search_seconds", seconds)

    @property
    def warm_start_params(self) -> list[Params] | None:
        """The parameters that go first, or None if `record_warm_start` hasn't been called."""
        return self._study.user_attrs.get("warm_start")

    @property
    def is_missing_from_warm_start(self) -> bool:
        return bool(self._dimensions) and self.warm_start_params == []

    def record_warm_start(self, ranked_settings: Sequence[Mapping[str, object]]) -> None:
        """Store an earlier run's best trials in the journal, so resuming doesn't need that run."""
        params = fit_warm_start_params(self._dimensions, self._defaults, ranked_settings)
        self._study.set_user_attr("warm_start", params)

    def get_best_trial(self) -> FrozenTrial | None:
        """Return the earliest trial with the highest score, or None if no trial has a score."""
        return max(
            self._list_scored_trials(),
            key=lambda trial: trial.user_attrs["validation"][self.objective],
            default=None,
        )

    def compute_importances(self) -> dict[str, float]:
        """Return the importance of each key whose effect is stable under resampling."""
        return compute_stable_importances(self._list_scored_trials())

    def list_upcoming_params(self) -> list[Params]:
        """Return the parameters of the remaining trials that do not depend on future results."""
        interrupted_params = self._list_interrupted_params()
        started_params = interrupted_params + [trial.params for trial in self.trials]
        initial_params = self._list_initial_params()
        untried_params = [params for params in initial_params if params not in started_params]
        return (interrupted_params + untried_params)[: self.remaining_count]

    def start_trial(self) -> Trial:
        """Start a trial, with an interrupted trial's parameters if there is one."""
        if not self._study.get_trials(deepcopy=False, states=[TrialState.WAITING]):
            if interrupted_params := self._list_interrupted_params():
                params = interrupted_params[0]
            else:
                params = sample_params(
                    self._dimensions,
                    self._list_initial_params(),
                    self.trials,
                    self._seed,
                    self._costly_keys,
                )
            self._study.enqueue_trial(params)
        trial = self._study.ask(
            {key: to_distribution(dimension) for key, dimension in self._dimensions.items()}
        )
        self.trials = self._list_counted_trials()
        return trial

    def report_epoch(self, trial: Trial, validation: Mapping[str, float]) -> TrialState:
        """Record an epoch's metrics, and return the trial's state: RUNNING if it continues."""
        curve = [*trial.user_attrs.get("curve", []), validation[self.objective]]
        trial.set_user_attr("curve", curve)
        if find_best_epoch(curve) == len(curve):
            trial.set_user_attr("validation", dict(validation))
            trial.set_user_attr("epoch", len(curve))
        trial.report(max(curve), len(curve))
        if self.variant.should_stop(curve):
            return self._finish_trial(trial, TrialState.COMPLETE, max(curve))
        if trial.should_prune():
            return self._finish_trial(trial, TrialState.PRUNED)
        return TrialState.RUNNING

    def fail_trial(self, trial: Trial, reason: str) -> None:
        """Record a failure that counts toward the budget and is not retried."""
        trial.set_user_attr("failure", reason)
        self._finish_trial(trial, TrialState.FAIL)

    def handle_lost_trial(self, trial: Trial, cause: str, crashed: bool) -> str | None:
        """Record that a trial lost its worker. `crashed` means that it may be the cause.

        Returns:
            The failure reason if the trial has reached its retry limit, or None if it is retried.
        """
        attempt_count = 1 + sum(
            attempt.params == trial.params and attempt.user_attrs.get("crashed") == crashed
            for attempt in self._study.get_trials(deepcopy=False)
        )
        if attempt_count >= (MAX_CRASHES_PER_TRIAL if crashed else MAX_NODE_LOSSES_PER_TRIAL):
            reason = f"{cause} ({attempt_count} attempts)"
            self.fail_trial(trial, reason)
            return reason
        trial.set_user_attr("interrupted", True)
        trial.set_user_attr("crashed", crashed)
        self._finish_trial(trial, TrialState.FAIL)
        return None

    def _list_initial_params(self) -> list[Params]:
        shared_params = list_initial_params(self._dimensions, self._defaults, self._seed)
        return remove_duplicates([*(self.warm_start_params or []), *shared_params])

    def _list_interrupted_params(self) -> list[Params]:
        """Return the distinct parameters of interrupted trials that have not been retried."""
        counted_params = [trial.params for trial in self.trials]
        interrupted_params: list[Params] = []
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.FAIL]):
            if "interrupted" in trial.user_attrs:
                params = optuna_compat.get_enqueued_params(trial)
                if params not in counted_params and params not in interrupted_params:
                    interrupted_params.append(params)
        return interrupted_params

    def _finish_trial(
        self, trial: Trial, state: TrialState, value: float | None = None
    ) -> TrialState:
        self._study.tell(trial, value, state)
        self.trials = self._list_counted_trials()
        return state

    def _list_counted_trials(self) -> list[FrozenTrial]:
        return [
            trial
            for trial in self._study.get_trials(deepcopy=False)
            if trial.state != TrialState.WAITING and "interrupted" not in trial.user_attrs
        ]

    def _list_scored_trials(self) -> list[FrozenTrial]:
        return [trial for trial in self.trials if trial.state in SCORED_STATES]


def open_studies(
    journal_path: Path, variants: Sequence[Variant], space: SearchSpace, objective: str
) -> list[VariantStudy]:
    """Create or resume a study for each variant. No other process may be writing to the journal.

    Raises:
        CorruptArtifactError: If a complete line of the journal is not valid JSON.
        InputError: If a new search can't read the run that `warm_start` names.
    """
    with translate_disk_errors(journal_path):
        _repair_journal(journal_path)
        storage = JournalStorage(JournalFileBackend(str(journal_path)))
        studies = [VariantStudy(storage, variant, space, objective) for variant in variants]
        if location := space.settings[SweepSettings].warm_start:
            _record_warm_starts(studies, location)
    elapsed_seconds = max(study.elapsed_seconds for study in studies)
    if elapsed_seconds >= space.settings[SweepSettings].search_seconds:
        equalize_budgets(studies)
    return studies


def equalize_budgets(studies: Sequence[VariantStudy]) -> None:
    """Limit every budget to the most trials that any study has started, when time runs out."""
    max_started_count = max(1, *(study.started_count for study in studies))
    for study in studies:
        study.budget = min(study.budget, max_started_count)


def _record_warm_starts(studies: Sequence[VariantStudy], location: str) -> None:
    new_studies = [study for study in studies if study.warm_start_params is None]
    if not new_studies:
        return
    try:
        run = WarmStartRun.from_location(location)
    except ConfigError:
        if len(new_studies) == len(studies):
            raise
        run = None  # deleted since the search began, which must not prevent adding a variant
    for study in new_studies:
        study.record_warm_start(run.list_ranked_settings(study.variant.name) if run else [])


def _repair_journal(journal_path: Path) -> None:
    """Remove the stale lock and the partial last line that a kill or a full disk can leave."""
    optuna_compat.get_journal_lock_path(journal_path).unlink(missing_ok=True)
    content = journal_path.read_bytes() if journal_path.exists() else b""
    *lines, partial_line = content.split(b"\n")
    for line_number, line in enumerate(lines, start=1):
        try:
            json.loads(line)
        except ValueError:
            raise CorruptArtifactError(
                f"the run's {journal_path.name} is corrupt at line {line_number:,}: restore it, or "
                "delete that line, all later lines and the checkpoints directory to rerun those "
                "trials"
            ) from None
    if partial_line:
        os.truncate(journal_path, len(content) - len(partial_line))
