"""`make bench-certify`: every part, or those named, each held to its targets."""

import argparse
import importlib
import sys
from pathlib import Path

from bench.figures import report_all

PARTS = ("speed", "ranks", "federated", "references")


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("program", type=Path)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, []])
    parser.add_argument("--references", help="the folder that docs/certify.md lays out")
    given = parser.parse_args()
    met = True
    for name in given.parts or PARTS:
        part = importlib.import_module(f"bench.certify.{name}")
        print(f"\n{part.__doc__}\n", flush=True)
        if name == "references" and not given.references:
            print("Not run: give REFERENCES=FOLDER.")
            continue
        more = [Path(given.references)] if name == "references" else []
        met &= report_all(part.figures(given.program.resolve(), *more))
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
