"""The generator's settings, preset scales and start time."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated
from zoneinfo import ZoneInfo

import pyarrow as pa

from recsys.arrays import Ints
from recsys.errors import ConfigError
from recsys.settings import Between, Section

ZONE = "Asia/Tokyo"
START_TIME = datetime(2017, 6, 1, tzinfo=ZoneInfo(ZONE))  # when the paper's data begins
START_TIMESTAMP = int(START_TIME.timestamp())
SALE_DAYS = 7, 14  # the minimum and maximum length of a sale
# Memory limits: the generator holds a day's posts, and an hour's (buyer, item on sale) matrix.
MAX_DAILY_POSTS = 2_000_000
MAX_HOURLY_PAIRS = 50_000_000


@dataclass(frozen=True)
class SynthSettings(Section):
    """The size of a synthetic dataset, and the strength of its signal.

    Attributes:
        words: Size of the generated vocabulary.
        bursts: Mean number of bursts per day.
        effect: Scale of a burst's effect on demand.
        delay: Hours from a burst in the stream to its effect on demand.
        named: Fraction of a burst's posts that name goods. At 0 only event words trend. No item
            text has those, so only co-occurrence outside bursts links them to goods.
    """

    days: Annotated[int, Between(4, 1000)] = 56
    posts: Annotated[int, Between(100, 30_000_000)] = 120_000
    words: Annotated[int, Between(100, 100_000)] = 3_000
    items: Annotated[int, Between(50, 1_000_000)] = 1_600
    users: Annotated[int, Between(10, 2_000_000)] = 2_500
    purchases: Annotated[int, Between(100, 10_000_000)] = 16_000
    bursts: Annotated[float, Between(0, 24)] = 1.0
    effect: Annotated[float, Between(0, 100)] = 1.0
    delay: Annotated[int, Between(0, 336)] = 8
    named: Annotated[float, Between(0, 1)] = 1.0
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.posts > MAX_DAILY_POSTS * self.days:
            raise ConfigError(
                f"posts={self.posts} in days={self.days} would exhaust memory: the limit is "
                f"{MAX_DAILY_POSTS:,} posts per day"
            )
        on_sale_count = self.items * min(1, sum(SALE_DAYS) / 2 / (self.days + SALE_DAYS[0]))
        hourly_pairs = on_sale_count * self.purchases / self.days / 24
        if hourly_pairs > MAX_HOURLY_PAIRS:
            raise ConfigError(
                f"purchases={self.purchases} of items={self.items} in days={self.days} would "
                f"exhaust memory: they give {hourly_pairs:,.0f} (buyer, item on sale) pairs per "
                f"hour, and the limit is {MAX_HOURLY_PAIRS:,}"
            )


SCALES = {
    "tiny": SynthSettings(days=28, posts=6_000, words=200, items=160, users=150, purchases=1_500),
    "small": SynthSettings(),
    "paper": SynthSettings(
        days=122, posts=2_464_645, words=20_000, items=14_875, users=33_624, purchases=116_743
    ),
}


def to_timestamps(seconds: Ints, zone: str = ZONE) -> pa.Array:
    """Convert offsets in seconds from the date of `START_TIME` in `zone` to Arrow timestamps."""
    start = int(START_TIME.replace(tzinfo=ZoneInfo(zone)).timestamp())
    return pa.array(start + seconds, pa.timestamp("s", zone))
