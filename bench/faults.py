"""What fault checks add to the time of ResNet-18, with the schemes taking turns."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.compare import refract
from bench.figures import Figure, median_of
from bench.simulations import served_round

SCHEMES = ("global", "tiled", "auto")
ROUND_TURNS = 15

Layer = dict[str, Any]


def overheads(layers: list[Layer], scheme: str) -> NDArray[np.float64]:
    """In percent, for each turn."""
    on, off = (np.sum([x[name] for x in layers], axis=0) for name in (scheme, "off"))
    return np.asarray(100 * (on / off - 1))


def auto_keeps_up(layer: Layer) -> bool:
    """Whether its median is no worse than the better scheme's upper quartile."""
    better = min((overheads([layer], name) for name in SCHEMES[:2]), key=np.median)
    return bool(np.median(overheads([layer], "auto")) <= np.percentile(better, 75))


def print_layers(layers: list[Layer]) -> None:
    heads = "".join(f"{name + ', %':>10}" for name in SCHEMES)
    print(f"{'':30}{'m, n, k':>18}{'ops/byte':>9}{'off, ms':>9}{heads}  auto takes")
    for x in layers:
        sides = ", ".join(map(str, x["sides"]))
        costs = "".join(f"{np.median(overheads([x], name)):10.1f}" for name in SCHEMES)
        print(
            f"  {x['name']:28}{sides:>18}{x['intensity']:9.1f}"
            f"{1e3 * np.median(x['off']):9.3f}{costs}  {x['choice']}"
        )


def account(title: str, layers: list[Layer], under: float | None) -> Iterator[Figure]:
    products = [x for x in layers if x["intensity"]]
    print(f"\n{title}")
    print_layers(products)
    for scheme in SCHEMES:
        costs, most = (
            list(overheads(layers, scheme)),
            under if scheme == "auto" else None,
        )
        yield median_of(f"  all of it, {scheme}", costs, "%", under=most)
    behind = [x["name"] for x in products if not auto_keeps_up(x)]
    title = "  layers where auto is outside the spread"
    yield Figure(title, len(behind), "", under=1, note=" ".join(behind))


def served_rounds(build: Path) -> Iterator[Figure]:
    ways = ["--fault-check off", "", "--guard 0"]
    seconds = np.zeros((len(ways), ROUND_TURNS))
    for turn in range(ROUND_TURNS):
        for way in np.roll(range(len(ways)), turn):
            with tempfile.TemporaryDirectory() as folder:
                seconds[way, turn] = served_round(build, Path(folder, "run"), ways[way])
    unchecked, default, unguarded = seconds
    print(f"\nA served round with ten idle devices takes {np.median(default):.2f} s")
    costs = list(100 * (default / unchecked - 1))
    yield median_of("  for --fault-check auto", costs, "%", under=5)
    yield median_of("  for --guard", list(100 * (default / unguarded - 1)), "%")


def figures(build: Path) -> Iterator[Figure]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {max(cores)})
    for keep in 1, 0.1:
        with refract(build, "resnet18", keep) as own:
            for command in "eval", "predict":
                layers = own.table(f"checked-{command}")
                yield from account(f"{command} at keep {keep}", layers, 10)
            if keep < 1:
                layers = own.table("checked-fold")
                yield from account("the fold of ten shards under fedhm", layers, None)
    os.sched_setaffinity(0, cores)
    yield from served_rounds(build)
