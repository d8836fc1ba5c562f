"""`make bench`: Refract beside PyTorch, taking turns on one core."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch

from bench.peers import Ways, fold_by, matmul_and_add, stacked_product, step, svd_of
from examples.torch_models import Shape

TURNS = 15

# Without these glibc gives PyTorch's buffers back after every step, and it
# spends much of the next in page faults. They are read only at start-up.
TUNED = {
    "MALLOC_TRIM_THRESHOLD_": "4000000000",
    "MALLOC_MMAP_THRESHOLD_": "4000000000",
    "OMP_NUM_THREADS": "1",
}
SHAPES = {"resnet18": (3, 32, 32), "cnn": (1, 28, 28)}


@dataclass
class Contest:
    title: str
    work: str
    model: str
    peer: Callable[[Path, str, Shape], Ways]
    repeats: int
    target: float | None


# A contest without a target is against a hand-tuned use of PyTorch.
CONTESTS = [
    Contest("ResNet-18 SVDs", "svd", "resnet18", svd_of(transposed=False), 1, 3),
    Contest("ResNet-18 SVDs", "svd", "resnet18", svd_of(transposed=True), 1, None),
    Contest("aggregation", "aggregate", "resnet18", fold_by(matmul_and_add), 3, 2),
    Contest("aggregation", "aggregate", "resnet18", fold_by(stacked_product), 3, None),
    Contest("ResNet-18 step", "step", "resnet18", step, 2, 1.5),
    Contest("cnn step", "step", "cnn", step, 100, 2.5),
]


def seconds_of(work: Callable[[], object], repeats: int) -> float:
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def measure(
    program: str, contest: Contest, folder: Path
) -> tuple[str, list[float], dict[str, list[float]]]:
    """Refract's kernels and times, and the times of each of PyTorch's ways."""
    shape = SHAPES[contest.model]
    words = [contest.work, contest.model, "x".join(map(str, shape)), "0.1", str(folder)]
    untuned = {k: v for k, v in os.environ.items() if k not in TUNED}
    with subprocess.Popen(
        [program, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=untuned,
    ) as refract:
        assert refract.stdin and refract.stdout
        kernels = refract.stdout.readline().strip()
        ways = contest.peer(folder, contest.model, shape)
        ours: list[float] = []
        theirs: dict[str, list[float]] = {name: [] for name in ways}
        for _ in range(1 + TURNS):  # the first turn warms up
            print(contest.repeats, file=refract.stdin, flush=True)
            ours.append(float(refract.stdout.readline()))
            for name, work in ways.items():
                theirs[name].append(seconds_of(work, contest.repeats))
    return kernels, ours[1:], {name: times[1:] for name, times in theirs.items()}


def report(contest: Contest, ours: list[float], theirs: dict[str, list[float]]) -> bool:
    """Prints a row against PyTorch's fastest way; false if it misses its target."""
    way = min(theirs, key=lambda name: statistics.median(theirs[name]))
    ratios = [peer / own for peer, own in zip(theirs[way], ours, strict=True)]
    ratio = statistics.median(ratios)
    met = contest.target is None or ratio >= contest.target
    verdict = (
        f"{contest.target}x {'met' if met else 'MISSED'}" if contest.target else ""
    )
    print(
        f"{contest.title:18}{1e3 * statistics.median(ours):11.2f}"
        f"{1e3 * statistics.median(theirs[way]):12.2f}"
        f"{ratio:7.2f}x  {min(ratios):4.2f}-{max(ratios):4.2f}  {verdict:13}{way}",
        flush=True,
    )
    return met


def main(program: str, only: str = "") -> int:
    if not TUNED.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | TUNED)
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)

    print(f"One core, keep 0.1, 10 clients, batch 32; medians of {TURNS} turns each.\n")
    columns = "Refract ms  PyTorch ms   ratio  spread     target       PyTorch's way"
    print(f"{'work':19}{columns}")
    all_met, kernels = True, ""
    for contest in CONTESTS:
        if only in contest.title:
            with tempfile.TemporaryDirectory() as folder:
                kernels, ours, theirs = measure(program, contest, Path(folder))
            all_met &= report(contest, ours, theirs)
    print(f"\nRefract with {kernels}; PyTorch {torch.__version__}.")
    return 0 if all_met else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
