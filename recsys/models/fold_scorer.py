"""The scorer of a backtest."""

from collections.abc import Mapping
from dataclasses import dataclass

from recsys.arrays import Floats, Ints
from recsys.models.scorer import Scorer


@dataclass(frozen=True)
class FoldScorer:
    """Scores each test segment with the model of its fold. `scorers` are by first test segment."""

    scorers: Mapping[int, Scorer]

    def score(
        self, segment: int, users: Ints, candidates: Ints, times: Ints | None = None
    ) -> Floats:
        fold_start = max(start for start in self.scorers if start <= segment)
        return self.scorers[fold_start].score(segment, users, candidates, times)
