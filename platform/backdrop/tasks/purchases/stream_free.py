"""The variants of a sweep whose dataset can't support the signals that read posts."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from backdrop.config.search_space import BUILTIN_SPACES, SearchSpace, SweepSettings
from backdrop.config.sources import parse_overrides, read_config_file
from backdrop.tasks.purchases.variants import resolve_variants, validate_ablations
from recsys.errors import ConfigError
from recsys.variant_names import ENSEMBLE

logger = logging.getLogger(__name__)


def remove_stream_variants(
    space: SearchSpace, space_name: str, overrides: Sequence[str], reason: str
) -> SearchSpace:
    """Replace each variant that reads the stream with its control.

    Args:
        space: The result of loading `space_name` with `overrides`.
        space_name: The name of a built-in space, or the path of a YAML file.
        overrides: `key=value` pairs.
        reason: Why no variant can read the stream, as a clause.

    Raises:
        ConfigError: If the user named such a variant, in `overrides` or in their own file.
    """
    models = [variant for variant in resolve_variants(space.settings) if variant.role == "model"]
    stream_names = [variant.name for variant in models if variant.control]
    if not stream_names:
        return space
    names = list(dict.fromkeys(variant.control or variant.name for variant in models))
    if ENSEMBLE in space.settings[SweepSettings].variants:
        names.append(ENSEMBLE)
    if _has_explicit_variants(space_name, overrides):
        raise ConfigError(
            f"variant {stream_names[0]} reads the stream, but {reason}; add that data, or set "
            f"variants=[{','.join(names)}]"
        )
    logger.info("Only the variants without the stream apply (%s): %s.", ", ".join(names), reason)
    settings = space.settings.replace_values({"variants": names})
    validate_ablations(settings)
    return replace(space, settings=settings)


def _has_explicit_variants(space_name: str, overrides: Sequence[str]) -> bool:
    if "variants" in parse_overrides(overrides):
        return True
    return space_name not in BUILTIN_SPACES and "variants" in read_config_file(Path(space_name))
