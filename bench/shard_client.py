"""Local training of a shard in PyTorch, by the same recipe as Refract's own.

With `refract shard` and `refract merge` around it, this is a round by hand:

    net = torch_models.load("sent/shard-0000.safetensors")
    client = Client(net, rate=0.03)
    for images, labels in batches:
        client.step(images, labels)
    save_file(shard_tensors(net.net), "trained/shard-0000.safetensors")
"""

import sys
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from examples.torch_models import Factorised, load


class Client:
    def __init__(self, net: nn.Module, rate: float, decay: float = 1e-4) -> None:
        self.net, self.decay = net, decay
        self.layers = [m for m in net.modules() if isinstance(m, Factorised)]
        self.clipped = [m for m in self.layers if m.omega.max() > 10]
        self.weights = list(net.parameters())
        self.sgd = torch.optim.SGD(self.weights, rate, momentum=0.9, foreach=True)

    @torch.no_grad()
    def complete_gradients(self) -> None:
        """Adds the Frobenius decay, from two Gram matrices, and applies ClipLR."""
        for layer in self.layers:
            assert layer.u.grad is not None and layer.v.grad is not None
            u = layer.u * layer.omega
            v, dv = rows_of(layer.v), rows_of(layer.v.grad)
            layer.u.grad.addmm_(u, v @ v.T * layer.omega, alpha=self.decay)
            dv.addmm_(u.T @ u, v, alpha=self.decay)
            if layer in self.clipped:
                clip = (10 / layer.omega).clamp_(max=1)
                layer.u.grad.mul_(clip)
                dv.mul_(clip[:, None])

    def step(self, images: Tensor, labels: Tensor) -> Tensor:
        self.sgd.zero_grad()
        loss = F.cross_entropy(self.net(images), labels)
        torch.autograd.backward(loss)
        self.complete_gradients()
        nn.utils.clip_grad_norm_(self.weights, 1, foreach=True)
        self.sgd.step()
        return loss.detach()


def rows_of(v: Tensor) -> Tensor:
    """A view with one row for each term, in either memory format."""
    return (v if v.is_contiguous() else v.permute(0, 2, 3, 1)).view(len(v), -1)


def shard_tensors(net: nn.Module) -> dict[str, Tensor]:
    """The trained values, under the names that `refract merge` looks for."""
    state = net.state_dict()
    for name, layer in net.named_modules():
        if isinstance(layer, Factorised):
            state[f"{name}.weight.u"] = state.pop(f"{name}.u")
            state[f"{name}.weight.v"] = state.pop(f"{name}.v").flatten(1)
            del state[f"{name}.omega"]
    return {name: values.contiguous() for name, values in state.items()}


def main(path: str) -> None:
    """Takes two steps on a shard of ResNet-18, and prints the process's peak."""
    torch.set_num_threads(1)
    client = Client(load(path, "resnet18"), rate=0.03)
    for _ in range(2):
        client.step(torch.rand(32, 3, 32, 32), torch.randint(10, (32,)))
    status = Path("/proc/self/status").read_text()
    print(1024 * int(status.partition("VmHWM:")[2].split()[0]))


if __name__ == "__main__":
    main(*sys.argv[1:])
