from functools import partial

import pytest

from backdrop.ingest.stages import MAX_SMALL_POST_COUNT, run_store_jobs
from backdrop.runtime import LocalExecutor


@pytest.mark.parametrize(
    ("post_count", "is_distributed", "unused_method"),
    [
        (MAX_SMALL_POST_COUNT, False, "map_jobs"),
        (MAX_SMALL_POST_COUNT + 1, False, "run_calls"),
        (0, False, "run_calls"),
        (1, True, "run_calls"),
    ],
)
def test_run_store_jobs_uses_plain_tasks_only_for_small_local_corpus(
    post_count, is_distributed, unused_method
):
    executor = LocalExecutor()
    executor.is_distributed = is_distributed
    setattr(executor, unused_method, lambda *_: pytest.fail(f"{unused_method} was called"))
    jobs = [partial(str, number) for number in range(3)]

    assert run_store_jobs(executor, "Format", jobs, post_count) == ["0", "1", "2"]
