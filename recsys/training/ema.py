"""Weight averaging, which offsets the bias of each step toward the one segment in its batch."""

from collections.abc import Sequence

from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

# The span is capped at the step count divided by this, so that the initial weights decay quickly.
WARMUP_DIVISOR = 5


class ExponentialMovingAverage:
    """A moving average of `parameters` over about `span` steps. A `span` of 1 disables it."""

    def __init__(self, parameters: Sequence[Tensor], span: int) -> None:
        self._parameters = list(parameters) if span > 1 else []
        self._averages = [parameter.detach().clone() for parameter in self._parameters]
        self._span = span
        self._step_count = 0

    def update(self) -> None:
        """Add the current parameter values to the averages. Call this after each optimizer step."""
        if not self._parameters:
            return
        span = min(self._span, 1 + self._step_count / WARMUP_DIVISOR)
        get_ema_multi_avg_fn(1 - 1 / span)(self._averages, self._parameters, None)
        self._step_count += 1

    def swap_parameters(self) -> None:
        """Exchange the parameter values with their averages. A second call restores them."""
        for parameter, average in zip(self._parameters, self._averages, strict=True):
            parameter.data, average.data = average.data, parameter.data
