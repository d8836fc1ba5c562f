"""`make bench`: every part, or those named, each held to its targets."""

import importlib
import subprocess
import sys
from pathlib import Path

from bench.figures import report_all

PARTS = ("compare", "simulations", "serving", "memory", "growth", "faults")


def main(build: str, *parts: str) -> int:
    if not set(parts) <= set(PARTS):
        sys.exit(f"the parts are {', '.join(PARTS)}")
    if len(parts) != 1:  # each gets a fresh process
        command = [sys.executable, "-m", "bench", build]
        return max([subprocess.call([*command, part]) for part in parts or PARTS])
    part = importlib.import_module(f"bench.{parts[0]}")
    figures = part.figures(Path(build).resolve())
    print(f"\n{part.__doc__}\n", flush=True)
    return 0 if report_all(figures) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
