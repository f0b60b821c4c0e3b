import torch

from recsys.training.adamw import AdamW


def test_adamw_matches_torch_with_missing_gradients():
    actual, expected = ([torch.nn.Parameter(torch.ones(3)) for _ in range(2)] for _ in range(2))
    optimizer = AdamW(actual, lr=0.1, weight_decay=0.5)
    reference = torch.optim.AdamW(expected, lr=0.1, weight_decay=0.5, fused=True)

    for step in range(4):
        for first, second in actual, expected:
            first.grad = torch.arange(3.0) - step
            second.grad = first.grad.square() if step % 2 else None
        optimizer.update_parameters()
        reference.step()

    assert all(map(torch.equal, actual, expected))
