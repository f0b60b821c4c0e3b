"""The `trends` command."""

import logging
from collections.abc import Sequence

from backdrop.cli import output
from backdrop.cli.prepare import create_ingest_executor
from backdrop.config.search_space import QUICK_SPACE
from backdrop.integrations.terminal import show_progress
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.task_data import PurchaseTaskData
from backdrop.tasks.purchases.trends import EmergingWord, find_emerging_words, find_graph_edges
from recsys.data.times import HOUR, format_time
from recsys.errors import DataError
from recsys.io.timestamps import parse_time

logger = logging.getLogger(__name__)

MAX_DISPLAYED_ROWS = 15


def run_trends_command(
    data: str, at: str, space: str | None, overrides: Sequence[str], as_json: bool
) -> None:
    """Print the emerging words and graph edges, from the posts before the hour of `at`."""
    task_data = PurchaseTaskData.open(
        data, load_task_space(space or QUICK_SPACE, overrides).settings
    )
    dataset = task_data.dataset
    if not task_data.has_posts:
        raise DataError(f"trends needs posts, but {dataset.make_missing_table_error('posts')}")
    hour = parse_time(at, dataset.timezone, "--at") // HOUR

    def compute_trends() -> tuple[list[EmergingWord], list[tuple[str, str, float]]]:
        with create_ingest_executor(task_data, callbacks) as executor:
            stream = task_data.build_stream(executor)
        validator = task_data.create_stream_validator(stream)
        for warning in validator.iter_warnings():
            logger.warning("%s", warning)
        if not stream.corpus.count_posts(hour - 24, hour):
            logger.warning("No post in the day before %s; %s", at, validator.format_time_range())
        return find_emerging_words(stream, hour), find_graph_edges(stream, hour)

    with show_progress() as callbacks:
        emerging_words, edges = task_data.run_with_store_repair(compute_trends)
    if as_json:
        trends: dict[str, object] = {
            "emerging": [entry.word for entry in emerging_words],
            "edges": edges,
        }
        if dataset.synthetic:
            trends["synthetic"] = True
        output.print_json(trends)
        return
    output.print_heading(
        f"{dataset.directory.name} as of {format_time(hour * HOUR, dataset.effective_timezone)}: "
        f"{len(emerging_words):,} emerging words, {len(edges):,} edges",
        dataset.synthetic,
    )
    word_rows = [
        (entry.word, f"{entry.foreground_rate:.1f}", f"{entry.background_rate:.1f}")
        for entry in emerging_words[:MAX_DISPLAYED_ROWS]
    ]
    output.print_table(
        ["emerging word", "posts an hour", "before"], word_rows, numeric_columns=[1, 2]
    )
    edge_rows = [(first, second, f"{mi:.2f}") for first, second, mi in edges[:MAX_DISPLAYED_ROWS]]
    output.print_table(["word", "word", "mutual information"], edge_rows, numeric_columns=[2])
