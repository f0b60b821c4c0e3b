"""The cache status of a shop's ingest stages and snapshots, for a dry run."""

from functools import partial

from backdrop.config.backtest_settings import RefitSettings
from backdrop.ingest.corpus import COUNT_STAGE_LABEL, create_empty_corpus, plan_corpus
from backdrop.ingest.snapshots import SHARD_STAGE_LABEL
from backdrop.ingest.stored_stream import StoredStream
from backdrop.ingest.text_embeddings import ENCODE_STAGE_LABEL
from backdrop.ingest.tokenization import TOKENIZE_STAGE_LABEL
from backdrop.protocols.task import TrainingSpec
from backdrop.protocols.task_data import DryRunStatus, format_stage_status
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.folds import describe_folds
from backdrop.tasks.purchases.snapshot_shards import create_snapshot_series, list_week_shards
from backdrop.tasks.purchases.variants import parse_variant
from recsys.evaluation.placebo import get_lag_weeks


def get_dry_run_status(data: PurchaseData) -> DryRunStatus:
    stages, stream = _get_ingest_status(data)
    timeline = data.require_shop().shop.timeline
    return DryRunStatus(
        stages,
        supports_placebos=data.has_posts and get_lag_weeks(timeline) > 0,
        get_snapshot_status=partial(_get_snapshot_status, data, stream),
        folds=describe_folds(timeline, data.dataset, data.settings),
        has_refit=data.settings[RefitSettings].refit,
    )


def _get_snapshot_status(
    data: PurchaseData, stream: StoredStream | None, spec: TrainingSpec
) -> str:
    if not parse_variant(spec.variant, spec.settings).signals:
        return ""
    shards = list_week_shards(data.require_shop().shop.timeline, "train", "validation")
    if stream is None:
        return "to build"
    series_by_signal = create_snapshot_series(stream, data.require_shop().shop_data, spec, shards)
    is_incomplete = any(series.find_missing_weeks() for series in series_by_signal.values())
    return "to build" if is_incomplete else "cached"


def _get_ingest_status(data: PurchaseData) -> tuple[list[tuple[str, str]], StoredStream | None]:
    """Return each ingest stage's status, and the stream if its corpus is cached.

    A stage's keys depend on the previous stage's output, so all after an incomplete one must run.
    """
    if not data.has_posts:
        stream = data.create_stream(create_empty_corpus(data.store))
        return [*_list_encoder_status(data, stream), _get_shard_status(data, stream)], stream
    files = data.post_files
    unprocessed_count = len(files.find_unprocessed_files())
    stages = [
        format_stage_status(
            f"{TOKENIZE_STAGE_LABEL} (files)", len(set(files.keys.values())), unprocessed_count
        )
    ]
    if unprocessed_count:
        return [
            *stages,
            (COUNT_STAGE_LABEL, "to run"),
            *_list_encoder_status(data, None),
            (SHARD_STAGE_LABEL, "to run"),
        ], None
    corpus, jobs = plan_corpus(files)
    stages.append(
        format_stage_status(f"{COUNT_STAGE_LABEL} (days)", len(corpus.day_hashes), len(jobs))
    )
    if jobs:
        return [*stages, *_list_encoder_status(data, None), (SHARD_STAGE_LABEL, "to run")], None
    stream = data.create_stream(corpus)
    return [*stages, *_list_encoder_status(data, stream), _get_shard_status(data, stream)], stream


def _list_encoder_status(data: PurchaseData, stream: StoredStream | None) -> list[tuple[str, str]]:
    if stream is None or stream.text_encoder is None:
        return [(ENCODE_STAGE_LABEL, "to run")] if data.encoder else []
    texts = data.list_encoder_texts(stream)
    missing_count = len(stream.text_encoder.find_missing_texts(texts))
    return [format_stage_status(ENCODE_STAGE_LABEL, len(set(texts)), missing_count)]


def _get_shard_status(data: PurchaseData, stream: StoredStream) -> tuple[str, str]:
    job_count = len(data.list_shard_jobs(stream))
    return SHARD_STAGE_LABEL, f"{job_count:,} to run" if job_count else "cached"
