import pytest

from backdrop.runtime import LocalExecutor
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from recsys.data.times import DAY, HOUR
from recsys.errors import InputError
from tests.support.cli_runner import invoke_command
from tests.support.factories import write_files

START_TIME = 17_400 * DAY  # 2017-08-22
DATASET_YAML = "segments: [0]\nsplit: {validation_from: 2017-08-26, test_from: 2017-08-28}\n"
ITEMS_CSV = "item_id,text\na,傘\nb,靴\nc,温泉\nd,Nike\n"
INTERACTIONS_CSV = "user_id,item_id,timestamp\n" + "".join(
    f"u,{item},{START_TIME + day * DAY + 12 * HOUR}\n" for day, item in enumerate("aabbaaac")
)


def format_posts(text="傘と靴", days=range(8), post_id=""):
    times = (START_TIME + day * DAY + hour * HOUR for day in days for hour in range(0, 24, 2))
    return "id,created_at,text\n" + "".join(f"{post_id},{time},{text}\n" for time in times)


def write_dataset(directory, **files):
    default_files = {
        "dataset_yaml": DATASET_YAML,
        "posts_csv": format_posts(),
        "items_csv": ITEMS_CSV,
        "interactions_csv": INTERACTIONS_CSV,
    }
    return write_files(directory, **default_files | files)


FILES_BY_ERROR_PATTERN = {
    "100% of the purchases of the train period": {"posts_csv": format_posts(days=range(100, 108))},
    "100% of .* test period.*test_until": {"posts_csv": format_posts(days=range(5))},
    "no Japanese word.*`language: en`": {"posts_csv": format_posts("hats and caps", [0])},
    "Japanese script.*`language: ja`": {
        "posts_csv": format_posts(days=[0]),
        "dataset_yaml": DATASET_YAML + "language: en",
    },
    "every post is at midnight": {
        "posts_csv": "created_at,text\n"
        + "".join(f"{START_TIME + day * DAY},傘\n" for day in range(8))
    },
    "not in the posts' language": {"items_csv": "item_id,text\na,Hat\nb,Cap\nc,Bag\n"},
    "97 of 193 rows of posts.*no created_at": {"posts_csv": format_posts() + ",,傘\n" * 97},
    r"id of another post.*`posts: \{id: \[\]\}`": {
        "posts_csv": "".join(format_posts(text, [0], post_id=1) for text in ("傘", "温泉", "雨"))
    },
}


@pytest.mark.parametrize("error_pattern", FILES_BY_ERROR_PATTERN)
def test_run_ingest_rejects_unusable_dataset(tmp_path, error_pattern):
    directory = write_dataset(tmp_path, **FILES_BY_ERROR_PATTERN[error_pattern])
    settings = load_task_space("quick", ["variants=[base]"]).settings

    with pytest.raises(InputError, match=error_pattern):
        PurchaseData.open(directory, settings).run_ingest(LocalExecutor())


def test_prepare_reports_stream_coverage_of_shop(tmp_path):
    posts_csv = format_posts(days=[0, 3, 4, 5, 6, 7])
    directory = write_dataset(tmp_path, posts_csv=posts_csv, notes_csv="")

    command = invoke_command("prepare", "--data", directory, "variants=[base]", "executor=local")

    stdout = " ".join(command.stdout.split())
    for expected in (
        "posts posts.csv 72 none",
        "2017-08-26T00:00:00+00:00 4 75% 24 72 validation",
        "Cold items: 50.0% of those bought in the test period",
        "Items with no word known from the posts: 2 (50.0%)",
        "Not read: notes.csv",
        "can't be measured: the posts and the purchases overlap on under 14 days",
        "blank stream for 25% of the purchases of the train period",
    ):
        assert expected in stdout
