"""The purchases task's `TaskData`, which combines loading, dry run, summary and task builder."""

from typing import cast

from backdrop.config.search_space import SweepSettings
from backdrop.ingest.corpus import SOURCE_STAGES
from backdrop.protocols.callbacks import SweepCallback
from backdrop.protocols.executor import Executor
from backdrop.protocols.task import Task
from backdrop.protocols.task_data import DataSummary, DryRunStatus, TaskData
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.dry_run import get_dry_run_status
from backdrop.tasks.purchases.evaluation import get_objective
from backdrop.tasks.purchases.plugins import create_plugin_callbacks
from backdrop.tasks.purchases.settings import list_component_keys
from backdrop.tasks.purchases.summary import summarize_dataset
from backdrop.tasks.purchases.task import PurchaseTask
from backdrop.tasks.purchases.task_builder import add_later_folds, build_task


class PurchaseTaskData(PurchaseData, TaskData):
    method_version = 2
    source_stages = SOURCE_STAGES

    @property
    def objective(self) -> str:
        return get_objective(self.settings)

    def create_callbacks(self) -> list[SweepCallback]:
        return create_plugin_callbacks(self.settings[SweepSettings].plugins)

    def list_component_keys(self) -> set[str]:
        return list_component_keys(self.settings)

    def get_dry_run_status(self) -> DryRunStatus:
        return get_dry_run_status(self)

    def summarize_dataset(self, executor: Executor) -> DataSummary:
        return summarize_dataset(self, executor)

    def build_task(self, executor: Executor) -> Task:
        return build_task(self, executor)

    def add_later_folds(self, executor: Executor, task: Task) -> Task:
        return add_later_folds(self, executor, cast(PurchaseTask, task))
