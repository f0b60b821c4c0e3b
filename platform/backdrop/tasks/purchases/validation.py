"""Checks that a loaded dataset can produce meaningful results."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.ingest.corpus import Corpus
from backdrop.ingest.stored_stream import StoredStream
from recsys.arrays import Bools
from recsys.data.shop import Shop
from recsys.data.timeline import SPLITS, Split
from recsys.data.times import HOUR, format_time
from recsys.errors import DataError
from recsys.evaluation.candidates import SAMPLED_NEGATIVE_COUNT
from recsys.evaluation.placebo import get_lag_weeks
from recsys.evaluation.slices import SliceAssigner
from recsys.io.dataset import Dataset
from recsys.io.loaded_rows import validate_drop_rate
from recsys.text.counts import build_incidence_matrix
from recsys.text.tokenizer import MAX_TEXT_LENGTH, detect_script_mismatch
from recsys.text.vectors import VocabSettings

ERROR_THRESHOLD = 0.5  # the fraction of affected rows above which a problem is an error
WARNING_THRESHOLD = 0.1  # the fraction above which it is a warning
RECENT_HOURS = 24  # a purchase is uncovered if there is no post in these hours before it
DAYS_PER_WEEK = 7
MIN_MIDNIGHT_COUNT = 7  # fewer distinct hours may all be midnight by chance
ID_CONFLICT_REASON = "id of another post"


@dataclass(frozen=True)
class StreamValidator:
    """Statistics and checks of the posts alone."""

    dataset: Dataset
    corpus: Corpus

    @cached_property
    def hourly_volume(self) -> pa.Table:
        return self.corpus.read_hourly_volume(*self.corpus.hour_range)

    def sum_column(self, column: str) -> int:
        return int(pc.sum(self.hourly_volume[column], min_count=0).as_py())

    def count_dropped_rows(self) -> dict[str, int]:
        """Return the number of dropped posts by reason, omitting zeros."""
        statistics = self.corpus.statistics
        duplicate_count = (
            statistics.valid_row_count - self.sum_column("posts") - self.sum_column("clashes")
        )
        counts_by_reason = {
            **self._invalid_counts,
            "repeated id": duplicate_count,
            **statistics.skipped_counts,
        }
        return {reason: row_count for reason, row_count in counts_by_reason.items() if row_count}

    def format_time_range(self) -> str:
        first, last = (
            format_time(hour * HOUR, self.dataset.effective_timezone)
            for hour in self.corpus.hour_range
        )
        return f"the posts run from {first} to {last}"

    def count_empty_hours(self, start: int, end: int) -> int:
        """Return the number of hours in `[start, end)` that have no post."""
        return end - start - len(self.corpus.read_hourly_volume(start, end))

    def validate_posts(self) -> None:
        """Raise `DataError` for too many dropped rows, truncated times or the wrong language."""
        table = self.dataset.get_table("posts")
        hint = ""
        if ID_CONFLICT_REASON in self._invalid_counts:
            hint = f"; if posts have no unique id, set {table.format_config_hint('id: []')}"
        validate_drop_rate(table, self.sum_column("posts"), self._invalid_counts, hint)
        if self._is_always_midnight("UTC") or self._is_always_midnight(table.timezone or "UTC"):
            raise DataError(
                f"{table.files[0]}: every post is at midnight, so a model would see each day's "
                "posts before they were written; give their times, or dates with no time at all"
            )
        if self._foreign_fraction > ERROR_THRESHOLD:
            other_language = "en" if self.dataset.language == "ja" else "ja"
            raise DataError(
                f"{self._format_language_mismatch()}; set `language: {other_language}` in "
                "dataset.yaml, or, if the posts have a language column, "
                f"`posts: {{only: {{lang: {self.dataset.language}}}}}`"
            )

    def iter_warnings(self) -> Iterator[str]:
        yield from self.corpus.statistics.corrupt_line_warnings
        if truncated_count := self.corpus.statistics.truncated_count:
            yield f"Posts cut to their first {MAX_TEXT_LENGTH:,} characters: {truncated_count:,}."
        if self._foreign_fraction > WARNING_THRESHOLD:
            yield f"{self._format_language_mismatch()}, and may crowd the dictionary."

    def _is_always_midnight(self, timezone: str) -> bool:
        times = self.hourly_volume["hour"].to_numpy() * HOUR
        if len(times) < MIN_MIDNIGHT_COUNT:
            return False
        return all(format_time(time, timezone)[11:13] == "00" for time in times)

    @cached_property
    def _invalid_counts(self) -> dict[str, int]:
        counts = dict(self.corpus.statistics.dropped_counts)
        if conflict_count := self.sum_column("clashes"):
            counts[ID_CONFLICT_REASON] = conflict_count
        return counts

    @property
    def _foreign_fraction(self) -> float:
        """The fraction of posts with words whose script doesn't match the language."""
        nonempty_count = self.sum_column("posts") - self.sum_column("wordless")
        return self.sum_column("foreign") / max(nonempty_count, 1)

    def _format_language_mismatch(self) -> str:
        language = self.dataset.language
        mismatch = "have no Japanese word" if language == "ja" else "are in Japanese script"
        fraction = self._foreign_fraction
        return f"{fraction:.0%} of the posts {mismatch}, though the language is {language}"


@dataclass(frozen=True)
class ShopValidator:
    """Checks of a shop, and of its stream if it has posts.

    Attributes:
        item_words: (item_count,) lists of tokens.
        has_embeddings: Whether the items table has an embedding column.
    """

    stream_validator: StreamValidator
    shop: Shop
    item_words: pa.Array
    stream: StoredStream
    has_embeddings: bool = False

    @property
    def uses_item_words(self) -> bool:
        """Whether the items' words matter: for their vectors, or to relate them to posts."""
        return self.has_posts or not (self.has_embeddings or self.stream.text_encoder)

    @property
    def has_posts(self) -> bool:
        return self.stream.corpus.has_posts

    @cached_property
    def known_words(self) -> pa.Array | pa.ChunkedArray:
        """The frequent words of the training posts or, with no posts, the words with a vector."""
        if self.has_posts:
            return self.stream.words_by_frequency
        words, vectors = self.stream.load_vocabulary_vectors()
        return words.filter(vectors.any(axis=1))

    @property
    def known_word_source(self) -> str:
        if self.has_posts:
            return "the posts"
        return "vectors.file" if self.stream.vectors_file else "the training items"

    def find_unknown_items(self) -> Bools:
        """Return an (item_count,) mask of the items that have none of `known_words`."""
        return np.asarray(
            np.diff(build_incidence_matrix(self.item_words, self.known_words).indptr) == 0
        )

    def compute_cold_fractions(self) -> tuple[float, float]:
        """Return the cold fraction of the test period's bought items, and of its purchases."""
        test_purchases = self.shop.select_targets(*self.shop.timeline.get_split_range("test"))
        is_cold = SliceAssigner(self.shop, "test").compute_masks(test_purchases)["cold items"]
        return len(set(test_purchases.item[is_cold])) / len(set(test_purchases.item)), float(
            is_cold.mean()
        )

    def iter_warnings(self) -> Iterator[str]:
        shop = self.shop
        if self.has_posts:
            yield from self._iter_coverage_warnings()
        test_range = shop.timeline.get_split_range("test")
        times = shop.select_targets(*test_range).time
        purchase_count = len(shop.purchases.select_between(*test_range))
        if len(times) < purchase_count:
            yield (
                "With no items table, an item is a candidate from the segment after its first "
                f"purchase. {purchase_count - len(times):,} of {purchase_count:,} test purchases "
                "are earlier than that, and are not scored."
            )
        median_count = np.median(shop.items.count_on_sale(times))
        if median_count <= SAMPLED_NEGATIVE_COUNT:
            yield (
                f"A test purchase usually has about {median_count:.0f} candidates, not "
                f"{SAMPLED_NEGATIVE_COUNT + 1}, so chance scores higher than it would under 1+99."
            )
        if self.has_posts and not get_lag_weeks(shop.timeline):
            yield (
                "A placebo needs two whole weeks of training data. With less, no variant can be "
                "shown to help."
            )
        yield from self._iter_text_warnings()

    def _iter_coverage_warnings(self) -> Iterator[str]:
        shop = self.shop
        lag_weeks = get_lag_weeks(shop.timeline)
        coverage_checks: list[tuple[str, Split, int]] = [
            ("Fused models", split, 0) for split in SPLITS
        ]
        if lag_weeks:
            coverage_checks.append(("Placebos", "test", lag_weeks))
        for model_label, split, lag in coverage_checks:
            uncovered_fraction = compute_uncovered_fraction(self.stream_validator, shop, split, lag)
            if uncovered_fraction > WARNING_THRESHOLD:
                yield (
                    f"{model_label} see a blank stream for {uncovered_fraction:.0%} of the "
                    f"purchases of the {split} period; {self.stream_validator.format_time_range()}."
                )

    def _iter_text_warnings(self) -> Iterator[str]:
        if not self.uses_item_words or (self.has_embeddings and not self.shop.items.has_text):
            return
        if not self.shop.items.has_text:
            yield (
                "No item has a text, so `base` and `similar` rank at chance. To use a column of "
                "the items table, set `items: {text: NAME}` in dataset.yaml."
            )
            return
        wordless_ids = self.shop.items.ids[pc.list_value_length(self.item_words).to_numpy() == 0]
        if len(wordless_ids) and not (self.has_embeddings or self.stream.text_encoder):
            yield (
                f"Items with no word in their text, such as {wordless_ids[0]}: "
                f"{len(wordless_ids):,}. Only their sales can distinguish them; "
                "fill in their text."
            )
        unknown_fraction = self.find_unknown_items().mean()
        if unknown_fraction > ERROR_THRESHOLD:
            yield (
                f"{unknown_fraction:.0%} of the items have no word that is known from "
                f"{self.known_word_source}."
            )

    def validate_item_language(self) -> None:
        """Raise `DataError` if nearly all item texts are in another script than the posts.

        An item is exempt if the posts use one of its words, such as a brand name in Latin script.
        With no posts, only Japanese texts under `en` are rejected: `ja` keeps Latin words too.
        """
        language = self.stream_validator.dataset.language
        if not self.has_posts:
            has_words = pc.list_value_length(self.item_words).to_numpy() > 0
            mismatch_count = detect_script_mismatch(self.item_words, language).sum()
            if language == "en" and mismatch_count > ERROR_THRESHOLD * has_words.sum():
                raise DataError(
                    f"{mismatch_count / has_words.sum():.0%} of the items' texts are in Japanese "
                    "script, though the language is en; set `language: ja` in dataset.yaml"
                )
            return
        is_mismatched = (
            detect_script_mismatch(self.item_words, language) & self.find_unknown_items()
        )
        if is_mismatched.mean() > 1 - WARNING_THRESHOLD:
            items_table = self.stream_validator.dataset.get_table("items")
            raise DataError(
                f"{is_mismatched.mean():.0%} of the items' texts are not in the posts' "
                f"language, {language}, and share no word with them; select another column "
                f"with {items_table.format_config_hint('text: NAME')}"
            )


def compute_uncovered_fraction(
    validator: StreamValidator, shop: Shop, split: Split, lag_weeks: int = 0
) -> float:
    """Return the fraction of the split's purchases with no post in the preceding `RECENT_HOURS`.

    Purchase times are first moved back by `lag_weeks`, as for a placebo.
    """
    purchases = shop.purchases.select_between(*shop.timeline.get_split_range(split))
    purchase_hours = purchases.time // HOUR - 24 * DAYS_PER_WEEK * lag_weeks
    post_hours = validator.hourly_volume["hour"].to_numpy()
    first, last = np.searchsorted(post_hours, [purchase_hours - RECENT_HOURS, purchase_hours])
    return float((first == last).mean())


def validate_time_overlap(validator: StreamValidator, shop: Shop) -> None:
    """Raise `DataError` if the posts don't cover most validation and test purchases.

    Those scores would measure an empty stream. Training needs only some coverage.
    """
    for split in SPLITS:
        uncovered_fraction = compute_uncovered_fraction(validator, shop, split)
        if uncovered_fraction == 1 or (uncovered_fraction > ERROR_THRESHOLD and split != "train"):
            start, end = (
                format_time(time, validator.dataset.effective_timezone)
                for time in shop.timeline.get_split_range(split)
            )
            raise DataError(
                f"{uncovered_fraction:.0%} of the purchases of the {split} period, {start} to "
                f"{end}, have no post in the day before them; {validator.format_time_range()}. "
                "Add posts, or select other days with "
                "`split: {train_from: DATE, test_until: DATE}` in dataset.yaml"
            )


def validate_dictionary(stored_stream: StoredStream) -> None:
    """Raise `DataError` if the dictionary is empty."""
    if not len(stored_stream.dictionary):
        min_count = stored_stream.settings[VocabSettings].min_count
        raise DataError(
            f"no word is in {min_count} or more of the posts that the dictionary is fitted on; "
            "check their text column, or lower vocab.min_count"
        )
