"""Times Gibbs sampling of biterm topics on one core, against bitermplus on the same biterms.

Backdrop's time covers the whole signal, including biterm extraction, decay and snapshots.
The baseline's time covers sampling only.
"""

import bitermplus
import numpy as np
from scipy import sparse

from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    Measurement,
    measure_time,
    run_in_subprocess,
)
from benchmarks.synthetic_data import InMemoryDataset, MatrixStream, compute_signal_snapshots
from recsys.signals.ibtm import Ibtm, IbtmSettings

SETTINGS = IbtmSettings(topics=32)
PASSES = 1 + SETTINGS.rejuvenation


def run(options: BenchmarkOptions) -> BenchmarkResult:
    stream = run_in_subprocess(InMemoryDataset.generate_shop, options.size).stream
    posts = stream.build_post_matrix(
        stream.find_previous_segment_start(stream.edges[0]), stream.edges[-1]
    )
    word_counts = posts.sum(axis=1, dtype=np.int64)
    draws = PASSES * int(word_counts @ (word_counts - 1) // 2)
    measurements = (
        run_in_subprocess(_time_backdrop, stream),
        options.run_baseline(_time_bitermplus, posts),
    )
    for measurement in filter(None, measurements):
        measurement.metrics["draws_a_second"] = round(draws / measurement.seconds)
    return BenchmarkResult(*measurements, {"draws": draws, "topics": SETTINGS.topics})


def _time_backdrop(stream: MatrixStream) -> Measurement:
    hours = stream.edges.tolist()
    compute_signal_snapshots(Ibtm(SETTINGS), stream, hours[:1])  # compiles
    with measure_time() as measurement:
        compute_signal_snapshots(Ibtm(SETTINGS), stream, hours)
    return measurement


def _time_bitermplus(posts: sparse.csr_array) -> Measurement:
    """Time sampling only: subtract a one-pass `fit`, which includes copying and initialization."""
    texts = np.split(posts.indices, posts.indptr[1:-1])
    pairs = bitermplus.get_biterms(texts, win=posts.shape[1], as_array=True)
    names = np.arange(posts.shape[1]).astype(str)
    seconds = []
    for passes in (1, 1 + PASSES):
        model = bitermplus.BTM(
            sparse.csr_matrix(posts), names, SETTINGS.topics, alpha=SETTINGS.alpha,
            beta=SETTINGS.beta, seed=0,
        )  # fmt: skip
        with measure_time() as measurement:
            model.fit(pairs, iterations=passes, verbose=False)
        seconds.append(measurement.seconds)
    return Measurement(seconds[1] - seconds[0])
