"""Checks the lead-lag peak on synthetic shops: `python -m benchmarks.lead_lag`.

Each shop is measured as generated and with `effect=0`. The first `--zone-shops` are also measured
with a `timezone` that puts their posts nine hours early, and nine hours late. It fails if a peak is
missing or over `TOLERANCE_HOURS` from the expected lag, or if over one shop in ten has a peak with
`effect=0`.
"""

import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import typer

from backdrop.cli import output
from backdrop.config.overrides import format_override
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.result_schema import LeadLag
from backdrop.runtime import LocalExecutor
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.lead_lag import compute_lead_lag
from backdrop.tasks.registry import open_task_data
from recsys.evaluation.intervals import Estimate
from recsys.io.synthetic import SynthSettings, write_dataset

TOLERANCE_HOURS = 2
MAX_FALSE_PEAK_RATE = 0.1
# By the change in the lag: the zone of the posts' naive times, and the zone that is declared.
WRONG_ZONES = {+9: ("UTC", "Asia/Tokyo"), -9: ("Asia/Tokyo", "UTC")}


def main(
    shops: Annotated[int, typer.Option(min=1)] = 20,
    zone_shops: Annotated[int, typer.Option(min=0)] = 3,
    first_seed: int = 100,
    delay: int = SynthSettings.delay,
    named: Annotated[float, typer.Option(min=0, max=1)] = 1,
) -> None:
    peaks_by_shift: defaultdict[int, list[Estimate | None]] = defaultdict(list)
    false_peak_count = 0
    for seed in range(first_seed, first_seed + shops):
        settings = SynthSettings(delay=delay, named=named, seed=seed)
        with tempfile.TemporaryDirectory() as name:
            directory, store = Path(name, "data"), Path(name, "store")
            directory.mkdir()
            write_dataset(replace(settings, effect=0), directory)
            false_peak_count += measure_dataset(directory, store).peak is not None
            for shift in (0, *WRONG_ZONES) if seed < first_seed + zone_shops else (0,):
                write_dataset(settings, directory)
                if shift:
                    write_naive_posts(directory, *WRONG_ZONES[shift])
                peaks_by_shift[shift].append(measure_dataset(directory, store).peak)

    rows = [_summarize_peaks(delay + shift, peaks) for shift, peaks in peaks_by_shift.items()]
    output.print_heading(f"A peak with effect=0 in {false_peak_count} of {shops} shops", True)
    header = ["expected lag", "peaks", "mean", "least", "greatest", "covered", "below 0"]
    output.print_table(header, rows, numeric_columns=range(len(header)))
    is_recovered = all(
        peak and abs(peak.value - delay - shift) <= TOLERANCE_HOURS
        for shift, peaks in peaks_by_shift.items()
        for peak in peaks
    )
    if not is_recovered or false_peak_count > MAX_FALSE_PEAK_RATE * shops:
        raise typer.Exit(1)


def measure_dataset(directory: Path, store: Path, *overrides: str) -> LeadLag:
    callbacks = CallbackList()
    settings = [format_override("store", str(store)), *overrides]
    _, data = open_task_data(DataRequest(None, settings, directory, callbacks))
    assert isinstance(data, PurchaseData)
    stream = data.build_stream(LocalExecutor(callbacks))
    return compute_lead_lag(data.require_shop().shop_data, stream)


def write_naive_posts(directory: Path, actual_zone: str, declared_zone: str) -> None:
    """Rewrite the posts' times as naive ones in `actual_zone`, and declare `declared_zone`."""
    path = directory / "posts.parquet"
    posts = pq.read_table(path)
    times = pc.local_timestamp(posts["created_at"].cast(pa.timestamp("s", actual_zone)))
    pq.write_table(posts.drop_columns("created_at").append_column("created_at", times), path)
    with (directory / "dataset.yaml").open("a") as file:
        file.write(f"posts: {{timezone: {declared_zone}}}\n")


def _summarize_peaks(expected_lag: int, peaks: list[Estimate | None]) -> list[str]:
    """Return a table row. Its last cells count intervals: containing the lag, and below 0."""
    estimates = [(peak.value, peak.low, peak.high) for peak in peaks if peak]
    lags, lows, highs = np.array(estimates or [(np.nan,) * 3], float).T
    return [
        str(expected_lag),
        f"{len(estimates)} of {len(peaks)}",
        *(f"{lag:.2f}" for lag in (lags.mean(), lags.min(), lags.max())),
        str(((lows <= expected_lag) & (expected_lag <= highs)).sum()),
        str((highs < 0).sum()),
    ]


if __name__ == "__main__":
    typer.run(main)
