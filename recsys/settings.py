"""Typed settings: one small frozen section per component, addressed as `section.key`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, cast, get_type_hints

from recsys.errors import ConfigError, format_truncated, make_unknown_name_error

SettingValue = bool | int | float | str


@dataclass(frozen=True)
class Between:
    """Inclusive bounds for a field, as in `Annotated[int, Between(2, 168)]`.

    It implements `annotated_types.GroupedMetadata`, so pydantic and Hypothesis read the bounds too.
    """

    __is_annotated_types_grouped_metadata__ = True

    low: float
    high: float

    def __iter__(self) -> Iterator[object]:
        from annotated_types import Interval  # models and signals run without this package

        return iter(Interval(ge=self.low, le=self.high))


@dataclass(frozen=True)
class Section:
    """A group of related settings. A value outside its field's bounds raises `ConfigError`.

    Attributes:
        name: The prefix of the section's keys.
        costly: Whether the section configures a slow stage. Its real-valued keys are then searched
            only as choices, so that trials share the stage's outputs.
        paths: The names of the fields that hold a path.
        names_or_paths: The names of the fields that hold either a name or a directory.
    """

    name: ClassVar[str] = ""
    costly: ClassVar[bool] = False
    paths: ClassVar[tuple[str, ...]] = ()
    names_or_paths: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        field_names = self.get_field_names_by_key()
        for key, bounds in self.find_annotations(Between):
            value = getattr(self, field_names[key])
            if value is not None and not bounds.low <= value <= bounds.high:
                raise ConfigError(
                    f"{key} must be between {bounds.low:,} and {bounds.high:,}, "
                    f"not {format_truncated(value)}"
                )

    @classmethod
    def get_field_names_by_key(cls) -> dict[str, str]:
        """Return each field's name by its full key: `{"boew.fp": "fp", ...}`."""
        return {f"{cls.name}.{field.name}".lstrip("."): field.name for field in fields(cls)}

    @classmethod
    def find_annotations[A](cls, annotation_type: type[A]) -> list[tuple[str, A]]:
        """Return (full key, annotation) for each `Annotated` argument of `annotation_type`."""
        hints = get_type_hints(cls, include_extras=True)
        return [
            (key, annotation)
            for key, field_name in cls.get_field_names_by_key().items()
            for annotation in getattr(hints[field_name], "__metadata__", ())
            if isinstance(annotation, annotation_type)
        ]


def get_section_types(component: type) -> list[type[Section]]:
    """Return the field types of `component`, a dataclass whose fields are sections."""
    hints = get_type_hints(component)
    return [hints[field.name] for field in fields(component)]


class Settings:
    """Immutable sections, looked up by type, and the `registry` of what they configure."""

    def __init__(self, sections: Iterable[Section], registry: object = None) -> None:
        self.registry = registry
        self._sections = {type(section): section for section in sections}

    def __getitem__[S: Section](self, section_type: type[S]) -> S:
        return cast(S, self._sections[section_type])

    def find_section(self, key: str) -> Section:
        """Return the section that has the full key `key`."""
        sections = self._sections.values()
        return next(section for section in sections if key in section.get_field_names_by_key())

    def build_component[T](self, component: type[T]) -> T:
        """Instantiate `component` with the sections that its fields declare."""
        return component(*(self[section_type] for section_type in get_section_types(component)))

    def to_flat_dict(self) -> dict[str, Any]:
        """Return every value by its full key."""
        values = {}
        for section in self._sections.values():
            field_values = asdict(section)
            for key, field_name in section.get_field_names_by_key().items():
                values[key] = field_values[field_name]
        return values

    def get_defaults(self) -> "Settings":
        """Return the same sections with their default values."""
        return Settings((section_type() for section_type in self._sections), self.registry)

    def replace_values(self, values: Mapping[str, Any]) -> "Settings":
        """Return a copy with `values`, by full key, in place of the current ones.

        Raises:
            ConfigError: If a key is unknown or a value is out of bounds.
        """
        known_keys = {key for section in self._sections for key in section.get_field_names_by_key()}
        for key in values:
            if key not in known_keys:
                raise make_unknown_name_error("key", key, known_keys)
        sections = []
        for section in self._sections.values():
            field_names = section.get_field_names_by_key()
            changes = {name: values[key] for key, name in field_names.items() if key in values}
            sections.append(replace(section, **changes))
        return Settings(sections, self.registry)

    def restore_values(self, stored_values: Mapping[str, Any]) -> "Settings":
        """Apply a bundle's settings, ignoring the sections of plug-ins that aren't loaded.

        Raises:
            ConfigError: If a key of a loaded section is unknown or a value is out of bounds.
        """
        names = {section.name for section in self._sections}
        return self.replace_values(
            {key: value for key, value in stored_values.items() if key.rpartition(".")[0] in names}
        )
