"""A batch's loss, its weight in a mean, and its accuracy if it has one.

Shapes alone cannot tell classification from regression, or which labels a model
shifts or ignores. So the loss is watched as it runs, and the accuracy is taken
from the very scores and targets that reach PyTorch's classification loss.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from refract import InputError, Task

Loss = Callable[[Any, Any], Tensor]

MULTICLASS = (F.cross_entropy, F.nll_loss, F.multi_margin_loss)
THRESHOLDS = {F.binary_cross_entropy_with_logits: 0.0, F.binary_cross_entropy: 0.5}
MOST_CLASSES, MOST_PROBABILITIES = 2**16, 2**25  # as in core/predictions.h
SOFTMAXES = ("softmax", "log_softmax", "logsumexp")


class NoDefaultLoss(InputError):
    """Cross-entropy means nothing for these outputs and labels."""


@dataclass(frozen=True)
class Predictions:
    """Of a batch, as Task.add_predictions takes them."""

    classes: int
    labels: Tensor
    guesses: Tensor
    probabilities: Tensor | None

    def on_host(self, so_far: int) -> "Predictions":
        """Without the probabilities if those of `so_far` labels are too many."""
        table = self.probabilities
        if table is not None:
            usable = (
                so_far * self.classes <= MOST_PROBABILITIES and table.isfinite().all()
            )
            table = table.cpu() if usable else None
        return Predictions(self.classes, self.labels.cpu(), self.guesses.cpu(), table)

    def add_to(self, task: Task) -> None:
        task.add_predictions(
            self.labels.numpy(),
            None if self.probabilities is None else self.probabilities.numpy(),
            guesses=self.guesses.numpy(),
            classes=self.classes,
        )


@dataclass(frozen=True)
class Criterion:
    """One call of a classification loss."""

    function: Any
    scores: Tensor
    targets: Tensor
    options: Mapping[str, Any]

    def counted(self) -> Tensor:
        """Which of the class indices are not ignored."""
        return self.targets.ne(self.options.get("ignore_index", -100))

    def denominator(self) -> float | None:
        """What the loss divides by, if that may not be the number of examples."""
        if self.function in THRESHOLDS or self.targets.is_floating_point():
            return None
        labels, weights = self.targets[self.counted()], self.options.get("weight")
        if weights is None or self.function is F.multi_margin_loss:
            return len(labels)
        if self.options.get("reduction") != "mean":
            return len(labels)
        return float(weights[labels].sum())

    def predictions(self, examples: int) -> Predictions | None:
        """The answer for each label, if each has one right answer."""
        scores, targets = self.scores, self.targets
        is_hard = bool((targets.eq(0) | targets.eq(1)).all())
        if self.function in THRESHOLDS:
            if scores.numel() != examples or not is_hard:
                return None
            scores = scores.flatten()
            guesses = scores.gt(THRESHOLDS[self.function]).long()
            second = scores.float()
            if self.function is not F.binary_cross_entropy:
                second = second.sigmoid()
            return Predictions(2, targets.flatten().long(), guesses, second)
        axis = min(1, scores.dim() - 1)
        classes = scores.shape[axis]
        if classes < 2:
            return None
        if not targets.is_floating_point():
            labels, counted = targets.flatten(), self.counted().flatten()
        elif is_hard and targets.sum(axis).eq(1).all():
            labels = targets.argmax(axis).flatten()
            counted = torch.ones_like(labels, dtype=torch.bool)
        else:
            return None
        guesses = scores.argmax(axis).flatten()
        probabilities = None
        if len(labels) == examples:  # not of a sequence, or of an image's pixels
            rows = scores.movedim(axis, -1).reshape(examples, classes)
            probabilities = rows[counted].float().softmax(1)
        return Predictions(classes, labels[counted], guesses[counted], probabilities)


class Watcher(TorchFunctionMode):
    """Notes the classification losses that are called, and any softmax."""

    def __init__(self) -> None:
        self.criteria: list[Criterion] = []
        self.saw_softmax = False

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in MULTICLASS or func in THRESHOLDS:
            self.criteria.append(Criterion(func, args[0].detach(), args[1], kwargs))
        self.saw_softmax |= getattr(func, "__name__", "") in SOFTMAXES
        return func(*args, **kwargs)

    def only_criterion(self) -> Criterion | None:
        return self.criteria[0] if len(self.criteria) == 1 else None


def forward(
    model: nn.Module, batch: Any, loss: Loss | None
) -> tuple[Tensor, Criterion | None]:
    """The batch's mean loss, and its classification loss if it has just one."""
    watcher = Watcher()
    labels: Any
    if isinstance(batch, Mapping) and not loss:
        with watcher:
            output = model(**batch)
        return own_loss(output), watcher.only_criterion()
    if isinstance(batch, Mapping):
        inputs = dict(batch)
        labels = inputs.pop("labels", None)
        output = model(**inputs)
    elif isinstance(batch, tuple) and len(batch) > 1:
        output, labels = model(*batch[:-1]), batch[-1]
    else:
        raise InputError(
            "a batch must be (inputs, labels) or a dict of the model's keywords"
        )
    logits = getattr(output, "logits", output)
    with watcher:
        value = (loss or cross_entropy)(logits, labels)
    if watcher.saw_softmax and not watcher.criteria and are_classes(logits, labels):
        return value, Criterion(F.cross_entropy, logits.detach(), labels, {})
    return value, watcher.only_criterion()


def are_classes(logits: Any, labels: Any) -> bool:
    """Whether there is one class index for each row of logits."""
    return (
        isinstance(logits, Tensor)
        and isinstance(labels, Tensor)
        and logits.dim() == 2
        and labels.shape == logits.shape[:1]
        and not labels.is_floating_point()
    )


def own_loss(output: Any) -> Tensor:
    loss = output.get("loss") if isinstance(output, Mapping) else output
    if isinstance(loss, tuple):
        loss = loss[0]
    if not isinstance(loss, Tensor) or loss.dim():
        raise InputError(
            "the model returned no loss; give each example 'labels', or loss="
        )
    return loss


def cross_entropy(logits: Any, labels: Any) -> Tensor:
    """The default loss. PyTorch's own would accept one logit, and give 0 for it."""
    if isinstance(logits, Tensor) and isinstance(labels, Tensor) and logits.dim() > 1:
        if labels.is_floating_point():
            if are_probabilities(labels) and labels.shape == logits.shape:
                return F.cross_entropy(logits, labels)
        else:
            if logits.shape[:-1] == labels.shape:  # classes last, as in a sequence
                logits, labels = logits.flatten(0, -2), labels.flatten()
            if logits.shape[1] > 1 and labels.dim() == logits.dim() - 1:
                return F.cross_entropy(logits, labels.long())
    raise NoDefaultLoss(
        "the default loss is cross-entropy, which needs two or more logits and "
        "labels that are classes or their probabilities; give yours as loss="
    )


def are_probabilities(labels: Tensor) -> bool:
    """The tolerance allows for labels that were stored in half precision."""
    if labels.dim() < 2 or labels.shape[1] < 2:
        return False
    sums = labels.sum(1)
    return bool(labels.ge(0).all()) and torch.allclose(
        sums, torch.ones_like(sums), atol=0.01
    )


class Mean:
    """The loss of many batches, as if they had been one."""

    def __init__(self) -> None:
        self.total = self.weight = 0.0

    def add(self, loss: Tensor, criterion: Criterion | None, examples: int) -> bool:
        """Returns False for a batch without a label, whose loss is 0 / 0."""
        denominator = criterion.denominator() if criterion else None
        weight = examples if denominator is None else denominator
        if weight:
            self.total += weight * loss.item()
            self.weight += weight
        return weight > 0
