import pytest
import torch
from torch.nn.functional import pad

from recsys.models.architecture import InputShapes, UserBatch
from recsys.models.feature_tower import FACTOR_COUNT, FeatureTower


@pytest.mark.filterwarnings("ignore:Initializing zero-element tensors")
@pytest.mark.parametrize("has_gradients", [True, False])
@pytest.mark.parametrize("pair_width", [0, 5])
def test_feature_tower_matches_sum_of_layers(pair_width, has_gradients):
    shapes = InputShapes(1, 1, item_signal_width=2, user_signal_width=3, pair_width=pair_width)
    tower = FeatureTower(shapes, hidden_size=8)
    items = torch.randn(4, 6, 8 + FACTOR_COUNT + 1)
    users = UserBatch(None, None, torch.randn(4, 3), torch.randn(4, 6, pair_width), *[None] * 3)

    with torch.set_grad_enabled(has_gradients):
        actual = tower(users, items)

    user = tower.user(pad(users.signal_features, (0, 1)))[:, None]
    pair = tower.pair(pad(users.pair_features, (0, 1)))
    mlp_logit = tower.tower(items[..., :8] + user[..., :8] + pair[..., :8])[..., 0]
    factor_logit = (items[..., 8:-1] * user[..., 8:]).sum(dim=2) / FACTOR_COUNT**0.5
    torch.testing.assert_close(actual, mlp_logit + factor_logit + items[..., -1] + pair[..., -1])
