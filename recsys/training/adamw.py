"""AdamW through torch's functional interface. `torch.optim.AdamW` imports dynamo, for seconds."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    """Gives the results of `torch.optim.AdamW(parameters, lr, weight_decay=…, fused=True)`."""

    def __init__(self, parameters: Sequence[Tensor], lr: float, weight_decay: float) -> None:
        self._lr = lr
        self._weight_decay = weight_decay
        self._states = [
            (
                parameter,
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                parameter.new_zeros((), dtype=torch.float32),
            )
            for parameter in parameters
        ]

    @torch.no_grad()
    def update_parameters(self) -> None:
        """Take one step for each parameter that has a gradient."""
        states = [state for state in self._states if state[0].grad is not None]
        parameters, means, squares, steps = ([state[i] for state in states] for i in range(4))
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        adamw(
            parameters, gradients, means, squares, [], steps, fused=True, lr=self._lr,
            weight_decay=self._weight_decay, beta1=0.9, beta2=0.999, eps=1e-8, amsgrad=False,
            maximize=False,
        )  # fmt: skip
