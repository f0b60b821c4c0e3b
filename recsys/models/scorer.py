"""The interfaces through which evaluation and serving get scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, Protocol, Self

from recsys.arrays import Floats, Ints, Strings
from recsys.models.inputs import ModelInputs


class Scorer(Protocol):
    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        """Score each user's candidates, using only the data that a server would have had.

        Args:
            segment: Index of the segment that contains the requests.
            users: (requests,) user indices.
            candidates: (requests, candidates) item indices.
            times: (requests,) Unix times. The default is the start of `segment`.

        Returns:
            (requests, candidates) scores. Higher is better.
        """


class BoundScorer(ABC):
    """A `Scorer` that is a trained model bound to its `inputs`."""

    inputs: ModelInputs

    @abstractmethod
    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        """Score as `Scorer.score` does."""

    @abstractmethod
    def score_with_masked_words(
        self, segment: int, user: int, items: Ints, words: Strings, times: Ints | None = None
    ) -> Floats:
        """Score each `items[i]` for `user` as if `words[i]` were at its usual frequency."""

    def bind_requests(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Callable[[], Floats]:
        """Return a function that scores these requests with the weights at the time of its call."""
        return partial(self.score, segment, users, candidates, times)

    def with_inputs(self, inputs: ModelInputs) -> Self:
        """Return a scorer that shares the caches, so `inputs` must have equal item features."""
        scorer = copy(self)
        scorer.inputs = inputs
        return scorer

    def export_item_cache(self, segment: int, items: Ints) -> Any:
        """Precompute what depends only on `items`, and return it in a form that can be pickled."""
        return None

    def import_item_cache(self, segment: int, cache: Any) -> None:  # noqa: B027
        """Adopt the result of `export_item_cache` from a scorer of the same model and inputs."""
