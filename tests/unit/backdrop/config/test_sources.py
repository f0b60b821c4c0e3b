import pytest

from backdrop.config.sources import parse_overrides, read_config_file
from recsys.errors import ConfigError

SPACE = "trials: 9\ntrain:\n  epochs: 3\n"


def make_alias_expansion(levels, width):
    """Return a short YAML list that expands to `width ** levels` values."""
    lists = (f"&a{n} [{','.join([f'*a{n - 1}' if n else '1'] * width)}]" for n in range(levels))
    return f"[{', '.join(lists)}]"


@pytest.fixture
def read_content(tmp_path):
    def write_and_read(content):
        (tmp_path / "custom.yaml").write_bytes(content)
        return read_config_file(tmp_path / "custom.yaml")

    return write_and_read


@pytest.mark.parametrize(
    "content",
    [
        SPACE.encode("utf-8-sig"),
        SPACE.replace("\n", "\r\n").encode(),
        SPACE.replace(": ", ":\t").encode(),
        b"---\ntrials: 9\ntrain.epochs: 3",
        b"trials: 9\ntrain: {<<: {epochs: 2}, epochs: 3}",
    ],
)
def test_read_config_file_accepts_equivalent_forms(read_content, content):
    assert read_content(content) == {"trials": 9, "train.epochs": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SPACE.replace("  ", "\t").encode(), "line 3, .*: indent with spaces, not tabs"),
        (f"{SPACE}trials: 4".encode(), "line 4, 'trials: 4': found duplicate key trials"),
        (f"{SPACE}train.epochs: 4".encode(), "train.epochs is set twice"),
        (SPACE.encode("utf-16"), "save it as plain UTF-8"),
        (SPACE.encode("utf-16-le"), "save it as plain UTF-8"),
        (b"trials=9", "must hold `key: value` lines"),
        (b"variants: [base\n", "at its end: did not find expected ',' or ']'"),
    ],
)
def test_read_config_file_reports_path_and_cause(read_content, content, message):
    with pytest.raises(ConfigError, match=rf"custom\.yaml: .*{message}"):
        read_content(content)


def test_read_config_file_rejects_huge_file(tmp_path):
    with (tmp_path / "posts.yaml").open("wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(ConfigError, match="too large for a space"):
        read_config_file(tmp_path / "posts.yaml")


OVERSIZED_VALUES_BY_MESSAGE = {
    "has over 2,000 characters": "9" * 5000,
    "lists over 1,000 values": str(list(range(1001))),
    "is nested over 8 deep": "[" * 500 + "]" * 500,
    "is nested over 8": "${" * 300 + "a" + "}" * 300,
    "is nested": "&recursive [*recursive]",
    "exceeds the limit of 5,000 values": make_alias_expansion(5, 60),
}


@pytest.mark.parametrize("message", OVERSIZED_VALUES_BY_MESSAGE)
def test_yaml_limits_name_key_in_short_message(read_content, message):
    value = OVERSIZED_VALUES_BY_MESSAGE[message]
    for parse_value in (
        lambda: parse_overrides([f"search.boew.fp={value}"]),
        lambda: read_content(f"search:\n  boew.fp: {value}".encode()),
    ):
        with pytest.raises(ConfigError, match=f"'search.boew.fp' {message}") as raised:
            parse_value()
        assert len(str(raised.value)) < 300


def test_parse_overrides_parses_yaml_and_keeps_last_value():
    pairs = ["trials=2", "search.train.lr={low: 1e-4, high: 1}", "store=a=b", "trials=3"]
    assert parse_overrides(pairs) == {
        "trials": 3,
        "search.train.lr.low": 1e-4,
        "search.train.lr.high": 1,
        "store": "a=b",
    }
