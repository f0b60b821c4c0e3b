from pathlib import Path

import pytest

from backdrop.tasks.error_advice import Invocation
from backdrop.tasks.stored_plugins import resolve_extension_plugins
from recsys.errors import ConfigError

INVOCATION = Invocation(["extend", "run"], [], "run", has_output_option=False)


@pytest.fixture(autouse=True)
def _write_modules(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, source in {"a.py": "a", "copy.py": "a", "b.py": "b"}.items():
        Path(name).write_text(source)


def resolve_modules(stored_modules, named_modules):
    stored = {"settings": {"plugins": stored_modules}}
    return resolve_extension_plugins(stored, named_modules, INVOCATION)


@pytest.mark.parametrize(
    ("stored_modules", "named_modules", "expected"),
    [
        (["a.py", "package"], ["b.py", "package", "a.py"], ["a.py", "package", "b.py"]),
        (["a.py", "b.py"], ["b.py", "copy.py"], ["copy.py", "b.py"]),
        (["old/a.py", "old/b.py"], ["b.py", "a.py"], ["a.py", "b.py"]),
    ],
)
def test_resolve_extension_plugins_keeps_stored_order(stored_modules, named_modules, expected):
    assert resolve_modules(stored_modules, named_modules) == expected


@pytest.mark.parametrize("module", ["a.py", "package"])
def test_resolve_extension_plugins_rejects_other_module_as_replacement(module):
    with pytest.raises(ConfigError, match=f"extend run --plugin {module}$"):
        resolve_modules([module], ["b.py"])
