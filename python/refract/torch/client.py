"""A device that joins a served run with a module and a dataset."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import nn

import refract
from refract._task import zero_copy
from refract.torch import data, skeleton
from refract.torch.data import Collate, Data
from refract.torch.losses import Loss
from refract.torch.training import (
    Device,
    Evaluate,
    MakeOptimizer,
    Train,
    Trainer,
    pick_device,
)


class Client(refract.Client):
    """`make_model` builds the architecture, anew for each task and without its
    weights. `options` are those of `refract.Client`, such as `invite` and `keep`.
    """

    def __init__(
        self,
        make_model: Callable[[], nn.Module],
        dataset: Data,
        *,
        loss: Loss | None = None,
        optimizer: MakeOptimizer | None = None,
        collate: Collate | None = None,
        train: Train | None = None,
        evaluate: Evaluate | None = None,
        device: Device = None,
        **options: Any,
    ) -> None:
        if isinstance(make_model, nn.Module):
            raise refract.InputError(
                "give a function that builds the model, as in lambda: Net(), "
                "so that its dense layers need never be allocated"
            )
        data.check(dataset)
        build = partial(skeleton.build, make_model)
        build()  # a mistake in it should show before the device joins
        trainer = Trainer(
            build, pick_device(device), loss, optimizer, collate, train, evaluate
        )
        super().__init__(
            zero_copy(partial(trainer.train, dataset=dataset)),
            zero_copy(partial(trainer.evaluate, dataset=dataset, held_out=True)),
            **options,
        )
