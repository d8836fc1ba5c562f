"""pfl-research. Under torchrun it has a process for each core."""

import os
import random

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn
from torch.nn import functional as F

from bench.rivals import workload
from bench.rivals.recipe import BATCH, CLIENTS, PER_ROUND, RATE, ROUNDS


class Learner(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.net = workload.network()

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.net(images), labels)

    def metrics(self, images: Tensor, labels: Tensor) -> dict[str, object]:
        return {}  # no other side scores on its clients


def main() -> None:
    random.seed(1)  # every process must draw the same clients and weights
    np.random.seed(1)
    torch.manual_seed(1)
    learner = Learner()
    model = PyTorchModel(
        learner,
        lambda weights, lr: workload.optimizer(list(weights), lr),
        torch.optim.SGD(learner.parameters(), 1),
    )
    clients = FederatedDataset(
        lambda client: Dataset(workload.own_examples(client), user_id=client),
        lambda: random.randrange(CLIENTS),
    )
    FederatedAveraging().run(
        NNAlgorithmParams(ROUNDS, ROUNDS + 1, PER_ROUND, val_cohort_size=0),
        SimulatedBackend(clients, clients),
        model,
        NNTrainHyperParams(BATCH, 1, RATE),
        NNEvalHyperParams(None),
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        workload.report(learner.net)


if __name__ == "__main__":
    main()
