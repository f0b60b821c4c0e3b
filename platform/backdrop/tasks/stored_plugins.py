"""Matches a stored run's plug-in modules with those that a command names.

A run may come from someone else, so a module is executed only if the command names it. The list in
run.json decides only which names are required.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from backdrop.config.formatting import format_advice, format_plugin_options
from backdrop.config.overrides import format_override
from backdrop.runs.result_schema import RunMetadata
from backdrop.runs.run_spec import RunSpec, list_plugin_modules, select_used_plugins
from backdrop.storage import hash_file
from backdrop.tasks.error_advice import Invocation
from recsys.errors import ConfigError

PATH_PLACEHOLDER = "FILE.py"


def resolve_extension_plugins(
    stored: RunMetadata, named_modules: Sequence[str], invocation: Invocation
) -> list[str]:
    """Return `named_modules` in the `stored` run's order, on which variants' names depend.

    Raises:
        ConfigError: If they lack one of the run's modules.
    """
    modules = _merge_modules(stored, named_modules)
    if unnamed_modules := [module for module in modules if module not in named_modules]:
        options = format_plugin_options(map(_replace_missing_file, unnamed_modules))
        command = replace(invocation, arguments=[*invocation.arguments, *options]).format_rerun()
        raise _make_unnamed_error(unnamed_modules, "the argument `plugins`", command)
    return modules


def validate_sweep_plugins(stored: RunMetadata, spec: RunSpec, invocation: Invocation) -> None:
    """Raise `ConfigError` if `spec` lacks a module that the `stored` run's lists require."""
    if select_used_plugins(stored).keys() <= spec.data.keys():
        return
    named_modules = spec.settings["plugins"]
    modules = _merge_modules(stored, named_modules)
    if unnamed_modules := [module for module in modules if module not in named_modules]:
        override = format_override("plugins", list(map(_replace_missing_file, modules)))
        command = invocation.format_rerun(override)
        raise _make_unnamed_error(unnamed_modules, "the setting `plugins`", command)


def _merge_modules(stored: RunMetadata, named_modules: Sequence[str]) -> list[str]:
    """Return the `stored` run's modules or their named replacements, then the other named ones."""
    stored_modules = list_plugin_modules(stored)
    new_modules = [module for module in named_modules if module not in stored_modules]
    new_files = [module for module in new_modules if Path(module).is_file()]
    current_modules = [
        module if module in named_modules else _find_replacement(module, new_files) or module
        for module in stored_modules
    ]
    return list(dict.fromkeys([*current_modules, *new_modules]))


def _find_replacement(module: str, files: Sequence[str]) -> str | None:
    """Return a copy of `module` among `files`. If it is missing, any of them may replace it."""
    path = Path(module)
    if _is_missing_file(module):
        return min(files, key=lambda file: Path(file).name != path.name, default=None)
    copies = (file for file in files if path.is_file() and hash_file(Path(file)) == hash_file(path))
    return next(copies, None)


def _is_missing_file(module: str) -> bool:
    return module.endswith(".py") and not Path(module).is_file()


def _replace_missing_file(module: str) -> str:
    return PATH_PLACEHOLDER if _is_missing_file(module) else module


def _make_unnamed_error(modules: Sequence[str], parameter: str, command: str) -> ConfigError:
    sentences = [
        f"the run has plug-ins that the command doesn't name: {', '.join(modules)}.",
        *(
            f"{module} does not exist: give its new path as {PATH_PLACEHOLDER}."
            for module in filter(_is_missing_file, modules)
        ),
        f"Plug-ins are executed as code. If you trust them, name them (in Python, in {parameter}):",
    ]
    return ConfigError(format_advice(" ".join(sentences), command))
