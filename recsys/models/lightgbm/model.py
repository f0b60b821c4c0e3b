"""The `lightgbm` model."""

from collections.abc import Iterator, Mapping
from typing import Any

from recsys.arrays import Floats
from recsys.models.base import Model, ModelState
from recsys.models.lightgbm.boosting import iter_boosting_epochs
from recsys.models.lightgbm.context import ContextProjection
from recsys.models.lightgbm.forest import Forest
from recsys.models.lightgbm.settings import LightGbmSettings
from recsys.models.lightgbm.table import build_training_table
from recsys.models.requests import Requests
from recsys.models.training_data import TrainingData


class LightGbm(Model):
    """Gradient-boosted trees on `Requests.features`, with a ranking loss."""

    summary = "gradient-boosted trees that rank by the signals' features"
    settings_type = LightGbmSettings
    settings: LightGbmSettings

    def fit(self, data: TrainingData) -> Iterator[None]:
        settings = self.settings
        examples, self._projection = build_training_table(data, settings.negatives, settings.rows)
        epochs = iter_boosting_epochs(examples, settings, data.seed)
        del examples  # so that `epochs` can free the table
        self._forest = Forest.from_model_dump({"tree_info": []})  # if nothing can be learned
        for booster in epochs:
            self._forest = Forest.from_model_dump(booster.dump_model())
            yield

    def score(self, requests: Requests) -> Floats:
        context = self._projection.project_context(requests)
        return self._forest.predict(*requests.list_feature_blocks(context))

    def save(self) -> ModelState:
        return {
            **self._forest.to_state(),
            "context.mean": self._projection.mean,
            "context.weights": self._projection.weights,
        }

    def load(self, state: Mapping[str, Any]) -> None:
        self._forest = Forest.from_state(state)
        self._projection = ContextProjection(state["context.mean"], state["context.weights"])
