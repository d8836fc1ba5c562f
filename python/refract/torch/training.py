"""One client's work on one task."""

import hashlib
import math
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, Optimizer
from torch.utils.data import default_collate

from refract import Decline, InputError, Report, Task
from refract._log import logger
from refract.torch import data, holdout, losses, recipe
from refract.torch.data import Collate, Data
from refract.torch.losses import Loss
from refract.torch.shard import Shard

MakeOptimizer = Callable[[list[nn.Parameter], float], Optimizer]
Train = Callable[[nn.Module, "Local"], Report | float]
Evaluate = Callable[[nn.Module, "Local"], Report]
Device = torch.device | str | None

GENERATORS = threading.RLock()  # PyTorch's are the whole process's


class Local:
    """What a training or evaluation function gets beside the model.

    `task` has the round and the recipe. `dataset` is the part of the client's
    examples that this task is for, as they are; `batches` prepares them.
    """

    def __init__(
        self, shard: Shard, dataset: Data, part: Data, trainer: "Trainer"
    ) -> None:
        self.task, self.device, self.dataset = shard.task, shard.device, part
        self.parameters = [p for p in shard.model.parameters() if p.requires_grad]
        self.batch_size = 0  # of the batch that was last given out
        self._shard, self._trainer = shard, trainer
        self._training = shard.model.training
        self._feed = data.Feeder(self.task, dataset, shard.device, shard.dtype)
        self._rates = recipe.clipped_rates(shard.terms, self.task.clip_lr)
        self._seen = 0

    @property
    def examples(self) -> int:
        """How many there are; of a stream, the most that one pass has given."""
        return len(self.dataset) if isinstance(self.dataset, Sized) else self._seen

    def batches(self) -> Iterator[Any]:
        """The batches of all the task's epochs; for evaluation, of one pass."""
        task, training = self.task, self._training
        normed = training and any(
            isinstance(module, nn.modules.batchnorm._BatchNorm)
            for module in self._shard.model.modules()
        )
        for _ in range(task.epochs if training else 1):
            seen = 0
            for chunk in data.chunks(
                self.dataset, self._trainer.batch, training, normed
            ):
                if task.cancelled:
                    raise Decline("the task was cancelled")
                if normed and self.examples == 1:
                    raise Decline("BatchNorm cannot train on one example")
                seen += len(chunk)
                self.batch_size, self._seen = len(chunk), max(self._seen, seen)
                batch = (self._trainer.collate or default_collate)(chunk)
                yield self._feed(batch, training and task.flip_crop)

    def loss(self, batch: Any) -> Tensor:
        """Runs the model on a batch, and gives its mean loss."""
        return losses.forward(self._shard.model, batch, self._trainer.loss)[0]

    def complete_gradients(self) -> None:
        """Adds the decay to the gradients, and scales them by ClipLR."""
        recipe.add_decay(self._shard)
        for factor, share in self._rates:
            recipe.gradient(factor).mul_(share)

    def step(self, optimizer: Optimizer) -> None:
        """Decay, ClipLR, norm clipping, the optimiser's step, and zero_grad."""
        if isinstance(optimizer, SGD):
            self.complete_gradients()
            slowed = []
        else:  # Adam would undo a scaling of the gradient, so scale its step
            recipe.add_decay(self._shard)
            slowed = [(f, f.detach().clone(), share) for f, share in self._rates]
        recipe.clip_norm(self.parameters, self.task.clip_norm)
        optimizer.step()
        self._shard.model.zero_grad()
        with torch.no_grad():
            for factor, before, share in slowed:
                factor.lerp_(before, 1 - share)


def pick_device(device: Device) -> torch.device:
    if device is None:
        device = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"PyTorch cannot use the device '{device}': {error}"
        ) from error


@contextmanager
def seeded(task: Task, device: torch.device) -> Iterator[None]:
    """Shuffling and dropout follow from the task; the caller's generators stay."""
    key = f"{task.seed}/{task.round}/{task.client}".encode()
    seed = int.from_bytes(hashlib.sha256(key).digest()[:8], "little")
    others = [] if device.type == "cpu" else [device]
    with GENERATORS, torch.random.fork_rng(others, device_type=device.type):
        (torch.manual_seed if others else torch.default_generator.manual_seed)(seed)
        yield


@dataclass
class Trainer:
    """The user's choices, which a served client and a simulation have in common."""

    make_skeleton: Callable[[], nn.Module]
    device: torch.device
    loss: Loss | None = None
    optimizer: MakeOptimizer | None = None
    collate: Collate | None = None
    own_train: Train | None = None
    own_evaluate: Evaluate | None = None
    batch: int = 1  # of the latest task to give one; a server's evaluations do not
    _reported: set[str] = field(default_factory=set)
    _checked_streams: set[int] = field(default_factory=set)  # by id

    def train(self, task: Task, dataset: Data) -> Report:
        part = self._part_of(dataset, task.holdout, held_out=False)
        with self._open(task, dataset, part, True) as (shard, local):
            with torch.enable_grad():
                result = (self.own_train or self._descend)(shard.model, local)
            if result is None:
                raise InputError("train must return its mean loss, or a refract.Report")
            shard.store()
            if isinstance(result, Report):
                return result
            return Report(local.examples, float(result))

    def evaluate(self, task: Task, dataset: Data, held_out: bool) -> Report:
        part = self._part_of(dataset, task.holdout, True) if held_out else dataset
        with self._open(task, dataset, part, False) as (shard, local), torch.no_grad():
            return (self.own_evaluate or self._score)(shard.model, local)

    def _part_of(self, dataset: Data, share: float, held_out: bool) -> Data:
        with GENERATORS:
            is_stream = not data.is_indexed(dataset)
            if share and is_stream and id(dataset) not in self._checked_streams:
                holdout.check_stream(dataset)
                self._checked_streams.add(id(dataset))
            return holdout.part_of(dataset, share, held_out)

    @contextmanager
    def _open(
        self, task: Task, dataset: Data, part: Data, training: bool
    ) -> Iterator[tuple[Shard, Local]]:
        if isinstance(part, Sized) and not len(part):
            raise Decline("there are no examples")
        self.batch = task.batch or self.batch
        with seeded(task, self.device):
            shard = Shard(self.make_skeleton(), task, self.device)
            with shard.bound():
                # Only now, as a model's own train() may look at its weights.
                shard.model.train(training)
                unused = [name for name, t in shard.unused.items() if t.trains]
                if not self._reported.issuperset(unused):
                    self._reported.update(unused)
                    logger.warning("the module has no use for %s", ", ".join(unused))
                yield shard, Local(shard, dataset, part, self)

    def _descend(self, model: nn.Module, local: Local) -> float:
        task = local.task
        if not local.parameters:
            raise InputError("every parameter of the model is frozen")
        if self.optimizer:
            optimizer = self.optimizer(local.parameters, task.rate)
        else:
            optimizer = SGD(local.parameters, task.rate, momentum=task.momentum)
        mean = losses.Mean()
        for batch in local.batches():
            loss, criterion = losses.forward(model, batch, self.loss)
            if not mean.add(loss, criterion, local.batch_size):
                continue
            del criterion  # its logits may be large
            if not math.isfinite(mean.total):
                raise Decline("training diverged")
            torch.autograd.backward(loss)
            local.step(optimizer)
        if not mean.weight:
            raise Decline("there are no examples")
        return mean.total / mean.weight

    def _score(self, model: nn.Module, local: Local) -> Report:
        mean, right, labelled, has_accuracy = losses.Mean(), 0, 0, True
        batches: list[losses.Predictions] = []
        for batch in local.batches():
            try:
                loss, criterion = losses.forward(model, batch, self.loss)
            except losses.NoDefaultLoss as reason:
                if self.own_train:  # it has a loss of its own, so the run is sound
                    raise Decline(str(reason)) from None
                raise
            mean.add(loss, criterion, local.batch_size)
            found = criterion.predictions(local.batch_size) if criterion else None
            if found is None:
                has_accuracy = False
                continue
            right += int(found.guesses.eq(found.labels).sum())
            labelled += len(found.labels)
            batches.append(found.on_host(labelled))
        if not mean.weight:
            raise Decline("there are no examples")
        # Batches that choose among different numbers of answers have no classes.
        classes = {found.classes for found in batches}
        if has_accuracy and len(classes) == 1 and max(classes) <= losses.MOST_CLASSES:
            for found in batches:
                found.add_to(local.task)
        accuracy = right / labelled if has_accuracy else None
        return Report(local.examples, mean.total / mean.weight, accuracy)
