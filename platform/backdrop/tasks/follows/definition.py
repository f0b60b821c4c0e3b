"""The entry points of the task that recommends accounts to follow."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from backdrop.config.search_space import (
    HYBRID_SPACE,
    QUICK_SPACE,
    SearchSpace,
    apply_overrides,
    read_list_setting,
)
from backdrop.protocols.serving import OfflineRecommender
from backdrop.protocols.task_data import TaskData
from backdrop.protocols.task_definition import DataRequest, TaskDefinition
from backdrop.runs.formats import FOLLOWS_TASK_NAME
from backdrop.tasks.synthetic_data import create_empty_directory, ensure_default_dataset
from recsys.errors import ConfigError
from recsys.io.follows.files import is_kdd2012_directory
from recsys.settings import Settings


def reject_follow_variants(request: DataRequest) -> None:
    """Raise `ConfigError` if a request for another task names one of this task's variants."""
    from recsys.models.hybrid.variants import MODEL_SPECS, canonicalize_variant

    for variant in read_list_setting(
        "variants", request.space_name or QUICK_SPACE, request.overrides
    ):
        if canonicalize_variant(variant) in MODEL_SPECS:
            raise ConfigError(
                f"variant {variant} belongs to the follows task, not to a shop: use "
                f"`sweep {HYBRID_SPACE}`, or set --data to a directory of KDD Cup 2012 files"
            )


def _matches_request(request: DataRequest) -> bool:
    if request.space_name == HYBRID_SPACE:
        return True
    return request.directory is not None and is_kdd2012_directory(request.directory)


def _open_data(request: DataRequest) -> tuple[SearchSpace, TaskData]:
    from backdrop.tasks.follows.data import FollowTaskData
    from backdrop.tasks.follows.settings import load_task_space
    from recsys.io.follows.synthetic import GENERATOR_VERSION, MicroblogSettings, write_microblog

    space = load_task_space(request.space_name or HYBRID_SPACE, request.overrides)
    location = request.location or ensure_default_dataset(
        "microblog", GENERATOR_VERSION, MicroblogSettings(), write_microblog
    )
    return space, FollowTaskData.open(location, space, request.callbacks)


def _load_recommender(bundle: Path, _plugins: Sequence[str]) -> OfflineRecommender:
    from backdrop.tasks.follows.recommender import FollowRecommender

    return FollowRecommender.load(bundle)


def _write_synthetic_data(directory: Path, overrides: Mapping[str, Any]) -> str:
    from recsys.io.follows.synthetic import MicroblogSettings, write_microblog

    settings = apply_overrides(Settings([MicroblogSettings()]), overrides)[MicroblogSettings]
    create_empty_directory(directory)
    write_microblog(settings, directory)
    return f"a synthetic microblog of {settings.users:,} users to {directory}"


FOLLOWS_TASK = TaskDefinition(
    name=FOLLOWS_TASK_NAME,
    matches=_matches_request,
    open_data=_open_data,
    load_recommender=_load_recommender,
    write_synthetic_data=_write_synthetic_data,
)
