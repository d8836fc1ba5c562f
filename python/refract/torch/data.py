"""A client's examples: splitting, batching, and the run's conventions."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset, Subset

from refract import InputError, Task

Data = Any  # has __len__ and __getitem__, or can be iterated over again and again
Collate = Callable[[list[Any]], Any]


def split(
    dataset: Data, clients: int, *, alpha: float | None = None, seed: int = 1
) -> list[Subset[Any]]:
    """Deals a dataset out evenly at random, or with `alpha`, each class in shares
    drawn from a Dirichlet distribution: the smaller, the more skewed."""
    if not is_indexed(dataset):
        raise InputError("only a dataset with a length and indices can be split")
    if not 1 <= clients <= len(dataset):
        raise InputError(
            f"cannot split {len(dataset)} examples among {clients} clients"
        )
    random = np.random.default_rng(seed)
    order = random.permutation(len(dataset))
    if alpha is None:
        return [Subset(dataset, p.tolist()) for p in np.array_split(order, clients)]
    if not 0 < alpha < math.inf:
        raise InputError(f"alpha must be above 0, not {alpha}")
    labels = np.asarray(labels_of(dataset))[order]
    parts: list[list[int]] = [[] for _ in range(clients)]
    for label in np.unique(labels):
        members = order[labels == label]
        ends = random.dirichlet([alpha] * clients).cumsum()[:-1] * len(members)
        pieces = np.split(members, ends.round().astype(int))
        for part, piece in zip(parts, pieces, strict=True):
            part += piece.tolist()
    for part in parts:
        if not part:
            part.append(max(parts, key=len).pop())
    return [Subset(dataset, part) for part in parts]


def labels_of(dataset: Data) -> Any:
    if hasattr(dataset, "targets"):  # torchvision's, without decoding the images
        return dataset.targets
    examples = (dataset[i] for i in range(len(dataset)))
    return [int(e["labels"] if isinstance(e, Mapping) else e[-1]) for e in examples]


def is_indexed(dataset: Data) -> bool:
    indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
    return indexed and not isinstance(dataset, IterableDataset)


def check(dataset: Data) -> None:
    if isinstance(dataset, DataLoader):
        raise InputError(
            "give the DataLoader's dataset; the run decides on the batches"
        )
    if isinstance(dataset, Iterator) and not isinstance(dataset, IterableDataset):
        raise InputError(
            "an iterator lasts for one round only; give an IterableDataset"
        )
    if isinstance(dataset, str) or not (
        is_indexed(dataset) or isinstance(dataset, Iterable)
    ):
        raise InputError(f"a {type(dataset).__name__} is not a dataset")


def classes_of(dataset: Data) -> list[str] | None:
    while isinstance(dataset, Subset):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if names is None and isinstance(dataset, ConcatDataset):
        lists = [own for part in dataset.datasets if (own := classes_of(part))]
        if any(own != lists[0] for own in lists):
            raise InputError(
                "the parts of a ConcatDataset have different classes, so a label "
                "has no one meaning; number them alike, and set its classes"
            )
        return lists[0] if lists else None
    return [str(name) for name in names] if isinstance(names, Iterable) else None


def chunks(
    dataset: Data, size: int, shuffle: bool, no_single: bool
) -> Iterator[list[Any]]:
    """With `no_single`, a last example that would be alone joins the batch before."""
    if is_indexed(dataset):
        count = len(dataset)
        order = torch.randperm(count).tolist() if shuffle else range(count)
        examples = (dataset[i] for i in order)
    else:
        examples = (example for example in dataset)
    ahead: list[Any] = []
    while ahead := ahead + list(islice(examples, size + 2 - len(ahead))):
        cut = size + 1 if no_single and len(ahead) == size + 1 else size
        yield ahead[:cut]
        ahead = ahead[cut:]


def flip_crop(images: Tensor) -> Tensor:
    """Mirrors half of (N, C, H, W), and shifts each by up to an eighth of a side."""
    height, width = images.shape[2:]
    down, right = (height + 4) // 8, (width + 4) // 8

    def one(image: Tensor) -> Tensor:
        choices = 2, 2 * down + 1, 2 * right + 1
        flip, y, x = (int(torch.randint(count, ())) for count in choices)
        image = image[:, y : y + height, x : x + width]
        return image.flip(2) if flip else image

    return torch.stack([one(x) for x in F.pad(images, (right, right, down, down))])


class Feeder:
    """Makes a collated batch what the run's model expects, on its device."""

    def __init__(
        self, task: Task, dataset: Data, device: torch.device, dtype: torch.dtype
    ) -> None:
        self.device, self.dtype = device, dtype
        self.labels = label_map(classes_of(dataset), task.metadata("refract.classes"))
        self.scaling = None
        scaling = task.metadata("refract.scaling")
        self.each = scaling == "each"
        if scaling := "0:1" if self.each else scaling:
            halves = [[float(x) for x in h.split(",")] for h in scaling.split(":")]
            self.scaling = torch.tensor(halves, device=device, dtype=dtype)

    def __call__(self, batch: Any, augment: bool) -> Any:
        if isinstance(batch, Mapping):
            parts = self.place(dict(batch))
            return self.adapt(parts, "pixel_values", "labels", augment)
        if isinstance(batch, tuple | list) and len(batch) > 1:
            parts = dict(enumerate(self.place(list(batch))))
            return tuple(self.adapt(parts, 0, len(parts) - 1, augment).values())
        return self.place(batch)

    def place(self, batch: Any) -> Any:
        def placed(t: Tensor) -> Tensor:
            return t.to(self.device, self.dtype if t.is_floating_point() else t.dtype)

        return tree_map_only(Tensor, placed, batch)

    def adapt(
        self, batch: dict[Any, Any], inputs: Any, labels: Any, augment: bool
    ) -> dict[Any, Any]:
        x, y = batch.get(inputs), batch.get(labels)
        if isinstance(x, Tensor):
            batch[inputs] = self.scale(flip_crop(x) if augment and x.dim() == 4 else x)
        if self.labels is not None and isinstance(y, Tensor):
            if y.is_floating_point():
                raise InputError(
                    "the dataset's classes are not the run's, in its order"
                )
            table = self.labels.to(self.device)
            batch[labels] = torch.where(y < 0, y, table[y.long().clamp(min=0)])
        return batch

    def scale(self, x: Tensor) -> Tensor:
        if self.scaling is None:
            return x
        if x.dtype == torch.uint8:
            x = x.to(self.dtype) / 255
        if not x.is_floating_point():  # tokens
            return x
        if self.each:
            return torch.layer_norm(x, x.shape[1:], eps=1e-8)
        mean, deviation = self.scaling.view(2, -1, *[1] * (x.dim() - 2))
        if len(mean) not in (1, x.shape[1]):
            raise InputError(f"the run takes {len(mean)} channels, not {x.shape[1]}")
        scaled: Tensor = (x - mean) / deviation
        return scaled


def label_map(own: list[str] | None, recorded: str | None) -> Tensor | None:
    """The run's label for each of the dataset's, unless they are the same."""
    if own is None or recorded is None or own == json.loads(recorded):
        return None
    places = {name: i for i, name in enumerate(json.loads(recorded))}
    for name in own:
        if name not in places:
            known = ", ".join(islice(places, 10)) + ", ..." * (len(places) > 10)
            raise InputError(
                f"the dataset's class '{name}' is none of the run's: {known}"
            )
    labels = [places[name] for name in own]
    return None if labels == list(range(len(own))) else torch.tensor(labels)
