import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from recsys.io.listings import validate_embeddings
from recsys.io.loaded_rows import LoadedRows
from recsys.io.tables import unpack_embeddings
from tests.support.factories import write_files

DATASET_YAML = "items: {embedding: vector}"
VECTORS = [[0.5, -1.0, 2e-3], [1.0, 0.0, 3.0]]


def read_embeddings(directory, **files):
    write_files(directory, dataset_yaml=DATASET_YAML, **files)
    rows = LoadedRows.from_source(open_dataset(directory).get_table("items")).rows
    return unpack_embeddings(rows["embedding"], validate_embeddings(rows))


def format_items_csv(*cells):
    rows = (f'{item_id},hat,"{cell}"\n' for item_id, cell in zip("abc", cells, strict=False))
    return "item_id,text,vector\n" + "".join(rows)


@pytest.mark.parametrize(
    "cell",
    [
        pytest.param("[0.5, -1, 2e-3]", id="JSON"),
        pytest.param("[ 5.e-01 -1.e+00\n  2.e-03]", id="NumPy"),
        pytest.param("{0.5,-1,0.002}", id="PostgreSQL"),
        pytest.param("(0.5, -1.0, 0.002)", id="tuple"),
        pytest.param("0.5|-1|0.002", id="bars"),
        pytest.param("float32:AAAAPwAAgL9vEgM7", id="packed"),
    ],
)
def test_read_embeddings_parses_text(tmp_path, cell):
    embeddings = read_embeddings(tmp_path, items_csv=format_items_csv(cell, "1 0 3"))

    np.testing.assert_array_equal(embeddings, np.float32(VECTORS))


def test_read_embeddings_parses_json_arrays(tmp_path):
    rows = [{"item_id": n, "text": "hat", "vector": vector} for n, vector in enumerate(VECTORS)]

    embeddings = read_embeddings(tmp_path, items_json=json.dumps(rows))

    np.testing.assert_array_equal(embeddings, np.float32(VECTORS))


@pytest.mark.parametrize(
    "column",
    [
        pa.array(VECTORS, pa.large_list(pa.float64())),
        pa.array(VECTORS, pa.list_(pa.float32(), 3)),
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(VECTORS)),
        pa.array(map(str, VECTORS), pa.string()),
    ],
    ids=lambda column: str(column.type),
)
def test_read_embeddings_parses_parquet(tmp_path, column):
    table = pa.table({"item_id": ["a", "b"], "text": ["hat", "cap"], "vector": column})
    pq.write_table(table, tmp_path / "items.parquet")

    np.testing.assert_array_equal(read_embeddings(tmp_path), np.float32(VECTORS))


@pytest.mark.parametrize(
    ("cell", "expected_message"),
    [
        ("[1, 2]", "embedding of item_id 'b' has 2 values, but most items have 3"),
        ("", r"item_id 'b' has no embedding \(1 of 3 rows"),
        ("[]", "item_id 'b' has no embedding"),
        ("[1, nan, 3]", "vector of item_id 'b' has a value that is null, NaN .* at index 1"),
        ("[1, 2, 1e39]", "infinite, at index 2"),
        ("[1, , 3]", "must be a flat array of numbers"),
        ("0,5;1,5;2,5", "must be a flat array of numbers.*'0,5'"),
        ("[[1, 2, 3]]", "must be a flat array of numbers"),
        ("[0.1 0.2 ... 0.3]", "was abbreviated"),
        ("7", "must be a flat array of 2 to 4,096 numbers"),
        ("float32:AAA", "is not the base64 of float32 values"),
    ],
)
def test_read_embeddings_rejects_invalid_cell(tmp_path, cell, expected_message):
    with pytest.raises(DataError, match=expected_message):
        read_embeddings(tmp_path, items_csv=format_items_csv("[1,2,3]", cell, "[4,5,6]"))


def test_read_embeddings_rejects_missing_column(tmp_path):
    with pytest.raises(DataError, match=r"no column 'vector'.*embedding: NAME"):
        read_embeddings(tmp_path, items_csv="item_id,text\na,hat\n")
