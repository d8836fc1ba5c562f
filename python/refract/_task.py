"""What a train or evaluate callback is given, and what it gives back."""

import ctypes
import math
import operator
import traceback
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from refract._errors import ECANCELLED, EDECLINED, OK, Decline, InputError, error_of
from refract._library import CError, CReport, CTensorView, decode, device, encode

Array = NDArray[Any]
Key = tuple[str, str]  # a tensor's name, and its part

# As safetensors spells them.
DTYPES: dict[bytes, np.dtype[Any]] = {
    b"BOOL": np.dtype("?"),
    **{b"F%d" % (8 * size): np.dtype(f"f{size}") for size in (2, 4, 8)},
    **{b"I%d" % (8 * size): np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    **{b"U%d" % (8 * size): np.dtype(f"u{size}") for size in (1, 2, 4, 8)},
}


def view_of(address: int | None, shape: Sequence[int], dtype: DTypeLike) -> Array:
    """C's memory as an array, without a copy."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not address or not size:
        return np.empty(shape, dtype)
    memory: Any = (ctypes.c_char * size).from_address(address)
    flat: Array = np.frombuffer(memory, dtype)
    return flat.reshape(shape)


@dataclass(frozen=True)
class Report:
    """`examples` is the weight of the update or the score; `accuracy` is 0 to 1,
    or None where there is no such thing, as in a regression. `scores` are an
    evaluation's own, by name: each a mean over the examples."""

    examples: int
    loss: float
    accuracy: float | None = None
    scores: Mapping[str, float] | None = None


def _call(function: Any, *arguments: Any) -> None:
    err = CError()
    if (status := function(*arguments, err)) != OK:
        raise error_of(status, decode(err.message))


def _class_indices(what: str, values: ArrayLike, classes: int) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
        raise InputError(f"{what} must be one integer for each prediction")
    if array.size and not 0 <= int(array.min()) <= int(array.max()) < classes:
        raise InputError(f"{what} must be from 0 to {classes - 1}")
    return np.ascontiguousarray(array, np.uint32)


class Lease:
    """The C task, for as long as its callback runs.

    NumPy cannot take a view back, and one that was kept would read freed memory.
    So a callback gets copies, made on first use, unless it asks for `zero_copy`.
    """

    def __init__(self, handle: int):
        self.handle: int | None = handle
        self.zero_copy = False
        self.views: dict[Key, Array] = {}
        self.returned: set[Key] = set()  # the parts whose changes count
        self._given: dict[Key, Array] = {}

    def array(self, key: Key) -> Array | None:
        self.check()
        if key in self.views and key not in self._given:
            view = self.views[key]
            self._given[key] = view if self.zero_copy else view.copy()[...]
        return self._given.get(key)

    def write_back(self) -> None:
        for key in self.returned & self._given.keys():
            if self._given[key] is not self.views[key]:
                self.views[key][...] = self._given[key]

    def end(self) -> bool:
        """Returns whether anyone still holds one of the task's arrays."""
        self.handle = None
        bases = [weakref.ref(a.base) for a in self._given.values() if a.size]
        self._given.clear()
        self.views.clear()
        return any(base() is not None for base in bases)

    def check(self) -> int:
        if self.handle is None:
            raise InputError(
                "a task lasts only as long as its callback; copy what you need"
            )
        return self.handle


def _part(name: str, doc: str) -> Any:
    def get(self: "Tensor") -> Array | None:
        return self._lease.array((self.name, name))

    def put(self: "Tensor", values: Any) -> None:
        array = get(self)
        if array is None:
            raise InputError(f"tensor '{self.name}' has no {name}")
        if values is not array:  # as it is after `tensor.u -= step`
            if np.shape(values) != array.shape:
                raise InputError(
                    f"{name} of tensor '{self.name}' has the shape {array.shape}, "
                    f"not {np.shape(values)}"
                )
            array[...] = values

    return property(get, put, doc=doc)


class Tensor:
    """One tensor of a task: whole, or as the terms of `u @ diag(omega) @ v`.

    As a matrix it is (rows, cols), its first dimension by all the others. Change
    the arrays in place; assigning to one copies into it.
    """

    values: Array | None = _part("values", "The whole tensor; None with terms.")
    u: Array | None = _part("u", "(rows, terms)")
    v: Array | None = _part("v", "(terms, cols)")
    omega: Array | None = _part("omega", "(terms), not trained")
    residual: Array | None = _part("residual", "(rows, cols), bfloat16 as uint16")

    def __init__(self, view: CTensorView, lease: Lease):
        self.name: str = decode(view.name)
        self.shape: tuple[int, ...] = tuple(view.shape[: view.rank])
        self.role: str = decode(view.role)
        self.trains: bool = view.trains
        self.ties: tuple[str, ...] = tuple(map(decode, view.ties[: view.tie_count]))
        self.terms: int = view.terms
        self._lease = lease
        parts = {}
        if view.terms:
            parts["u"] = view_of(view.u, (view.rows, view.terms), "f4")
            parts["v"] = view_of(view.v, (view.terms, view.cols), "f4")
            parts["omega"] = view_of(view.omega, (view.terms,), "f4")
        else:
            dtype = DTYPES[view.dtype]
            parts["values"] = view_of(view.values, self.shape, dtype)
        if view.residual:
            shape = view.rows, view.cols
            parts["residual"] = view_of(view.residual, shape, "u2")
        lease.views |= {(self.name, part): array for part, array in parts.items()}
        if self.role != "frozen":
            lease.returned |= {(self.name, part) for part in ("values", "u", "v")}

    def __repr__(self) -> str:
        return f"<Tensor {self.name!r} {self.shape} {self.role}, {self.terms} terms>"


class Task:
    """One client's work in one round. docs/method.md defines the recipe."""

    def __init__(self, lease: Lease):
        info = device().rf_task_describe(lease.check()).contents
        self.client: str = decode(info.client)
        self.round: int = info.round
        self.seed: int = info.seed
        self.epochs: int = info.epochs
        self.batch: int = info.batch
        self.rate: float = info.rate
        self.momentum: float = info.momentum
        self.decay: float = info.decay
        self.dense_decay: float = info.dense_decay
        self.clip_lr: float = info.clip_lr
        self.clip_norm: float = info.clip_norm
        self.flip_crop: bool = info.flip_crop
        self.holdout: float = info.holdout
        self._lease = lease
        self._tensors: dict[str, Tensor] = {}
        view = CTensorView(size=ctypes.sizeof(CTensorView))
        while device().rf_task_tensor(view, lease.check(), len(self._tensors)):
            self._tensors[decode(view.name)] = Tensor(view, lease)

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By name, in the model's order."""
        self._lease.check()
        return self._tensors

    @property
    def cancelled(self) -> bool:
        """A long callback looks at this now and then, and returns if it is set."""
        return bool(device().rf_task_cancelled(self._lease.check()))

    def metadata(self, key: str) -> str | None:
        """The model's metadata, such as "refract.classes"."""
        value = device().rf_task_metadata(self._lease.check(), encode(key))
        return None if value is None else decode(value)

    def add_predictions(
        self,
        labels: ArrayLike,
        probabilities: ArrayLike | None = None,
        *,
        guesses: ArrayLike | None = None,
        classes: int | None = None,
    ) -> None:
        """Gives an evaluation the scores of docs/scores.md, a batch at a time.

        `probabilities` are (count, classes), or (count) for the second of two
        classes. `guesses` are by default the likeliest. With only `guesses` and
        the number of `classes` there is no AUC. A device sends only counts and
        histograms of these.
        """
        table = None
        if probabilities is not None:
            table = np.ascontiguousarray(probabilities, np.float32)
            if table.ndim == 1:
                table = np.stack([1 - table, table], axis=1)
            if table.ndim != 2 or classes not in (None, table.shape[1]):
                raise InputError(
                    f"probabilities must be (count, classes), not {table.shape}"
                )
            classes = table.shape[1]
            guesses = table.argmax(1) if guesses is None else guesses
        if guesses is None or classes is None:
            raise InputError("give probabilities, or else guesses and classes")
        truth = _class_indices("labels", labels, classes)
        answers = _class_indices("guesses", guesses, classes)
        if len(truth) != len(answers) or (
            table is not None and len(table) != len(truth)
        ):
            raise InputError(f"the {len(truth)} labels need as many predictions")
        _call(
            device().rf_task_add_predictions,
            self._lease.check(),
            len(truth),
            classes,
            truth.ctypes.data,
            answers.ctypes.data,
            None if table is None else table.ctypes.data,
        )

    def __repr__(self) -> str:
        return f"<Task of {self.client!r} in round {self.round}>"


def zero_copy(callback: Callable[..., Report]) -> Callable[..., Report]:
    """Gives the callback C's own memory. It must see to it that no view is kept."""

    def wrapped(task: Task, *others: Any) -> Report:
        task._lease.zero_copy = True
        return callback(task, *others)

    return wrapped


def perform(
    callback: Callable[[Task], Report],
    out: "ctypes._Pointer[CReport]",
    handle: int,
    err: "ctypes._Pointer[CError]",
) -> int:
    """Does the work of an rf_train_fn. Any exception but Decline passes through."""
    lease = Lease(handle)
    try:
        report = callback(Task(lease))
        lease.write_back()
    except Decline as reason:
        words = " ".join(str(reason).split()) or "it gave no reason"
        cut = words.encode(errors="replace")[: ctypes.sizeof(CError) - 1]
        err.contents.message = cut.decode(errors="ignore").encode()
        return EDECLINED
    except BaseException as failure:
        if lease.end():  # a debugger might show such a local, and read freed memory
            traceback.clear_frames(failure.__traceback__)
        raise
    finally:
        lease.end()
    if device().rf_task_cancelled(handle):  # the work may be half done
        err.contents.message = b"cancelled"
        return ECANCELLED
    if not isinstance(report, Report):
        raise TypeError(
            f"a callback must return a refract.Report, not {type(report).__name__}"
        )
    examples = operator.index(report.examples)
    if not 0 <= examples < 2**64:
        raise InputError(f"a report cannot be of {examples} examples")
    accuracy = math.nan if report.accuracy is None else float(report.accuracy)
    for name, mean in (report.scores or {}).items():
        if not isinstance(name, str):
            raise InputError(f"a score's name must be a string, not {name!r}")
        if not math.isnan(mean):  # as an AUC is, of examples of one class
            _call(device().rf_task_add_score, handle, encode(name), float(mean))
    out[0] = CReport(examples, float(report.loss), accuracy)
    return OK
