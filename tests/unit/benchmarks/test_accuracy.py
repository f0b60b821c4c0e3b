import pytest

from backdrop.storage.atomic import write_json
from benchmarks.accuracy import load_state, main
from recsys.errors import ConfigError


def test_load_state_rejects_other_arguments_after_first_step(tmp_path):
    load_state(tmp_path / "out", tmp_path, ["mistyped=1"])
    state = load_state(tmp_path / "out", tmp_path, ["trials=1"]) | {"sweep_cpu_seconds": 1.0}
    write_json(tmp_path / "out" / "state.json", state)
    assert load_state(tmp_path / "out", tmp_path, ["trials=1"]) == state
    with pytest.raises(ConfigError, match=r"trials=1.*trials=2"):
        load_state(tmp_path / "out", tmp_path, ["trials=2"])


def test_load_state_rejects_unrelated_directory(tmp_path):
    (tmp_path / "run").mkdir()
    with pytest.raises(ConfigError, match="new or empty"):
        load_state(tmp_path, tmp_path, [])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    ("argument", "message"), [("store=cache", "empty store"), ("paper", "expected key=value")]
)
def test_main_rejects_invalid_override(tmp_path, capsys, argument, message):
    with pytest.raises(SystemExit):
        main(["--data", str(tmp_path), argument])
    assert message in capsys.readouterr().err


def test_main_rejects_missing_peer_python_before_sweep(tmp_path):
    with pytest.raises(SystemExit, match="--peer-python: no such executable"):
        main(["--data", str(tmp_path), "--peer-python", str(tmp_path / "python")])
