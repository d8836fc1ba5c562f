"""Hashes of examples, which do not depend on where they lie in their dataset."""

import hashlib
import io
import numbers
import os
import pickle
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves
from torch.utils.data import Subset

PROBES = 16  # a coin that is tossed for each goes unnoticed once in 65,536 times


def array_bytes(value: Any) -> bytes | None:
    if isinstance(value, Tensor):
        flat = value.detach().cpu().to_dense().flatten()
        packed = flat.clone(memory_format=torch.contiguous_format)
        return packed.view(torch.uint8).numpy().tobytes()
    if hasattr(value, "__array_interface__"):  # NumPy's arrays, and PIL's images
        array = np.asarray(value)
        return (
            repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
        )
    return None


class ValuePickler(pickle.Pickler):
    """A tensor's own pickle holds its address."""

    def persistent_id(self, value: Any) -> str | None:
        found = array_bytes(value)
        return None if found is None else hashlib.sha256(found).hexdigest()


def digest(value: Any) -> bytes:
    hasher = hashlib.sha256()
    for leaf in tree_leaves(dict(value) if isinstance(value, Mapping) else value):
        if (found := array_bytes(leaf)) is not None:
            hasher.update(found)
        elif isinstance(leaf, str | bytes | int | float):
            hasher.update(ascii(leaf).encode())
        else:
            ValuePickler(buffer := io.BytesIO(), protocol=4).dump(leaf)
            hasher.update(buffer.getvalue())
        hasher.update(b",")
    return hasher.digest()


def without_label(example: Any) -> Any:
    """Labels get corrected, and renumbered when a class is added."""
    if isinstance(example, Mapping):
        inputs = {k: v for k, v in example.items() if k not in ("label", "labels")}
        return inputs or example
    if isinstance(example, tuple | list) and len(example) > 1:
        last = example[-1]
        if isinstance(last, numbers.Number) or getattr(last, "shape", None) in [
            (),
            (1,),
        ]:
            return example[:-1]
    return example


@contextmanager
def generators_restored() -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng([]):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def image_file(dataset: Any, index: int) -> tuple[bytes, Any] | None:
    """An example of torchvision's ImageFolder, without decoding it."""
    while isinstance(dataset, Subset):
        dataset, index = dataset.dataset, dataset.indices[index]
    if not any(cls.__name__ == "DatasetFolder" for cls in type(dataset).__mro__):
        return None
    if len(dataset.samples) != len(dataset):
        return None
    path, label = dataset.samples[index]
    return hashlib.sha256(Path(os.fsdecode(path)).read_bytes()).digest(), label


def read(dataset: Any, index: int) -> Any:
    """Random transforms make the same choices each time. Use it under
    `generators_restored`."""
    if found := image_file(dataset, index):
        return found
    random.seed(0)
    np.random.seed(0)
    torch.default_generator.manual_seed(0)
    return dataset[index]


def digests(dataset: Any, labelled: bool) -> list[bytes] | None:
    """Of each example of an indexed dataset; None if they differ from one reading
    to the next, as under a transform with a generator of its own."""

    def of(index: int) -> bytes:
        example = read(dataset, index)
        return digest(example if labelled else without_label(example))

    with generators_restored():
        found = [of(index) for index in range(len(dataset))]
        probes = [i % len(found) for i in range(PROBES if found else 0)]
        return found if all(of(i) == found[i] for i in probes) else None
