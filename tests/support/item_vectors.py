"""A shop of eight purchases, and functions that compare a task's item vectors with a server's."""

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task import TrainingSpec
from backdrop.protocols.task_definition import DataRequest
from backdrop.runtime import LocalExecutor
from backdrop.tasks.registry import open_task_data
from recsys.data.times import DAY, HOUR
from tests.support.factories import write_files

START_TIME = 17_400 * DAY  # 2017-08-22
DATASET_YAML = (
    "language: en\nsegments: [0]\nsplit: {validation_from: 2017-08-26, test_from: 2017-08-28}\n"
)
# Items a to d are bought in the training period. Item e is first bought in the test period.
ITEMS_CSV = "item_id,text\na,red hat\nb,umbrella\nc,kettle\nd,running shoes\ne,teapot\n"
INTERACTIONS_CSV = "user_id,item_id,timestamp\n" + "".join(
    f"u,{item},{START_TIME + day * DAY + 12 * HOUR}\n" for day, item in enumerate("abcdabeb")
)


def write_shop(directory, **files):
    defaults = {
        "dataset_yaml": DATASET_YAML,
        "items_csv": ITEMS_CSV,
        "interactions_csv": INTERACTIONS_CSV,
    }
    return write_files(directory, **defaults | files)


def open_data(directory, *overrides):
    return open_task_data(DataRequest(None, overrides, directory, CallbackList()))[1]


def build_task(directory, *overrides):
    return open_data(directory, *overrides).build_task(LocalExecutor())


def export_baseline(task, directory):
    """Write the bundle of the baseline `similar`, which needs no training."""
    spec = TrainingSpec("similar", task.settings, 0)
    (epoch,) = task.fit(spec)
    directory.mkdir()
    task.export_bundle(spec, epoch.weights, directory)
    return directory


def get_item_vectors(source):
    """Return the vectors of a task or a bundle, by item id."""
    return dict(zip(source.shop.items.ids, source.features.items, strict=True))
