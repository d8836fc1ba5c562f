"""Small models, data and simulations for the tests of refract.torch."""

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import refract.torch


@pytest.fixture(autouse=True)
def seed_and_one_thread():
    torch.manual_seed(0)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def simulate(*arguments, **options):
    usual = {"device": "cpu", "threads": 1, "quiet": True, "rounds": 1}
    return refract.torch.simulate(*arguments, **usual | options)


def join(server, make_model, dataset, **options):
    with refract.torch.Client(
        make_model,
        dataset,
        device="cpu",
        server=server.url,
        token=server.token,
        quiet=True,
        **options,
    ) as client:
        client.run()


def mlp(outputs=3):
    layers = nn.Linear(6, 16), nn.ReLU(), nn.Linear(16, 16), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(16, outputs))


def blobs(count):
    labels = torch.arange(count) % 3
    return TensorDataset(torch.randn(count, 6) + 3 * torch.eye(3, 6)[labels], labels)
