import numpy as np
import pyarrow as pa
import pytest

from backdrop.storage import ArtifactStore, CorruptEntryError
from backdrop.storage.serialization import arrays_to_table, table_to_arrays

TABLE = pa.table({"n": [1, 2]})


def test_read_entry_rejects_file_written_for_another_key(tmp_path):
    store = ArtifactStore(str(tmp_path))
    store.write_entry("stage/other", TABLE)
    (tmp_path / "stage/other.arrow").rename(tmp_path / "stage/key.arrow")

    with pytest.raises(CorruptEntryError, match="stage/key is damaged"):
        store.read_entry("stage/key")
    assert store.get_or_build("stage/key", lambda: TABLE) == TABLE


def test_get_or_build_leaves_no_entry_if_build_fails(tmp_path):
    store = ArtifactStore(tmp_path.as_uri())

    with pytest.raises(ZeroDivisionError):
        store.get_or_build("stage/key", lambda: 1 / 0)

    assert "stage/key" not in store
    assert store.get_or_build("stage/key", lambda: TABLE) == TABLE


def test_write_entry_is_invisible_until_complete(tmp_path):
    store = ArtifactStore(str(tmp_path))
    visible_during_write = []

    class TableSpy:
        schema = TABLE.schema

        def combine_chunks(self):
            visible_during_write.append("stage/key" in store)
            return TABLE

    store.write_entry("stage/key", TableSpy())

    assert visible_during_write == [False]
    assert store.read_entry("stage/key") == TABLE


def test_read_entry_does_not_copy_arrays(tmp_path):
    store = ArtifactStore(str(tmp_path))
    store.write_entry("stage/key", arrays_to_table({"ones": np.ones((1000, 1000), np.float32)}))
    initial_bytes = pa.total_allocated_bytes()

    array = table_to_arrays(store.read_entry("stage/key"))["ones"]

    assert array.sum() == 1e6
    assert not array.flags.owndata
    assert not array.flags.writeable
    assert pa.total_allocated_bytes() - initial_bytes < 10_000
