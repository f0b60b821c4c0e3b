import pytest

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from tests.support.factories import write_files


def write_partitions(directory, *names, settings=""):
    for name in names:
        write_files(directory / "interactions" / name, part_csv="user_id,item_id,timestamp\n")
    return write_files(directory, dataset_yaml=settings)


@pytest.mark.parametrize("name", ["status=cancelled", "event=view", "day=1/is_refunded=true"])
def test_open_dataset_rejects_partition_of_non_purchases(tmp_path, name):
    with pytest.raises(DataError, match=f"{name} is a partition"):
        open_dataset(write_partitions(tmp_path, "status=paid", name))


@pytest.mark.parametrize(
    ("settings", "expected_count"),
    [("interactions: {without: {status: []}}", 2), ("interactions: {file: interactions/*paid}", 1)],
)
def test_open_dataset_accepts_partitions_configured_in_dataset_yaml(
    tmp_path, settings, expected_count
):
    write_partitions(tmp_path, "status=paid", "status=cancelled", settings=settings)

    assert len(open_dataset(tmp_path).get_table("interactions").files) == expected_count
