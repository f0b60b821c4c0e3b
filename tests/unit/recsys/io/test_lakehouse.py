import pytest

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from tests.support.factories import write_files


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    ("format_name", "metadata_file"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Iceberg", "metadata/00001-a.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
@pytest.mark.parametrize(
    ("root", "location"),
    [
        ("interactions", None),
        ("interactions/2025", None),
        ("lake", "lake"),
        ("lake", "la*"),
        ("lake", "lake/data"),
        ("lake", "lake/data/*.parquet"),
        ("lake", "lake/data/part-0.parquet"),
    ],
)
def test_open_dataset_rejects_lakehouse_table(tmp_path, format_name, metadata_file, root, location):
    create_files(tmp_path / root, metadata_file, "data/part-0.parquet")
    if location:
        write_files(tmp_path, dataset_yaml=f"interactions: {{file: '{location}'}}")

    with pytest.raises(DataError, match=rf"/{root} is an? {format_name} table.*Export"):
        open_dataset(tmp_path)


def test_open_dataset_accepts_export_beside_lakehouse_table(tmp_path):
    create_files(tmp_path, "lake/_delta_log/0.json", "metadata/notes.json", "items/a.parquet")

    assert [file.name for file in open_dataset(tmp_path).get_table("items").files] == ["a.parquet"]
