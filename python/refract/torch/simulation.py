"""A whole federation of one module, in this process."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch import nn

import refract
from refract._simulate import asked_for_best, asks_for_best
from refract._task import zero_copy
from refract.torch import checkpoint, data, resume, skeleton
from refract.torch.data import Collate, Data
from refract.torch.layers import Globs
from refract.torch.losses import Loss
from refract.torch.training import (
    Device,
    Evaluate,
    MakeOptimizer,
    Train,
    Trainer,
    pick_device,
)


def simulate(
    model: nn.Module,
    datasets: Sequence[Data],
    test: Data | None = None,
    *,
    out: str | os.PathLike[str],
    init: str | os.PathLike[str] | None = None,
    example: Any = None,
    factorize: Globs = (),
    dense: Globs = (),
    loss: Loss | None = None,
    optimizer: MakeOptimizer | None = None,
    collate: Collate | None = None,
    train: Train | None = None,
    evaluate: Evaluate | None = None,
    device: Device = None,
    server_device: str | None = None,
    quiet: bool = False,
    **options: Any,
) -> "refract.Run":
    """Trains `model` with one client for each dataset, and leaves the result in it.

    That is the last round's model, or with `best` or `patience` the best one.
    `init` is a run or a checkpoint to load into the model before a new run.
    `device` is PyTorch's, and `server_device` the run's `--device`. `options` are
    those of `refract.simulate`, such as `rounds`, `keep`, `strategy` and `resume`.
    """
    if not isinstance(datasets, list | tuple) or not datasets:
        raise refract.InputError(
            "give a list with a dataset for each client; refract.torch.split makes one"
        )
    everything = [*datasets, *([] if test is None else [test])]
    for dataset in everything:
        data.check(dataset)
    build = partial(skeleton.copy_of, model)
    trainer = Trainer(
        build, pick_device(device), loss, optimizer, collate, train, evaluate
    )

    start = Path(out, "init.safetensors")
    begun = any(Path(out, name).exists() for name in ("run.yaml", "model.safetensors"))
    globs = {"factorize": factorize, "dense": dense}
    if not begun:
        if init is not None:
            checkpoint.load(model, init)
        checkpoint.save(
            model,
            start,
            example,
            factorize=factorize,
            dense=dense,
            classes=common_classes(everything),
            quiet=quiet,
        )
        # A hash of its data would show whether a client was in a private run.
        resume.record(Path(out), [] if options.get("dp_epsilon") else datasets, globs)
    elif options.get("resume"):
        resume.compare(Path(out), datasets, globs)
    else:
        raise refract.InputError(
            f"{out} holds a run; give resume=True to go on with it, or another out"
        )
    if server_device is not None:
        options["device"] = server_device
    if test is not None:
        options["evaluate"] = zero_copy(
            lambda task: trainer.evaluate(task, test, held_out=False)
        )
    if options.get("holdout") or asks_for_best(options) or begun:  # as run.yaml may
        options["evaluate_client"] = zero_copy(
            lambda task, client: trainer.evaluate(task, datasets[client], held_out=True)
        )
    run = refract.simulate(
        out=out,
        init=start,
        clients=len(datasets),
        train=zero_copy(lambda task, client: trainer.train(task, datasets[client])),
        quiet=quiet,
        **options,
    )
    checkpoint.load(model, run.best if asked_for_best(run) else out)
    return run


def common_classes(datasets: list[Data]) -> list[str] | None:
    """One dataset's classes if they include everyone's, else all in sorted order."""
    lists = [names for dataset in datasets if (names := data.classes_of(dataset))]
    everyones = {name for names in lists for name in names}
    return next((n for n in lists if set(n) == everyones), sorted(everyones)) or None
