"""`make bench-ranks`: a GPT-2-sized model on two MPI ranks, beside one process."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from bench.devices import Server, waiting
from bench.figures import Figure, report
from bench.serving import take_tasks

WIDTH, BLOCKS, TOKENS, POSITIONS = 768, 12, 50257, 1024
CLIENTS, EXAMPLES, ROUNDS = 10, 32, 2
SHARD_ROOM = 256 << 20
MPIRUN = "mpirun --allow-run-as-root --bind-to none -n 2"

# GNU time gives each process's own peak, where getrusage would add up a tree's.
METER = "/usr/bin/time --append --format %M --output"


@dataclass
class Outcome:
    round_seconds: float
    peak_bytes: int  # of the largest process


def write_gpt2(path: Path, embeddings: bool = True) -> None:
    """GPT-2's matrices, with random values."""
    tables = {"wte.weight": (TOKENS, WIDTH), "wpe.weight": (POSITIONS, WIDTH)}
    shapes = tables if embeddings else {}
    for block in range(BLOCKS):
        shapes[f"h.{block}.attn.c_attn.weight"] = (WIDTH, 3 * WIDTH)
        shapes[f"h.{block}.attn.c_proj.weight"] = (WIDTH, WIDTH)
        shapes[f"h.{block}.mlp.c_fc.weight"] = (WIDTH, 4 * WIDTH)
        shapes[f"h.{block}.mlp.c_proj.weight"] = (4 * WIDTH, WIDTH)
    random = np.random.default_rng(0)
    normal = random.standard_normal
    save_file({k: normal(size, np.float32) / 50 for k, size in shapes.items()}, path)


def write_mlp(path: Path) -> None:
    """As many parameters as GPT-2, in residual blocks of its MLP's shape."""
    layers: list[dict[str, object]] = [{"type": "linear", "name": "s0", "out": WIDTH}]
    for block in range(26):
        layers += [
            {"type": "linear", "out": 4 * WIDTH},
            {"type": "relu"},
            {"type": "linear", "out": WIDTH},
            {"type": "add", "with": f"s{block}", "name": f"s{block + 1}"},
        ]
    layers.append({"type": "linear", "out": "classes"})
    path.write_text(json.dumps({"layers": layers}))


def write_examples(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, count in (("train", CLIENTS * EXAMPLES), ("t10k", 256)):
        images = random.integers(0, 256, (count, 28, 28), np.uint8)
        labels = (np.arange(count) % 10).astype(np.uint8)
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            head = np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes()
            (folder / f"{name}-{kind}-ubyte").write_bytes(head + array.tobytes())


def echo_every_shard(process: subprocess.Popen[bytes], run: Path) -> None:
    for _ in waiting("the server to start"):
        if (run / "server.json").exists() or process.poll() is not None:
            break
        time.sleep(0.1)
    room = memoryview(bytearray(SHARD_ROOM))
    with ExitStack() as stack:
        devices = Server(process.pid, run, stack).join(CLIENTS)
        take_tasks(devices)
        for device in devices:
            device.ask_for_shard()
            device.put(device.echo(device.hear(room)))
            device.hear()


def measure(
    command: str, clients: Callable[[subprocess.Popen[bytes], Path], None] | None
) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        run, peaks = Path(folder, "run"), Path(folder, "peaks")
        words = command.replace("METER", f"{METER} {peaks}").split()
        common = f"--clients {CLIENTS} --keep 0.1 --threads 1 --quiet --out {run}"
        common += " --strategy collective --aggregate fedhm"
        with subprocess.Popen(words + common.split(), stdout=subprocess.DEVNULL) as job:
            if clients:
                clients(job, run)
        if job.returncode != 0:
            raise RuntimeError(f"{command} exited with {job.returncode}")
        lines = (run / "metrics.jsonl").read_text().splitlines()
        peak = 1024 * max(map(int, peaks.read_text().split()))
        if clients:
            return Outcome(json.loads(lines[-1])["seconds"], peak)
        return Outcome((written(run) - written(run, "run.yaml")) / len(lines), peak)


def written(run: Path, name: str = "model.safetensors") -> float:
    return (run / name).stat().st_mtime


def compare(
    title: str,
    command: str,
    clients: Callable[[subprocess.Popen[bytes], Path], None] | None,
    repeats: int,
    speed_target: float | None,
) -> bool:
    pairs = [
        [measure(f"{launcher} METER {command}", clients) for launcher in ("", MPIRUN)]
        for _ in range(repeats)
    ]
    speedups = [one.round_seconds / two.round_seconds for one, two in pairs]
    peak = [statistics.median(p[i].peak_bytes for p in pairs) / 1e6 for i in (0, 1)]
    took = [statistics.median(p[i].round_seconds for p in pairs) for i in (0, 1)]
    memory = Figure(f"{title}: peak of a rank", 100 * peak[1] / peak[0], "%", 65)
    memory.note = f"{peak[1]:.0f} MB of {peak[0]:.0f}"
    speed = Figure("  speed-up of a round", statistics.median(speedups), "x")
    speed.at_least = speed_target
    speed.note = f"{min(speedups):.2f}-{max(speedups):.2f} of {repeats}; "
    speed.note += f"{took[1]:.1f} s against {took[0]:.1f}"
    return all([report(memory), report(speed)])


def main(program: str) -> int:
    print("Two single-threaded ranks beside one process.\n")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_mlp(folder / "mlp.json")
        write_examples(folder)
        write_gpt2(folder / "gpt2.safetensors")
        simulate = f"{program} simulate --model {folder}/mlp.json --data {folder}"
        serve = f"{program} serve --init {folder}/gpt2.safetensors --factorize h.*"
        serve += " --listen 127.0.0.1:0 --rounds 1 --grace 0s --holdout 0.1"
        met = [
            compare("simulate", f"{simulate} --rounds {ROUNDS}", None, 3, 1.7),
            compare("serve", serve, echo_every_shard, 1, None),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
