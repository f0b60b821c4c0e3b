from backdrop.ingest.tokenization import PostFiles
from backdrop.runtime import LocalExecutor
from backdrop.storage import ArtifactStore, hash_values
from recsys.io.dataset import open_dataset
from tests.support.factories import write_files
from tests.support.post_events import format_lines, make_commit


def open_post_files(directory, **files):
    write_files(write_files(directory / "data", dataset_yaml="language: en") / "posts", **files)
    return PostFiles(open_dataset(directory / "data"), ArtifactStore(str(directory / "store")), {})


def test_post_files_never_stores_deleted_post(tmp_path):
    post_files = open_post_files(
        tmp_path,
        a_jsonl=format_lines(make_commit("kept"), make_commit("gone", did="did:plc:secret")),
        b_jsonl=format_lines(make_commit("gone", 60, "delete", did="did:plc:secret")),
    )

    post_files.tokenize_files(LocalExecutor())

    stored = b"".join(path.read_bytes() for path in (tmp_path / "store").rglob("*.arrow"))
    assert b"wordkept" in stored
    assert b"gone" not in stored
    assert b"secret" not in stored
    skipped_rows = [row for chunk in post_files.list_chunks() for row in chunk["skipped"]]
    assert {"reason": "deleted post", "line": 0, "rows": 1} in skipped_rows


def test_post_files_key_changes_only_if_added_file_has_deletions(tmp_path):
    def get_first_key(**files):
        return next(iter(open_post_files(tmp_path, **files).keys.values()))

    key = get_first_key(a_jsonl=format_lines(make_commit("x")))

    assert get_first_key(b_jsonl=format_lines(make_commit("y"))) == key
    assert get_first_key(c_jsonl=format_lines(make_commit("x", 60, "delete"))) != key


def test_post_files_fingerprints_match_run_format_1(tmp_path):
    post_files = open_post_files(
        tmp_path,
        a_jsonl=format_lines(make_commit("x"), make_commit("x", 60, "delete")),
        b_csv="created_at,text\n2025-01-01 10:00,rain\n",
    )

    assert hash_values(sorted(post_files.fingerprints)) == "5722979c889db3d8d3aaf5428db31987"
