"""Times Backdrop and a baseline in one run, on the same cores and data."""

import argparse
import importlib
import os
import sys
from pathlib import Path

from benchmarks.harness import SIZES, BenchmarkOptions, describe_hardware, print_report

NAMES = ("ingest", "train-base", "train-fused", "iegcn", "ibtm", "sweep", "serve", "hybrid")
GPU_BENCHMARKS = ("train-fused", "iegcn")


def parse_size(text: str) -> float:
    value = SIZES.get(text) or float(text)
    if not 0.02 <= value <= 100:
        raise ValueError(text)
    return value


def main() -> None:
    if sys.argv[1:2] == ["accuracy"]:
        importlib.import_module("benchmarks.accuracy").main(sys.argv[2:])
        return
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        epilog="`python -m benchmarks accuracy` compares scores, and has options of its own.",
    )
    parser.add_argument("name", choices=NAMES)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument(
        "--size", type=parse_size, help="small, paper, or a fraction from 0.02 to 100"
    )
    parser.add_argument(
        "--device",
        choices=("cpu", "cuda"),
        default="cpu",
        help=f"for {' and '.join(GPU_BENCHMARKS)}",
    )
    parser.add_argument(
        "--texts", type=Path, help="for ingest: a Parquet file whose `text` column is spliced"
    )
    parser.add_argument("--alone", action="store_true", help="skip the baseline")
    arguments = parser.parse_args()
    # A `base` epoch at the paper's size takes seconds.
    arguments.size = arguments.size or parse_size(
        "paper" if arguments.name == "train-base" else "small"
    )
    if arguments.texts and not arguments.texts.is_file():
        parser.error(f"--texts: no such file: {arguments.texts}")
    if arguments.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    elif arguments.name not in GPU_BENCHMARKS:
        parser.error(f"{arguments.name} runs on the CPU only")
    elif not importlib.import_module("torch").cuda.is_available():
        parser.error("--device cuda: torch finds no GPU")

    module = importlib.import_module(f"benchmarks.{arguments.name.replace('-', '_')}")
    result = module.run(
        BenchmarkOptions(arguments.size, arguments.device, arguments.texts, arguments.alone)
    )
    report = {
        "name": arguments.name,
        "size": arguments.size,
        **result.to_json(),
        "hardware": describe_hardware(),
    }
    print_report(report, as_json=arguments.json)


if __name__ == "__main__":
    main()
