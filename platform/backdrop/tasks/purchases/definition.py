"""The entry points of the task that recommends a shop's items."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from backdrop.config.search_space import QUICK_SPACE, SearchSpace, apply_overrides
from backdrop.protocols.external_evaluation import StoredEvaluation
from backdrop.protocols.serving import ModelUpdater, OfflineRecommender
from backdrop.protocols.task_data import TaskData
from backdrop.protocols.task_definition import DataRequest, TaskDefinition
from backdrop.runs.event_log import EventLog
from backdrop.runs.formats import PURCHASES_TASK_NAME
from backdrop.runs.result_schema import RunMetadata
from backdrop.tasks.synthetic_data import create_empty_directory, ensure_default_dataset
from recsys.errors import make_unknown_name_error
from recsys.settings import Settings


def _open_data(request: DataRequest) -> tuple[SearchSpace, TaskData]:
    from backdrop.tasks.purchases.settings import load_task_space
    from backdrop.tasks.purchases.stream_free import remove_stream_variants
    from backdrop.tasks.purchases.task_data import PurchaseTaskData
    from recsys.io.synthetic import SCALES, VERSION, write_dataset

    space_name = request.space_name or QUICK_SPACE
    space = load_task_space(space_name, request.overrides)
    location = request.location or ensure_default_dataset(
        "shop", VERSION, SCALES["small"], write_dataset
    )
    data = PurchaseTaskData.open(location, space.settings)
    if reason := data.no_stream_reason:
        data.require_shop()
        space = remove_stream_variants(space, space_name, request.overrides, reason)
        data = replace(data, settings=space.settings)
    return space, data


def _load_recommender(bundle: Path, plugins: Sequence[str]) -> OfflineRecommender:
    from backdrop.tasks.purchases.bundle import PurchaseBundle
    from backdrop.tasks.purchases.refit_recommender import create_offline_recommender

    evaluated = PurchaseBundle.load(bundle, plugins)
    return create_offline_recommender(evaluated, evaluated.load_refit(bundle))


def _write_synthetic_data(directory: Path, overrides: Mapping[str, Any]) -> str:
    from recsys.io.synthetic import (
        DEFAULT_LANGUAGE,
        SCALES,
        SynthSettings,
        get_locale,
        write_dataset,
    )

    values = dict(overrides)
    scale = str(values.pop("scale", "small"))
    if scale not in SCALES:
        raise make_unknown_name_error("scale", scale, SCALES)
    locale = get_locale(str(values.pop("language", DEFAULT_LANGUAGE)))
    settings = apply_overrides(Settings([SCALES[scale]]), values)[SynthSettings]
    create_empty_directory(directory)
    write_dataset(settings, directory, locale)
    return (
        f"a synthetic shop to {directory}: {settings.days} days, {settings.posts:,} posts, "
        f"{settings.items:,} items, {settings.users:,} users, {settings.purchases:,} purchases"
    )


def _create_updater(
    bundle: Path, log: EventLog, replay: bool, plugins: Sequence[str]
) -> ModelUpdater:
    from backdrop.tasks.purchases.live.updater import PurchaseModelUpdater

    return PurchaseModelUpdater(bundle, log, replay, plugins)


def _load_plugins(modules: Sequence[str]) -> Settings:
    from backdrop.tasks.purchases.settings import create_default_settings

    return create_default_settings(modules)


def _load_evaluation(bundle: Path, record: RunMetadata) -> StoredEvaluation:
    from backdrop.tasks.purchases.stored_evaluation import StoredPurchaseEvaluation

    return StoredPurchaseEvaluation.load(bundle, record)


PURCHASES_TASK = TaskDefinition(
    name=PURCHASES_TASK_NAME,
    matches=lambda _request: True,  # the fallback: its readers report an invalid directory
    open_data=_open_data,
    load_recommender=_load_recommender,
    write_synthetic_data=_write_synthetic_data,
    create_updater=_create_updater,
    load_plugins=_load_plugins,
    load_evaluation=_load_evaluation,
)
