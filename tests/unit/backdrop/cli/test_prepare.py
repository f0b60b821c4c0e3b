import json
import shutil
from pathlib import Path

from recsys.io.dataset import open_dataset
from recsys.io.follows.files import TRAIN_LOG, find_files
from recsys.io.follows.reading import read_contest_file
from recsys.io.loading import load_shop
from recsys.paths.storage_path import StoragePath
from tests.support.cli_runner import invoke_command


def test_prepare_json_counts_shop_rows(tiny_dataset, tmp_path):
    directory = shutil.copytree(tiny_dataset, tmp_path / "shop")
    shop = load_shop(open_dataset(tiny_dataset)).shop
    with Path(open_dataset(directory).get_table("interactions").files[0].path).open("a") as file:
        file.write("u,i,\n")

    command = invoke_command(
        "prepare", "--data", directory, "--json", "executor=local", "variants=[base]"
    )

    summary = json.loads(command.stdout)
    assert list(summary) == ["tables", "cautions"]
    assert list(summary["tables"]) == ["posts", "interactions", "items", "users"]
    assert summary["tables"]["items"] == {"kept": len(shop.items.ids), "left_out": {}}
    assert summary["tables"]["interactions"]["kept"] == len(shop.purchases)
    assert summary["tables"]["interactions"]["left_out"]["no timestamp"] == 1


def test_prepare_json_counts_follow_dataset_rows(microblog_dataset):
    files = find_files(StoragePath.from_location(microblog_dataset))

    summary = json.loads(
        invoke_command("prepare", "--data", microblog_dataset, "--json", "executor=local").stdout
    )

    assert list(summary["tables"]) == list(files)
    for name in (TRAIN_LOG, "user_sns", "user_profile"):
        counts = summary["tables"][name]
        assert counts["kept"] + sum(counts["left_out"].values()) == len(
            read_contest_file(files, name)
        )
