"""Errors that the user can fix, which are reported without a traceback."""

import errno
import math
import re
import reprlib
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from itertools import accumulate

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
MIN_SIMILARITY = 0.75  # one wrong character in four
MAX_SUGGESTIONS = 3
MAX_CHOICES_LENGTH = 200  # characters

# For a value from the user, which may be of any size.
format_truncated = reprlib.Repr(maxstring=80, maxother=80).repr


class InputError(Exception):
    """Bad data, settings or usage. The message names the cause and needs no traceback."""


class ConfigError(InputError):
    """A setting, an option, a search space or a dataset.yaml is invalid."""


class DataError(InputError):
    """A dataset's files, a request's rows or a query can't be used."""


class CorruptArtifactError(InputError):
    """A stored run, bundle or event log is damaged."""


class ResourceError(InputError):
    """A disk, bucket, worker or device is full or unavailable. A retry may succeed."""


class ComponentError(InputError):
    """A signal, a model or a metric failed. Other settings may succeed."""


class SignalError(ComponentError):
    """A signal raised an error or returned an invalid snapshot."""


class ModelError(ComponentError):
    """A model or a metric raised an error or returned invalid values."""


def make_unknown_name_error(
    category: str,
    name: object,
    known_names: Iterable[str],
    error_type: type[InputError] = ConfigError,
) -> InputError:
    """Return an error for `name` that suggests close `known_names`, or else lists the choices."""
    choices = sorted(known_names)
    if matches := find_close_names(str(name), choices):
        hint = f"did you mean {' or '.join(map(repr, matches[:MAX_SUGGESTIONS]))}?"
    elif choices:
        hint = f"choose from {_format_choices(str(name), choices)}"
    else:
        hint = "there is none to choose from"
    return error_type(f"unknown {category} {format_truncated(name)}; {hint}")


def find_close_names(name: str, known_names: Iterable[str]) -> list[str]:
    """Return the `known_names` that are closest to `name`, or none if none is close.

    A name may be a key, `SECTION.FIELD`. Its parts are compared separately, since a shared section
    would make any two of its keys similar.
    """
    similarities = {known: _compare_keys(name, known) for known in known_names}
    max_similarity = max(similarities.values(), default=0)
    return [known for known, similarity in similarities.items() if 0 < similarity == max_similarity]


def _compare_keys(key: str, known_key: str) -> float:
    """Return a similarity that is higher for a more likely correction, and 0 for no correction."""
    if _normalize_name(key) == _normalize_name(known_key):
        return math.inf
    section, _, field = key.rpartition(".")
    known_section, _, known_field = known_key.rpartition(".")
    field_similarity = _compare_names(field, known_field)
    section_similarity = _compare_names(section, known_section)
    if field_similarity and section_similarity:
        return field_similarity + section_similarity
    if field_similarity == 1 or not section:  # the section is wrong or missing
        return field_similarity
    return 0


def _compare_names(name: str, known_name: str) -> float:
    """Return a similarity from `MIN_SIMILARITY` to 1 for close names, and otherwise 0."""
    shorter, longer = sorted((name.casefold(), known_name.casefold()), key=len)
    ratio = SequenceMatcher(None, _normalize_name(shorter), _normalize_name(longer)).ratio()
    if ratio >= MIN_SIMILARITY:
        return ratio
    words = re.split(r"[\s_-]+", longer)
    is_transposition = sorted(shorter) == sorted(longer) and len(shorter) == 3
    is_abbreviation = len(words) > 1 and shorter in (words[0], "".join(word[:1] for word in words))
    return MIN_SIMILARITY if is_transposition or is_abbreviation else 0


def _normalize_name(name: str) -> str:
    """Remove differences in case and separators, and between the homophones `ph` and `f`."""
    return re.sub(r"[\s._-]", "", name.casefold()).replace("ph", "f")


def _format_choices(name: str, choices: Sequence[str]) -> str:
    """List the keys of the section of `name`, or else the choices up to `MAX_CHOICES_LENGTH`."""
    section_prefix = name.partition(".")[0] + "."
    labels = [choice for choice in choices if choice.startswith(section_prefix)] or list(choices)
    if len(", ".join(labels)) > MAX_CHOICES_LENGTH and not labels[0].startswith(section_prefix):
        sections = dict.fromkeys(f"{key.partition('.')[0]}.*" for key in choices if "." in key)
        labels = [*(choice for choice in choices if "." not in choice), *sections]
    lengths = accumulate(len(label) + len(", ") for label in labels)
    shown_count = max(1, sum(length <= MAX_CHOICES_LENGTH for length in lengths))
    suffix = f" and {len(labels) - shown_count:,} more" if shown_count < len(labels) else ""
    return ", ".join(labels[:shown_count]) + suffix
