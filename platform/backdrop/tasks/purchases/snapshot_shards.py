"""The snapshot series that a model reads, and their weekly shards."""

from collections.abc import Sequence

from backdrop.ingest.snapshots import SnapshotSeries, Week, group_by_week
from backdrop.ingest.stored_stream import StoredStream
from backdrop.protocols.task import TrainingSpec
from backdrop.tasks.purchases.members import list_members
from recsys.data.timeline import Split, Timeline
from recsys.features.catalog import ShopData
from recsys.registry import Registry


def list_week_shards(timeline: Timeline, *splits: Split) -> list[Week]:
    """Return the shards of `splits`. None spans two splits, so no trial depends on test data."""
    return [
        week
        for split in splits
        for week in group_by_week(timeline.edges[timeline.get_split_segments(split)])
    ]


def create_snapshot_series(
    stream: StoredStream, shop_data: ShopData, spec: TrainingSpec, shards: Sequence[Week]
) -> dict[str, SnapshotSeries]:
    """Return a series over `shards` for each signal that `spec` reads, by `list_members`' keys."""
    signal_types = Registry.from_settings(spec.settings).signals
    series = {}
    for member_spec, member in list_members(spec):
        for name, key in member.signal_keys.items():
            signal = member.settings.build_component(signal_types[name])
            series[key] = SnapshotSeries(stream, shop_data, name, signal, member_spec.seed, shards)
    return series
