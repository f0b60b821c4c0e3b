"""Invalid input produces one error message and exit status 2, before Ray starts."""

import shutil

import pytest

from tests.support.factories import write_files


@pytest.mark.parametrize(
    ("argument", "expected_message"),
    [
        ("graph.fi=1", "unknown key 'graph.fi'; did you mean 'graph.phi'?"),
        ("boew.fp=1", "boew.fp must be between 2 and 720, not 1"),
        ("trials=many", "trials can't be 'many'"),
        ("trials=2.5", "trials can't be 2.5"),
        ("trials=", "trials can't be None"),
        ("trials=???", "trials"),
        ("trials=${nothing}", "trials"),
        ("train.lr=.nan", "train.lr must be between"),
        ("vocab.size=99999999999", "vocab.size must be between"),
        ("variants=[boew+iegnc]", "did you mean 'iegcn'?"),
        ("variants=[base+boew]", "only signals can be joined"),
        ("variants=[]", "variants is empty"),
        ("variants=[base", "can't read variants=[base"),
        ("baselines=[[a]]", "baseline"),
        ("store=~no-such-user/a", "store can't be"),
        ("baselines=[boew]", "unknown baseline 'boew'"),
        ("search.graph.phi={low: 0, high: 4}", "search.graph.phi must be a list"),
        ("search.boew.fp={low: 1, high: 4}", "boew.fp must be between"),
        ("search.boew.fp={low: 9, high: 4}", "a low below its high"),
        ("search.vocab.size=[10,20]", "vocab.size can't be searched"),
        ("vectors.file=nowhere.vec", "nowhere.vec as word2vec text"),
        ("vectors.file=pyproject.toml", "as word2vec text at word 1"),
        ("time_budget=soon", "time_budget must be a time such as 90s"),
        ("node_wait=-1", "node_wait must be a time"),
        ("gpus=2", "gpus must be between 0 and 1"),
        ("gpus=0.0001", "gpus must be 0 or at least 0.01"),
        ("store=ftp://host/store", "give a path, s3://"),
        ("store=s3://key:secret@bucket/store", "credentials belong in the environment"),
        ("store=s3://", "names no bucket"),
        ("store=pyproject.toml", "pyproject.toml as the store"),
        ("quik", "quik is neither a file nor a shipped space"),
    ],
)
def test_sweep_rejects_invalid_setting(
    expect_input_error, tiny_dataset, tmp_path, argument, expected_message
):
    stderr = expect_input_error(
        "sweep", argument, "--data", tiny_dataset, "--out", tmp_path / "run"
    )
    assert expected_message in stderr
    assert stderr.count("\n") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("removed_file", "files", "expected_message"),
    [
        ("posts.parquet", {"dump_csv": "created_at,text\n2017-06-01,猫\n"}, "no posts table"),
        ("items.csv", {}, "no items table"),
        ("dataset.yaml", {"dataset_yaml": "items: {text: price}"}, "no item's text has a word"),
        ("interactions.csv", {}, "no interactions table"),
        ("posts.parquet", {"posts_csv": "created_at,body\n2017-06-01,猫"}, "no column 'text'"),
        ("posts.parquet", {"posts_csv": "created_at,text\n"}, "has no post in it"),
        ("dataset.yaml", {"dataset_yaml": "split: {test_from: 2030-01-01}"}, "split is empty"),
        (
            "posts.parquet",
            {"posts_csv": "created_at,text\n2017-06-01,猫", "dataset_yaml": ""},
            "timezone:",
        ),
    ],
)
def test_sweep_rejects_invalid_dataset(
    expect_input_error, tiny_dataset, tmp_path, removed_file, files, expected_message
):
    data = shutil.copytree(tiny_dataset, tmp_path / "data")
    (data / removed_file).unlink()
    assert expected_message in expect_input_error(
        "sweep", "--data", write_files(data, **files), "--out", tmp_path / "run"
    )


def test_commands_reject_invalid_arguments_without_writing(
    expect_input_error, tiny_dataset, tmp_path
):
    (tmp_path / "thesis.tex").write_text("mine")
    assert "does not exist" in expect_input_error("prepare", "--data", tmp_path / "nowhere")
    assert "holds other files" in expect_input_error(
        "sweep", "--data", tiny_dataset, "--out", tmp_path
    )
    assert "not an empty directory" in expect_input_error("synth", tmp_path)
    assert "is not a run" in expect_input_error("recommend", tmp_path, "--user", "u")
    assert "can't read 'noon'" in expect_input_error(
        "trends", "--data", tiny_dataset, "--at", "noon"
    )
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_sweep_rejected_for_invalid_data_leaves_run_directory_reusable(
    expect_input_error, tiny_dataset, tmp_path
):
    data = shutil.copytree(tiny_dataset, tmp_path / "data")
    for column in ("price", "available_from"):
        write_files(data, dataset_yaml=f"items: {{text: {column}}}")
        assert "no item's text" in expect_input_error(
            "sweep", "--data", data, "--out", tmp_path / "run"
        )


def test_main_escapes_control_characters_in_error(expect_input_error, tmp_path):
    stderr = expect_input_error("prepare", "--data", tmp_path / "\x1b[2J[bold]")
    assert r"\x1b[2J[bold]" in stderr
