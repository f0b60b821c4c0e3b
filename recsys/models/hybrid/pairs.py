"""The inputs of `FollowModel.score`."""

from dataclasses import dataclass

from recsys.arrays import Floats, Ints


@dataclass(frozen=True)
class PairFeatures:
    """Parallel arrays with one value per (user, item) pair.

    `birth_year` and `gender` are the user's, unless a query overrides them. Keyword classes affect
    a score only through `fondness` and `similarity`, so attributions change only those two.
    """

    user: Ints
    item: Ints
    birth_year: Ints
    gender: Ints
    fondness: Floats
    similarity: Floats

    def __getitem__(self, rows: Ints) -> "PairFeatures":
        return PairFeatures(*(column[rows] for column in vars(self).values()))
