"""A shop's split and folds, from the sweep's settings."""

from dataclasses import asdict, replace

from backdrop.config.backtest_settings import BacktestSettings, SplitSettings
from backdrop.ingest.corpus import Corpus
from backdrop.runs.result_schema import FoldResult
from recsys.data.folds import Fold, list_folds
from recsys.data.timeline import Timeline
from recsys.data.times import HOUR, format_time, to_local_date
from recsys.io.dataset import Dataset, parse_split
from recsys.settings import Settings


def apply_split_settings(dataset: Dataset, settings: Settings) -> Dataset:
    """Return `dataset` with the dates of `split.*` in place of its own.

    Raises:
        InputError: If a date is invalid.
    """
    texts = {key: text for key, text in asdict(settings[SplitSettings]).items() if text is not None}
    return replace(dataset, split={**dataset.split, **parse_split(texts, dataset.timezone)})


def list_backtest_folds(timeline: Timeline, dataset: Dataset, settings: Settings) -> list[Fold]:
    return list_folds(timeline, dataset.effective_timezone, settings[BacktestSettings].folds)


def describe_folds(timeline: Timeline, dataset: Dataset, settings: Settings) -> list[FoldResult]:
    """Return the dates of each fold."""
    zone = dataset.effective_timezone

    def format_start(segment: int) -> str:
        return format_time(timeline.get_segment_start(segment), zone)

    return [
        FoldResult(
            train_from=format_start(fold.train.start),
            validation_from=format_start(fold.validation.start) if fold.validation else None,
            test_from=format_start(fold.test.start),
            # The timeline's last segment has no purchase.
            test_until=format_start(min(fold.test.stop, len(timeline) - 1)),
            first_day=to_local_date(timeline.get_segment_start(fold.test.start), zone),
        )
        for fold in list_backtest_folds(timeline, dataset, settings)
    ]


def find_last_served_segment(timeline: Timeline, corpus: Corpus) -> int:
    """Return the segment in which a server starts: the last, unless the posts end before it.

    No model was trained on such a gap in the posts.
    """
    last_segment = len(timeline) - 1
    last_hour = timeline.get_segment_start(last_segment) // HOUR
    has_gap = corpus.has_posts and corpus.hour_range[1] < last_hour
    return last_segment - 1 if has_gap else last_segment


def create_refit_fold(timeline: Timeline, corpus: Corpus) -> Fold:
    """Return the fold that trains on everything before the segment in which a server starts."""
    return Fold.from_test_segments(find_last_served_segment(timeline, corpus), len(timeline))
