"""The loss of each generated token."""

import torch
from torch import Tensor


def clipped(logprobs: Tensor, sampled: Tensor, advantages: Tensor, low: float, high: float) -> Tensor:
    """PPO's objective, negated. `sampled` are the log-probabilities that the sampler gave the same tokens."""
    ratio = (logprobs - sampled).exp()
    return -torch.minimum(ratio * advantages, ratio.clamp(low, high) * advantages)


def divergence(logprobs: Tensor, reference: Tensor) -> Tensor:
    """An estimate of the KL divergence from the reference that is never negative."""
    gap = reference - logprobs
    return gap.exp() - gap - 1
