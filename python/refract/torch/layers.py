"""The order of a module's layers, and which of their weights to factorise."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from refract import InputError
from refract.torch.slots import Slot

Globs = str | Sequence[str]

PROJECTIONS = ("in_proj_weight", "q_proj_weight", "k_proj_weight", "v_proj_weight")
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
OTHER_LAYERS = (*EMBEDDINGS, nn.modules.conv._ConvNd, nn.RNNBase, nn.RNNCellBase)
ADAPTER = re.compile(r"(^|[._])(lora|adapters?|prompt_encoder)[._]")


class Uses(TorchFunctionMode):
    """Notes the tensors that go into each computation."""

    def __init__(self) -> None:
        self.calls: list[list[int]] = []

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self.calls.append([id(leaf) for leaf in tree_leaves((args, kwargs))])
        return result


def trace(model: nn.Module, example: Any) -> list[list[int]]:
    """Runs the model once, and leaves its modes and statistics as they were."""
    if isinstance(example, Mapping):
        example = dict(example)
    device = next((p.device for p in model.parameters()), None)
    example = tree_map_only(Tensor, lambda t: t.to(device), example)
    modes = [(module, module.training) for module in model.modules()]
    uses = Uses()
    try:
        model.eval()
        with torch.no_grad(), uses:
            if isinstance(example, dict):
                model(**example)
            else:
                model(*(example if isinstance(example, tuple | list) else [example]))
    finally:
        model.train(modes[0][1])  # a model's own train() may do more than set flags
        for module, training in modes:
            module.training = training
    return uses.calls


def in_order_of_use(slots: list[Slot], calls: list[list[int]]) -> list[Slot]:
    """A slot for each use of a tensor."""
    places = {id(slot.tensor): i for i, slot in reversed(list(enumerate(slots)))}
    found = (sorted(places[i] for i in call if i in places) for call in calls)
    return [slots[i] for call in found for i in call]


def known_class(slot: Slot) -> type | None:
    """The layer's class, if this weight of it can run as two thin products."""
    if isinstance(slot.owner, nn.MultiheadAttention):
        return nn.MultiheadAttention if slot.attribute in PROJECTIONS else None
    for cls in type(slot.owner).__mro__ if slot.attribute == "weight" else ():
        hugging = cls.__name__ == "Conv1D" and cls.__module__.startswith("transformers")
        if hugging or cls in (nn.Linear, nn.Conv1d, nn.Conv2d):
            return cls
    return None


def is_weight(slot: Slot) -> bool:
    return slot.is_parameter and slot.tensor.dim() > 1


def is_layer(slot: Slot) -> bool:
    known = known_class(slot) or isinstance(slot.owner, OTHER_LAYERS)
    return is_weight(slot) and bool(known)


def adapter_weights(model: nn.Module) -> set[str]:
    """An adapter is already a low-rank change to another layer. Each of peft's
    layers lists the attributes that hold its own; others are known by name."""
    prefixes = tuple(
        f"{path}.{attribute}.".removeprefix(".")
        for path, module in model.named_modules(remove_duplicate=False)
        for attribute in getattr(type(module), "adapter_layer_names", ())
    )
    return {
        name
        for name, _ in model.named_parameters(remove_duplicate=False)
        if name.startswith(prefixes) or ADAPTER.search(name)
    }


def obstacle(slots: list[Slot]) -> str | None:
    """A reason to stay dense that only the weight's exact name overrules. Such a
    weight is multiplied out each time that it is used."""
    slot = slots[0]
    if any(isinstance(s.owner, EMBEDDINGS) for s in slots):
        return "embedding"
    if any(s.owner is not slot.owner for s in slots):
        return "tied"
    if not known_class(slot):
        return f"unsupported layer {type(slot.owner).__name__}"
    return "grouped convolution" if getattr(slot.owner, "groups", 1) != 1 else None


def doubt(slot: Slot, layers: list[Slot]) -> str | None:
    """A reason to stay dense that `factorize` overrules."""
    if layers and slot.tensor is layers[0].tensor:
        return "first layer"
    if layers and slot.tensor is layers[-1].tensor:
        return "last layer"
    own, known = type(slot.owner), known_class(slot)
    for method in ("forward", "_conv_forward"):
        if getattr(own, method, None) is not getattr(known, method, None):
            return f"unknown subclass {own.__name__}"
    return None


def listed(globs: Globs) -> list[str]:
    return globs.split(",") if isinstance(globs, str) else list(globs)


def matching(weights: list[list[Slot]], globs: Globs, option: str) -> set[str]:
    names: set[str] = set()
    for glob in listed(globs):
        found = {w[0].name for w in weights for s in w if fnmatchcase(s.name, glob)}
        if not found:
            like = f"; they have names like {weights[0][0].name}" if weights else ""
            raise InputError(
                f"{option} '{glob}' matches no weight of two or more dimensions{like}"
            )
        names |= found
    return names


def choose(
    tensors: list[list[Slot]],
    uses: list[Slot],
    adapters: set[str],
    factorize: Globs,
    dense: Globs,
) -> dict[str, str | None]:
    """For each weight, why it stays dense, or None if it is factorised."""
    weights = [slots for slots in tensors if is_weight(slots[0])]
    layers = [slot for slot in uses if is_layer(slot)]
    wanted = matching(weights, factorize, "factorize")
    unwanted = matching(weights, dense, "dense")

    def reason(slots: list[Slot]) -> str | None:
        slot = slots[0]
        if not slot.tensor.requires_grad:
            return "frozen"
        if not slot.tensor.numel():
            return "empty"
        named = any(s.name in listed(factorize) for s in slots)
        if not named and (found := obstacle(slots)):
            return found
        if slot.name in unwanted:
            return "named by dense"
        if wanted:
            return None if slot.name in wanted else "not named by factorize"
        return "adapter" if slot.name in adapters else doubt(slot, layers)

    return {slots[0].name: reason(slots) for slots in weights}
