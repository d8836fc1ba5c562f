"""The simulation that every rival runs: FedAvg of `cnn` on Fashion-MNIST."""

import functools
import gzip
import json
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from bench.rivals.recipe import BATCH, CLIENTS, DATA, MOMENTUM, RATE
from examples.torch_models import Cnn

MEAN, DEVIATION = 0.286, 0.353


@functools.cache
def examples(name: str) -> tuple[Tensor, Tensor]:
    """Images as bytes, and labels, of "train" or "t10k"."""

    def read(kind: str, header: int) -> Tensor:
        content = gzip.decompress(Path(DATA, f"{name}-{kind}-ubyte.gz").read_bytes())
        return torch.from_numpy(np.frombuffer(content, np.uint8, offset=header).copy())

    images = read("images-idx3", 16).view(-1, 1, 28, 28)
    return images, read("labels-idx1", 8).long()


def scaled(images: Tensor) -> Tensor:
    return images.float().sub_(255 * MEAN).div_(255 * DEVIATION)


def own_examples(client: int) -> tuple[Tensor, Tensor]:
    """An equal and unbiased share, in a new order each time."""
    images, labels = examples("train")
    places = torch.randperm(len(labels) // CLIENTS) * CLIENTS + client
    return scaled(images[places]), labels[places]


def network() -> nn.Module:
    """On one thread, as two cores do most with a client on each."""
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    return Cnn((1, 28, 28), 10)


def optimizer(weights: list[nn.Parameter], lr: float = RATE) -> torch.optim.SGD:
    return torch.optim.SGD(weights, lr, momentum=MOMENTUM, fused=True)


def train(net: nn.Module, client: int) -> int:
    images, labels = own_examples(client)
    sgd = optimizer(list(net.parameters()))
    for x, y in zip(
        torch.split(images, BATCH), torch.split(labels, BATCH), strict=True
    ):
        sgd.zero_grad()
        torch.autograd.backward(F.cross_entropy(net(x), y))
        sgd.step()
    return len(labels)


@torch.inference_mode()
def report(net: nn.Module) -> None:
    """Prints the test accuracy as Refract's --json does."""
    torch.set_num_threads(2)
    images, labels = examples("t10k")
    guesses = torch.cat([net(scaled(x)).argmax(1) for x in torch.split(images, 250)])
    print(json.dumps({"test_accuracy": (guesses == labels).float().mean().item()}))
