"""How a simulation of `cnn` grows with ten times the clients, rounds or model."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure, median_of
from bench.rivals.recipe import DATA

RUNS = 3
BASE = f"--data {DATA} --clients 100 --per-round 10 --rounds 4 --eval-every 0 --quiet"
TENFOLD = {
    "100 clients a round": "--per-round 100",
    "40 rounds": "--rounds 40",
    "1.9 million parameters": "--width 3.2",
}


def measure(build: Path, flags: str) -> tuple[float, float]:
    """The whole process's seconds, and its peak in MB."""
    with tempfile.TemporaryDirectory() as folder:
        words = f"{build}/refract simulate {BASE} {flags} --out {folder}".split()
        command = ["/usr/bin/time", "--format", "%e %M", *words]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
    seconds, kilobytes = map(float, done.stderr.split()[-2:])
    return seconds, 1024 * kilobytes / 1e6


def figures(build: Path) -> Iterator[Figure]:
    settings = {"10 clients a round, 4 rounds": "", **TENFOLD}
    turns = [[measure(build, x) for x in settings.values()] for _ in range(RUNS)]
    for name, found in zip(settings, zip(*turns, strict=True), strict=True):
        seconds, peaks = zip(*found, strict=True)
        yield median_of(name, seconds, "s")
        yield median_of("  its peak", peaks, "MB")
