"""Runs a plug-in's module, hashes its source, and attributes errors to its lines."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_type_hints

from backdrop.storage import CorruptEntryError, hash_file, hash_values
from recsys.errors import ConfigError, InputError, ResourceError

_RUN_NAME = "backdrop_plugin"


def run_module(module: str) -> Mapping[str, Any]:
    """Execute `module`, a .py path or an importable name, and return its globals."""
    is_path = module.endswith(".py")
    try:
        spec = None if is_path else find_spec(module)
        if not (spec or (is_path and Path(module).is_file())):
            hint = "" if is_path else f"; for a file beside the space, write {module}.py"
            raise ConfigError(f"there is no plug-in {module}{hint}")
        if spec is None:
            namespace = runpy.run_path(module, run_name=_RUN_NAME)
        else:
            module_name = f"{module}.__init__" if spec.submodule_search_locations else module
            namespace = runpy.run_module(module_name, run_name=_RUN_NAME, alter_sys=True)
        for value in namespace.values():  # postponed annotations need this namespace to be resolved
            if isinstance(value, type) and value.__module__ == _RUN_NAME:
                hints = get_type_hints(value, localns=namespace, include_extras=True)
                value.__annotations__.update({key: hints[key] for key in value.__annotations__})
    except InputError:
        raise
    except Exception as error:
        raise ConfigError(f"can't load {module}{_format_plugin_error(error)}") from error
    return namespace


def list_class_files(component_type: type) -> list[Path]:
    """List the files that define an imported class, and its bases in the same package."""
    package_name = component_type.__module__.partition(".")[0]
    if package_name in (_RUN_NAME, "recsys"):
        return []
    bases = (
        base for base in component_type.__mro__ if base.__module__.split(".")[0] == package_name
    )
    return sorted({Path(inspect.getfile(base)) for base in bases})


def hash_packages(component_type: type, module: str) -> str | None:
    """Hash the source of the installed packages of `module`, `component_type` and its bases.

    Returns:
        None if there is no such package, as for a single file with only Backdrop's base classes.
    """
    module_names = {base.__module__ for base in component_type.__mro__}
    if not module.endswith(".py"):
        module_names.add(module)
    package_names = {name.partition(".")[0] for name in module_names}
    paths: list[Path] = []
    for name in sorted(package_names - {_RUN_NAME, "recsys", *sys.stdlib_module_names}):
        spec = find_spec(name)
        if spec and spec.submodule_search_locations:
            for directory in spec.submodule_search_locations:
                paths += sorted(Path(directory).rglob("*.py"))
        elif spec and spec.origin:
            paths.append(Path(spec.origin))
    return hash_values([hash_file(path) for path in paths if path.is_file()]) if paths else None


@contextmanager
def attribute_errors_to(file: str, error_type: type[InputError]) -> Iterator[None]:
    """Convert an exception from plug-in code to an `error_type` that names `file`."""
    try:
        yield
    except CorruptEntryError, MemoryError, ResourceError:  # not caused by the plug-in
        raise
    except Exception as error:
        if _is_from_store(error):  # it may be transient, so it must not fail the trial
            raise
        raise error_type(f"{file}{_format_plugin_error(error)}") from error


def _is_from_store(error: Exception) -> bool:
    """Return whether `error` was raised while the store read or built an entry."""
    frames = traceback.walk_tb(error.__traceback__)
    module_names = (frame.f_globals.get("__name__", "") for frame, _ in frames)
    return any(name.startswith("backdrop.storage") for name in module_names)


def _format_plugin_error(error: Exception) -> str:
    """Format `error` as a message suffix, with its innermost line in the plug-in's module."""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_globals.get("__name__") == _RUN_NAME]
    location = f", line {lines[-1]}" if lines else ""
    return f"{location}: {type(error).__name__}: {error}"
