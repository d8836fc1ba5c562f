"""Puts a task's tensors into a module, and the trained values back."""

import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from refract import InputError, Task
from refract import Tensor as Stored
from refract.torch import skeleton
from refract.torch.factorised import Factorised, Terms
from refract.torch.slots import Slot, check_shape, match

HALVES = (torch.float16, torch.bfloat16)


# Whether a tensor that outlives the task's memory can be given its own.
CAN_BORROW = hasattr(torch.UntypedStorage, "_swap_data_ptr_")


def shared(array: NDArray[Any] | None) -> Tensor:
    """The same memory. What NumPy marks read-only is never written here."""
    assert array is not None
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(array)


def borrowed(array: NDArray[Any] | None) -> Tensor:
    return shared(array) if CAN_BORROW else shared(array).clone()


class Shard:
    """A skeleton that holds a task's tensors: on a CPU, the task's own memory.

    Half precision would round away most of a step. So a half-precision model
    keeps float32 values, and runs under autocast to its own type.
    """

    def __init__(self, model: nn.Module, task: Task, device: torch.device) -> None:
        self.model, self.task, self.device = model, task, device
        types = {p.dtype for p in model.parameters()}
        self.half = next((dtype for dtype in HALVES if dtype in types), None)
        self.dtype = torch.float64 if torch.float64 in types else torch.float32
        self.terms: list[Terms] = []
        self.whole_factors: list[Tensor] = []  # at keep 1; they still decay
        self.dense: list[Tensor] = []  # the other tensors that train
        self.unused = dict(task.tensors)
        self._held: dict[str, Tensor] = {}
        self._homes: list[tuple[Slot, Stored]] = []
        self._borrowed: list[Tensor] = []

    @contextmanager
    def bound(self) -> Iterator[None]:
        try:
            self._bind()
            if self.half:
                with torch.autocast(self.device.type, self.half, cache_enabled=False):
                    yield
            else:
                yield
        finally:
            self._release()

    def _release(self) -> None:
        """The task's memory is about to be freed. The module is emptied, and views
        that were kept, such as a state_dict, get memory of their own."""
        storages = [weakref.ref(t.untyped_storage()) for t in self._borrowed]
        for tensor in self._borrowed:
            tensor.grad = None
            tensor.data = tensor.new_empty(0)
        for reference in storages:
            storage: Any = reference()
            if storage is not None and CAN_BORROW:
                storage._swap_data_ptr_(storage.clone())

    @torch.no_grad()
    def store(self) -> None:
        """Copies whatever did not change in the task's own memory."""
        for slot, stored in self._homes:
            now = slot.tensor
            check_shape(slot, tuple(stored.shape), "the run")
            if isinstance(now, Factorised):
                shared(stored.u).copy_(now.terms.u)
                shared(stored.v).copy_(now.terms.v)
            else:
                shared(stored.values).copy_(now)

    def _bind(self) -> None:
        skeleton.move(self.model, self.device)
        tensors = self.task.tensors.values()
        by_name = {name: t for t in tensors for name in (t.name, *t.ties)}
        for slots, names in list(match(self.model, by_name, "the run")):
            copies = {by_name[name].name: by_name[name] for name in names}
            stored = by_name[names[0]]
            check_shape(slots[0], tuple(stored.shape), "the run")
            if len(copies) > 1 and any(t.terms for t in copies.values()):
                raise InputError(
                    f"the module ties tensors that the run holds apart; start a "
                    f"new run with --dense '{','.join(copies)}'"
                )
            if stored.name not in self._held:
                self._held[stored.name] = self._adopt(stored, slots[0])
            for slot in slots:
                install(slot, self._held[stored.name])
            for name, copy in copies.items():
                self.unused.pop(name, None)
                if copy.role != "frozen":
                    self._homes.append((slots[0], copy))

    def _adopt(self, stored: Stored, slot: Slot) -> Tensor:
        like = slot.tensor
        trains = stored.trains and like.requires_grad
        if stored.terms:
            terms = self._terms(stored, trains)
            if trains:
                self.terms.append(terms)
            return Factorised(terms, stored.shape, stored.name)
        dtype = torch.float32 if like.dtype in HALVES else like.dtype
        values = borrowed(stored.values).to(self.device, dtype)
        if slot.is_parameter:
            values = nn.Parameter(values, trains)
        if trains:
            kind = self.whole_factors if stored.role == "factor" else self.dense
            kind.append(values)
        self._borrowed.append(values)
        return values

    def _terms(self, stored: Stored, trains: bool) -> Terms:
        u, v, omega = (
            borrowed(part).to(self.device, self.dtype)
            for part in (stored.u, stored.v, stored.omega)
        )
        u, v, residual = nn.Parameter(u, trains), nn.Parameter(v, trains), None
        self._borrowed += [u, v, omega]
        if stored.residual is not None:
            bits = borrowed(stored.residual.view("int16"))
            residual = bits.view(torch.bfloat16).to(self.device)
            self._borrowed.append(residual)
        return Terms(u, v, omega, residual)


def install(slot: Slot, tensor: Tensor) -> None:
    """A factorised `weight` becomes the parameters `weight_u` and `weight_v`."""
    owner, name = slot.owner, slot.attribute
    if isinstance(tensor, Factorised):
        delattr(owner, name)
        setattr(owner, f"{name}_u", tensor.terms.u)
        setattr(owner, f"{name}_v", tensor.terms.v)
    setattr(owner, name, tensor)
