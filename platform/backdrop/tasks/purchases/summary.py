"""The description of a shop dataset that `prepare` prints."""

from collections.abc import Iterator, Sequence
from functools import partial

from backdrop.ingest.stored_stream import StoredStream
from backdrop.protocols.executor import Executor
from backdrop.protocols.task_data import DataSummary, SummaryTable
from backdrop.report.lead_lag import format_peak_finding, list_timezone_warnings
from backdrop.tasks.purchases.data import SHOP_TABLES, PurchaseData
from backdrop.tasks.purchases.lead_lag import measure_lead_lag
from backdrop.tasks.purchases.validation import (
    ShopValidator,
    StreamValidator,
    compute_uncovered_fraction,
)
from recsys.data.timeline import SPLITS
from recsys.data.times import HOUR, format_time
from recsys.paths.storage_path import StoragePath


def summarize_dataset(data: PurchaseData, executor: Executor) -> DataSummary:
    """Run every Ray Data stage, and describe what was read. The dataset may have only posts."""
    dataset = data.dataset
    if dataset.tables.keys() & SHOP_TABLES:
        data.require_shop()
    stream = data.run_ingest(executor)
    sections: list[SummaryTable | str] = [_describe_tables(data, stream)]
    if data.tokenized_shop:
        sections.append(_describe_periods(data.create_shop_validator(stream)))
    if data.has_posts:
        sections += _describe_stream(data.create_stream_validator(stream), len(stream.dictionary))
    else:
        sections.append("Stream: none")
        if (validator := data.create_shop_validator(stream)).uses_item_words:
            sections.append(f"Words with a vector: {len(validator.known_words):,}")
    warnings = data.collect_warnings(stream)
    if data.tokenized_shop and not data.no_stream_reason:
        lead_lag = measure_lead_lag(data.tokenized_shop.shop_data, stream, executor)
        timezone_warnings = list_timezone_warnings(lead_lag)
        warnings += timezone_warnings
        if not timezone_warnings:  # the warning starts with the same sentence
            sections.append(format_peak_finding(lead_lag))
    if data.encoder:
        sections.append(f"Text encoder: {data.encoder.name}")
    if data.tokenized_shop:
        sections += _describe_items(data.create_shop_validator(stream))
        if width := data.tokenized_shop.loaded.embedding_width:
            sections.append(f"Item embeddings: {width:,} values each")
        attribute_names = ", ".join(data.tokenized_shop.loaded.attributes)
        sections.append(f"User attributes: {attribute_names or 'none'}")
    if unused_paths := dataset.list_unused_paths():
        sections.append(f"Not read: {_format_file_list(unused_paths)}")
    return DataSummary(
        title=f"{dataset.directory.name}: {dataset.language}, {dataset.effective_timezone}",
        sections=sections,
        count_kept_rows=partial(_count_shop_rows, data, stream),
        dropped_counts=data.count_dropped_rows(stream),
        warnings=warnings,
    )


def _count_shop_rows(data: PurchaseData, stream: StoredStream) -> dict[str, int]:
    """Return the number of kept rows of each table. Users include those in the interactions."""
    kept_counts = {}
    if data.has_posts:
        kept_counts["posts"] = data.create_stream_validator(stream).sum_column("posts")
    if data.tokenized_shop:
        shop = data.tokenized_shop.shop
        kept_counts["interactions"] = len(shop.purchases)
        kept_counts["items"] = len(shop.items.ids)
        kept_counts["users"] = len(shop.user_ids)
    return kept_counts


def _describe_tables(data: PurchaseData, stream: StoredStream) -> SummaryTable:
    dropped_counts = data.count_dropped_rows(stream)
    rows = []
    for name, kept_count in _count_shop_rows(data, stream).items():
        reasons = [
            f"{count:,} ({reason})" for reason, count in dropped_counts.get(name, {}).items()
        ]
        table = data.dataset.tables.get(name)
        source = _format_file_list(table.files, 1) if table else "the interactions"
        rows.append([name, source, f"{kept_count:,}", ", ".join(reasons) or "none"])
    return SummaryTable(["table", "from", "kept", "left out"], rows, [2])


def _describe_periods(validator: ShopValidator) -> SummaryTable:
    shop = validator.shop
    stream_validator = validator.stream_validator
    timezone = stream_validator.dataset.effective_timezone
    # The test period's last segment is later than every purchase, so its hours are not counted.
    purchase_end_hour = shop.purchases.time[-1] // HOUR + 1
    rows = []
    for split in SPLITS:
        start, end = shop.timeline.get_split_range(split)
        row = [
            split,
            format_time(start, timezone),
            format_time(end, timezone),
            f"{len(shop.purchases.select_between(start, end)):,}",
        ]
        if validator.has_posts:
            start_hour, end_hour = start // HOUR, end // HOUR
            empty_hour_count = stream_validator.count_empty_hours(
                start_hour, min(end_hour, purchase_end_hour)
            )
            row += [
                f"{1 - compute_uncovered_fraction(stream_validator, shop, split):.0%}",
                f"{stream_validator.corpus.count_posts(start_hour, end_hour):,}",
                f"{empty_hour_count:,}",
            ]
        rows.append(row)
    header = ["period", "from", "until", "purchases"]
    if validator.has_posts:
        header += ["with a stream", "posts", "silent hours"]
    return SummaryTable(header, rows, range(3, len(header)))


def _describe_stream(validator: StreamValidator, dictionary_size: int) -> Iterator[str]:
    start, end = validator.corpus.hour_range
    yield (
        f"Stream: {validator.format_time_range()}; {validator.count_empty_hours(start, end):,} "
        f"of those {end - start:,} hours are silent"
    )
    yield f"Posts with no word: {validator.sum_column('wordless'):,}"
    yield f"Dictionary: {dictionary_size:,} words"


def _describe_items(validator: ShopValidator) -> Iterator[str]:
    item_fraction, purchase_fraction = validator.compute_cold_fractions()
    yield (
        f"Cold items: {item_fraction:.1%} of those bought in the test period, with "
        f"{purchase_fraction:.1%} of its purchases"
    )
    if validator.shop.items.has_text and validator.uses_item_words:
        is_unknown = validator.find_unknown_items()
        yield (
            f"Items with no word known from {validator.known_word_source}: {is_unknown.sum():,} "
            f"({is_unknown.mean():.1%})"
        )


def _format_file_list(files: Sequence[StoragePath], max_count: int = 5) -> str:
    names = ", ".join(file.name for file in files[:max_count])
    if len(files) > max_count:
        return f"{names} and {len(files) - max_count:,} more"
    return names
