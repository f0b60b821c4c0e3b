"""The `feed` command."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from backdrop.cli import output
from backdrop.cli.client import ServerClient
from backdrop.integrations.terminal import show_progress
from backdrop.protocols.callbacks import CallbackList
from backdrop.serve.messages import WRITE_OUTCOMES
from backdrop.serve.static_updater import READ_ONLY_MESSAGE
from backdrop.tasks.purchases.live.feed import RowUploadPlan, ServedRun
from recsys.data.times import DAY
from recsys.errors import ConfigError, InputError
from recsys.io.timestamps import parse_time

logger = logging.getLogger(__name__)

# The run's data may have been exported before its last rows arrived, so its end is sent again.
OVERLAP_SECONDS = 2 * DAY


def run_feed_command(paths: Sequence[Path], url: str, since: str | None, until: str | None) -> None:
    """Send the rows in `paths` with times in `[since, until)` to the server at `url`."""
    with show_progress() as callbacks:
        client = ServerClient(url)
        upload = _plan_upload(paths, client.get_status(), since, until)
        outcome_counts = _send_rows(upload, client, callbacks)
        for (table, reason), count in upload.dropped_counts.items():
            logger.warning(f"Rows dropped from {table}: {count:,} ({reason})")
        rows = [
            [table, *(f"{counts[outcome]:,}" for outcome in WRITE_OUTCOMES)]
            for table, counts in outcome_counts.items()
        ]
        output.print_table(["table", *WRITE_OUTCOMES], rows, numeric_columns=[1, 2, 3])
        _print_status(client.get_status(), sent_events=bool(outcome_counts.keys() - {"items"}))


def _plan_upload(
    paths: Sequence[Path], status: Any, since: str | None, until: str | None
) -> RowUploadPlan:
    """Read the rows to send. Without `since`, each table starts near the end of the run's data."""
    known_until = status["log"]["known_until"]
    if not known_until:
        raise ConfigError(READ_ONLY_MESSAGE)
    timezone = status["timezone"]
    overlap_seconds = 0 if status["clock"] == "replay" else OVERLAP_SECONDS
    if since:
        start_times = dict.fromkeys(known_until, parse_time(since, timezone, "--from"))
    else:
        start_times = {
            table: parse_time(data_end, timezone, table) - overlap_seconds
            for table, data_end in known_until.items()
        }
    end_time = parse_time(until, timezone, "--until") if until else None
    run_fields = {"timezone": timezone, "has_posts": "posts" in known_until, **status["log"]}
    served_run = TypeAdapter(ServedRun).validate_python(run_fields)
    return RowUploadPlan.from_paths(paths, served_run, start_times, end_time)


def _send_rows(
    upload: RowUploadPlan, client: ServerClient, callbacks: CallbackList
) -> dict[str, Counter[str]]:
    """Send every request of `upload`, and return the row counts by table and outcome.

    Rows that the server drops are added to `upload.dropped_counts`.
    """
    outcome_counts: dict[str, Counter[str]] = defaultdict(Counter)
    total_stored_count = 0
    with callbacks.track_stage("Send rows", len(upload)) as progress:
        for table, body in upload.iter_requests():
            query = f"?exported_at={upload.items_modified_at}" if table == "items" else ""
            try:
                response = client.send_request(f"/v1/{table}{query}", body)
            except InputError as error:
                message = f"{error}; {total_stored_count:,} earlier rows were stored"
                raise type(error)(message) from None
            outcome_counts[table].update({outcome: response[outcome] for outcome in WRITE_OUTCOMES})
            dropped_counts = response.get("left_out", {})
            for reason, count in dropped_counts.items():
                upload.dropped_counts[table, reason] += count
            stored_count = response["accepted"] + response["repeats"]
            total_stored_count += stored_count
            progress.add_steps(stored_count + sum(dropped_counts.values()))
    return outcome_counts


def _print_status(status: Any, sent_events: bool) -> None:
    """Print the model's time, and warn about stored rows that the model doesn't use."""
    output.print_heading(f"{status['model']} is as of {status['as_of']}", status["synthetic"])
    for reason, count in status["log"]["left_out"].items():
        logger.warning(f"Stored, but left out of the model: {count:,} ({reason})")
    if "fault" in status:
        logger.warning(f"The rows are stored, but not in use: {status['fault']}")
    if status["clock"] == "resting" and sent_events:
        logger.warning(
            "No row was recent, so the clock hasn't moved. To back-test, serve with --replay."
        )
