"""A sentence-transformers model as a `TextEncoder`. Its libraries are an extra, imported late."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from recsys.arrays import Floats
from recsys.errors import ConfigError, ResourceError, format_truncated

logger = logging.getLogger(__name__)

DIRECTORY_VARIABLE = "BACKDROP_ENCODER_DIRECTORY"
DEFAULT_ORGANIZATION = "sentence-transformers"
# Configuration, tokenizers and weights. A repository's code and pickles are never downloaded.
MODEL_SUFFIXES = (".codes", ".jinja", ".json", ".model", ".safetensors", ".txt")
EXPORT_DIRECTORIES = ("onnx", "openvino")
READ_BLOCK_BYTES = 2**22
MAX_HUB_TIMEOUT_SECONDS = 86_400


@dataclass(frozen=True)
class SentenceEncoder:
    """A reference to a model, which each process loads when it first encodes.

    Attributes:
        name: A repository on the Hugging Face Hub, or an absolute directory.
        revision: The repository's commit, or None for a directory.
        fingerprint: A hash of the model's files. Files with another hash are never loaded.
    """

    name: str
    revision: str | None
    fingerprint: str

    @classmethod
    def from_setting(cls, value: str) -> "SentenceEncoder":
        """Resolve `text.encoder`: an absolute directory, `NAME` or `NAME@REVISION`.

        Raises:
            ConfigError: If the extra is not installed, or there is no such model.
            ResourceError: If the model is not cached and can't be downloaded.
        """
        _require_extra(value)
        if Path(value).is_absolute():
            return cls(value, None, _hash_model_files(Path(value)))
        name, _, revision = value.partition("@")
        name = name if "/" in name else f"{DEFAULT_ORGANIZATION}/{name}"
        directory = _download_snapshot(name, revision or None)
        return cls(name, directory.name, _hash_model_files(directory))

    def find_verified_directory(self) -> Path:
        """Return this machine's copy of the model, downloading it if necessary.

        Raises:
            ConfigError: If the extra or the model is missing, or the model's files have changed.
            ResourceError: If the model is not cached and can't be downloaded.
        """
        _require_extra(self.name)
        if location := os.environ.get(DIRECTORY_VARIABLE):
            directory = Path(location)
        elif self.revision:
            directory = _download_snapshot(self.name, self.revision)
        else:
            directory = Path(self.name)
        if not directory.is_dir() or _hash_model_files(directory) != self.fingerprint:
            raise ConfigError(
                f"{directory} is missing or is not the text encoder that the run uses "
                f"({self.name}, fingerprint {self.fingerprint}): restore it, set "
                f"{DIRECTORY_VARIABLE} to a copy of it, or sweep again"
            )
        return directory

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        embeddings = np.asarray(
            _load_model(self).encode(list(texts), show_progress_bar=False), np.float32
        )
        is_finite = np.isfinite(embeddings).all(axis=1)
        if not is_finite.all():
            text = format_truncated(texts[int(is_finite.argmin())])
            raise ConfigError(f"text.encoder={self.name} gives NaN or infinity for {text}")
        return embeddings


def _require_extra(name: str) -> None:
    if find_spec("sentence_transformers") is None:
        raise ConfigError(
            f"text.encoder={name} needs Backdrop's encoder extra, which is not installed: run "
            "`pip install sentence-transformers`"
        )


def _download_snapshot(name: str, revision: str | None) -> Path:
    """Return the Hub cache's directory, which is named after the commit."""
    # With telemetry, the client contacts the Hub even for a cached commit.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import constants, errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    # Mirrors recommend a timeout of years, which overflows epoll in httpcore2 2.19.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_HUB_TIMEOUT_SECONDS)
    if revision is None:
        logger.info("Fetching %s from the Hugging Face Hub, unless it is cached", name)
    try:
        with disable_progress_bars():
            return Path(
                snapshot_download(
                    name,
                    revision=revision,
                    allow_patterns=[f"*{suffix}" for suffix in MODEL_SUFFIXES],
                    ignore_patterns=[f"{directory}/*" for directory in EXPORT_DIRECTORIES],
                )
            )
    except (errors.HFValidationError, errors.RepositoryNotFoundError, errors.RevisionNotFoundError):
        raise ConfigError(
            f"text.encoder: the Hugging Face Hub has no model {format_truncated(name)} at revision "
            f"{format_truncated(revision or 'main')}; use ppmi, a model's name or a directory. "
            "A private or gated model needs HF_TOKEN"
        ) from None
    except Exception as error:  # the HTTP client's errors share no base class with the Hub's
        raise ResourceError(
            f"text.encoder: can't download {name}: {_summarize_error(error)}"
        ) from None


def _hash_model_files(directory: Path) -> str:
    """Hash the names and contents of the files that loading the model may read."""
    paths = sorted(path for path in directory.rglob("*") if _is_model_file(path, directory))
    if not any(path.suffix in (".safetensors", ".bin") for path in paths):
        raise ConfigError(
            f"text.encoder: {directory} is not a directory with a model's weights; a model from "
            "the Hub must have them as .safetensors files"
        )
    hasher = xxhash.xxh3_128()
    try:
        for path in paths:
            hasher.update(ascii((str(path.relative_to(directory)), path.stat().st_size)).encode())
            with path.open("rb") as file:
                while block := file.read(READ_BLOCK_BYTES):
                    hasher.update(block)
    except OSError as error:
        raise ConfigError(f"text.encoder: can't read {directory}: {error}") from None
    return hasher.hexdigest()


def _is_model_file(path: Path, directory: Path) -> bool:
    parts = path.relative_to(directory).parts
    if parts[0] in EXPORT_DIRECTORIES or any(part.startswith(".") for part in parts):
        return False
    if path.suffix == ".bin":  # weights that are read only if there are no others
        return not any(path.parent.glob("*.safetensors"))
    return path.suffix in MODEL_SUFFIXES and path.is_file()


@lru_cache(maxsize=1)
def _load_model(encoder: SentenceEncoder) -> Any:
    directory = encoder.find_verified_directory()
    from sentence_transformers import SentenceTransformer
    from transformers.utils.logging import disable_progress_bar

    from recsys.tensors import select_device

    disable_progress_bar()
    try:
        model = SentenceTransformer(
            str(directory),
            device=select_device().type,
            local_files_only=True,
            trust_remote_code=False,
            use_kernels=False,  # they are code from the Hub
        )
    except MemoryError:
        raise
    except Exception as error:
        reason = _summarize_error(error)
        if "trust_remote_code" in str(error):
            reason = "it needs code from its repository, which Backdrop never runs"
        raise ConfigError(f"can't load text.encoder={encoder.name}: {reason}") from None
    return model.float()  # in half precision, a text's embedding would depend on its batch


def _summarize_error(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
