"""Settings for ranking test requests against the full catalog."""

from dataclasses import dataclass
from typing import Annotated

from recsys.settings import Between, Section


@dataclass(frozen=True)
class FullRankingSettings(Section):
    """Above `pairs` (request, item) pairs, only a random sample of the requests is ranked."""

    name = "full"
    pairs: Annotated[int, Between(1, 10**12)] = 10_000_000
