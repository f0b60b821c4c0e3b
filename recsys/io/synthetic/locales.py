"""What differs between the languages of the synthetic shop."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recsys.arrays import Strings
from recsys.errors import make_unknown_name_error
from recsys.io.synthetic import english
from recsys.io.synthetic.settings import ZONE
from recsys.io.synthetic.themes import PREFECTURES, PROMOTION_LABELS, SYLLABLES, THEMES, Theme

DEFAULT_LANGUAGE = "ja"
SYLLABLES_PER_WORD = 5


@dataclass(frozen=True)
class Locale:
    """The words, time zone and currency of a shop.

    Each sequence has the same length in every locale, so a seed gives the same random draws.

    Attributes:
        item_template: An item's text, with the fields `label`, `brand`, `main` and `extra`.
        price_step: Every price is a multiple of this.
        genders: The values for female and male.
        region_column: The name of the users' column that holds `regions`.
        connectives: The strings between the words of a post.
        endings: The strings after the last word of a post.
    """

    language: str
    zone: str
    themes: Sequence[Theme]
    syllables: Sequence[str]
    promotion_labels: Sequence[str]
    item_template: str
    price_step: int
    genders: tuple[str, str]
    region_column: str
    regions: Sequence[str]
    connectives: Sequence[str]
    endings: Sequence[str]

    @cached_property
    def goods(self) -> Strings:
        """(themes, goods per theme) words of item texts and posts."""
        return np.array([theme.goods.split() for theme in self.themes], object)

    @cached_property
    def events(self) -> Strings:
        """(themes, events per theme) words that occur only in posts."""
        return np.array([theme.events.split() for theme in self.themes], object)

    def generate_words(self, count: int, rng: np.random.Generator) -> Strings:
        """Return distinct invented words, as the long tail of the vocabulary."""
        syllables = self.syllables
        codes = rng.choice(len(syllables) ** SYLLABLES_PER_WORD, count, replace=False)
        digits = np.transpose(np.unravel_index(codes, (len(syllables),) * SYLLABLES_PER_WORD))
        return np.array(["".join(syllables[digit] for digit in word) for word in digits], object)


JAPANESE = Locale(
    language="ja",
    zone=ZONE,
    themes=THEMES,
    syllables=SYLLABLES,
    promotion_labels=PROMOTION_LABELS,
    item_template="【{label}】{brand}の{main}と{extra}のセット",
    price_step=100,
    genders=("女性", "男性"),
    region_column="prefecture",
    regions=PREFECTURES,
    connectives=("の", "と", "や", "に", "で", "、"),
    endings=("がすごい。", "が気になる", "を見た！", "はどうかな", "だった。"),
)
ENGLISH = Locale(
    language="en",
    zone="America/New_York",
    themes=english.THEMES,
    syllables=english.SYLLABLES,
    promotion_labels=english.PROMOTION_LABELS,
    item_template="[{label}] {brand} {main} and {extra} set",
    price_step=1,
    genders=("female", "male"),
    region_column="state",
    regions=english.STATES,
    connectives=(" of ", " and ", " or ", " for ", " with ", ", "),
    endings=(" is amazing.", " is on my mind", " again!", ", why not?", " it was."),
)
LOCALES = {locale.language: locale for locale in (JAPANESE, ENGLISH)}


def get_locale(language: str) -> Locale:
    """Return the locale of `language`, or raise `ConfigError` if there is none."""
    if language not in LOCALES:
        raise make_unknown_name_error("language", language, LOCALES)
    return LOCALES[language]
