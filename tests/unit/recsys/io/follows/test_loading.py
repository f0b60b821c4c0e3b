import gzip
import re
import shutil

import numpy as np
import pytest

from backdrop.storage import hash_arrays
from backdrop.storage.serialization import flatten_dataclass
from recsys.errors import DataError
from recsys.io.follows.files import is_kdd2012_directory
from recsys.models.hybrid.taxonomy import USER_CLASSES, UserSettings, classify_users
from recsys.paths.storage_path import StoragePath
from tests.support.follow_factories import load_dataset

LOG = "".join(
    f"{user} {item} {1 if (user + item) % 3 else -1} 0\n"
    for user in range(1, 9)
    for item in (10, 20, 30)
)
FILES = {
    "rec_log_train": LOG,
    "rec_log_test_labelled": "1 10 1 0\n1 40 -1 0\n99 20 -1 0\n",
    "user_profile": "1 1990 1 101 3;4\n2 0-3- 2 100 0\n3 1985 3 500 0\n",
    "item": "10 1.2.3.4 7;7;7;8\n20 1.2.3.5 8\n30 1.2 \n40 2.2.3.4 9\n",
    "user_action": "1 2 5 0 0\n2 2 1 2 2\n3 10 2 1 1\n",
    "user_sns": "1 10\n2 10\n2 1\n",
    "user_key_word": "1 7:0.5;8:2.0\n2 9:0.25\n",
}


@pytest.fixture
def write_dataset(tmp_path):
    """A function that rewrites `tmp_path` with `FILES` and overrides. None omits a file."""

    def write_files(encode=str.encode, **overrides):
        shutil.rmtree(tmp_path)
        tmp_path.mkdir()
        for name, text in (FILES | overrides).items():
            if text is not None:
                (tmp_path / f"{name}.txt").write_bytes(encode(text.replace(" ", "\t")))
        return tmp_path

    return write_files


def get_labels_by_pair(dataset, impressions):
    user_ids = dataset.graph.ids[impressions.user].tolist()
    item_ids = dataset.graph.item_ids[impressions.item].tolist()
    id_pairs = zip(user_ids, item_ids, strict=True)
    return dict(zip(id_pairs, impressions.accepted.tolist(), strict=True))


def hash_dataset(directory):
    return hash_arrays(flatten_dataclass(load_dataset(directory)[0]))


def make_log_with_times(times):
    lines = zip(LOG.splitlines(), times, strict=True)
    return "".join(f"{line.removesuffix('0')}{time}\n" for line, time in lines)


def test_load_follow_dataset_parses_every_file(write_dataset):
    dataset, _ = load_dataset(write_dataset())

    graph = dataset.graph
    assert graph.ids.tolist() == [*range(1, 9), 10, 20, 30, 40, 99]
    assert graph.birth_year[:4].tolist() == [1990, 0, 1985, 0]
    assert graph.gender[:4].tolist() == [1, 2, 0, 0]
    assert graph.keywords[:2].toarray().tolist() == [[0.5, 2, 0], [0, 0, 0.25]]
    expected_item_keywords = [[0.75, 0.25, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1]]
    assert graph.item_keywords.toarray().tolist() == expected_item_keywords
    assert [len(set(level)) for level in graph.categories] == [2, 2, 3, 4]
    assert (graph.follows[1, 0], graph.follows[0, 1], graph.retweets[2, 8]) == (1, 0, 1)
    expected_labels = {(1, 10): True, (1, 40): False, (99, 20): False}
    assert get_labels_by_pair(dataset, dataset.test) == expected_labels
    user_classes = [USER_CLASSES[index] for index in classify_users(graph, UserSettings())[:4]]
    assert user_classes == ["active", "inactive", "fake", "fake"]


def test_load_follow_dataset_removes_test_pairs_and_counts_dropped_rows(write_dataset):
    extra_rows = "1 10 -1 0\n2 10 1 0\n2 10 -1 0\n2 77 1 0\n"
    directory = write_dataset(rec_log_train=LOG + extra_rows, user_sns=FILES["user_sns"] * 2)

    dataset, statistics = load_dataset(directory)

    labels = get_labels_by_pair(dataset, dataset.log)
    assert (1, 10) not in labels
    assert labels[2, 10]
    assert len(labels) == 23
    assert statistics.dropped_counts == {
        "user_sns": {"repeated": 3},
        "rec_log_train": {
            "unknown item": 1,
            "the pair is also in the test set": 2,
            "repeats of a pair": 2,
        },
    }


def test_load_follow_dataset_samples_validation_by_seed_without_times(write_dataset):
    directory = write_dataset()

    dataset, statistics = load_dataset(directory, seed=0, validation=0.5)

    assert statistics.validation_start_time is None
    assert statistics.training_end_time == 0
    same_seed_dataset, _ = load_dataset(directory, seed=0, validation=0.5)
    other_seed_dataset, _ = load_dataset(directory, seed=1, validation=0.5)
    assert np.array_equal(dataset.held_out, same_seed_dataset.held_out)
    assert not np.array_equal(dataset.held_out, other_seed_dataset.held_out)


def test_load_follow_dataset_holds_out_pairs_by_last_time(write_dataset):
    log = make_log_with_times(range(100, 124)) + "2 10 -1 200\n"

    dataset, statistics = load_dataset(write_dataset(rec_log_train=log))

    expected_pairs = [(2, 10), (7, 30), (8, 10), (8, 20), (8, 30)]
    assert list(get_labels_by_pair(dataset, dataset.validation)) == expected_pairs
    assert (2, 10) not in get_labels_by_pair(dataset, dataset.train)
    assert statistics.validation_start_time == 120
    assert statistics.training_end_time == 201


@pytest.mark.parametrize("times", [[9] * 23 + [0], [9] * 2 + [0] * 22, [9] * 24])
def test_load_follow_dataset_keeps_validation_fraction_with_tied_times(write_dataset, times):
    directory = write_dataset(rec_log_train=make_log_with_times(times))

    dataset, _ = load_dataset(directory, validation=0.5)

    assert len(dataset.validation) == 12


@pytest.mark.parametrize(("file_name", "expected"), [("notes.csv", True), ("posts.jsonl", False)])
def test_is_kdd2012_directory_is_false_with_posts(write_dataset, file_name, expected):
    directory = write_dataset()
    (directory / file_name).write_text("")

    assert is_kdd2012_directory(StoragePath.from_location(directory)) == expected


def test_load_follow_dataset_reads_original_download_layout(write_dataset):
    expected_hash = hash_dataset(write_dataset())
    directory = write_dataset(rec_log_test_labelled=None)
    (directory / "track1").mkdir()
    for file in directory.glob("*.txt"):
        file.rename(directory / "track1" / file.name)
    test_log = "1\t10\t0\t9\n1\t40\t0\t9\n99\t20\t0\t9\n1\t10\t0\t10\n"
    (directory / "rec_log_test.txt").write_text(test_log)
    with pytest.raises(DataError, match=r"lacks KDD_Track1_solution\.csv"):
        load_dataset(directory)

    solution_file = directory / "KDD_Track1_solution.csv"
    solution = "id,clicks,Indicator\n1,,Public\n1,10 30,Private\n99,,Public\n"
    solution_file.write_text(solution.removesuffix("99,,Public\n"))
    with pytest.raises(DataError, match="no row for 1 of the test log's 2 users, such as 99"):
        load_dataset(directory)

    solution_file.write_text(solution)
    assert hash_dataset(directory) == expected_hash
    _, statistics = load_dataset(directory)
    assert statistics.dropped_counts["KDD_Track1_solution"] == {"the item wasn't offered": 1}


@pytest.mark.parametrize(
    "encode",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\t", ",").encode(),
        lambda text: text.replace("\n", "\t\n").encode(),
        lambda text: text.replace("\t", " \t ").encode(),
        lambda text: f"\n{text}\n  \n".encode(),
        lambda text: (text + "\t" * text.partition("\n")[0].count("\t") + "\n").encode(),
        lambda text: ("UserId\tand the rest\n" + text).encode(),
        lambda text: "\n".join(reversed(text.splitlines())).encode(),
        lambda text: (text * 2).encode(),
        lambda text: f"Export of May 2012\n\nUserId\tand the rest\n{text}".encode(),
        lambda text: re.sub(r"(?m)^(\d+)\t", r"\1.0\t", text).replace("\t-1", "\t-1.0").encode(),
        lambda text: re.sub(r"(\S*;\S*)", r'"\1"', text).replace("\t", ";").encode(),
    ],
    ids=[
        "BOM and CRLF",
        "commas",
        "trailing tab",
        "padded fields",
        "blank lines",
        "empty row",
        "header",
        "reversed rows",
        "duplicated rows",
        "title and header",
        "float ids",
        "semicolons",
    ],
)
def test_load_follow_dataset_ignores_export_format(write_dataset, encode):
    assert hash_dataset(write_dataset(encode)) == hash_dataset(write_dataset())


@pytest.mark.parametrize("text", ["", "\n", "user target at retweet comment\n"])
def test_load_follow_dataset_accepts_empty_action_file(write_dataset, text):
    expected_hash = hash_dataset(write_dataset(user_action="1 2 0 0 0\n"))

    assert hash_dataset(write_dataset(user_action=text)) == expected_hash


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_load_follow_dataset_rejects_non_utf8_file(write_dataset, encoding):
    directory = write_dataset(lambda text: text.encode(encoding), user_profile="1 1990 1 5 café\n")

    with pytest.raises(DataError, match="not plain UTF-8 text"):
        load_dataset(directory)


def test_load_follow_dataset_reads_gzip_file_unless_truncated(write_dataset):
    expected_hash = hash_dataset(write_dataset())
    directory = write_dataset(rec_log_train=None)
    compressed_log = gzip.compress(LOG.replace(" ", "\t").encode())

    (directory / "rec_log_train.txt.gz").write_bytes(compressed_log)
    assert hash_dataset(directory) == expected_hash

    (directory / "rec_log_train.txt.gz").write_bytes(compressed_log[:-20])
    with pytest.raises(DataError, match=r"rec_log_train\.txt\.gz"):
        load_dataset(directory)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"item": None, "user_sns": None}, r"lacks item\.txt, user_sns\.txt"),
        ({"user_sns": ""}, "user_sns.*empty"),
        ({"user_sns": "1 10\n2 x\n"}, "user_sns.*followee must be a whole number.*'x'"),
        ({"user_sns": "NaN 10\n2 10\n"}, "user_sns.*'NaN'"),
        ({"user_sns": "Followee Follower\n10 1\n"}, "header has followee in column 1"),
        ({"user_sns": "0 1 10\n"}, "user_sns.*has a column 3"),
        ({"user_sns": "1 10\n2\n"}, "user_sns.*row '2' should have 2 fields with tabs.*has 1"),
        ({"user_sns": "1,001 10\n"}, "follower must be a whole number.*'1,001'"),
        ({"user_sns": "1.0E+05 10\n"}, r"follower must be a whole number.*'1\.0E\+05'"),
        ({"user_sns": "1 10.5\n"}, "followee must be a whole number.*'10.5'"),
        ({"user_sns": "1 10.000\n"}, "followee must be a whole number.*'10.000'"),
        ({"user_action": "ann bob a b c\nbob ann a b c\n"}, "user_action.*starts with an id"),
        ({"user_action": "1|2|5|0|0\n"}, "user_action.*a tab, a comma or a semicolon"),
        ({"user_key_word": "1;7:0.5;8:2.0\n"}, "a field that holds semicolons needs quotes"),
        ({"user_sns": "1 10\n2 \n"}, "user_sns.*no followee"),
        ({"rec_log_test_labelled": "1 10 0 0\n"}, "labelled.*result must be 1 .* not 0"),
        ({"rec_log_test_labelled": "1 10 -1 0\n"}, "the test split.*0 of its 1 are accepted"),
        ({"rec_log_test_labelled": LOG}, "every pair.*also in the test set"),
        ({"rec_log_train": "1 10 1 1318348785000\n"}, "in seconds"),
        ({"rec_log_train": "10 1 1 0\n"}, "an item that is not in item.txt, such as 1"),
        ({"user_profile": "1 1990 1 5 0\n1 1991 1 5 0\n"}, "conflicting rows for user 1"),
        ({"user_action": "1 2 -5 0 0\n"}, "at is a count"),
        (
            {"user_key_word": "1 7:0,5\n"},
            "user 1: '7:0,5' does not have the form keyword_id:weight",
        ),
        ({"user_key_word": "1 7:1e9\n"}, "weight above"),
        ({"user_key_word": "1 " + "7:1;" * 1001 + "\n"}, "over 1,000 keywords"),
        ({"item": "10 1.2 music\n"}, "item 10: 'music' is not an integer keyword id"),
    ],
)
def test_load_follow_dataset_error_names_file_and_cause(write_dataset, overrides, expected_message):
    with pytest.raises(DataError, match=expected_message):
        load_dataset(write_dataset(**overrides))


def test_write_microblog_has_contest_proportions(microblog_dataset):
    dataset, statistics = load_dataset(microblog_dataset)

    row_count = len(dataset.log) + sum(statistics.dropped_counts["rec_log_train"].values())
    assert row_count / len(dataset.graph.ids) == pytest.approx(30.5, rel=0.05)
    assert np.bincount(classify_users(dataset.graph, UserSettings())).min() > 10
