"""Tunes RecTools' two-stage ranker on an export's validation requests, and scores its test."""

import argparse
import json
import logging
from pathlib import Path

import numpy as np

from benchmarks.accuracy_peer.export import Export
from benchmarks.accuracy_peer.features import FeatureBuilder
from benchmarks.accuracy_peer.first_stage import FirstStageFitter
from benchmarks.accuracy_peer.search import (
    NEGATIVE_COUNT,
    FeatureTable,
    predict_blend,
    run_search,
    select_blend,
)

MAX_TRAINING_REQUESTS = 30_000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accuracy_peer", description=__doc__)
    parser.add_argument("export", type=Path, help="the output of `backdrop evaluate --export`")
    parser.add_argument("--cpu-seconds", type=float, required=True, help="for the whole process")
    parser.add_argument("--delay", type=int, required=True, help="the run's realtime.delay")
    parser.add_argument("--summary", type=Path, required=True, help="a JSON file for the trials")
    parser.add_argument("--scores", type=Path, help="a Parquet file; omit it to skip the test")
    arguments = parser.parse_args()
    logging.basicConfig(format="RecTools: %(message)s")
    logging.getLogger("benchmarks").setLevel(logging.INFO)

    export = Export(arguments.export)
    builder = FeatureBuilder(export, arguments.delay, FirstStageFitter(export))
    rng = np.random.default_rng(0)
    train, validation = (
        FeatureTable(requests, builder.build_table(requests))
        for requests in (
            export.sample_training_requests(MAX_TRAINING_REQUESTS, NEGATIVE_COUNT, rng),
            export.read_requests("validation")[0],
        )
    )
    test_pair_count = 0
    if arguments.scores:
        # Built first, so that the search can use all of the time that remains.
        test_requests, test_pairs = export.read_requests("test")
        test_features = builder.build_table(test_requests)
        test_pair_count = len(test_pairs)

    trials = run_search(train, validation, arguments.cpu_seconds, test_pair_count)
    blend, ndcg = select_blend(trials, validation.requests)
    summary = {
        "validation": ndcg,
        "blend_size": len(blend),
        "trials": [
            {"validation": trial.ndcg, "trees": trial.model.tree_count_, **trial.params}
            for trial in trials
        ],
    }
    arguments.summary.write_text(json.dumps(summary, indent=2) + "\n")
    if arguments.scores:
        test_pairs.assign(score=predict_blend(blend, test_features)).to_parquet(arguments.scores)


if __name__ == "__main__":
    main()
