import pytest

from recsys.errors import MAX_CHOICES_LENGTH, find_close_names, make_unknown_name_error

KEYS = [
    *("trials", "seed", "seeds", "time_budget", "variants", "baselines", "graph.phi"),
    *("train.epochs", "train.lr", "train.batch", "train.weight_decay", "gcn.epochs", "gcn.lr"),
    *("gcn.size", "vectors.size", "vectors.file"),
]
VARIANTS = ["base", "boew", "bow", "gcn", "iegcn", "boew+iegcn", "popular", "random", "recent"]


@pytest.mark.parametrize(
    ("name", "known_names", "expected_names"),
    [
        ("trails", KEYS, ["trials"]),
        ("TRIALS", KEYS, ["trials"]),
        ("time-budget", KEYS, ["time_budget"]),
        ("train_epochs", KEYS, ["train.epochs"]),
        ("train.epoch", KEYS, ["train.epochs"]),
        ("trian.epochs", KEYS, ["train.epochs"]),
        ("vector.size", KEYS, ["vectors.size"]),
        ("epochs", KEYS, ["train.epochs", "gcn.epochs"]),
        ("lr", KEYS, ["train.lr", "gcn.lr"]),
        ("model.batch", KEYS, ["train.batch"]),
        ("train.trials", KEYS, ["trials"]),
        ("train.learning_rate", KEYS, ["train.lr"]),
        ("train.wd", KEYS, ["train.weight_decay"]),
        ("batch_size", KEYS, ["train.batch"]),
        ("graph.fi", KEYS, ["graph.phi"]),
        ("gnc", VARIANTS, ["gcn"]),
        ("popularity", VARIANTS, ["popular"]),
    ],
)
def test_find_close_names_corrects_spelling_case_and_section(name, known_names, expected_names):
    assert find_close_names(name, known_names) == expected_names


@pytest.mark.parametrize(
    "name",
    [
        "train.dropout",
        "train.xy",
        "vectors.mode",
        "metrics",
        "layers",
        "sasrec",
        "bpr",
        "repeat",
        "",
    ],
)
def test_find_close_names_returns_nothing_for_unrelated_name(name):
    assert find_close_names(name, KEYS + VARIANTS) == []


@pytest.mark.parametrize(
    ("name", "known_names", "expected_hint"),
    [
        ("lr", KEYS, "did you mean 'gcn.lr' or 'train.lr'?"),
        ("gcn.dropout", KEYS, "choose from gcn.epochs, gcn.lr, gcn.size"),
        ("spark", ["ray", "local"], "choose from local, ray"),
        ("age", [], "there is none to choose from"),
        ("x", ["seed", *(f"train.key{n}" for n in range(50))], "choose from seed, train.*"),
    ],
)
def test_make_unknown_name_error_formats_hint(name, known_names, expected_hint):
    error = make_unknown_name_error("key", name, known_names)

    assert str(error) == f"unknown key {name!r}; {expected_hint}"


def test_make_unknown_name_error_truncates_long_list_of_choices():
    message = str(make_unknown_name_error("attribute", "x", [f"a{n:03}" for n in range(500)]))

    assert message.endswith("a032 and 467 more")
    assert len(message) < MAX_CHOICES_LENGTH + 60
