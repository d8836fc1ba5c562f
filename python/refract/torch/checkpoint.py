"""A module as a checkpoint that a run starts from, and a run's model as a module."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from refract import Error, InputError
from refract._log import note
from refract._run_folder import check_output
from refract.torch import hub, layers
from refract.torch.factorised import Terms
from refract.torch.layers import Globs
from refract.torch.slots import Slot, check_shape, match, slots_of, tied_slots

Module = TypeVar("Module", bound=nn.Module)

FORMAT = 1
DTYPES = {
    torch.float64: "F64",
    torch.float32: "F32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def save(
    model: nn.Module,
    path: str | os.PathLike[str],
    example: Any = None,
    *,
    factorize: Globs = (),
    dense: Globs = (),
    classes: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    quiet: bool = False,
) -> dict[str, str]:
    """Writes a checkpoint for `--init`, and says why each dense weight is dense.

    `example` is an input (a tensor, a tuple of arguments or a dict of keywords)
    that shows the order in which the layers run; without it, that is the order
    in which they were defined. `factorize` replaces the default choice of
    weights, and `dense` wins over it. `classes` names the logits.
    """
    check_output(path)
    calls = [] if example is None else layers.trace(model, example)
    slots = list(slots_of(model))
    for slot in slots:
        check_storable(slot)
    uses = layers.in_order_of_use(slots, calls) or slots
    first_use = {id(s.tensor): i for i, s in reversed(list(enumerate(uses)))}
    tensors = tied_slots(model)
    tensors.sort(key=lambda tied: first_use.get(id(tied[0].tensor), len(uses)))
    reasons = layers.choose(
        tensors, uses, layers.adapter_weights(model), factorize, dense
    )

    records = [record_of(tied, reasons) for tied in tensors]
    header = {"format": "pt", **hub.metadata_of(model), **(metadata or {})}
    header |= {tie.name: tied[0].name for tied in tensors for tie in tied[1:]}
    header["refract.format"] = str(FORMAT)
    header["refract.tensors"] = json.dumps(
        {"tensors": records, "ordered": True, "roles_chosen": True}
    )
    if classes is not None:
        header["refract.classes"] = json.dumps([str(name) for name in classes])
    write(Path(path), {tied[0].name: tied[0].tensor for tied in tensors}, header)

    left = {name: reason for name, reason in reasons.items() if reason}
    note(f"{len(reasons) - len(left)} of {len(reasons)} weights are factorised", quiet)
    for reason in dict.fromkeys(left.values()):
        names = [name for name in left if left[name] == reason]
        more = f" and {len(names) - 4} more" if len(names) > 4 else ""
        note(f"dense ({reason}): {', '.join(names[:4])}{more}", quiet)
    return left


def check_storable(slot: Slot) -> None:
    tensor = slot.tensor
    if nn.parameter.is_lazy(tensor):
        raise InputError(f"'{slot.name}' has no shape yet; give an example input")
    if tensor.is_meta:
        raise InputError(f"'{slot.name}' is on the meta device, and has no values")
    if tensor.dtype not in DTYPES or tensor.layout != torch.strided:
        raise InputError(
            f"'{slot.name}' is {tensor.dtype} ({tensor.layout}), "
            "which a checkpoint cannot hold"
        )


def record_of(tied: list[Slot], reasons: dict[str, str | None]) -> dict[str, Any]:
    slot = tied[0]
    if not slot.is_parameter:
        role = "buffer"
    elif not slot.tensor.requires_grad:
        role = "frozen"
    else:
        role = "dense" if reasons.get(slot.name, "a vector") else "factor"
    return {
        "name": slot.name,
        "role": role,
        "dtype": DTYPES[slot.tensor.dtype],
        "shape": list(slot.tensor.shape),
        "ties": [tie.name for tie in tied[1:]],
    }


def write(path: Path, tensors: dict[str, Tensor], header: dict[str, str]) -> None:
    """The file is either whole or absent."""
    storages: set[int] = set()
    for name, tensor in tensors.items():
        values = tensor.detach().cpu().contiguous()
        storage = values.untyped_storage().data_ptr()
        # The library refuses views of one storage, such as an RNN's weights.
        tensors[name] = values.clone() if storage in storages else values
        storages.add(storage)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=path.parent, prefix=".") as folder:
            draft = Path(folder, path.name)
            save_file(tensors, draft, header)
            with draft.open("rb") as file:
                os.fsync(file.fileno())
            draft.replace(path)
    except (OSError, SafetensorError) as error:
        raise Error(f"cannot write {path}: {error}") from error


def load(model: Module, path: str | os.PathLike[str]) -> Module:
    """Copies a run's folder, a checkpoint or an export into `model`, and returns it.

    The module keeps its types, devices and ties, and is unchanged on an error.
    """
    path = Path(path)
    if path.is_dir():
        path /= "model.safetensors"
    tensors = read(path)
    pairs = []
    for slots, names in match(model, tensors, str(path)):
        target, values = slots[0].tensor, tensors[names[0]]
        if target.is_meta:
            raise InputError(
                f"'{slots[0].name}' is on the meta device; use to_empty first"
            )
        if isinstance(values, Terms):
            values = values.whole()
            if target.dim() > 2 and values.shape == target.flatten(1).shape:
                values = values.view(target.shape)
        check_shape(slots[0], tuple(values.shape), str(path))
        pairs.append((target, values))
    with torch.no_grad():
        for target, values in pairs:
            target.copy_(values)
    return model


def read(path: Path) -> dict[str, Tensor | Terms]:
    """Under every name of a tie."""
    try:
        with safe_open(path, "pt") as file:
            header, names = file.metadata() or {}, file.keys()
            parts = {name: file.get_tensor(name) for name in names}
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    version = header.get("refract.format", "1")
    if not version.isdecimal() or int(version) > FORMAT:
        raise InputError(f"{path} has format '{version}'; upgrade Refract")
    tensors: dict[str, Tensor | Terms] = dict(parts)
    for stem in (name.removesuffix(".omega") for name in names):
        if all(f"{stem}.{part}" in parts for part in ("u", "v", "omega", "index")):
            u, v, omega = (parts[f"{stem}.{part}"] for part in ("u", "v", "omega"))
            tensors[stem] = Terms(u, v, omega, parts.get(f"{stem}.residual"))
    return {tie: tensors[to] for tie, to in header.items() if to in tensors} | tensors
