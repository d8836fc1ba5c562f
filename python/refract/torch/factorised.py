"""A weight that is held as terms, and that passes for the tensor it stands for.

Modules keep their class and their code. The products that layers are made of
run on the factors; anything else that reads the values gets them multiplied
out, for that one call.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

from refract import InputError


@dataclass(frozen=True)
class Terms:
    """The matrix residual + u diag(omega) v."""

    u: Tensor  # (rows, n)
    v: Tensor  # (n, cols)
    omega: Tensor  # (n)
    residual: Tensor | None = None  # (rows, cols), frozen, in bfloat16

    def whole(self) -> Tensor:
        product = self.u * self.omega @ self.v
        return product if self.residual is None else product + self.residual

    def transposed(self) -> Terms:
        residual = None if self.residual is None else self.residual.T
        return Terms(self.v.T, self.u.T, self.omega, residual)

    def rows(self, span: slice) -> Terms:
        residual = None if self.residual is None else self.residual[span]
        return replace(self, u=self.u[span], residual=residual)

    def add_residual(self, y: Tensor, layer: Callable[[Tensor], Tensor]) -> Tensor:
        """y + layer(residual). Autograd would keep every layer's widened copy
        until the backward pass, so it is made to widen the residual again."""
        narrow, dtype = self.residual, y.dtype
        if narrow is None:
            return y
        if narrow.dtype == dtype:
            return y + layer(narrow)
        wide = narrow.to(dtype)
        address = wide.data_ptr()

        def pack(saved: Tensor) -> Any:
            if saved.data_ptr() == address:
                return saved.shape, saved.stride()
            return saved.detach()

        def unpack(packed: Any) -> Tensor:
            if isinstance(packed, Tensor):
                return packed
            return narrow.to(dtype).as_strided(*packed)

        with saved_tensors_hooks(pack, unpack):
            return y + layer(wide)


class Factorised(Tensor):
    """Has a weight's shape, type and device, and no storage."""

    terms: Terms
    label: str  # the tensor's name in the run

    def __new__(cls, terms: Terms, shape: Sequence[int], label: str) -> Factorised:
        u = terms.u
        self = Tensor._make_wrapper_subclass(cls, shape, dtype=u.dtype, device=u.device)
        self.terms, self.label = terms, label
        return self

    def __init__(self, terms: Terms, shape: Sequence[int], label: str) -> None:
        pass

    def __deepcopy__(self, memo: dict[int, Any]) -> Factorised:
        return Factorised(copy.deepcopy(self.terms, memo), self.shape, self.label)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Factorised({tuple(self.shape)}, terms={len(self.terms.omega)})"

    def whole(self) -> Tensor:
        return self.terms.whole().reshape(self.shape)

    def matrix(self, terms: Terms) -> Factorised:
        return Factorised(terms, (len(terms.u), terms.v.shape[1]), self.label)

    def refusal(self, what: str) -> InputError:
        return InputError(
            f"'{self.label}' is factorised, but the model {what}; "
            f"start a new run with --dense '{self.label}'"
        )

    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in DESCRIBING:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **kwargs)
        if func in SHORTCUTS:
            result = SHORTCUTS[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if args and isinstance(args[0], cls) and writes(func.__name__):
            raise args[0].refusal("changes it in place")
        args, kwargs = tree_map_only(cls, cls.whole, (args, kwargs))
        return func(*args, **kwargs)

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Only compiled code gets this far, and its gradient would be lost."""

        def refuse(weight: Factorised) -> None:
            raise weight.refusal(f"hands it to {func} from outside Python")

        tree_map_only(cls, refuse, (args, kwargs))


def writes(method: str) -> bool:
    if method.endswith("__"):
        return method in ("__set__", "__setitem__", "__iadd__", "__isub__", "__imul__")
    return method.endswith("_")


# Each shortcut has the signature of the function that it replaces, and gives
# NotImplemented for a use that needs the whole weight.


def is_matrix(weight: object) -> bool:
    return isinstance(weight, Factorised) and weight.dim() == 2


def linear(input: Tensor, weight: Any, bias: Tensor | None = None) -> Any:
    if not is_matrix(weight):
        return NotImplemented
    t = weight.terms
    y = F.linear(F.linear(input, t.v) * t.omega, t.u, bias)
    return t.add_residual(y, lambda residual: F.linear(input, residual))


def matmul(input: Tensor, other: Any, **options: Any) -> Any:
    if options or not is_matrix(other):
        return NotImplemented
    return linear(input, transpose(other))


def addmm(input: Tensor, mat1: Tensor, mat2: Any, **options: Any) -> Any:
    """Hugging Face's Conv1D, whose weight is stored as (in, out)."""
    y = matmul(mat1, mat2, **options)
    return y if y is NotImplemented else y + input.to(y.dtype)


def convolution(convolve: Callable[..., Tensor]) -> Callable[..., Any]:
    def shortcut(
        input: Tensor,
        weight: Any,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Any:
        if groups != 1 or not isinstance(weight, Factorised):
            return NotImplemented
        t, window = weight.terms, weight.shape[1:]

        def slide(filters: Tensor) -> Tensor:
            filters = filters.reshape(-1, *window)
            return convolve(input, filters, None, stride, padding, dilation)

        point = (1,) * (len(window) - 1)
        y = convolve(slide(t.v), (t.u * t.omega).view(*t.u.shape, *point), bias)
        return t.add_residual(y, slide)

    return shortcut


def transpose(weight: Factorised) -> Any:
    if not is_matrix(weight):
        return NotImplemented
    return weight.matrix(weight.terms.transposed())


def cutting(method: Callable[..., Sequence[Tensor]]) -> Callable[..., Any]:
    """Attention cuts its packed projection into rows for q, k and v."""

    def shortcut(weight: Factorised, sizes: Any, dim: int = 0) -> Any:
        if dim != 0 or not is_matrix(weight):
            return NotImplemented
        spans = method(torch.arange(len(weight)), sizes)
        rows = (slice(int(span[0]), int(span[-1]) + 1) for span in spans)
        return tuple(weight.matrix(weight.terms.rows(span)) for span in rows)

    return shortcut


def detach(weight: Factorised) -> Factorised:
    t = weight.terms
    terms = replace(t, u=t.u.detach(), v=t.v.detach())
    return Factorised(terms, weight.shape, weight.label)


def entered(function: Any) -> Callable[..., Any]:
    """A function of torch.nn.functional without its opening hand-over to tensor
    subclasses, so that its body runs and the products in it come here."""
    scope = function.__globals__ | {"has_torch_function": lambda tensors: False}
    return FunctionType(function.__code__, scope, argdefs=function.__defaults__)


def getter(attribute: str) -> Any:
    return getattr(Tensor, attribute).__get__


DESCRIBING = {
    *map(getter, ("shape", "ndim", "dtype", "device", "layout")),
    *map(getter, ("is_cpu", "is_cuda", "is_meta", "is_nested", "is_sparse")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__),
    *(Tensor.is_floating_point, Tensor.element_size),
}

SHORTCUTS: dict[Any, Callable[..., Any]] = {
    F.linear: linear,
    F.conv1d: convolution(F.conv1d),
    F.conv2d: convolution(F.conv2d),
    F.multi_head_attention_forward: entered(F.multi_head_attention_forward),
    torch.addmm: addmm,
    torch.matmul: matmul,
    Tensor.matmul: matmul,
    Tensor.t: transpose,
    getter("T"): transpose,
    Tensor.split: cutting(Tensor.split),
    Tensor.chunk: cutting(Tensor.chunk),
    Tensor.detach: detach,
    getter("data"): detach,
    getter("requires_grad"): lambda weight: weight.terms.u.requires_grad,
}
