import errno

import pytest

from backdrop.runs.manifest import open_verified_manifest
from backdrop.storage import hash_file
from backdrop.storage.atomic import write_json
from recsys.errors import CorruptArtifactError, InputError, ResourceError

FAILING_FILE = "/proc/self/mem"  # reading its first byte fails with EIO


@pytest.fixture
def bundle(tmp_path):
    (tmp_path / "weights").write_bytes(b"weights")
    checksums = {"weights": hash_file(tmp_path / "weights")}
    write_json(tmp_path / "model.json", {"format": 1, "files": checksums})
    return tmp_path


@pytest.mark.parametrize("name", ["model.json", "weights"])
def test_open_verified_manifest_raises_resource_error_on_read_error(bundle, name):
    (bundle / name).unlink()
    (bundle / name).symlink_to(FAILING_FILE)

    with pytest.raises(ResourceError, match="Input/output error"), open_verified_manifest(bundle):
        pass


@pytest.mark.parametrize("error", [OSError(errno.EMFILE, "Too many open files"), MemoryError()])
def test_open_verified_manifest_raises_resource_error_from_block(bundle, error):
    with pytest.raises(ResourceError), open_verified_manifest(bundle):
        raise error


@pytest.mark.parametrize(
    ("name", "is_missing", "expected_type"),
    [
        ("model.json", False, CorruptArtifactError),
        ("model.json", True, InputError),
        ("weights", False, CorruptArtifactError),
        ("weights", True, CorruptArtifactError),
    ],
)
def test_open_verified_manifest_rejects_corrupt_file(bundle, name, is_missing, expected_type):
    (bundle / name).write_bytes(b"corrupt")
    if is_missing:
        (bundle / name).unlink()

    with pytest.raises(InputError, match=name) as raised, open_verified_manifest(bundle):
        pass

    assert raised.type is expected_type
