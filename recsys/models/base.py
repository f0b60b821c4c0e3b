"""The interface of a model that trains itself: trees, a heuristic or a wrapped library."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from recsys.arrays import Array, Floats
from recsys.models.requests import Requests
from recsys.models.training_data import TrainingData
from recsys.settings import Section

ModelState = Mapping[str, Array | bytes | str]


class Model:
    """Base class of models. A new instance is either fitted or loaded, and then scores.

    Attributes:
        summary: The description shown in the report.
        version: Increment it when anything outside the model's file changes its scores.
        settings_type: The section that is passed to the constructor, if any.
        is_stochastic: If false, the winner is retrained on one seed only.
        is_personalized: If false, scores don't depend on the user, and are cached for each segment.
        is_baseline: If true, the model is not combined with signals, and is named in `baselines`.
        baseline_signals: The signals that a baseline always reads.
    """

    summary: ClassVar[str] = "a model of your own"
    version: ClassVar[int] = 1
    settings_type: ClassVar[type[Section] | None] = None
    is_stochastic: ClassVar[bool] = True
    is_personalized: ClassVar[bool] = True
    is_baseline: ClassVar[bool] = False
    baseline_signals: ClassVar[Sequence[str]] = ()

    def __init__(self, settings: Any = None) -> None:
        self.settings = settings

    def fit(self, data: TrainingData) -> Iterator[None] | None:
        """Train on `data`. A generator is validated at each `yield`, and may be stopped there."""
        return None

    def score(self, requests: Requests) -> Floats:
        """Return finite (requests, candidates) scores. Higher is better.

        A score must not depend on the other requests, or on earlier calls.
        """
        raise NotImplementedError

    def save(self) -> ModelState:
        """Return what `fit` learned, as numeric arrays, bytes or text. Pickles are rejected."""
        return {}

    def load(self, state: Mapping[str, Any]) -> None:
        """Restore the result of `save`."""
