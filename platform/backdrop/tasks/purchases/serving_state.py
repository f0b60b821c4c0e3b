"""The bundle files from which a server continues after the end of the run's data.

The field aliases are the stored JSON keys, and must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import Field

from backdrop.ingest.corpus_stream import slice_by_hour
from backdrop.ingest.snapshots import SnapshotSeries
from backdrop.ingest.stored_stream import StoredStream
from backdrop.runs.formats import BUNDLE_FORMAT, read_dataclass, write_dataclass
from backdrop.storage.serialization import deserialize_arrays, select_by_prefix, serialize_arrays
from recsys.arrays import Array, Floats
from recsys.data.times import HOUR
from recsys.features.item_encoder import ItemEncoder
from recsys.io.tables import RowFilters
from recsys.signals import Past, State
from recsys.text.counts import POSTS_SCHEMA
from recsys.text.sentence_encoder import SentenceEncoder

LOOKBACK_MARGIN_HOURS = 48  # added to a signal's lookback, because segments differ in length


@dataclass(frozen=True)
class ParsingOptions:
    """The options with which the run parsed its rows. A server applies them to new rows.

    Attributes:
        zone_presence: Whether the run's timestamps had a time zone: one value, or both.
        includes_last_day: The items table's `last_day` option.
        table_timezones: The time zone of each table that configures its own.
        row_filters: The filters of each table.
        has_posts: Whether the run had a posts table.
        has_item_text: Whether any of the run's items had a text.
        infers_items: Whether the run had no items table, so that purchases define the items.
        embedding_width: The width of the items' own embeddings, if they have any.
    """

    language: Annotated[str, Field(alias="language")]
    zone_presence: Annotated[Sequence[bool], Field(alias="zoned")]
    segment_hours: Annotated[Sequence[int], Field(alias="segment_hours")]
    timezone: Annotated[str | None, Field(alias="timezone")] = None
    includes_last_day: Annotated[bool | None, Field(alias="last_day")] = None
    table_timezones: Annotated[Mapping[str, str], Field(alias="zones")] = field(
        default_factory=dict
    )
    row_filters: Annotated[Mapping[str, RowFilters], Field(alias="row_filters")] = field(
        default_factory=dict
    )
    has_posts: Annotated[bool, Field(alias="has_posts")] = True
    has_item_text: Annotated[bool, Field(alias="has_item_text")] = True
    infers_items: Annotated[bool, Field(alias="infers_items")] = False
    embedding_width: Annotated[int | None, Field(alias="embedding_width")] = None


@dataclass(frozen=True)
class EncoderReference:
    """The stored form of a `SentenceEncoder`."""

    name: Annotated[str, Field(alias="name")]
    fingerprint: Annotated[str, Field(alias="fingerprint")]
    revision: Annotated[str | None, Field(alias="revision")] = None


@dataclass(frozen=True)
class ItemEncoding:
    """The run's `ItemEncoder.projection`, and the model that its `text.encoder` names."""

    projection: Floats | None
    encoder: SentenceEncoder | None


@dataclass(frozen=True)
class ServingMetadata:
    """The contents of handover.json.

    Attributes:
        signal_versions: By the signal keys of `Member`.
        signal_overrides: The settings in which a signal of an ensemble differs, by key.
        lookback_hours: How many hours of posts a signal's step reads at most.
        dictionary_size: The number of leading words in the lexicon that form the dictionary.
        last_post_hour: The hour of the run's last post, in hours since the Unix epoch, or -1.
        items_modified_at: The modification time of the newest items file, in Unix seconds.
        encoder: The run's pretrained text encoder.
    """

    parsing_options: Annotated[ParsingOptions, Field(alias="conventions")]
    signal_versions: Annotated[Mapping[str, str], Field(alias="versions")]
    signal_settings: Annotated[Mapping[str, Any], Field(alias="settings")]
    lookback_hours: Annotated[int, Field(alias="reach")]
    dictionary_size: Annotated[int, Field(alias="words")]
    last_post_hour: Annotated[int, Field(alias="last_hour")]
    items_modified_at: Annotated[float, Field(alias="items_modified_at")] = 0
    encoder: Annotated[EncoderReference | None, Field(alias="encoder")] = None
    signal_overrides: Annotated[Mapping[str, Mapping[str, Any]], Field(alias="overrides")] = field(
        default_factory=dict
    )
    format: Annotated[int, Field(alias="format")] = BUNDLE_FORMAT


def write_serving_state(
    directory: Path,
    parsing_options: ParsingOptions,
    listings: pa.Table,
    items_modified_at: float,
    stream: StoredStream,
    signals: Mapping[str, SnapshotSeries],
    start_hours: Sequence[int],
    item_encoding: ItemEncoding,
) -> None:
    """Write the lexicon, signal states, items and recent posts into a bundle's `directory`.

    `start_hours` has the hours, in ascending order, at which a server can start.
    """
    words, vectors = stream.load_vocabulary_vectors()
    arrays = {"words": words.to_numpy(zero_copy_only=False), "vectors": vectors}
    if item_encoding.projection is not None:
        arrays["projection"] = item_encoding.projection
    lookback_hours = 0
    settings: dict[str, Any] = {}
    overrides: dict[str, dict[str, Any]] = {}
    for name, series in signals.items():
        for hour in start_hours:
            state = series.get_state_at(hour)
            arrays |= {f"state.{name}.{hour}.{key}": array for key, array in state.items()}
        past = Past(stream, start_hours[-1], series.shop_data, series.signal.reads)
        series.signal.step(state, past)  # `past.reach` records how many hours the step read
        if past.reach:
            lookback_hours = max(lookback_hours, past.reach + LOOKBACK_MARGIN_HOURS)
        for section in vars(series.signal).values():
            for key, field_name in section.get_field_names_by_key().items():
                value = getattr(section, field_name)
                if settings.setdefault(key, value) != value:
                    overrides.setdefault(name, {})[key] = value
    versions = {name: f"{series.signal.version:x}" for name, series in signals.items()}
    metadata = ServingMetadata(
        parsing_options,
        versions,
        settings,
        lookback_hours,
        len(stream.dictionary),
        stream.corpus.hour_range[1] - 1,
        items_modified_at,
        EncoderReference(**asdict(item_encoding.encoder)) if item_encoding.encoder else None,
        signal_overrides=overrides,
    )
    write_dataclass(directory / "handover.json", metadata)
    (directory / "handover.arrow").write_bytes(serialize_arrays(arrays))
    pq.write_table(listings, directory / "items.parquet", compression="zstd")
    with pq.ParquetWriter(directory / "posts.parquet", POSTS_SCHEMA, compression="zstd") as writer:
        if lookback_hours:
            end_hour = stream.corpus.hour_range[1]
            for daily_posts in stream.corpus.iter_daily_posts(
                start_hours[0] - lookback_hours, end_hour
            ):
                if len(daily_posts):
                    writer.write_table(daily_posts.cast(POSTS_SCHEMA))


@dataclass(frozen=True)
class ServingStateReader:
    """A reader for `write_serving_state`'s files, which `PurchaseBundle.load` verifies."""

    directory: Path

    @cached_property
    def metadata(self) -> ServingMetadata:
        metadata = read_dataclass(ServingMetadata, self.directory / "handover.json", BUNDLE_FORMAT)
        if metadata.format == 1:  # format 1 lacks this time; the items are no older than the posts
            return replace(metadata, items_modified_at=metadata.last_post_hour * HOUR)
        return metadata

    @cached_property
    def lexicon(self) -> tuple[pa.Array, Floats]:
        """The (word_count,) words and their (word_count, width) vectors."""
        return pa.array(self._arrays["words"], pa.string()), self._arrays["vectors"]

    @cached_property
    def listings(self) -> pa.Table:
        """The items table, with each text's `words` and those of its `title`."""
        return pq.read_table(self.directory / "items.parquet")

    def create_item_encoder(self) -> ItemEncoder:
        """Return the encoder of new items.

        Raises:
            ConfigError: If it needs a pretrained model that is missing or has changed.
        """
        text_encoder = None
        if self.metadata.encoder and not self.metadata.parsing_options.embedding_width:
            text_encoder = SentenceEncoder(**asdict(self.metadata.encoder))
            text_encoder.find_verified_directory()
        return ItemEncoder(*self.lexicon, self._arrays.get("projection"), text_encoder)

    def read_signal_state(self, signal: str, hour: int) -> State:
        """Return a writable copy of the state of `signal` at `hour`, one of the start hours."""
        stored_arrays = select_by_prefix(self._arrays, f"state.{signal}.{hour}.")
        return {name: np.array(array) for name, array in stored_arrays.items()}

    def read_posts(self, start: int, end: int) -> pa.Table:
        """Return the posts of the hours `[start, end)`, reading only their days' row groups."""
        row_groups = [
            index
            for index, (first, last) in enumerate(self._row_group_hours)
            if first < end and start <= last
        ]
        if not row_groups or end <= start:
            return POSTS_SCHEMA.empty_table()
        return slice_by_hour(
            self._posts_file.read_row_groups(row_groups).cast(POSTS_SCHEMA), start, end
        )

    @cached_property
    def _posts_file(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.directory / "posts.parquet")

    @cached_property
    def _row_group_hours(self) -> list[tuple[int, int]]:
        """The first and last hour of each row group, both inclusive."""
        metadata = self._posts_file.metadata
        hour_columns = [
            metadata.row_group(index).column(0) for index in range(metadata.num_row_groups)
        ]
        return [(column.statistics.min, column.statistics.max) for column in hour_columns]

    @cached_property
    def _arrays(self) -> dict[str, Array]:
        return deserialize_arrays(self.directory / "handover.arrow")
