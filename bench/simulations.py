"""Whole programs beside their rivals', taking turns on two cores."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import ROOT
from bench.figures import Figure, speed_up
from bench.rivals import recipe
from bench.runs import federation

TURNS = 3

# Rivals run with no network but loopback, so they cannot report on themselves.
ALONE = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
TORCHRUN = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 -m"
RIVALS = {
    "Flower": ("bench.rivals.flower_simulation", 10),
    "pfl-research": (f"{TORCHRUN} bench.rivals.pfl_simulation", 4),
    "a PyTorch loop": ("bench.rivals.plain", 3),
}

SETTING = (
    f"--data {recipe.DATA} --model cnn --partition iid --clients {recipe.CLIENTS} "
    f"--per-round {recipe.PER_ROUND} --rounds {recipe.ROUNDS} --batch {recipe.BATCH} "
    "--eval-every 0"
)
METHODS = {
    "the same FedAvg": f"--keep 1 --server-optimizer none --lr {recipe.RATE} "
    f"--momentum {recipe.MOMENTUM} --schedule constant --decay 0 --clip-norm 0 "
    "--guard 0 --fault-check off",
    "keep 0.1": "--keep 0.1",
}


@dataclass
class Outcome:
    seconds: float  # from the program's start to its end
    result: dict[str, float]


def run(command: list[str], env: dict[str, str] | None = None) -> Outcome:
    started = time.perf_counter()
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    if done.returncode != 0:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-2000:]}")
    result = done.stdout[done.stdout.rindex("{") : done.stdout.rindex("}") + 1]
    return Outcome(time.perf_counter() - started, json.loads(result))


def rival(*words: str) -> Outcome:
    env = os.environ | recipe.TUNED | QUIET | {"PYTHONPATH": str(ROOT)}
    return run([*ALONE, str(ROOT / ".venv-peers/bin/python"), "-m", *words], env)


def simulate(build: Path, flags: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        words = [*flags.split(), "--json", "--quiet", "--out", folder]
        return run([str(build / "refract"), "simulate", *words])


def accuracy(outcomes: list[Outcome]) -> float:
    return 100 * statistics.mean(x.result["test_accuracy"] for x in outcomes)


def simulations(build: Path) -> Iterator[Figure]:
    found: dict[str, list[Outcome]] = {name: [] for name in [*METHODS, *RIVALS]}
    for turn in range(TURNS):
        for name, flags in METHODS.items():
            found[name].append(simulate(build, f"{SETTING} {flags} --seed {turn}"))
        for name, (module, _) in RIVALS.items():
            found[name].append(rival(*module.split()))
    seconds = {name: [x.seconds for x in found[name]] for name in found}
    best = max(accuracy(found[name]) for name in RIVALS)
    for name in RIVALS:
        yield Figure(f"{name}, accuracy", accuracy(found[name]), "%")
    for method in METHODS:
        least = round(best - 1, 1)
        yield Figure(f"{method}, accuracy", accuracy(found[method]), "%", None, least)
        for name, (_, target) in RIVALS.items():
            yield speed_up(f"  beside {name}", seconds[method], seconds[name], target)


def served_round(build: Path, folder: Path, flags: str) -> float:
    """Each device is the SDK's callback example, which all but echoes its shard."""
    flags += f" --clients {recipe.PER_ROUND} --rounds {recipe.SERVED_ROUNDS}"
    with federation(build, folder, flags) as f:
        for number in range(recipe.PER_ROUND):
            f.start([build / "examples/callback", f.invite(), f"device-{number}"])
        first = f.await_round(1)
        return (f.await_round(recipe.SERVED_ROUNDS) - first) / (
            recipe.SERVED_ROUNDS - 1
        )


def served_rounds(build: Path) -> Iterator[Figure]:
    default, plain, flower = [], [], []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as name:
            a, b = Path(name, "a"), Path(name, "b")
            default.append(served_round(build, a, ""))
            plain.append(served_round(build, b, "--server-optimizer none"))
            found = rival("bench.rivals.flower_serving", f"{a}/model.safetensors")
            flower.append(found.result["round_seconds"])
    yield speed_up("a served round of ResNet-18, beside Flower", default, flower, 8)
    yield speed_up("  with no server optimiser, as Flower has", plain, flower, 8)


def threads(build: Path) -> Iterator[Figure]:
    flags = str(ROOT / "examples/fashion-mnist.yaml")
    turns = [
        [simulate(build, f"{flags} --threads {n}").seconds for n in (2, 1)]
        for _ in range(TURNS)
    ]
    two, one = zip(*turns, strict=True)
    yield speed_up("`make run` on two threads, beside one", two, one, 1.85)


def figures(build: Path) -> Iterator[Figure]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-2:])
    yield from served_rounds(build)
    yield from simulations(build)
    yield from threads(build)
