"""Refract beside PyTorch, taking turns on one core: keep 0.1, 10 clients, batch 32."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.numpy import save_file

from bench.figures import Figure, median_of, speed_up
from bench.peers import Ways, fold_by, matmul_and_add, stacked_product, step, svd_of
from bench.ranks import write_gpt2
from bench.rivals.recipe import TUNED

SHAPES = {"resnet18": (3, 32, 32), "cnn": (1, 28, 28)}

Timer = Callable[[int], float]  # the seconds of one of so many repeats


class Refract:
    """The program of bench.c, with a model and ten shards in `folder`."""

    def __init__(self, process: subprocess.Popen[str], folder: Path) -> None:
        assert process.stdin and process.stdout
        self._in, self._out, self.folder = process.stdin, process.stdout, folder
        self.kernels = self._out.readline().strip()

    def timer(self, work: str) -> Timer:
        def seconds(repeats: int) -> float:
            print(work, repeats, file=self._in, flush=True)
            return float(self._out.readline())

        return seconds

    def table(self, work: str) -> Any:
        """The JSON that a work prints ahead of its seconds."""
        print(work, 1, file=self._in, flush=True)
        table = json.loads(self._out.readline())
        self._out.readline()
        return table


@contextmanager
def refract(build: Path, model: str | Path, keep: float = 0.1) -> Iterator[Refract]:
    shape = "x".join(map(str, SHAPES.get(str(model), (1, 1, 1))))
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            [build / "bench/bench", model, shape, str(keep), folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={k: v for k, v in os.environ.items() if k not in TUNED},
        ) as process,
    ):
        yield Refract(process, Path(folder))


def timers_of(ways: Ways) -> dict[str, Timer]:
    def timer(work: Callable[[], object]) -> Timer:
        def seconds(repeats: int) -> float:
            started = time.perf_counter()
            for _ in range(repeats):
                work()
            return (time.perf_counter() - started) / repeats

        return seconds

    return {name: timer(work) for name, work in ways.items()}


def take_turns(
    timers: dict[str, Timer], turns: int, repeats: int = 1, warm: bool = True
) -> dict[str, list[float]]:
    rounds = [[t(repeats) for t in timers.values()] for _ in range(warm + turns)]
    return {name: [x[i] for x in rounds[warm:]] for i, name in enumerate(timers)}


def steps(build: Path) -> Iterator[Figure]:
    for model, keep, turns, repeats, target in [
        ("resnet18", 0.1, 15, 1, 1.8),
        ("resnet18", 0.4, 7, 1, 1.4),
        ("resnet18", 1, 5, 1, 1),
        ("cnn", 0.1, 9, 40, 2.5),
    ]:
        with refract(build, model, keep) as own:
            layouts = timers_of(step(own.folder, model, SHAPES[model]))
            times = take_turns({"own": own.timer("step")} | layouts, turns, repeats)
        if (model, keep) == ("resnet18", 0.1) and own.kernels.startswith("avx512"):
            target = 2.3
        best = min(layouts, key=lambda name: statistics.median(times[name]))
        title = f"a {model} step at keep {keep}, {best}"
        yield speed_up(title, times["own"], times[best], target)
    print(f"  Refract with {own.kernels}; PyTorch {torch.__version__}")


def shards(own: Refract, name: str, turns: int, warm: bool) -> Iterator[Figure]:
    ours = {"own": own.timer("shards"), "sampled": own.timer("sampled-shards")}
    ways = svd_of(own.folder, transposed=False) | svd_of(own.folder, transposed=True)
    t = take_turns(ours | timers_of(ways), turns, warm=warm)
    yield speed_up(f"{name} to ten shards", t["own"], t["as stored"], 6)
    yield speed_up("  if PyTorch makes each layer tall", t["own"], t["tall"], None)
    yield speed_up("  under collective", t["sampled"], t["as stored"], None)


def aggregation(own: Refract) -> Iterator[Figure]:
    ways = fold_by(own.folder, matmul_and_add) | fold_by(own.folder, stacked_product)
    ours = {"own": own.timer("aggregate"), "peak": own.timer("peak")}
    t = take_turns(ours | timers_of(ways), 15, 2)
    shares = [100 * peak / x for peak, x in zip(t["peak"], t["own"], strict=True)]
    yield median_of("aggregation, of the FMA peak", shares, "%", at_least=75)
    for way in ways:
        yield speed_up(f"  beside PyTorch's {way}", t["own"], t[way], None)


def sampling(build: Path, path: Path) -> Iterator[Figure]:
    random = np.random.default_rng(0)
    falling = np.arange(1, 4097, dtype=np.float32) ** -0.5
    save_file({"h": random.standard_normal((4096, 4096), np.float32) * falling}, path)
    with refract(build, path) as own:
        whole = own.timer("sampled-shards")(1)
        shares = [100 * own.timer("sample")(1) / whole for _ in range(5)]
    note = f"of the {whole:.1f} s from such a layer to its shards"
    yield median_of("conditional Poisson at 4,096", shares, "%", under=5, note=note)


def comparisons(build: Path) -> Iterator[Figure]:
    yield from steps(build)
    with refract(build, "resnet18") as own:
        yield from shards(own, "ResNet-18", 7, warm=True)
        yield from aggregation(own)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.safetensors")
        write_gpt2(path, embeddings=False)
        with refract(build, path) as own:
            yield from shards(own, "GPT-2's 48 matrices", 2, warm=False)
        yield from sampling(build, path)


def figures(build: Path) -> Iterator[Figure]:
    if not TUNED.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | TUNED)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    return comparisons(build)
