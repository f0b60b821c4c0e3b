import pytest

from backdrop.runs.run_directory import RunDirectory
from recsys.errors import CorruptArtifactError, InputError


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is damaged at line 1: it is truncated, or is not JSON"),
        (b'{"format": 1,\n"comm', "is damaged at line 2: it is truncated, or is not JSON"),
        (b"\x89PNG", "is damaged: it is truncated, or is not JSON"),
        (b"[]", "is damaged: it has no format number"),
        (b'{"format": "1"}', "is damaged: it has no format number"),
        (b'{"format": 1}', "is damaged: {} is missing"),
        (b'{"format": 1, "command": 3, "dataset": 3}', "is damaged: {} can't be 3"),
    ],
)
def test_read_dataclass_describes_corruption(tmp_path, content, message):
    run = RunDirectory(tmp_path)
    for path, read_file, first_field in (
        (run.metadata_path, run.read_metadata, "command"),
        (run.results_path, run.read_results, "dataset"),
    ):
        path.write_bytes(content)
        with pytest.raises(CorruptArtifactError) as raised:
            read_file()
        assert str(raised.value) == f"{path} {message.format(first_field)}"


@pytest.mark.parametrize("method", [RunDirectory.read_metadata, RunDirectory.read_results])
def test_read_dataclass_rejects_later_format(tmp_path, method):
    for name in ("run.json", "results.json"):
        (tmp_path / name).write_text('{"format": 99}')

    with pytest.raises(InputError, match="has format 99: upgrade Backdrop to open it"):
        method(RunDirectory(tmp_path))
