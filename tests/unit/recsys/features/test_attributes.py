import numpy as np
import pytest

from recsys.features.attributes import AttributeEncoder
from recsys.io.tables import ATTRIBUTE_PREFIX
from tests.support.factories import write_files
from tests.support.table_reader import read_table


@pytest.mark.parametrize(
    "ages",
    [
        pytest.param(["2.05E+01", "4.0E+01", "NULL", "NULL", "NaN"], id="scientific notation"),
        pytest.param(["20,5", "40,0", "", "", ""], id="decimal comma"),
        pytest.param(["２０.５", "40\0", "", "", ""], id="full width and NUL"),
    ],
)
def test_attribute_encoder_parses_number_and_null_formats(tmp_path, ages):
    rows = "".join(f"{user};{age}\n" for user, age in enumerate(ages))
    write_files(tmp_path, users_csv=f"user_id;age\n{rows}Total;60")
    columns, _ = read_table(tmp_path, "users")
    attributes = {"age": np.array(columns[ATTRIBUTE_PREFIX + "age"], object)}

    encoder = AttributeEncoder.fit(attributes, np.arange(len(ages)))

    assert encoder(attributes, len(ages)).tolist() == [[-1], [1], [0], [0], [0]]
