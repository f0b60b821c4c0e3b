"""Daily statistics of the stream and the shop, for the report."""

from collections.abc import Sequence
from datetime import date
from itertools import groupby

from backdrop.ingest.stored_stream import StoredStream
from backdrop.runs.result_schema import DailyStatistics
from backdrop.tasks.purchases.trends import find_emerging_words
from recsys.data.shop import Shop
from recsys.data.timeline import SPLITS
from recsys.data.times import HOUR, to_local_date

MAX_WORDS_PER_DAY = 5


def compute_daily_statistics(shop: Shop, stream: StoredStream) -> list[DailyStatistics]:
    """Return the statistics of each local day. A segment belongs to the day on which it starts."""
    if not stream.corpus.has_posts:
        return []
    timeline = shop.timeline
    days = []

    def get_local_date(segment: int) -> date:
        return to_local_date(timeline.get_segment_start(segment), stream.zone)

    for day, group in groupby(range(len(timeline) - 1), get_local_date):
        segments = list(group)
        start = timeline.get_segment_start(segments[0])
        end = timeline.get_segment_start(segments[-1] + 1)
        end_hours = [timeline.get_segment_start(segment + 1) // HOUR for segment in segments]
        days.append(
            DailyStatistics(
                day.isoformat(),
                period=next(
                    split for split in SPLITS if segments[0] in timeline.get_split_segments(split)
                ),
                posts=stream.corpus.count_posts(start // HOUR, end // HOUR),
                purchases=len(shop.purchases.select_between(start, end)),
                emerging=_find_top_words(stream, end_hours),
            )
        )
    return days


def _find_top_words(stream: StoredStream, hours: Sequence[int]) -> dict[str, float]:
    """Return the emerging words with the highest z-scores at any of `hours`, highest first."""
    z_scores: dict[str, float] = {}
    for hour in hours:
        for emerging in find_emerging_words(stream, hour, MAX_WORDS_PER_DAY):
            if emerging.z_score > z_scores.get(emerging.word, 0):
                z_scores[emerging.word] = emerging.z_score
    top_words = sorted(z_scores, key=z_scores.__getitem__, reverse=True)[:MAX_WORDS_PER_DAY]
    return {word: round(z_scores[word], 2) for word in top_words}
