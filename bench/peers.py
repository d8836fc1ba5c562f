"""PyTorch's side of `make bench`, on the model and shards that Refract wrote.

Each function returns the ways that PyTorch can do one piece of work.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from bench.shard_client import Client
from examples.torch_models import BUILT_INS, Shape, load_tensors

CLIENTS, BATCH, CLASSES = 10, 32, 10

Tensors = dict[str, Tensor]
Ways = dict[str, Callable[[], object]]


def read(folder: Path, name: object) -> Tensors:
    tensors = load_file(folder / f"{name}.safetensors")
    return {key: values.clone() for key, values in tensors.items()}


def svd_of(folder: Path, transposed: bool) -> Ways:
    """LAPACK is much quicker on a tall matrix, which most layers are not."""
    shard, weights = read(folder, 0), read(folder, "model")
    layers = [w.flatten(1) for name, w in weights.items() if name not in shard]

    def decompose() -> None:
        for w in layers:
            turn = transposed and w.shape[0] < w.shape[1]
            torch.linalg.svd(w.T if turn else w, full_matrices=False)

    return {"tall" if transposed else "as stored": decompose}


def scaled_u(shard: Tensors, name: str) -> Tensor:
    return shard[f"{name}.u"] * (shard[f"{name}.omega"] / CLIENTS)


def matmul_and_add(w: Tensor, name: str, shards: list[Tensors]) -> None:
    w.zero_()
    for shard in shards:
        w += scaled_u(shard, name) @ shard[f"{name}.v"]


def stacked_product(w: Tensor, name: str, shards: list[Tensors]) -> None:
    u = torch.cat([scaled_u(shard, name) for shard in shards], 1)
    torch.mm(u, torch.cat([shard[f"{name}.v"] for shard in shards]), out=w)


def fold_by(
    folder: Path, rebuild: Callable[[Tensor, str, list[Tensors]], None]
) -> Ways:
    weights = read(folder, "model")
    shards = [read(folder, client) for client in range(CLIENTS)]

    def fold() -> None:
        for name, w in weights.items():
            if name in shards[0]:
                torch.mean(torch.stack([s[name] for s in shards]), 0, out=w)
            else:
                rebuild(w.flatten(1), name, shards)

    return {rebuild.__name__.replace("_", " "): fold}


def step(folder: Path, model: str, shape: Shape) -> Ways:
    labels = torch.randint(CLASSES, (BATCH,))

    def stepper(layout: torch.memory_format) -> Callable[[], object]:
        net = load_tensors(BUILT_INS[model](shape, CLASSES, 1), read(folder, 0))
        for weight in net.parameters():
            if weight.dim() == 4:
                weight.data = weight.data.contiguous(memory_format=layout)
        client = Client(net, rate=0.03)
        images = torch.randn(BATCH, *shape).contiguous(memory_format=layout)
        return lambda: client.step(images, labels)

    return {
        "channels_last": stepper(torch.channels_last),
        "contiguous": stepper(torch.contiguous_format),
    }
