"""Limits the suggestions for an unknown option to close names."""

from typing import Any

from typer.core import TyperGroup

from recsys.errors import find_close_names


class CommandGroup(TyperGroup):
    """Filters Typer's suggestions, which count the shared `--` and so offer `--out` for `--foo`."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            unknown_option: Any = error  # Typer doesn't export `NoSuchOption`
            if possibilities := getattr(error, "possibilities", None):
                unknown_option.possibilities = find_close_names(
                    unknown_option.option_name, possibilities
                )
            raise
