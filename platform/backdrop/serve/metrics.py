"""Prometheus metrics. A scrape reaches one replica, which reports for all replicas."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from backdrop.serve.messages import WRITE_OUTCOMES, ServerStatus, WriteResponse, WriterStatus

LATENCY_BUCKETS_SECONDS = (
    0.0005,
    0.001,
    0.0025,
    0.005,
    0.01,
    0.025,
    0.05,
    0.1,
    0.25,
    0.5,
    1,
    2.5,
    10,
)


class ReplicaMetrics:
    """The request and row counters of one replica."""

    def __init__(self, replica_id: str) -> None:
        self._replica_id = replica_id
        self._registry = CollectorRegistry()
        self._latency_histogram = Histogram(
            "backdrop_request_seconds",
            "Time to answer a request",
            ["replica", "route", "status"],
            registry=self._registry,
            buckets=LATENCY_BUCKETS_SECONDS,
        )
        self._row_counter = Counter(
            "backdrop_rows",
            "Rows acknowledged",
            ["replica", "table", "outcome"],
            registry=self._registry,
        )

    def record_request(self, route: str, status_code: int, seconds: float) -> None:
        self._latency_histogram.labels(self._replica_id, route, status_code).observe(seconds)

    def record_write(self, table: str, response: WriteResponse) -> None:
        for outcome in WRITE_OUTCOMES:
            row_count = getattr(response, outcome)
            self._row_counter.labels(self._replica_id, table, outcome).inc(row_count)

    def collect_local(self) -> list[Metric]:
        return list(self._registry.collect())

    def render_exposition(self, status: ServerStatus, writer_status: WriterStatus | None) -> bytes:
        """Render the text format. Other replicas' values are as of their last poll."""
        metrics_by_replica = dict(writer_status.metrics) if writer_status else {}
        metrics_by_replica[self._replica_id] = self.collect_local()
        families: dict[str, Metric] = {}
        for metric in chain.from_iterable(metrics_by_replica.values()):
            if metric.name not in families:
                families[metric.name] = Metric(metric.name, metric.documentation, metric.type)
            families[metric.name].samples += metric.samples
        return generate_latest(_StaticCollector([*families.values(), *_build_gauges(status)]))


@dataclass(frozen=True)
class _StaticCollector:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _build_gauges(status: ServerStatus) -> Iterator[Metric]:
    model_info = GaugeMetricFamily(
        "backdrop_model_info", "The served model", labels=["model", "model_id", "clock"]
    )
    model_info.add_metric([status.model, status.model_id, status.clock], 1)
    yield model_info
    yield GaugeMetricFamily(
        "backdrop_snapshot_age_seconds", "Time since as_of", status.snapshot_age_seconds
    )
    yield GaugeMetricFamily("backdrop_stale", "1 if the snapshot is outdated", bool(status.fault))
    if status.log is None or status.replicas is None:
        return

    latest_times = {
        table: datetime.fromisoformat(time).timestamp() for table, time in status.log.newest.items()
    }
    yield GaugeMetricFamily("backdrop_replicas", "Replicas that poll the writer", status.replicas)
    yield _build_table_gauge("backdrop_log_rows", "Rows in the event log", status.log.rows)
    yield _build_table_gauge(
        "backdrop_newest_row_timestamp_seconds", "Time of the newest row", latest_times
    )


def _build_table_gauge(name: str, description: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=["table"])
    for table, value in values.items():
        family.add_metric([table], value)
    return family
