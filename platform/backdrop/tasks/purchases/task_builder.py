"""Construction of the `PurchaseTask` from its dataset."""

from dataclasses import replace
from functools import partial

from backdrop.config.backtest_settings import RefitSettings
from backdrop.ingest.stored_stream import StoredStream, rank_words_on_workers
from backdrop.protocols.executor import Executor, RemoteCall
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.folds import create_refit_fold, list_backtest_folds
from backdrop.tasks.purchases.item_vectors import fit_item_encoder
from backdrop.tasks.purchases.serving_state import ItemEncoding, ParsingOptions
from backdrop.tasks.purchases.task import PurchaseTask
from recsys.evaluation.placebo import get_lag_weeks
from recsys.features.vectors import FeatureVectors


def build_task(data: PurchaseData, executor: Executor) -> PurchaseTask:
    """Run every Ray Data stage, and fit the features."""
    tokenized_shop = data.require_shop()
    loaded = tokenized_shop.loaded
    stream = data.run_ingest(executor)
    features, item_encoding = _fit_features(data, stream)
    dataset = data.dataset
    items_table = dataset.tables.get("items")
    return PurchaseTask(
        dataset,
        tokenized_shop.shop_data,
        features,
        stream,
        ParsingOptions(
            dataset.language,
            sorted(loaded.zone_sources),
            dataset.segment_hours,
            dataset.timezone,
            items_table.last_day if items_table else None,
            {name: table.timezone for name, table in dataset.tables.items() if table.timezone},
            {name: table.row_filters for name, table in dataset.tables.items()},
            has_posts=data.has_posts,
            has_item_text=loaded.shop.items.has_text,
            infers_items=items_table is None,
            embedding_width=loaded.embedding_width,
        ),
        tokenized_shop.listings,
        loaded.items_modified_at,
        dropped_counts=data.count_dropped_rows(stream),
        warnings=data.collect_warnings(stream),
        settings=data.settings,
        item_encoding=item_encoding,
        placebo_lag_weeks=get_lag_weeks(loaded.shop.timeline) if data.has_posts else 0,
    )


def add_later_folds(data: PurchaseData, executor: Executor, task: PurchaseTask) -> PurchaseTask:
    """Return `task` with a task for each later fold and for the refit.

    Each fits its own dictionary, vectors, scales and attribute levels on its training period.
    """
    timeline = task.shop.timeline
    corpus = task.stream.corpus
    _, *folds = list_backtest_folds(timeline, data.dataset, data.settings)
    if data.settings[RefitSettings].refit:
        folds.append(create_refit_fold(timeline, corpus))
    shops = map(data.require_shop().select_fold, folds)
    fold_data = [replace(data, tokenized_shop=shop) for shop in shops]
    streams = [
        replace(fold.create_stream(corpus), vectors_file=task.stream.vectors_file)
        for fold in fold_data
    ]
    rank_words_on_workers(executor, streams)
    for fold, stream in zip(fold_data, streams, strict=True):
        fold.encode_texts(executor, stream)
    vector_calls = [
        RemoteCall(partial(_fit_vectors, stream))
        for stream in streams
        if stream.vectors_key not in data.store
    ]
    executor.run_calls("Refit word vectors", vector_calls, None)

    def create_fold_task(fold: PurchaseData, stream: StoredStream) -> PurchaseTask:
        features, item_encoding = _fit_features(fold, stream)
        shop_data = fold.require_shop().shop_data
        return replace(
            task, shop_data=shop_data, features=features, stream=stream, item_encoding=item_encoding
        )

    later_tasks = map(create_fold_task, fold_data, streams, strict=True)
    return replace(task, later_tasks=dict(enumerate(later_tasks, start=1)))


def _fit_features(data: PurchaseData, stream: StoredStream) -> tuple[FeatureVectors, ItemEncoding]:
    tokenized_shop = data.require_shop()
    item_encoder = fit_item_encoder(tokenized_shop, stream)
    item_vectors = item_encoder.encode_items(tokenized_shop.item_rows)
    attributes = tokenized_shop.loaded.attributes
    features = FeatureVectors.fit(tokenized_shop.shop, item_vectors, attributes)
    return features, ItemEncoding(item_encoder.projection, data.encoder)


def _fit_vectors(stream: StoredStream, _shared: None) -> None:
    stream.load_vocabulary_vectors()
