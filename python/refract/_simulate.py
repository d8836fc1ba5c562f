"""`refract simulate`, with Python functions to train, to evaluate and to sample."""

import ctypes
import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from refract._call import await_abandoned
from refract._errors import OK, InputError
from refract._files import Model
from refract._library import StrPath
from refract._server import Command, Strategy
from refract._task import Report, Task, perform

NO_EVALUATE_CLIENT = (
    "with train, holdout needs evaluate_client, which scores a client's "
    "held-out examples"
)
NOTHING_CHOOSES = (
    "with train, best and patience need evaluate_client, which scores a client's "
    "held-out examples; evaluate is the test set, which never chooses a model"
)


@dataclass(frozen=True)
class Run:
    """A finished run: its folder, its last model, and the lines of metrics.jsonl."""

    out: Path
    model: Path
    metrics: list[dict[str, Any]]

    @property
    def best(self) -> Path:
        """The best model, or the last if no scores choose one."""
        return self.out / "best.safetensors"

    @property
    def best_round(self) -> int:
        """That model's round, whose scores are `metrics[best_round - 1]`."""
        with self.best.open("rb") as file:
            header = file.read(int.from_bytes(file.read(8), "little"))
        return int(json.loads(header)["__metadata__"]["refract.round"])

    def __repr__(self) -> str:
        return f"<Run of {len(self.metrics)} rounds in {str(self.out)!r}>"


def asks_for_best(options: Mapping[str, object]) -> bool:
    return bool(options.get("patience")) or options.get("best") not in (None, "auto")


def asked_for_best(run: Run) -> bool:
    """By its run.yaml, which also has the options that a resume left out."""
    stored = (run.out / "run.yaml").read_bytes()
    return bool(re.search(rb"(?m)^(best: (?!auto$)|patience: (?!0$))", stored))


def simulate(
    *,
    out: StrPath,
    train: Callable[[Task, int], Report] | None = None,
    evaluate: Callable[[Task], Report] | None = None,
    evaluate_client: Callable[[Task, int], Report] | None = None,
    strategy: str | Strategy | None = None,
    init: Model | None = None,
    **options: object,
) -> Run:
    """Runs a federation in this process, and leaves a run folder in `out`.

    `options` are the keys of a run file, with underscores. Without `train`, the
    built-in trainer works on `data`. With it, `init` and `clients` are needed,
    and `train(task, client_index)` changes each task's tensors in place.
    `evaluate(task)` scores a copy of the whole model, in place of a test set.
    With `holdout`, `evaluate_client(task, client_index)` scores a client's own
    cut of the model on the examples that `train` leaves out. `best` and
    `patience` go by those scores, or by `validation`, and never by `evaluate`.
    Callbacks run one at a time, on the calling thread.
    """
    callbacks = {
        "train": train,
        "evaluate": evaluate,
        "evaluate_client": evaluate_client,
    }
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise TypeError(f"{name} must be callable, not {type(callback).__name__}")
    if evaluate_client and not train:
        raise InputError("evaluate_client goes with train")
    if (
        train
        and options.get("holdout") not in (None, 0, "auto")
        and not evaluate_client
    ):
        raise InputError(NO_EVALUATE_CLIENT)
    if train and asks_for_best(options) and not evaluate_client:
        raise InputError(NOTHING_CHOOSES)
    folder = Path(out).absolute() if out else out  # a callback may change folder
    in_file = init is None or isinstance(init, str | os.PathLike)
    command = Command(
        "simulate",
        {
            **options,
            "out": folder,
            "strategy": strategy,
            "init": init if in_file else None,
        },
    )
    if init is not None and not in_file:
        command.set_model(init, "init")

    def train_one(report: Any, handle: int, number: int, err: Any) -> int:
        assert train
        index = ctypes.c_size_t.from_address(number).value
        return perform(lambda task: train(task, index), report, handle, err)

    def score(report: Any, handle: int, number: int | None, err: Any) -> int:
        if number is None:  # a report that is left empty means no score
            return perform(evaluate, report, handle, err) if evaluate else OK
        if not evaluate_client:
            raise InputError(NO_EVALUATE_CLIENT)
        index = ctypes.c_size_t.from_address(number).value
        return perform(lambda task: evaluate_client(task, index), report, handle, err)

    if train is not None:
        command.answer("train", train_one)
    if evaluate is not None or evaluate_client is not None:
        command.answer("evaluate", score)
    await_abandoned()
    command.run()

    folder = Path(folder)
    lines = (folder / "metrics.jsonl").read_bytes().splitlines()
    return Run(folder, folder / "model.safetensors", list(map(json.loads, lines)))
