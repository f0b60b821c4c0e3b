"""The ingest stages on Ray. The unit tests check their results on `LocalExecutor`."""

import os

import numpy as np
import pyarrow as pa
import pytest

from backdrop.ingest import stages, text_embeddings
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import RemoteCall
from backdrop.runtime import LocalExecutor, RayExecutor, RaySession
from backdrop.storage import ArtifactStore
from backdrop.storage.maintenance import list_store_files
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from recsys.errors import DataError
from tests.support.factories import write_files


@pytest.fixture(scope="module")
def ray_executor(tmp_path_factory):
    log_path = tmp_path_factory.mktemp("ray") / "log"
    with RayExecutor(RaySession(CallbackList(), log_path)) as executor:
        yield executor


@pytest.fixture(params=["ray_data", "ray_tasks"])
def ingest_executor(request, ray_executor, monkeypatch):
    """`ray_executor`, with the ingest stages of a small corpus on Ray Data or on plain tasks."""
    if request.param == "ray_data":
        monkeypatch.setattr(stages, "MAX_SMALL_POST_COUNT", 0)
    unused_method = "run_calls" if request.param == "ray_data" else "_stream_rows"
    monkeypatch.setattr(ray_executor, unused_method, lambda *_: pytest.fail(unused_method))
    return ray_executor


def run_ingest(dataset, store_directory, executor):
    """Return every store entry by key."""
    overrides = f"store={store_directory}", "variants=[shop+buzz,boew+iegcn]", "vectors.size=16"
    task_data = PurchaseData.open(dataset, load_task_space("quick", overrides).settings)
    task_data.run_ingest(executor)
    store = task_data.store
    return {file.key: store.read_entry(file.key) for file in list_store_files(store) if file.key}


def assert_columns_match(actual, expected, label):
    """Allow rounding differences in float arrays, which depend on the number of BLAS threads."""
    if pa.types.is_large_list(expected.type) and pa.types.is_floating(expected.type.value_type):
        actual_values = actual.combine_chunks().flatten().to_numpy()
        expected_values = expected.combine_chunks().flatten().to_numpy()
        np.testing.assert_allclose(actual_values, expected_values, atol=1e-3, err_msg=label)
    else:
        assert actual.equals(expected), label


def test_ingest_writes_same_entries_as_local_executor(ingest_executor, tiny_dataset, tmp_path):
    actual = run_ingest(tiny_dataset, tmp_path / "ray", ingest_executor)
    expected = run_ingest(tiny_dataset, tmp_path / "local", LocalExecutor())

    assert actual.keys() == expected.keys()
    stage_names = {key.partition("/")[0] for key in actual}
    assert stage_names >= {"files", "tokens", "posts", "counts", "vectors", "pairs", "boew", "buzz"}
    for key, table in expected.items():
        assert actual[key].schema == table.schema, key
        for name in table.column_names:
            assert_columns_match(actual[key][name], table[name], f"{key}: {name}")


def test_ray_data_encodes_texts_on_reused_workers(ray_executor, tmp_path, monkeypatch):
    class NumberEncoder:
        fingerprint = "a"

        def encode_texts(self, texts):
            return np.array([[int(text), os.getpid()] for text in texts], np.float32)

    monkeypatch.setattr(text_embeddings, "TEXTS_PER_BATCH", 2)
    encoder = text_embeddings.CachedTextEncoder(NumberEncoder(), ArtifactStore(str(tmp_path)))
    worker_count = ray_executor.count_slots(uses_gpu=True)
    texts = [str(number) for number in range(8 * worker_count)]

    encoder.run_stage(ray_executor, texts)

    numbers, process_ids = encoder.encode_texts(texts).T
    assert numbers.tolist() == list(range(len(texts)))
    assert os.getpid() not in process_ids
    assert len(set(process_ids)) <= worker_count


def test_run_calls_reuses_shared_instance_in_each_worker(ray_executor):
    def count_calls(call_log):
        call_log.append(None)
        return os.getpid(), len(call_log)

    def run_stage(shared):
        results = []
        ray_executor.run_calls("Count", [RemoteCall(count_calls, results.append)] * 4, shared)
        return results

    shared = []
    results = run_stage(shared) + run_stage(shared)
    other_results = run_stage([])

    assert len(set(results)) == 8
    assert {process_id for process_id, count in other_results if count == 1} == {
        process_id for process_id, _ in other_results
    }


def test_ingest_raises_data_error_without_traceback(ingest_executor, tmp_path):
    lines = ["created_at,text", *["2017-06-01 10:00,猫"] * 500, "yesterday,犬"]
    dataset = write_files(tmp_path / "data", posts_csv="\n".join(lines))
    settings = load_task_space("quick", [f"store={tmp_path / 'store'}"]).settings
    task_data = PurchaseData.open(dataset, settings)

    with pytest.raises(DataError, match=r"posts\.csv, created_at: .*'yesterday'") as raised:
        task_data.run_ingest(ingest_executor)

    assert "Traceback" not in str(raised.value)
