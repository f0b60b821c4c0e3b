from pathlib import Path

import pytest

from backdrop.config.search_space import Range
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.variants import resolve_variants
from recsys.errors import InputError
from recsys.models.baselines import BASELINES
from recsys.signals import SIGNALS


def test_load_search_space_layers_base_file_and_overrides(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text(
        "trials: 9\nboew: {fp: 3}\n"
        "search:\n  gcn.size: [8, 16]\n  train:\n    lr: {low: 1e-4, high: 1e-3}"
    )
    space = load_task_space(str(path), ["graph.phi=1", "search.gcn.depth=[1,4]"])
    values = space.settings.to_flat_dict()
    assert [values[key] for key in ("trials", "boew.fp", "graph.phi", "vocab.size")] == [
        9,
        3,
        1,
        2000,
    ]
    assert not {"boew.fp", "graph.phi"} & space.search.keys()
    assert (space.search["gcn.size"], space.search["gcn.depth"]) == ((8, 16), (1, 4))
    assert space.search["train.lr"] == Range(1e-4, 1e-3)


def test_load_search_space_resolves_paths_against_their_layer(tmp_path):
    (tmp_path / "custom.yaml").write_text("store: cache\nvectors: {file: a.vec}")
    values = load_task_space(
        str(tmp_path / "custom.yaml"), ["vectors.file=b.vec"]
    ).settings.to_flat_dict()
    assert values["store"] == str(tmp_path / "cache")
    assert values["vectors.file"] == str(Path.cwd() / "b.vec")


@pytest.mark.parametrize("variants", ["[iegcn+boew,base,boew+iegcn]", "iegcn+boew, base"])
def test_resolve_variants_ignores_signal_order(variants):
    settings = load_task_space("quick", [f"variants={variants}", "baselines=[]"]).settings
    assert [variant.name for variant in resolve_variants(settings)] == ["boew+iegcn", "base"]


def test_variants_share_loss_with_controls():
    overrides = ["variants=[boew+iegcn,buzz,shop+buzz]", "baselines=[]"]
    variants = {
        variant.name: variant
        for variant in resolve_variants(load_task_space("quick", overrides).settings)
    }
    controls = {"boew+iegcn": "base", "buzz": "base", "shop+buzz": "shop"}
    assert {name: variant.control for name, variant in variants.items()} == controls | {
        "base": None,
        "shop": None,
    }
    assert [
        name for name, variant in variants.items() if "rank.softmax" in variant.setting_keys
    ] == [
        "shop",
        "shop+buzz",
    ]


def test_paper_space_has_published_variants_and_settings():
    space = load_task_space("paper", [])
    models = [
        variant.name for variant in resolve_variants(space.settings) if variant.role == "model"
    ]
    assert set(models) == {
        "base",
        "boew+iegcn",
        "boew",
        "iegcn",
        "bow",
        "tfidf",
        "ibtm",
        "e-emb",
        "gcn",
    }
    pinned = {"train.lr": 0.001, "train.negatives": 4, "train.epochs": 50, "graph.min_count": 1}
    assert pinned.items() <= space.settings.to_flat_dict().items()
    assert not pinned.keys() & space.search.keys()


def test_full_space_searches_every_signal():
    space = load_task_space("full", [])
    variants = {variant.name: variant for variant in resolve_variants(space.settings)}
    assert variants.keys() > {*SIGNALS, *BASELINES, "+".join(SIGNALS)}
    for name in SIGNALS:
        assert space.search.keys() & set(variants[name].setting_keys) - set(
            variants["base"].setting_keys
        ), name


def test_load_search_space_ignores_empty_heading(tmp_path):
    (tmp_path / "custom.yaml").write_text("train:\n  # epochs: 9\nsearch:\n")
    custom = load_task_space(str(tmp_path / "custom.yaml"), [])
    quick = load_task_space("quick", [])
    assert (custom.settings.to_flat_dict(), custom.search) == (
        quick.settings.to_flat_dict(),
        quick.search,
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"trials={'9' * 1000}"], r"trials must be between 1 and 10,000, not 9{18}\.\.\.9{19}$"),
        ([f"train.lr={'9' * 400}"], r"train\.lr must be between"),
        (["plugins=[[a]]"], "plugins can't be .* plain values"),
        (["search.variants=[base,boew]"], "variants can't be searched"),
        (["search.boew.fp=[2]", "search.boew.fp.low=2"], "both as choices and as a range"),
        (["vocab.size=200000", "search.gcn.size=[8,512]"], "vocab.size=200000 with gcn.size=512"),
        (["vocab.size=200000", "ibtm.topics=512", "variants=ibtm"], "102,400,000 values"),
        (["train.batch=100000", "train.negatives=200"], "20,000,000 candidates in a batch"),
    ],
)
def test_load_search_space_names_invalid_key(overrides, message):
    with pytest.raises(InputError, match=message):
        load_task_space("quick", overrides)


@pytest.mark.parametrize(("name", "topics"), [("full", 100), ("quick", 512)])
def test_load_search_space_accepts_maximum_vocabulary_size(name, topics):
    space = load_task_space(name, ["vocab.size=200000", f"ibtm.topics={topics}"])
    assert space.get_bounds("ibtm.topics") == (topics, topics)
