"""The schema of dataset.yaml, as pydantic models. Every scalar arrives as a string."""

import codecs
import re
from collections.abc import Collection
from functools import cache, partial
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from recsys.errors import ConfigError, format_truncated, make_unknown_name_error
from recsys.io.tables import DEFAULT_MAX_DROP_RATE, MAX_ATTRIBUTES
from recsys.io.timestamp_formats import DATE_ORDERS
from recsys.text.tokenizer import TOKENIZERS

_NULL_SCALARS = ("", "null", "~")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
_OPTIONAL_TABLES = ("posts", "items", "users")
# Table keys that users also write at the top level.
_MISPLACED_KEYS = ("date_order", "encoding")

# Each message, like each `ValueError` below, completes a sentence that starts with the key.
_SCALAR_MESSAGE = "must be a single value"
_MESSAGE_BY_ERROR_TYPE = {
    "model_type": "must hold `key: value` lines, with a space after each colon",
    "dict_type": "must map columns to values, as in {status: [paid, sent]}",
    "string_type": _SCALAR_MESSAGE,
}


def _parse_names(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("must be a name or a list of names")
    return names


def _check_column_count(min_count: int, max_count: int, names: tuple[str, ...]) -> tuple[str, ...]:
    if not min_count <= len(names) <= max_count:
        alternative = ", or a date column and a time column" if max_count == 2 else ""
        raise ValueError(f"must name one column{alternative}, not {len(names)}")
    return names


def _check_text_columns(names: tuple[str, ...]) -> tuple[str, ...]:
    if not names:
        raise ValueError("must name one column or several")
    return names


def _check_attribute_count(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_ATTRIBUTES:
        raise ValueError(f"may list up to {MAX_ATTRIBUTES} columns, not {len(names):,}")
    return names


def _parse_choice(choices: Collection[str], value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(_SCALAR_MESSAGE)
    if value.casefold() not in choices:
        raise ValueError(f"is {format_truncated(value)}; choose from {', '.join(choices)}")
    return value.casefold()


def _parse_boolean(value: Any) -> bool:
    return _BOOLEANS[_parse_choice(_BOOLEANS, value)]


def _parse_percentage(value: Any) -> float:
    if not isinstance(value, str):
        raise ValueError(_SCALAR_MESSAGE)
    if not re.fullmatch(r"\d{1,3}%", value) or int(value[:-1]) > 100:
        raise ValueError(f"must be a percentage from 0% to 100%, not {format_truncated(value)}")
    return int(value[:-1]) / 100


def _parse_segment_hours(value: Any) -> list[int]:
    hours = _parse_names(value)
    if not hours or not all(re.fullmatch(r"\d\d?", hour) and int(hour) < 24 for hour in hours):
        raise ValueError("must list hours of the day from 0 to 23, such as [10, 16, 22]")
    return sorted({int(hour) for hour in hours})


def _normalize_encoding(name: str) -> str:
    try:
        "a".encode(name)  # unlike `codecs.lookup`, this rejects binary codecs such as hex
    except (LookupError, ValueError):
        raise ValueError(f"is {format_truncated(name)}, which is not a text encoding") from None
    return codecs.lookup(name).name


def _normalize_timezone(name: str) -> str:
    canonical_name = _index_timezones().get(name.casefold())
    if canonical_name is None:
        raise ValueError(f"must be an IANA name such as Asia/Tokyo, not {format_truncated(name)}")
    return canonical_name


@cache
def _index_timezones() -> dict[str, str]:
    return {name.casefold(): name for name in available_timezones()}


Names = Annotated[tuple[str, ...], BeforeValidator(_parse_names)]
RequiredColumn = Annotated[Names, AfterValidator(partial(_check_column_count, 1, 1))]
OptionalColumn = Annotated[Names, AfterValidator(partial(_check_column_count, 0, 1))]
RequiredTimeColumns = Annotated[Names, AfterValidator(partial(_check_column_count, 1, 2))]
OptionalTimeColumns = Annotated[Names, AfterValidator(partial(_check_column_count, 0, 2))]
TextColumns = Annotated[Names, AfterValidator(_check_text_columns)]
AttributeColumns = Annotated[Names, AfterValidator(_check_attribute_count)]
Boolean = Annotated[bool, BeforeValidator(_parse_boolean)]
Percentage = Annotated[float, BeforeValidator(_parse_percentage)]
SegmentHours = Annotated[tuple[int, ...], BeforeValidator(_parse_segment_hours)]
Language = Annotated[str, BeforeValidator(partial(_parse_choice, TOKENIZERS))]
DateOrder = Annotated[str, BeforeValidator(partial(_parse_choice, DATE_ORDERS))]
EncodingName = Annotated[str, AfterValidator(_normalize_encoding)]
TimezoneName = Annotated[str, AfterValidator(_normalize_timezone)]


class _ConfigSection(BaseModel):
    """One mapping of the file. A key without a value counts as absent."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_null_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values or {}
        return {
            key: value
            for key, value in values.items()
            if value not in _NULL_SCALARS or key not in cls.model_fields
        }


class TableConfig(_ConfigSection):
    """The keys of every table. A subclass adds a field for each role, which names its columns."""

    file: str | None = None
    encoding: EncodingName = "utf-8"
    quoted: Boolean | None = None
    only: dict[str, Names] = {}
    without: dict[str, Names] = {}
    may_lose: Percentage = DEFAULT_MAX_DROP_RATE


class _TimedTableConfig(TableConfig):
    timezone: TimezoneName | None = None
    date_order: DateOrder | None = None


class PostsConfig(_TimedTableConfig):
    created_at: RequiredTimeColumns = ("created_at",)
    text: TextColumns = ("text",)
    id: OptionalColumn = ("id",)


class InteractionsConfig(_TimedTableConfig):
    user_id: RequiredColumn = ("user_id",)
    item_id: RequiredColumn = ("item_id",)
    timestamp: RequiredTimeColumns = ("timestamp",)
    quantity: OptionalColumn = ("quantity",)
    guests: Names | None = None


class ItemsConfig(_TimedTableConfig):
    item_id: RequiredColumn = ("item_id",)
    text: Names = ("text",)
    available_from: OptionalTimeColumns = ("available_from",)
    available_until: OptionalTimeColumns = ("available_until",)
    category: OptionalColumn = ("category",)
    price: OptionalColumn = ("price",)
    embedding: OptionalColumn = ()
    last_day: Boolean | None = None
    attributes: AttributeColumns = ()


class UsersConfig(TableConfig):
    user_id: RequiredColumn = ("user_id",)
    attributes: AttributeColumns | None = None  # None selects every column that has no role


class SplitConfig(_ConfigSection):
    """Split boundaries, as unparsed times in the dataset's time zone."""

    train_from: str | None = None
    validation_from: str | None = None
    test_from: str | None = None
    test_until: str | None = None


class SyntheticFlagConfig(_ConfigSection):
    """The dataset.yaml of data that has no configurable tables, such as follow data."""

    synthetic: Boolean = False


class DatasetConfig(SyntheticFlagConfig):
    """The dataset.yaml of purchase data."""

    language: Language | None = None
    timezone: TimezoneName | None = None
    segments: SegmentHours | None = None
    split: SplitConfig = SplitConfig()
    posts: PostsConfig = PostsConfig()
    interactions: InteractionsConfig = InteractionsConfig()
    items: ItemsConfig = ItemsConfig()
    users: UsersConfig = UsersConfig()

    @model_validator(mode="before")
    @classmethod
    def _reject_misplaced_keys(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        for key in _MISPLACED_KEYS:
            value = values.get(key, "")
            if value not in _NULL_SCALARS:
                example = value if isinstance(value, str) else "VALUE"
                raise ConfigError(f"{key} belongs to a table, as in `posts: {{{key}: {example}}}`")
        return {key: value for key, value in values.items() if key not in _MISPLACED_KEYS}


def extract_disabled_tables(document: Any) -> tuple[Any, frozenset[str]]:
    """Return `document` without the optional tables that it sets to false, and their names."""
    if not isinstance(document, dict):
        return document, frozenset()
    names = frozenset(
        name
        for name in _OPTIONAL_TABLES
        if isinstance(document.get(name), str) and _BOOLEANS.get(document[name].casefold()) is False
    )
    return {key: value for key, value in document.items() if key not in names}, names


def validate_config[Model: BaseModel](model_type: type[Model], document: Any) -> Model:
    """Convert a result of `load_config_file` to `model_type`.

    Raises:
        ConfigError: For the first unknown key, or else for the first invalid value.
    """
    try:
        return model_type.model_validate(document)
    except ValidationError as error:
        # Never format `error`: it includes the input, which YAML aliases can make exponential.
        errors = error.errors(include_input=False)
    first_error = min(errors, key=lambda details: details["type"] != "extra_forbidden")
    raise ConfigError(_format_error(model_type, first_error))


def _format_error(model_type: type[BaseModel], details: ErrorDetails) -> str:
    location = [str(part) for part in details["loc"]]
    key = ".".join(location)
    if details["type"] == "extra_forbidden":
        section_names = location[:-1]
        section_type: Any = model_type
        for name in section_names:
            section_type = section_type.model_fields[name].annotation
        known_keys = [".".join([*section_names, name]) for name in section_type.model_fields]
        return str(make_unknown_name_error("key", key, known_keys))
    if details["type"] == "value_error":
        return f"{key} {details['ctx']['error']}"
    message = _MESSAGE_BY_ERROR_TYPE.get(details["type"], f"is invalid: {details['msg']}")
    return f"{key or 'the file'} {message}"
