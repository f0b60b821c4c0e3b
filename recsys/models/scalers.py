"""The standardization of the signals' features, which precedes every architecture."""

import torch
from torch import Tensor, nn

MAX_MAGNITUDE = 1e18  # its square is finite in float32


class AsinhScaler(nn.Module):
    """Standardization of each column followed by asinh, which compresses tails without clipping.

    The names of the buffers are weight names in stored checkpoints.

    Attributes:
        spread: (width,) standard deviation of each column, or infinity for a constant column.
    """

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, sample: Tensor) -> None:
        """Fit to a (rows, width) sample.

        A constant column always maps to 0 afterward, because its weights are never trained.
        """
        if not sample.numel():
            return
        std, mean = torch.std_mean(sample.double(), dim=0, correction=0)
        is_varying = std > 1e-6 * mean.abs()
        self.mean = mean.float()
        self.spread = std.float().where(is_varying, torch.inf)

    def forward(self, values: Tensor) -> Tensor:
        if not values.numel():
            return values
        z_scores = (values - self.mean).div_(self.spread)
        magnitudes = z_scores.abs().clamp_(max=MAX_MAGNITUDE)
        # This is asinh. `torch.asinh` is slower because it does not use SIMD.
        return magnitudes.square().add_(1).sqrt_().add_(magnitudes).log_().copysign_(z_scores)
