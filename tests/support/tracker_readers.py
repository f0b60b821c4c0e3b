"""Reads what each tracker stored, in one form."""

import json
import struct
from dataclasses import dataclass, field

WANDB_BLOCK_BYTES = 32768
WANDB_HEADER_BYTES = 7  # of the file, and of each chunk


@dataclass
class StoredRun:
    """`curve` has the (epoch, value) pairs of validation NDCG@10. `summary` has final metrics."""

    id: str
    is_sweep: bool
    status: str | None = None
    params: dict = field(default_factory=dict)
    curve: list = field(default_factory=list)
    summary: dict = field(default_factory=dict)
    report: str = ""


def read_mlflow_runs(directory):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{directory}/mlflow.db")
    experiment_id = client.get_experiment_by_name("backdrop").experiment_id
    runs = []
    for stored in client.search_runs([experiment_id]):
        run_id, tags = stored.info.run_id, stored.data.tags
        run = StoredRun(run_id, "mlflow.parentRunId" not in tags, tags["backdrop.status"])
        run.params = {key: _parse_json(text) for key, text in (tags | stored.data.params).items()}
        history = client.get_metric_history(run_id, "validation/ndcg_at_10")
        run.curve = [] if run.is_sweep else sorted((point.step, point.value) for point in history)
        run.summary = {
            key.replace("_at_", "@"): value for key, value in stored.data.metrics.items()
        }
        for report_path in directory.glob(f"mlruns/*/{run_id}/artifacts/report.html"):
            run.report = report_path.read_text()
        runs.append(run)
    return runs


def _parse_json(text):
    try:
        return json.loads(text)
    except ValueError:
        return text


def read_tensorboard_runs(directory):
    """Read the event files of the run in `directory`/run. Its `report` is Markdown."""
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
    from tensorboard.util.tensor_util import make_ndarray

    runs = {}
    for path in sorted(directory.glob("run/tensorboard/**/events.out.tfevents.*")):
        name = path.parent.name
        run = runs.setdefault(name, StoredRun(name, is_sweep=name == "sweep"))
        for event in LegacyEventFileLoader(str(path)).Load():
            for value in event.summary.value:
                plugin = value.metadata.plugin_data
                if plugin.plugin_name == "hparams":
                    params = parse_session_start_info_plugin_data(plugin.content).hparams
                    run.params = {
                        key: getattr(param, param.WhichOneof("kind"))
                        for key, param in params.items()
                    }
                    continue
                content = make_ndarray(value.tensor).item()
                if value.tag == "settings":
                    run.params |= json.loads(content) if run.is_sweep else {}
                elif value.tag == "tags":
                    run.status = json.loads(content)["status"]
                elif value.tag.startswith("report/"):
                    run.report += content.decode()
                elif value.tag == "validation/ndcg@10" and not run.is_sweep:
                    run.curve.append((event.step, content))
                else:
                    run.summary[value.tag] = content
    return list(runs.values())


def read_wandb_runs(directory):
    """Return a run for each offline directory, so that a repeated id is visible."""
    runs = []
    for path in sorted(directory.glob("wandb/offline-run-*/*.wandb")):
        records = list(iter_wandb_records(path))
        start = next(record.run for record in records if record.HasField("run"))
        run = StoredRun(start.run_id, start.job_type == "sweep")
        run.params = _parse_items(start.config.update)
        for record in records:
            run.params |= _parse_items(record.config.update)
            run.summary |= _parse_items(record.summary.update)
            if metrics := _parse_items(record.history.item):
                run.curve.append((record.history.step.num, metrics["validation/ndcg@10"]))
        run.status = run.summary.get("status")
        if report := run.summary.get("report"):
            run.report = (path.parent / "files" / report["path"]).read_text()
        runs.append(run)
    return runs


def _parse_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def iter_wandb_records(path):
    """Yield the records of a .wandb file, which is in LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    content = path.read_bytes()
    offset = WANDB_HEADER_BYTES
    record = b""
    while offset < len(content):
        remaining_bytes = -offset % WANDB_BLOCK_BYTES
        if remaining_bytes < WANDB_HEADER_BYTES:
            offset += remaining_bytes  # padding
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        offset += WANDB_HEADER_BYTES + length
        record += content[offset - length : offset]
        if chunk_type in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(record)
            record = b""


READERS = {
    "mlflow": read_mlflow_runs,
    "tensorboard": read_tensorboard_runs,
    "wandb": read_wandb_runs,
}
