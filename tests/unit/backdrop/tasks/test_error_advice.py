import shlex

import pytest

from backdrop.runtime import gpus
from backdrop.sweep.failures import select_usable_studies
from backdrop.tasks.error_advice import Invocation, add_commands_to_errors
from backdrop.tasks.purchases.settings import load_task_space
from recsys import tensors
from recsys.errors import InputError, ResourceError
from tests.support.simulated_search import SimulatedSearch

OVERRIDES = ["trials=3", "search.train.lr=[0.1,0.5]"]


def list_advised_commands(operation, location):
    """Return the arguments of each command in the error of `operation`, after validating them."""
    invocation = Invocation(["sweep", "quick"], OVERRIDES, location, address="auto")
    space = load_task_space("quick", OVERRIDES)
    with pytest.raises(InputError) as raised, add_commands_to_errors(invocation, space):
        operation()
    lines = [line for line in str(raised.value).splitlines() if line.startswith("  ")]
    commands = [shlex.split(line) for line in lines]
    for command in commands:
        assert command[:5] == ["backdrop", "sweep", "quick", "--address", "auto"]
        load_task_space("quick", command[5:-2])
    return [command[5:] for command in commands]


def test_add_commands_to_errors_for_divergence(tmp_path):
    search = SimulatedSearch(tmp_path / "journal", "trials=1")
    for study in search.studies:
        study.fail_trial(study.start_trial(), "diverged: the loss is NaN")
    run = tmp_path / "run"

    assert list_advised_commands(lambda: select_usable_studies(search.studies), run) == [
        ["trials=3", "train.lr=0.01", "--out", f"{run}-2"],
        [OVERRIDES[1], "trials=6", "--out", str(run)],
    ]


def test_add_commands_to_errors_for_unusable_gpu(monkeypatch):
    monkeypatch.setattr(tensors, "diagnose_cuda", lambda: "no driver")

    assert list_advised_commands(gpus.check_gpu, "run") == [[*OVERRIDES, "gpus=0", "--out", "run"]]


def test_add_commands_to_errors_for_node_timeout():
    def raise_timeout():
        raise ResourceError("Check `ray status`, increase node_wait, and rerun the command")

    assert list_advised_commands(raise_timeout, "run") == [
        [*OVERRIDES, "--out", "run"],
        [*OVERRIDES, "node_wait=3600s", "--out", "run"],
    ]


def test_add_commands_to_errors_leaves_other_errors_unchanged():
    assert list_advised_commands(lambda: load_task_space("quick", ["trials=0"]), "run") == []
