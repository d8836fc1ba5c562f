"""Peaks with ResNet-18 at keep 0.1, of three fresh processes; an MB is 10^6 bytes."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import ledger
from bench.figures import Figure, median_of
from bench.runs import federation

RUNS, ROUNDS, DEVICES = 3, 3, 10
BUDGET = 40_000_000
SHAPE = "--model resnet18 --input 3x32x32 --classes 10"


@dataclass
class Outcome:
    server: ledger.Peak
    device: ledger.Peak
    log: str  # the device's


def metered(build: Path, path: Path) -> list[str]:
    return ["env", f"LD_PRELOAD={build}/bench/ledger.so", f"LEDGER={path}"]


def federate(build: Path, folder: Path) -> Outcome:
    """One device trains within the budget, and the rest all but echo."""
    server, device = folder / "server", folder / "device"
    flags = f"--clients {DEVICES} --rounds {ROUNDS} --threads 2"
    with federation(build, folder / "run", flags, metered(build, server)) as f:
        example = [*metered(build, device), f"{build}/examples/budget", str(BUDGET)]
        log = f.start([*example, f.invite(), "trainer"])
        for number in range(1, DEVICES):
            f.start([build / "examples/callback", f.invite(), f"device-{number}"])
    return Outcome(ledger.read(server), ledger.read(device), log.read_text())


def ask(build: Path, words: str) -> Any:
    return json.loads(subprocess.check_output([build / "refract", *words.split()]))


def server_target(build: Path, model: Path, upload: int) -> int:
    """The model, every term of its layers, and one upload. It folds in place."""
    layers = ask(build, f"spectrum {model} --json")["layers"]
    terms = sum(len(x["singular_values"]) * (x["rows"] + x["cols"] + 1) for x in layers)
    whole: int = ask(build, f"plan {SHAPE} --keep 1 --json")["bytes_up"]
    return whole + 4 * int(terms) + upload


def account(
    role: str, peaks: list[ledger.Peak], target: int, most: float, budget: float | None
) -> Iterator[Figure]:
    sizes = [x.bytes / 1e6 for x in peaks]
    yield median_of(f"{role}'s peak", sizes, "MB", under=budget)
    middle = sorted(peaks, key=lambda x: x.bytes)[len(peaks) // 2]
    rest = middle.bytes - middle.libraries - middle.objects.total()
    for name, size in [
        *middle.objects.most_common(),
        ("the program and its libraries", middle.libraries),
        ("unattributed", rest),
    ]:
        yield Figure(f"    {name}", size / 1e6, "MB")
    yield Figure("  its target", target / 1e6, "MB")
    wastes = [(x.bytes - x.libraries) / target for x in peaks]
    yield median_of("  its waste factor W", wastes, "", under=most)


def pytorch_peak(build: Path, model: Path) -> float:
    """Of a process that takes two steps of 32 on a shard."""
    shards = model.parent / "shards"
    ask(build, f"shard {model} --clients 1 --out {shards} --json")
    command = [sys.executable, "-m", "bench.shard_client", *map(str, shards.iterdir())]
    return int(subprocess.check_output(command)) / 1e6


def figures(build: Path) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(tempfile.mkdtemp(dir=name)) for _ in range(RUNS)]
        runs = [federate(build, folder) for folder in folders]
        models = [folder / "run/model.safetensors" for folder in folders]
        logs = "".join(x.log for x in runs)
        least = min(map(int, re.findall(r"(\d+) at a time", logs)))
        plan = ask(build, f"plan {SHAPE} --keep 0.1 --micro-batch {least} --json")
        targets = (
            plan["target_bytes"],
            server_target(build, models[0], plan["bytes_up"]),
        )
        pytorch = [pytorch_peak(build, model) for model in models]

    devices = [x.device for x in runs]
    yield from account("the SDK example", devices, targets[0], 1.3, BUDGET / 1e6)
    yield Figure("  its micro-batch", least, "")
    steps = [float(s) / 2 for s in re.findall(r"examples in ([\d.]+) s", logs)]
    yield median_of("  a step of 32, among the other devices", steps, "s")
    yield median_of("PyTorch's peak on such a shard", pytorch, "MB")
    yield from account("the server", [x.server for x in runs], targets[1], 1.5, None)
