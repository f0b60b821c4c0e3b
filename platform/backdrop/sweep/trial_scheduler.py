"""Allocates trial slots among the variants' studies, and reports trial events to callbacks."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from optuna.trial import Trial, TrialState

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.callbacks import StageProgress, TrialInfo, TrialStatus
from backdrop.sweep.sampling import STRATUM_COUNT
from backdrop.sweep.study import VariantStudy, equalize_budgets


@dataclass
class _RunningTrial:
    study: VariantStudy
    trial: Trial
    info: TrialInfo


class TrialScheduler:
    """A `TrialSource` over the studies of a sweep.

    With `parallel=1`, each study runs its trials sequentially, so the sweep is reproducible.
    Callbacks receive the end of a trial only after `save_journal` has returned.
    """

    def __init__(
        self,
        studies: Sequence[VariantStudy],
        settings: SweepSettings,
        count_slots: Callable[[], int],
        progress: StageProgress,
        save_journal: Callable[[], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._studies = studies
        self._settings = settings
        self._count_slots = count_slots
        self._progress = progress
        self._save_journal = save_journal
        self._clock = clock
        self._budget_seconds = settings.search_seconds
        self._start_time = clock() - max(study.elapsed_seconds for study in studies)
        self._running_trials: dict[str, _RunningTrial] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle no state. Tune saves its searcher, but a run resumes from its journal."""
        return {}

    @property
    def is_finished(self) -> bool:
        has_remaining_trials = any(study.remaining_count for study in self._studies)
        return not self._running_trials and not has_remaining_trials

    def start_trial(self, trial_id: str) -> dict[str, Any] | None:
        """Start a trial of the eligible variant with the fewest trials, or return None."""
        studies = [
            study
            for study in self._select_eligible_studies()
            if study.running_count < self._max_parallel_trials
        ]
        if not studies or len(self._running_trials) >= self._count_slots():
            return None
        # Variants with more keys tend to be slower, so they go first and the sweep ends evenly.
        study = min(
            studies, key=lambda study: (len(study.trials), -len(study.variant.setting_keys))
        )
        trial = study.start_trial()
        info = TrialInfo(
            trial_id,
            study.variant.name,
            number=len(study.trials),
            params=trial.params,
            max_epochs=study.variant.max_epochs,
            objective=study.objective,
        )
        self._running_trials[trial_id] = _RunningTrial(study, trial, info)
        for callback in self._progress.callbacks:
            callback.on_trial_start(info)
        return {"variant": study.variant.name, "params": trial.params}

    def report_epoch(self, trial_id: str, validation: Mapping[str, float], node: str) -> bool:
        running = self._running_trials[trial_id]
        if not running.info.curve:
            running.trial.set_user_attr("node", node)
        state = running.study.report_epoch(running.trial, validation)
        running.info = replace(running.info, curve=tuple(running.trial.user_attrs["curve"]))
        self._progress.add_steps()
        for callback in self._progress.callbacks:
            callback.on_epoch_end(running.info, validation)
        if state != TrialState.RUNNING:
            self._finish_trial(trial_id, "pruned" if state == TrialState.PRUNED else "complete")
        return state == TrialState.RUNNING

    def fail_trial(self, trial_id: str, reason: str) -> None:
        running = self._running_trials[trial_id]
        running.study.fail_trial(running.trial, reason)
        self._finish_trial(trial_id, "failed", reason)

    def handle_lost_trial(self, trial_id: str, cause: str, crashed: bool) -> None:
        running = self._running_trials.get(trial_id)
        if running is None:
            return
        if failure := running.study.handle_lost_trial(running.trial, cause, crashed):
            self._finish_trial(trial_id, "failed", failure)
        else:
            self._progress.add_steps(-running.info.max_epochs)
            self._finish_trial(trial_id, "retrying", cause)

    @property
    def _max_parallel_trials(self) -> int:
        """The limit per study. The default fills the slots, but leaves TPE results to use."""
        if self._settings.parallel:
            return self._settings.parallel
        model_count = sum(study.variant.role == "model" for study in self._studies)
        slots_per_model = math.ceil(self._count_slots() / max(model_count, 1))
        return min(slots_per_model, max(1 + STRATUM_COUNT, self._settings.trials // 4))

    @property
    def _elapsed_seconds(self) -> float:
        """The duration of the search, including the time before it was resumed."""
        return self._clock() - self._start_time

    def _select_eligible_studies(self) -> list[VariantStudy]:
        """Return the studies with remaining trials.

        Under a time budget, omit those that are far ahead, so that equalizing the trial counts
        takes little time after the deadline.
        """
        if self._budget_seconds == math.inf:
            return [study for study in self._studies if study.remaining_count]
        self._enforce_time_budget()
        studies = [study for study in self._studies if study.remaining_count]
        min_trial_count = min((len(study.trials) for study in studies), default=0)
        return [
            study
            for study in studies
            if len(study.trials) < min_trial_count + self._max_parallel_trials
        ]

    def _enforce_time_budget(self) -> None:
        """Once the time budget is exhausted, record that and equalize the trial budgets."""
        if self._studies[0].elapsed_seconds < self._budget_seconds <= self._elapsed_seconds:
            self._save_progress()
        if self._studies[0].elapsed_seconds >= self._budget_seconds:
            equalize_budgets(self._studies)

    def _save_progress(self) -> None:
        self._studies[0].record_elapsed_time(self._elapsed_seconds)
        self._save_journal()

    def _finish_trial(self, trial_id: str, status: TrialStatus, failure: str | None = None) -> None:
        info = replace(self._running_trials.pop(trial_id).info, status=status, failure=failure)
        self._save_progress()
        self._progress.add_steps(info.max_epochs - len(info.curve))
        for callback in self._progress.callbacks:
            callback.on_trial_end(info)
