"""Sweeps synthetic shops whose stream has no effect, and counts `helps` verdicts.

Run it as `python -m benchmarks.false_verdicts`. It fails if over 10% of shops get one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from backdrop.cli import output
from backdrop.runs.result_schema import Results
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
from recsys.evaluation.verdicts import SIGNIFICANCE_LEVEL

MAX_FALSE_POSITIVE_RATE = 0.1


def main(
    overrides: OverridesArgument = None,
    shops: ShopCountOption = 40,
    first_seed: FirstSeedOption = 0,
    effect: Annotated[float, typer.Option(min=0, help="Above 0, `helps` may be right.")] = 0,
    scale: ScaleOption = "small",
    out: OutputDirectoryOption = Path("runs/false-verdicts"),
) -> None:
    shop_settings = list_shops(scale, first_seed, shops, effect=effect)
    runs = [run.results for run in sweep_shops(shop_settings, overrides or [], out)]
    helped_count = count_helped_runs(runs)
    output.print_heading(
        f"{helped_count} of {shops} shops at effect={effect:g} got any `helps`", True
    )
    output.print_table(
        ["what happened", "times", "of"], _count_events(runs), numeric_columns=[1, 2]
    )
    if not effect and helped_count > MAX_FALSE_POSITIVE_RATE * shops:
        raise typer.Exit(1)


def _count_events(runs: Sequence[Results]) -> list[tuple[str, int, int]]:
    objective = runs[0].objective
    variants = [variant for run in runs for variant in run.fused_variants]
    events = {
        "a shop had a variant ahead of its control": [
            any(variant.lift[objective].value > 0 for variant in run.fused_variants) for run in runs
        ],
        "a variant's interval against its control missed 0": [
            variant.lift[objective].p < SIGNIFICANCE_LEVEL for variant in variants
        ],
        "a variant's interval against its placebo missed 0": [
            variant.over_placebo[objective].p < SIGNIFICANCE_LEVEL
            for variant in variants
            if variant.over_placebo
        ],
        "a shop had a variant that beat its placebo after correction": [
            any(variant.beats_placebo for variant in run.fused_variants) for run in runs
        ],
        "a variant got `hurts`": [variant.verdict == "hurts" for variant in variants],
    }
    return [(event, sum(occurred), len(occurred)) for event, occurred in events.items()]


if __name__ == "__main__":
    typer.run(main)
