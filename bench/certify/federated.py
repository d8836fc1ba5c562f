"""Federated Fashion-MNIST models and their exports, at three radii."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import ROOT
from bench.certify.problems import FASHION_MNIST, certify, run
from bench.figures import Figure

SMALL = ROOT / "examples/certifiable.yaml"
LEVELS = (1, 2, 4)


def row(program: Path, title: str, model: Path, flags: str) -> Figure:
    found = certify(program, model, "--data", FASHION_MNIST, *flags.split())
    clean, unbroken = (100 * found[f"{x}_accuracy"] for x in ("clean", "attack"))
    note = f"clean {clean:.1f}, under attack {unbroken:.1f}; {found['seconds']:.1f} s"
    return Figure(
        f"{title} {flags}".replace("--", ""),
        100 * found["certified_accuracy"],
        "%",
        note=note,
    )


def figures(program: Path) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        small, cut = Path(name, "small"), Path(name, "cut.safetensors")
        recipe = ROOT / "examples/fashion-mnist.yaml"
        run(program, "simulate", recipe, "--model", SMALL, "--out", small)
        run(program, "export", small, "--keep", 0.1, "--out", cut)
        for title, model in (("whole", small), ("export", cut)):
            for level in LEVELS:
                yield row(program, title, model, f"--eps {level}/255 --examples 1000")
        for method in ("ibp", "crown-ibp", "crown", "alpha", "bab --timeout 2s"):
            flags = f"--eps 4/255 --examples 100 --method {method}"
            yield row(program, "export", cut, flags)
        for other in ("mlp", "cnn"):
            run(
                program,
                "simulate",
                recipe,
                "--model",
                other,
                "--out",
                Path(name, other),
            )
            yield row(program, other, Path(name, other), "--eps 1/255 --examples 100")
