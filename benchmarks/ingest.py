"""Times `prepare` on distinct Japanese posts, on a running Ray, against fugashi and `Counter`.

Both count words by hour and compute each segment's PMI. Backdrop also stores its results, fits
word vectors and builds the BOEW snapshots.
"""

import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sized
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import chain
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import RayExecutor, RaySession
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    Measurement,
    count_cores,
    measure_time,
    run_in_subprocess,
)
from benchmarks.ray_memory import track_peak_memory
from benchmarks.synthetic_data import PAPER, get_day_count
from recsys.data.times import DAY, HOUR
from recsys.io.synthetic import SynthSettings, write_dataset
from recsys.signals.graph import GraphSettings
from recsys.text.vectors import VocabSettings

FIRST_DAY = 17_318  # 1 June 2017
SEGMENTS = 10, 16, 22
GRAPH = GraphSettings()
VOCAB = VocabSettings()


def run(options: BenchmarkOptions) -> BenchmarkResult:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        metadata = run_in_subprocess(_write_posts, directory, options)
        return BenchmarkResult(
            track_peak_memory(_time_backdrop, directory),
            options.run_baseline(_time_baseline, directory),
            metadata,
        )


def _write_posts(directory: Path, options: BenchmarkOptions) -> dict[str, object]:
    """Write one row group per day. Above size 1, posts per day grow and the period does not."""
    source = options.texts_file
    if source is None:
        write_dataset(SynthSettings(words=PAPER.words), directory)
        source = directory / "posts.parquet"
    texts = pq.read_table(source, columns=["text"])["text"].drop_null().to_pylist()
    days = min(get_day_count(options.size), PAPER.days)
    rng = np.random.default_rng(0)
    posts_per_day = round(PAPER.posts * options.size / days)
    posts = _iter_spliced_texts(texts, rng)
    if days * posts_per_day > len(texts) ** 2 / 10:
        raise SystemExit(f"{source} has too few texts for {days * posts_per_day:,} distinct posts")
    schema = pa.schema(
        {"id": pa.int64(), "created_at": pa.timestamp("s", "UTC"), "text": pa.string()}
    )
    (directory / "data").mkdir()
    with pq.ParquetWriter(directory / "data" / "posts.parquet", schema) as file:
        for day in range(days):
            times = (FIRST_DAY + day) * DAY + np.sort(rng.integers(DAY, size=posts_per_day))
            ids = day * posts_per_day + np.arange(posts_per_day)
            file.write_table(pa.table([ids, times, [next(posts) for _ in ids]], schema=schema))
    return {
        "posts": days * posts_per_day,
        "texts": options.texts_file.name if options.texts_file else "synthetic",
    }


def _iter_spliced_texts(texts: list[str], rng: np.random.Generator) -> Iterator[str]:
    """Yield distinct posts, each the first half of one text and the second half of another."""
    seen = set()
    while True:
        for first, second in rng.integers(len(texts), size=(10_000, 2)).tolist():
            head, tail = texts[first], texts[second]
            post = head[: len(head) // 2] + tail[len(tail) // 2 :]
            if (post_hash := hash(post)) not in seen:
                seen.add(post_hash)
                yield post


def _time_backdrop(directory: Path) -> Measurement:
    settings = load_task_space(
        "quick", [f"store={directory / 'store'}", f"vocab.size={VOCAB.size}"]
    ).settings
    with RayExecutor(RaySession(CallbackList(), directory / "ray.log")) as executor:
        executor.session.start()
        with measure_time() as measurement:
            stream = PurchaseData.open(directory / "data", settings).run_ingest(executor)
    corpus = stream.corpus
    hours = (24 * day + hour for day in corpus.day_hashes for hour in SEGMENTS)
    measurement.metrics = {
        "word_uses": sum(
            pc.sum(day["posts"]).as_py() for day in corpus.iter_daily_counts(*corpus.hour_range)
        ),
        "pairs": sum(
            len(stream.compute_word_pairs(hour - GRAPH.window, hour, GRAPH.min_count).mi)
            for hour in hours
        ),
    }
    return measurement


def _time_baseline(directory: Path) -> Measurement:
    # This imports torch: do it before timing starts, and not in Backdrop's process.
    from tests.support import reference

    days = range(pq.ParquetFile(directory / "data" / "posts.parquet").num_row_groups)
    with (
        ProcessPoolExecutor(count_cores(), get_context("fork")) as pool,
        measure_time() as measurement,
    ):
        with measure_time() as counting:
            totals: Counter[str] = Counter()
            for counts in pool.map(
                partial(_count_day_words, directory, reference.extract_nouns), days
            ):
                totals.update(counts)
        ranked = sorted(
            (-count, word) for word, count in totals.items() if count >= VOCAB.min_count
        )
        dictionary = {word for _, word in ranked[: VOCAB.size]}
        compute_pmi = partial(_count_day_pairs, directory, dictionary, reference.compute_pmi)
        pairs = sum(pool.map(compute_pmi, days))
    measurement.metrics = {
        "word_uses": totals.total(),
        "pairs": pairs,
        "counting_seconds": counting.seconds,
    }
    return measurement


def _count_day_words(
    directory: Path, extract_nouns: Callable[[str], list[str]], day: int
) -> Counter[str]:
    table = pq.ParquetFile(directory / "data" / "posts.parquet").read_row_group(day)
    hours = table["created_at"].cast(pa.timestamp("s")).cast(pa.int64()).to_numpy() // HOUR % 24
    posts: list[list[list[str]]] = [[] for _ in range(24)]
    for hour, text in zip(hours.tolist(), table["text"].to_pylist(), strict=True):
        posts[hour].append(extract_nouns(text))
    hourly = [Counter(chain.from_iterable(hour)) for hour in posts]
    (directory / f"{day}.posts").write_bytes(pickle.dumps(posts))
    (directory / f"{day}.counts").write_bytes(pickle.dumps(hourly))
    total: Counter[str] = Counter()
    for counts in hourly:
        total.update(counts)
    return total


def _count_day_pairs(
    directory: Path, dictionary: set[str], compute_pmi: Callable[..., Sized], day: int
) -> int:
    hours = [[]] * 24 if day == 0 else pickle.loads((directory / f"{day - 1}.posts").read_bytes())
    hours += pickle.loads((directory / f"{day}.posts").read_bytes())
    dictionary_posts = [
        [[word for word in post if word in dictionary] for post in hour] for hour in hours
    ]
    windows = (list(chain.from_iterable(dictionary_posts[hour : hour + 24])) for hour in SEGMENTS)
    return sum(len(compute_pmi(window, GRAPH.min_count)) for window in windows)
