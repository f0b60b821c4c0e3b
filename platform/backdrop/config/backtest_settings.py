"""The settings of the split, the backtest and the refit.

None is part of a run's identity: the dataset's fingerprints have the dates that result.
"""

from dataclasses import dataclass
from typing import Annotated

from backdrop.config.resumable import Resumable
from recsys.data.timeline import MIN_DEFAULT_TEST_DAYS
from recsys.settings import Between, Section

MAX_TEST_DAYS_KEY = "backtest.max_test_days"


@dataclass(frozen=True)
class SplitSettings(Section):
    """Times in the dataset's zone. Each replaces the same key of `split` in dataset.yaml."""

    name = "split"
    train_from: Annotated[str | None, Resumable()] = None
    validation_from: Annotated[str | None, Resumable()] = None
    test_from: Annotated[str | None, Resumable()] = None
    test_until: Annotated[str | None, Resumable()] = None


@dataclass(frozen=True)
class BacktestSettings(Section):
    """The division of the test period.

    Attributes:
        folds: The number of parts of the test period. Models are retrained before each.
        max_test_days: The longest test period, if no date starts it or the validation period.
    """

    name = "backtest"
    folds: Annotated[int, Between(1, 100), Resumable()] = 1
    max_test_days: Annotated[int, Between(MIN_DEFAULT_TEST_DAYS, 3650), Resumable()] = (
        MIN_DEFAULT_TEST_DAYS
    )


@dataclass(frozen=True)
class RefitSettings(Section):
    """`refit` is whether each exported model is trained once more on all data, for serving."""

    refit: Annotated[bool, Resumable()] = True
