"""A bundle's model.json, which describes the model and holds a hash of each other file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from safetensors import SafetensorError

from backdrop.runs.formats import BUNDLE_FORMAT, read_versioned_json
from backdrop.storage import hash_file
from backdrop.storage.atomic import write_json
from recsys.errors import CorruptArtifactError, ResourceError
from recsys.paths.io_errors import raise_if_resource_error
from recsys.settings import Settings

MANIFEST_NAME = "model.json"
_CORRUPTION_ERRORS = OSError, TypeError, AttributeError, pa.ArrowException, SafetensorError


def write_manifest(directory: Path, settings: Settings, **properties: object) -> None:
    """Write `properties`, the settings of named sections, and a hash of each existing file."""
    manifest = {
        "format": BUNDLE_FORMAT,
        **properties,
        "settings": select_stored_settings(settings),
        "files": {
            path.name: hash_file(path) for path in sorted(directory.iterdir()) if path.is_file()
        },
    }
    write_json(directory / MANIFEST_NAME, manifest)


def select_stored_settings(settings: Settings) -> dict[str, Any]:
    """Return the values of the named sections, by key."""
    return {key: value for key, value in settings.to_flat_dict().items() if "." in key}


@contextmanager
def open_verified_manifest(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the manifest after verifying the checksums of the bundle's files.

    Raises:
        ResourceError: If the disk fails or memory runs out, here or in the block.
        CorruptArtifactError: If a file is missing or has changed, or the block can't parse one.
    """
    manifest = read_versioned_json(directory / MANIFEST_NAME, BUNDLE_FORMAT)
    try:
        for name, expected_hash in manifest["files"].items():
            if hash_file(directory / Path(name).name) != expected_hash:
                raise CorruptArtifactError(
                    f"the model in {directory} is damaged: {name} has changed"
                )
        yield manifest
    except KeyError as error:
        raise CorruptArtifactError(
            f"the model in {directory} is damaged: it lacks {error}"
        ) from None
    except MemoryError:
        raise ResourceError(f"not enough memory to load the model in {directory}") from None
    except _CORRUPTION_ERRORS as error:
        raise_if_resource_error(error, directory)
        raise CorruptArtifactError(f"the model in {directory} is damaged: {error}") from None
