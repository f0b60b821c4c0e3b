"""A search whose trials train nothing and advance a simulated clock."""

import heapq
import math
from itertools import count

from optuna.storages import InMemoryStorage
from optuna.trial import TrialState

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.callbacks import CallbackList, StageInfo, StageProgress
from backdrop.sweep.study import VariantStudy, open_studies
from backdrop.sweep.trial_scheduler import TrialScheduler
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.variants import resolve_variants

TRIAL_SECONDS = {"base": 2, "boew": 10, "iegcn": 60, "random": 1}
BASE_OVERRIDES = "variants=[base,boew,iegcn]", "baselines=[random]", "train.epochs=1"


def create_studies(*overrides, storage=None):
    """Return a study of three-epoch trials for each variant, by name."""
    base_overrides = "variants=[base,boew,iegcn,boew+iegcn]", "train.epochs=3"
    base_overrides += ("baselines=[random,popular,recent,newest,similar]",)
    space = load_task_space("quick", [*base_overrides, *overrides])
    storage = storage or InMemoryStorage()
    return {
        variant.name: VariantStudy(storage, variant, space, "score")
        for variant in resolve_variants(space.settings)
    }


def run_trial(study, curve=(1, 1, 1)):
    """Report `curve`, a list or a function of the parameters, until the trial ends. Return it."""
    trial = study.start_trial()
    for score in curve(trial.params) if callable(curve) else curve:
        if study.report_epoch(trial, {"score": score}) != TrialState.RUNNING:
            break
    return study.trials[-1]


class SimulatedSearch:
    """Creates or resumes a search of the variants in `TRIAL_SECONDS`. `now` is in seconds."""

    def __init__(self, journal_path, *overrides, slot_count=3, callbacks=()):
        space = load_task_space("quick", [*BASE_OVERRIDES, *overrides])
        self.now = 0
        self.studies = open_studies(journal_path, resolve_variants(space.settings), space, "score")
        self.scheduler = TrialScheduler(
            self.studies,
            space.settings[SweepSettings],
            count_slots=lambda: slot_count,
            progress=StageProgress(StageInfo("Trials"), CallbackList(callbacks)),
            save_journal=lambda: None,
            clock=lambda: self.now,
        )

    def run(self, stop_time=math.inf):
        """Run until the search ends or `stop_time`, and return each variant's trial count."""
        end_times = []  # a heap of (end time, trial id)
        trial_ids = map(str, count())
        while not self.scheduler.is_finished and self.now < stop_time:
            for trial_id in trial_ids:
                trial = self.scheduler.start_trial(trial_id)
                if trial is None:
                    break
                heapq.heappush(end_times, (self.now + TRIAL_SECONDS[trial["variant"]], trial_id))
            if end_times:
                self.now, trial_id = heapq.heappop(end_times)
                self.scheduler.report_epoch(trial_id, {"score": self.now % 7}, "node")
        return [len(study.trials) for study in self.studies]
