"""auto_LiRPA's side of the timing. It runs in .venv-lirpa, and answers each line
of its input with the times of one turn."""

import itertools
import json
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm
from torch import nn

BATCHES = (1, 8, 32, 128)


def bridge_versions() -> None:
    """It asks for PyTorch 1.12, which has no build for this Python."""
    helper: Any = sys.modules["torch.onnx.symbolic_helper"]
    settings = sys.modules["torch.onnx._globals"].GLOBALS
    helper._set_opset_version = lambda version: setattr(
        settings, "export_onnx_opset_version", version
    )
    node: Any = torch._C.Node
    node.__getitem__ = helper._node_get


def build(layers: list[dict[str, Any]], arrays: Any) -> nn.Sequential:
    net = nn.Sequential()
    for i, layer in enumerate(layers):
        out, inputs, *_ = arrays.get(f"{i}.weight", np.zeros((0, 0))).shape
        if layer["type"] == "conv":
            window = [layer[key] for key in ("kernel", "stride", "padding")]
            net.append(nn.Conv2d(inputs, out, *window))
        elif layer["type"] == "linear":
            net.append(nn.Linear(inputs, out))
        else:
            net.append(nn.ReLU() if layer["type"] == "relu" else nn.Flatten())
    net.load_state_dict({k: torch.from_numpy(arrays[k]) for k in net.state_dict()})
    return net.eval()


def margins(net: Any, images: Any, labels: Any, radius: float, batch: int) -> Any:
    found = []
    for x, y in zip(images.split(batch), labels.split(batch), strict=True):
        rows = torch.eye(10)[y, None] - torch.eye(10)
        rows = rows[rows.abs().sum(2) > 0].view(len(x), 9, 10)
        box = PerturbationLpNorm(
            norm=np.inf, x_L=(x - radius).clamp(min=0), x_U=(x + radius).clamp(max=1)
        )
        lower, _ = net.compute_bounds(
            (BoundedTensor(x, box),), C=rows, method="CROWN", bound_upper=False
        )
        found.append(lower.min(1).values)
    return torch.cat(found)


@torch.no_grad()
def main(folder: Path, radius: float) -> None:
    arrays = dict(np.load(folder / "peer.npz"))
    layers = json.loads((folder / "net.yaml").read_text())["layers"]
    images, labels = (torch.from_numpy(arrays[key]) for key in ("images", "labels"))

    def turn(net: Any, batch: int, count: int) -> tuple[float, Any]:
        start = time.perf_counter()
        found = margins(net, images[:count], labels[:count], radius, batch)
        return time.perf_counter() - start, found.tolist()

    trials = []
    modes = ("patches", "matrix") if layers[0]["type"] == "conv" else ("matrix",)
    for mode, sparse in itertools.product(modes, (True, False)):
        options = {"conv_mode": mode, "sparse_intermediate_bounds": sparse}
        net = BoundedModule(build(layers, arrays), images[:1], options)
        turn(net, 1, 1)
        batches = [x for x in BATCHES if x <= len(images)]
        for batch in batches[: 2 if mode != modes[0] else None]:
            count = min(max(batch, 8), len(images))
            trials.append((turn(net, batch, count)[0] / count, net, batch, options))
    _, net, batch, options = min(trials, key=lambda trial: trial[0])
    for _ in sys.stdin:
        seconds, found = turn(net, batch, len(images))
        setting = {**options, "batch": batch}
        print(json.dumps([seconds, found, setting]), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    bridge_versions()
    main(Path(sys.argv[1]), float(sys.argv[2]))
