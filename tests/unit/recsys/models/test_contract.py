"""The built-in and documented models against `ModelContract`, and faulty ones that must fail it."""

import numpy as np
import pytest
import torch
from torch import nn

from recsys.errors import ModelError
from recsys.models import Model
from recsys.models.architecture import Architecture
from recsys.models.baselines import BASELINES
from recsys.models.inputs import ModelInputs
from recsys.models.mlp.network import Mlp
from recsys.models.model_scorer import ModelScorer
from recsys.models.neumf.network import NeuMF
from recsys.models.sasrec.network import SasRec
from recsys.models.state import decode_state, encode_state
from recsys.testing import MetricContract, ModelContract, SignalContract
from recsys.testing.scenario import Scenario
from tests.support.doc_examples import EXAMPLE_PLUGINS, read_example


def load_example(name):
    page, index = EXAMPLE_PLUGINS[name]
    namespace = {"__name__": __name__}
    exec(read_example(page, "python", index), namespace)
    return namespace


class SequenceNetwork(Architecture):
    """Reads the inputs that NeuMF doesn't: codes and histories."""

    history_length = 3

    def __init__(self, shapes):
        super().__init__()
        self.users = nn.Embedding(shapes.user_count, 4)
        self.items = nn.Embedding(shapes.item_count, 4)
        self.text = nn.Linear(shapes.item_size, 4)
        self.dropout = nn.Dropout(0.5)

    def encode_items(self, items):
        return self.items(items.codes)

    def score_pairs(self, users, items):
        history = self.items(users.history_codes) + self.text(users.history_vectors)
        queries = self.users(users.codes) + (history * users.history_mask[:, :, None]).sum(dim=1)
        return (self.dropout(queries)[:, None] * items).sum(dim=2)


class TestNetworks(ModelContract):
    signals = ("shop", "realtime", "affinity", "boew")

    @pytest.fixture(params=["mlp", "neumf", "sasrec", "sequence", "towers"], autouse=True)
    def _select_model(self, request):
        towers = load_example("towers")["TwoTowers"]
        builtin = {"mlp": Mlp, "neumf": NeuMF, "sasrec": SasRec}
        self.model = (builtin | {"sequence": SequenceNetwork, "towers": towers})[request.param]


class TestBaselines(ModelContract):
    @pytest.fixture(params=BASELINES, autouse=True)
    def _select_model(self, request):
        self.model = BASELINES[request.param]


class TestLinearExample(ModelContract):
    model = load_example("linear")["Linear"]


@pytest.mark.filterwarnings("ignore:OpenBLAS is configured")
class TestAlsExample(ModelContract):
    model = load_example("als")["Als"]
    signals = ()


class TestSurgeExample(SignalContract):
    signal = load_example("surge")["Surge"]


class TestDiversityExample(MetricContract):
    metric = load_example("diversity")["Diversity"]


class FutureSales(Model):
    def score(self, requests):
        inputs = requests._inputs
        sales = inputs.shop.purchases.select_before(requests.time + 3 * 3600)
        return np.bincount(sales.item, minlength=41)[requests._candidates]


class FutureSnapshots(Model):
    def score(self, requests):
        next_context = requests._inputs.compute_context(requests._segment + 1)
        return np.full(requests.candidates.shape, next_context @ np.arange(len(next_context)))


class FutureTraining(Model):
    def fit(self, data):
        self.count = len(data._inputs.shop.purchases)

    def score(self, requests):
        return np.full(requests.candidates.shape, self.count)

    def save(self):
        return {"count": self.count}

    def load(self, state):
        self.count = state["count"]


class BatchPopularity(Model):
    def score(self, requests):
        return np.bincount(requests.candidates.ravel())[requests.candidates]


class LatestSalesSeen(Model):
    sale_count = 0

    def score(self, requests):
        self.sale_count = max(self.sale_count, len(requests.sales))
        return np.full(requests.candidates.shape, self.sale_count)


class FirstColumn(Architecture):
    def __init__(self, shapes):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def score_pairs(self, users, items):
        return -self.weight * torch.arange(items.shape[1]).expand(items.shape[:2])


class Unseeded(Model):
    def score(self, requests):
        return np.random.default_rng().random(requests.candidates.shape)


class CodeAsFeature(Model):
    def score(self, requests):
        return requests.candidates


@pytest.mark.parametrize(
    ("model", "test_name"),
    [
        (FutureSales, "test_model_scoring_does_not_read_future"),
        (FutureSnapshots, "test_model_scoring_does_not_read_future"),
        (FutureTraining, "test_model_training_does_not_read_future"),
        (BatchPopularity, "test_model_ignores_other_requests"),
        (LatestSalesSeen, "test_model_ignores_earlier_calls"),
        (FirstColumn, "test_model_ignores_candidate_order"),
        (Unseeded, "test_model_is_deterministic_for_seed"),
        (CodeAsFeature, "test_model_keeps_scores_when_server_adds_ids"),
    ],
)
def test_model_contract_fails_for_faulty_model(model, test_name):
    contract = ModelContract()
    contract.model = model
    contract.signals = ["boew"]

    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        getattr(contract, test_name)()


def test_model_whose_fit_returns_iterator_is_rejected():
    class Deferred(Model):
        def fit(self, data):
            return iter(range(3))

    contract = ModelContract()
    contract.model = Deferred
    contract.signals = []

    with pytest.raises(ModelError, match="yield from"):
        contract.test_model_scores_every_candidate()


def test_impersonal_model_sees_only_requested_items():
    seen_ids = set()

    class Recorder(Model):
        is_personalized = False

        def score(self, requests):
            seen_ids.update(requests.items.ids)
            return requests.candidates

    scenario = Scenario.generate()
    inputs = ModelInputs.from_shop(scenario.shop_data, scenario.features, {})

    ModelScorer(Recorder(), inputs).score(9, np.arange(2), np.array([[1, 2], [2, 5]]))

    assert seen_ids == {"i0001", "i0002", "i0005"}


def test_documented_torch_model_has_under_40_lines():
    assert len(read_example("models.md", "python").splitlines()) < 40


def test_encode_state_round_trips_arrays_bytes_and_text():
    state = {"a:b": np.arange(6).reshape(2, 3).T, "rate": 0.5, "raw": b"\x80\0", "text": "木"}

    np.testing.assert_equal(decode_state(encode_state(state)), state)


@pytest.mark.parametrize(
    ("value", "message"), [(b"\x80\x05N.", "pickle"), (object(), "numeric array"), (["a"], "list")]
)
def test_encode_state_rejects_pickles_and_objects(value, message):
    with pytest.raises(ModelError, match=message):
        encode_state({"model": value})
