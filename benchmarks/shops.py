"""Runs sweeps of synthetic shops sequentially on one executor."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from backdrop.api import FinishedRun, load_run
from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.overrides import format_override, merge_overrides
from backdrop.config.search_space import SweepSettings
from backdrop.integrations.terminal import show_progress
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.result_schema import Results
from backdrop.runtime import create_executor
from backdrop.storage.atomic import replace_atomically
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.sweep_job import SweepJob
from recsys.io.synthetic import SynthSettings, write_dataset
from recsys.io.synthetic.settings import SCALES
from recsys.variant_names import ENSEMBLE

OverridesArgument = Annotated[
    list[str] | None, typer.Argument(help="The sweeps' key=value overrides, as in executor=local.")
]
ShopCountOption = Annotated[int, typer.Option(min=1, help="The number of consecutive seeds.")]
FirstSeedOption = Annotated[int, typer.Option(min=0)]
ScaleOption = Annotated[Literal["tiny", "small"], typer.Option(help="small is the default shop.")]
OutputDirectoryOption = Annotated[Path, typer.Option(help="Kept so that a rerun resumes.")]

SPACE = "quick"
# No verdict depends on the baselines, the refit or the full ranking.
VERDICT_OVERRIDES = "baselines=[]", "refit=false", "full.pairs=1", "parallel=1"
NEUMF_VARIANTS = (
    "variants=[base,boew+iegcn,buzz,shop,shop+buzz]",
    "baselines=[random,popular,recent,newest,similar]",
)


def list_shops(
    scale: str, first_seed: int, shop_count: int, effect: float = 1, named: float = 1
) -> list[SynthSettings]:
    seeds = range(first_seed, first_seed + shop_count)
    return [replace(SCALES[scale], effect=effect, named=named, seed=seed) for seed in seeds]


def sweep_shops(
    shops: Sequence[SynthSettings], overrides: Sequence[str], output_directory: Path
) -> list[FinishedRun]:
    """Run or resume each shop's sweep of the default variants, without the ensemble.

    A run's dataset is in the sibling directory `data`. Processes with disjoint `shops` can share
    `output_directory`.
    """
    variants = load_task_space(SPACE, []).settings[SweepSettings].variants
    variants_override = format_override("variants", [name for name in variants if name != ENSEMBLE])
    output_directory = output_directory.resolve()
    output_directory.mkdir(parents=True, exist_ok=True)
    runs = []
    executor = None
    with show_progress() as callbacks, ExitStack() as stack:
        for shop in shops:
            directory = output_directory / (
                f"days-{shop.days}-effect-{shop.effect:g}-named-{shop.named:g}-seed-{shop.seed}"
            )
            if not (directory / "data").exists():
                with replace_atomically(directory / "data") as data:
                    data.mkdir()
                    write_dataset(shop, data)
            defaults = [variants_override, *VERDICT_OVERRIDES, f"seed={shop.seed}"]
            request = DataRequest(
                SPACE, merge_overrides(defaults, overrides), directory / "data", callbacks
            )
            job = SweepJob.from_request(request, directory / "run")
            if executor is None:
                settings = job.space.settings[ClusterSettings]
                log_path = output_directory / f"ray-{shop.seed}.log"
                executor = create_executor(settings, job.task_data.store, callbacks, log_path)
                stack.enter_context(executor)
            with job.run_directory.acquire_for_sweep(job.spec) as state:
                if state != "finished":
                    job.run_sweep(executor)
            runs.append(load_run(directory / "run"))
            verdicts = ", ".join(f"{v.name} {v.verdict}" for v in runs[-1].results.fused_variants)
            logging.getLogger("backdrop").info("Shop with seed %d: %s", shop.seed, verdicts)
    return runs


def count_helped_runs(runs: Sequence[Results]) -> int:
    """Return the number of `runs` in which any variant has the verdict `helps`."""
    return sum(any(variant.verdict == "helps" for variant in run.fused_variants) for run in runs)
