"""What a step does besides following the loss: decay, ClipLR, clipping."""

import torch
from torch import Tensor, nn

from refract import Decline
from refract.torch.factorised import Terms
from refract.torch.shard import Shard


def gradient(weight: Tensor) -> Tensor:
    if weight.grad is None:
        weight.grad = torch.zeros_like(weight)
    return weight.grad


def decay_whole(weights: list[Tensor], decay: float) -> None:
    for weight in weights if decay else []:
        weight.grad = gradient(weight).to_dense().add_(weight, alpha=decay)


def decay_terms(layers: list[Terms], decay: float) -> None:
    """The gradient of (decay / 2) |u diag(omega) v|^2 in either factor is that
    factor times the other's Gram matrix, so the layer is never formed."""
    for t in layers if decay else []:
        weights = torch.outer(t.omega, t.omega)
        gradient(t.u).addmm_(t.u, t.v @ t.v.T * weights, alpha=decay)
        gradient(t.v).addmm_(t.u.T @ t.u * weights, t.v, alpha=decay)


@torch.no_grad()
def add_decay(shard: Shard) -> None:
    with torch.autocast(shard.device.type, enabled=False):
        decay_terms(shard.terms, shard.task.decay)
    decay_whole(shard.whole_factors, shard.task.decay)
    decay_whole(shard.dense, shard.task.dense_decay)


def clipped_rates(layers: list[Terms], limit: float) -> list[tuple[Tensor, Tensor]]:
    """ClipLR: each factor that it slows, with the share of the rate for its terms."""
    rates = []
    for t in layers:
        if 0 < limit < t.omega.max():
            share = (limit / t.omega).clamp(max=1)
            rates += [(t.u, share), (t.v, share[:, None])]
    return rates


def clip_norm(weights: list[nn.Parameter], limit: float) -> None:
    for weight in weights:
        if weight.grad is not None and weight.grad.is_sparse:
            weight.grad = weight.grad.to_dense()
    if limit and not nn.utils.clip_grad_norm_(weights, limit).isfinite():
        raise Decline("training diverged")
