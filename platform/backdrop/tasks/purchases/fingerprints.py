"""The fingerprints that identify a shop dataset in run.json."""

from typing import Any

from backdrop.ingest.stored_stream import VectorsFile
from backdrop.ingest.tokenization import PostFiles
from backdrop.runs.run_spec import format_metric_key
from backdrop.storage import hash_values
from recsys.io.dataset import Dataset
from recsys.registry import BUILTIN_REGISTRY, Registry
from recsys.settings import Settings
from recsys.text.sentence_encoder import SentenceEncoder


def compute_dataset_fingerprints(
    dataset: Dataset,
    settings: Settings,
    post_files: PostFiles,
    vectors_file: VectorsFile | None,
    encoder: SentenceEncoder | None,
) -> dict[str, Any]:
    """Return the dataset's options, and hashes of its tables, pretrained files and plug-ins."""
    fingerprints: dict[str, Any] = {  # run.json stores these keys
        "language": dataset.language,
        "timezone": dataset.timezone,
        "segment_hours": dataset.segment_hours,
        "split": dict(dataset.split),
        "synthetic": dataset.synthetic,
    }
    for name, table in dataset.tables.items():
        if name == "posts":
            fingerprints[name] = hash_values(sorted(post_files.fingerprints))
        else:
            file_fingerprints = [
                (post_files.store.get_file_hash(path), table.get_parser_fingerprint(path))
                for path in table.files
            ]
            fingerprints[name] = hash_values(sorted(file_fingerprints))
    if vectors_file:
        fingerprints["vectors"] = vectors_file.content_hash
    if encoder:
        fingerprints["encoder"] = encoder.fingerprint
    return fingerprints | compute_plugin_fingerprints(Registry.from_settings(settings))


def compute_plugin_fingerprints(registry: Registry) -> dict[str, str]:
    """Return the version of each signal, model and metric that is not built in."""
    versions = {}
    for name in registry.signals.keys() - BUILTIN_REGISTRY.signals.keys():
        versions[f"plugin {name}"] = registry.signals[name].version
    for name in registry.models.keys() - BUILTIN_REGISTRY.models.keys():
        versions[f"plugin {name}"] = registry.models[name].version
    for name in registry.metrics.keys() - BUILTIN_REGISTRY.metrics.keys():
        versions[format_metric_key(name)] = registry.metrics[name].version
    return {key: f"{version:x}" for key, version in sorted(versions.items())}
