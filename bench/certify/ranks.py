"""Wide MLPs on two MPI ranks, beside one."""

import itertools
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

from bench.certify.problems import certify, mlp, write_vnnlib
from bench.figures import Figure
from bench.ranks import MPIRUN

INPUTS, CLASSES, RADIUS = 784, 10, 1e-3


class Subject:
    """A random MLP, and a box for it."""

    def __init__(self, program: Path, folder: Path, width: int, depth: int) -> None:
        self.program, self.path = program, folder / "model.safetensors"
        random = np.random.default_rng(0)
        tensors = {}
        sizes = [INPUTS, *[width] * depth, CLASSES]
        for i, (cols, rows) in enumerate(itertools.pairwise(sizes)):
            weight = random.standard_normal((rows, cols), np.float32)
            tensors[f"{2 * i + 1}.weight"] = weight * np.float32(2 / cols) ** 0.5
            tensors[f"{2 * i + 1}.bias"] = np.zeros(rows, np.float32)
        metadata = {
            "refract.architecture": json.dumps({"layers": mlp(width, depth)}),
            "refract.input": f"{INPUTS}x1x1",
            "refract.classes": json.dumps([str(i) for i in range(CLASSES)]),
            "refract.scaling": "0:1",
        }
        save_file(tensors, self.path, metadata)
        x = random.uniform(0, 1, INPUTS)
        self.box = write_vnnlib(
            folder / "box", x - RADIUS, x + RADIUS, CLASSES, "(<= Y_0 0)"
        )

    def bound(self, split: str, method: str = "crown") -> Any:
        """On two ranks, but for `rows`, which stands for one process."""
        flags = f"--bounds --arithmetic real --threads 1 --method {method}".split()
        question = [self.path, "--vnnlib", self.box, "--split", split, *flags]
        return certify(
            self.program, *question, under=MPIRUN.split() * (split != "rows")
        )


def width_of(record: Any) -> float:
    return float(np.subtract(record["upper"], record["lower"]).mean())


def distance(a: Any, b: Any) -> float:
    return max(float(np.abs(np.subtract(a[x], b[x])).max()) for x in ("lower", "upper"))


def peaks(whole: Any, split: Any) -> tuple[float, str]:
    before, after = (max(x["peak_bytes"]) / 1e6 for x in (whole, split))
    times = f"{split['seconds']:.1f} s against {whole['seconds']:.1f}"
    return before / after, f"{after:.0f} MB against {before:.0f}; {times}"


def figures(program: Path) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        wide = Subject(program, Path(name), 262_144, 1)
        whole, split = wide.bound("rows"), wide.bound("tp")
        ratio, note = peaks(whole, split)
        yield Figure(
            "tp, a layer of 262,144: smaller peak", ratio, "x", at_least=1.9, note=note
        )
        error = 1e12 * distance(whole, split) / width_of(whole)
        yield Figure("  its bounds' change, of their width", error, "e-12", under=1000)

        for depth in (4, 16):
            deep = Subject(program, Path(name), 4096, depth)
            whole, split = (deep.bound(x, "crown-ibp") for x in ("rows", "fsdp"))
            ratio, note = peaks(whole, split)
            title = f"fsdp, {depth} layers of 4,096: peak cut by"
            target = 33.4 if depth == 16 else None
            yield Figure(title, 100 - 100 / ratio, "%", at_least=target, note=note)
            yield Figure(
                "  bounds that differ", distance(whole, split) > 0, "", under=1
            )

        for depth in (1, 3, 5):
            deep = Subject(program, Path(name), 512, depth)
            exact, loose = (
                width_of(deep.bound("rows")),
                width_of(deep.bound("tp")),
            )
            title = f"tp, {(depth + 1) // 2} zones of 512: wider bounds"
            yield Figure(
                title, loose / exact, "x", note=f"{loose:.3g} against {exact:.3g}"
            )
