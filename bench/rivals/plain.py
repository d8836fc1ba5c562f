"""A plain PyTorch loop, with a process for each core."""

import multiprocessing
import random

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bench.rivals import workload
from bench.rivals.recipe import CLIENTS, PER_ROUND, ROUNDS

net = workload.network()


def fit(weights: NDArray[np.float32], client: int) -> NDArray[np.float32]:
    vector_to_parameters(torch.tensor(weights), net.parameters())
    workload.train(net, client)
    return parameters_to_vector(net.parameters()).detach().numpy()


def main() -> None:
    workload.examples("train")  # once, before the workers fork
    workload.optimizer(list(net.parameters()))  # and so its imports
    weights = parameters_to_vector(net.parameters()).detach().numpy()
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for _ in range(ROUNDS):
            jobs = [(weights, c) for c in random.sample(range(CLIENTS), PER_ROUND)]
            weights = np.mean(pool.starmap(fit, jobs, PER_ROUND // 2), axis=0)
    vector_to_parameters(torch.tensor(weights), net.parameters())
    workload.report(net)


if __name__ == "__main__":
    main()
