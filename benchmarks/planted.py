"""Checks that the default variants detect synthetic shops' planted effect and name its words.

Run it as `python -m benchmarks.planted`. It fails if under 90% of shops get a `helps`, or if under
80% of lifted items have a planted word among their top three reasons.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow.csv as csv
import typer

from backdrop.api import FinishedRun
from backdrop.cli import output
from backdrop.report.leaderboard import select_validation_leader
from backdrop.tasks.purchases.bundle import PurchaseBundle
from benchmarks.shops import (
    FirstSeedOption,
    OutputDirectoryOption,
    OverridesArgument,
    ScaleOption,
    ShopCountOption,
    count_helped_runs,
    list_shops,
    sweep_shops,
)
from recsys.data.times import HOUR
from recsys.io.synthetic import SynthSettings
from recsys.io.synthetic.settings import START_TIMESTAMP
from recsys.io.synthetic.shop import BURST_LIFT
from recsys.io.synthetic.stream import Bursts
from recsys.io.synthetic.themes import THEMES
from recsys.variant_names import VariantName

EXPLAINING_SIGNAL = "buzz"
MIN_DETECTION_RATE = 0.9
MIN_ATTRIBUTION_RATE = 0.8
MIN_DEMAND_RATIO = 2  # relative to the item's usual demand


def main(
    overrides: OverridesArgument = None,
    shops: ShopCountOption = 20,
    first_seed: FirstSeedOption = 0,
    named: Annotated[float, typer.Option(min=0, max=1, help="At 0 no item's word trends.")] = 1,
    reasons: Annotated[bool, typer.Option(help="Also check the reasons' words.")] = True,
    scale: ScaleOption = "small",
    out: OutputDirectoryOption = Path("runs/planted"),
) -> None:
    shop_settings = list_shops(scale, first_seed, shops, named=named)
    runs = sweep_shops(shop_settings, overrides or [], out)
    helped_count = count_helped_runs([run.results for run in runs])
    output.print_heading(f"{helped_count} of {shops} shops got any `helps`", True)
    rows = [
        row
        for shop, run in zip(shop_settings, runs, strict=True)
        for row in _iter_verdict_rows(shop, run)
    ]
    header = ["seed", "variant (* primary)", "verdict", "over control", "over placebo", "p"]
    output.print_table(header, rows, numeric_columns=[0, 3, 4, 5])

    hits = []
    if reasons:
        for shop, run in zip(shop_settings, runs, strict=True):
            hits += list(_iter_attribution_hits(shop, run))
        output.print_line(
            f"{sum(hits):,} of {len(hits):,} lifted items have a planted word among their top "
            "three reasons."
        )
    if helped_count < MIN_DETECTION_RATE * shops or sum(hits) < MIN_ATTRIBUTION_RATE * len(hits):
        raise typer.Exit(1)


def _iter_verdict_rows(shop: SynthSettings, run: FinishedRun) -> Iterator[list[object]]:
    objective = run.results.objective
    for variant in run.results.fused_variants:
        marker = " *" if variant.name == run.results.primary else ""
        lifts = (
            f"{lift[objective].value:+.4f}" if lift else ""
            for lift in (variant.lift, variant.over_placebo)
        )
        p_value = "" if variant.p is None else f"{variant.p:.4f}"
        yield [shop.seed, variant.name + marker, variant.verdict, *lifts, p_value]


def _iter_attribution_hits(shop: SynthSettings, run: FinishedRun) -> Iterator[bool]:
    """Yield whether a planted word is among an unknown user's top three reasons for an item.

    There is one value per item that is on sale and lifted at the start of a test segment. A
    planted word belongs to the burst's event, and is in no item's text. The reasons are those of
    the best variant on validation data that reads `EXPLAINING_SIGNAL`.
    """
    variants = (
        variant
        for variant in run.results.fused_variants
        if EXPLAINING_SIGNAL in VariantName.parse(variant.name).signals
    )
    variant = select_validation_leader(variants, run.results.objective)
    if variant is None:
        raise typer.BadParameter(f"no variant reads {EXPLAINING_SIGNAL}: pass --no-reasons")
    data = Path(run.folder).with_name("data")
    timeline = PurchaseBundle.load(run.bundle(variant.name)).shop.timeline
    items = csv.read_csv(data / "items.csv").to_pylist()
    demand = 1 + BURST_LIFT * _read_bursts(data).compute_intensity(24 * shop.days + 24, shop.delay)
    for start in timeline.edges[timeline.get_split_segments("test")].tolist():
        for index in np.flatnonzero(demand[(start - START_TIMESTAMP) // HOUR] >= MIN_DEMAND_RATIO):
            lifted = [
                item["item_id"]
                for item in items
                if item["category"] == THEMES[index].name
                and item["available_from"].timestamp()
                <= start
                < item["available_until"].timestamp()
            ]
            reply = run.recommend(
                "unknown-user",
                100,
                at=str(start),
                candidates=lifted,
                explain=True,
                variant=variant.name,
            )
            for item in reply.items:
                top_words = {reason.word for reason in (item.because or [])[:3]}
                yield not top_words.isdisjoint(THEMES[index].events.split())


def _read_bursts(data: Path) -> Bursts:
    table = csv.read_csv(data / "bursts.csv")
    names = [theme.name for theme in THEMES]
    return Bursts(
        np.array([names.index(name) for name in table["category"].to_pylist()]),
        (table["start"].cast("int64").to_numpy() - START_TIMESTAMP) // HOUR,
        table["hours_to_peak"].to_numpy(),
        table["strength"].to_numpy(),
    )


if __name__ == "__main__":
    typer.run(main)
