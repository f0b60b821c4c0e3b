import torch

from recsys.models.scalers import AsinhScaler


def test_asinh_scaler_returns_asinh_of_z_score():
    scaler = AsinhScaler(1)
    scaler.fit(torch.tensor([[-2.0], [2.0]]))
    magnitudes = torch.logspace(-9, 18, 100)
    values = torch.cat([-magnitudes, torch.zeros(1), magnitudes])[:, None]

    torch.testing.assert_close(scaler(values), torch.asinh(values / 2), atol=2e-7, rtol=1e-6)
    assert scaler(torch.tensor([[3e38]])).isfinite().all()
