import pyarrow as pa
import pytest

from recsys.errors import DataError
from recsys.io.scores import convert_scores, read_scores
from recsys.paths.storage_path import StoragePath

HEADER = "request_id,item_id,score\n"
EXPECTED_ROWS = [
    {"request_id": "r1", "item_id": "007", "score": 0.25, "seed": 0},
    {"request_id": "r1", "item_id": "12", "score": -1e-7, "seed": 0},
]


def read_text(tmp_path, text):
    (tmp_path / "scores.csv").write_text(text)
    return read_scores(StoragePath.from_location(tmp_path / "scores.csv"))


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}r1,007,0.25\nr1,12,-1e-07\n",
        '\ufeff,Request ID,itemId,Score,seed\r\n0,r1,"007", +.25,0.0\r\n1,r1,12.0,-1E-7,0\r\n',
        "Scores\n\nrequest_id;item_id;score\nr1;007;0,25\nr1;12;-1,0E-07\n",
    ],
)
def test_read_scores_accepts_spreadsheet_and_pandas_output(tmp_path, text):
    assert read_text(tmp_path, text).to_pylist() == EXPECTED_ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        ("request_id,item_id,rank\nr1,a,1\n", "no column 'score'"),
        (f"{HEADER}r1,a,1\nr1,b,\n", "score must not be empty or NaN, but data row 2"),
        (f"{HEADER}r1,a,-inf\n", "finite number.*data row 1 has '-inf'"),
        (f"{HEADER}r1,a,1e999\n", "finite number"),
        (f'{HEADER}r1,a,999\nr1,b,"1,234"\n', "data row 2 has '1,234'"),
        ("request_id,item_id,score,seed\nr1,a,1,first\n", "seed must be an integer"),
    ],
)
def test_read_scores_rejects_invalid_values(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        read_text(tmp_path, text)


def test_convert_scores_accepts_integer_ids_and_keeps_float32_exact():
    scores = pa.array([0.1], pa.float32())
    request_ids = pa.array(["r1"]).dictionary_encode()

    table = convert_scores(pa.table({"request_id": request_ids, "item_id": [12], "score": scores}))

    assert table.to_pylist() == [
        {"request_id": "r1", "item_id": "12", "score": scores[0].as_py(), "seed": 0}
    ]
