"""One run of a small PyTorch CNN with BatchNorm. Prints its scores."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

import refract.torch
from experiments.suite.files import Json
from experiments.suite.jobs import WEAK_KEEP

# Of Fashion-MNIST's training pixels, from 0 to 1.
MEAN, DEVIATION = 0.286, 0.353


def network() -> nn.Module:
    def block(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, kernel, 2, kernel // 2, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    return nn.Sequential(
        *block(1, 8, 5),
        *block(8, 32, 3),
        *block(32, 64, 3),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(64 * 2 * 2, 10),
    )


def examples(folder: str, split: str) -> TensorDataset:
    images, labels = (
        torch.from_numpy(np.load(Path(folder, f"{name}_{split}.npy"))) for name in "xy"
    )
    return TensorDataset((images.unsqueeze(1) / 255 - MEAN) / DEVIATION, labels.long())


def score(model: nn.Module, dataset: TensorDataset, prefix: str = "") -> Json:
    images, labels = dataset.tensors
    with torch.no_grad():
        logits = torch.cat([model.eval()(batch) for batch in torch.split(images, 250)])
    loss = nn.functional.cross_entropy(logits, labels).item()
    return {
        f"{prefix}accuracy": logits.argmax(1).eq(labels).sum().item() / len(labels),
        f"{prefix}loss": loss if math.isfinite(loss) else None,
    }


def weak_model(out: Path) -> nn.Module:
    """What a weak device deploys."""
    program = Path(os.environ["REFRACT_BUILD"], "refract")
    path = out / "cut.safetensors"
    flags = ["--keep", str(WEAK_KEEP), "--out", str(path), "--threads", "1"]
    subprocess.run([program, "export", out, *flags], stdout=sys.stderr, check=True)
    return refract.torch.load(network(), path)


def main() -> None:
    out = Path(sys.argv[1])
    options = {key.replace("-", "_"): x for key, x in json.loads(sys.argv[2]).items()}
    folder, seed = options.pop("data"), options["seed"]
    torch.set_num_threads(1)
    torch.manual_seed(seed)
    model = network()

    training, validation = examples(folder, "train"), None
    if share := options.pop("validation", 0):
        order = torch.randperm(len(training))
        held = math.ceil(share * len(training))
        validation = TensorDataset(*training[order[:held]])
        training = TensorDataset(*training[order[held:]])
    alpha = float(options.pop("partition").removeprefix("dirichlet:"))
    clients = refract.torch.split(
        training, options.pop("clients"), alpha=alpha, seed=seed
    )
    refract.torch.simulate(
        model, clients, out=out, resume=True, device="cpu", threads=1, **options
    )

    if validation is not None:
        print(json.dumps(score(model, validation, "validation_")))
        return
    test = examples(folder, "test")
    print(
        json.dumps(score(model, test, "test_") | {"cut": score(weak_model(out), test)})
    )


if __name__ == "__main__":
    main()
