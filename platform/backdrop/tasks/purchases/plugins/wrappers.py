"""Subclasses of plug-in classes that add the plug-in's file and line to errors."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import wraps
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np

from backdrop.storage import hash_file
from backdrop.tasks.purchases.plugins.execution import attribute_errors_to, list_class_files
from recsys.errors import ConfigError, ModelError, SignalError
from recsys.signals import Past, Signal, State


def wrap_methods(component_type: Any, file: str, method_names: Sequence[str]) -> Any:
    """Return a subclass whose methods raise `ModelError`, and whose version follows its source."""
    namespace: dict[str, Any] = {
        name: _wrap_method(getattr(component_type, name), file) for name in method_names
    }
    class_hashes = (int(hash_file(path), 16) for path in list_class_files(component_type))
    namespace["version"] = _compute_version(component_type, file) + sum(class_hashes)
    namespace["__module__"] = component_type.__module__  # so that it is pickled by value
    wrapped_type = type(component_type.__name__, (component_type,), namespace)
    _check_picklable(wrapped_type, component_type.__name__, file)
    return wrapped_type


def wrap_signal(signal_class: Any, file: str, packages_hash: str | None) -> type[Signal]:
    """Return a subclass that copies its state and raises `SignalError`."""

    class WrappedSignal(signal_class):  # type: ignore[misc]
        # Editing the file changes the version, which invalidates cached snapshots.
        version = _compute_version(signal_class, file)
        source_hash = packages_hash  # part of each snapshot's key

        def start(self, past: Past, seed: int) -> State:
            with attribute_errors_to(file, SignalError):
                return _copy_state(super().start(past, seed))

        def step(self, state: State, past: Past) -> tuple[State, Any]:
            with attribute_errors_to(file, SignalError):
                step_result = super().step(_copy_state(state), past)
                if not isinstance(step_result, tuple) or len(step_result) != 2:
                    raise TypeError("step must end with `return state, snapshot`")
                next_state, snapshot = step_result
                return _copy_state(next_state), deepcopy(snapshot)

    _check_picklable(WrappedSignal, signal_class.__name__, file)
    return WrappedSignal


def _compute_version(component_type: Any, file: str) -> int:
    return int(hash_file(Path(file)), 16) + int(component_type.version)


def _wrap_method(method: Callable[..., Any], file: str) -> Callable[..., Any]:
    def call_method(*arguments: Any, **keywords: Any) -> Any:
        with attribute_errors_to(file, ModelError):
            return method(*arguments, **keywords)

    def call_generator(*arguments: Any, **keywords: Any) -> Iterator[Any]:
        with attribute_errors_to(file, ModelError):
            yield from method(*arguments, **keywords)

    is_generator = inspect.isgeneratorfunction(inspect.unwrap(method))
    wrapper: Callable[..., Any] = call_generator if is_generator else call_method
    return wraps(method, assigned=(), updated=())(wrapper)


def _check_picklable(wrapped_type: type, name: str, file: str) -> None:
    try:
        cloudpickle.dumps(wrapped_type)
    except Exception as error:
        raise ConfigError(
            f"{file}: {name} can't be sent to workers ({error}): move objects that can't be "
            "pickled, such as cached functions, into an installed module"
        ) from error


def _copy_state(state: object) -> State:
    if not isinstance(state, dict):
        raise TypeError(f"a state must be a dict of arrays, not {state!r}")
    return {name: np.array(value) for name, value in state.items()}
