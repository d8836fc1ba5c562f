"""`make accuracy`: every strategy and rule in the reference setting.

The runs stay in runs/accuracy, so an interrupted study goes on where it was.
"""

import json
import statistics
import subprocess
import sys

DATA = "/usr/share/datasets/fashion-mnist"
SEEDS = (1, 2, 3)
STRATEGIES = ("top-n", "prism", "unbiased", "collective")
RULES = ("factors", "fedhm", "delta")
OTHER_RUNS: dict[str, dict[str, object]] = {
    "collective, fedhm, 500 rounds": {"strategy": "collective", "rounds": 500},
    "top-n, fedhm, 500 rounds": {"strategy": "top-n", "rounds": 500},
    "slim and dense, 100 rounds": {"keep": 1, "width": 0.35},
    "dense, 100 rounds": {"keep": 1},
}


def accuracy(program: str, seed: int, flags: dict[str, object]) -> float:
    out = "runs/accuracy/" + "_".join(map(str, [*flags.values(), seed]))
    line = [program, "simulate", "--json", "--quiet", "--resume", "--eval-every=0"]
    line += [f"--data={DATA}", f"--out={out}", f"--seed={seed}"]
    line += [f"--{name}={value}" for name, value in flags.items()]
    return 100 * float(json.loads(subprocess.check_output(line))["test_accuracy"])


def cell(program: str, **flags: object) -> str:
    scores = [accuracy(program, seed, flags) for seed in SEEDS]
    return f"{statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}"


def main(program: str) -> None:
    print("| 100 rounds | " + " | ".join(RULES) + " |\n|---|---|---|---|", flush=True)
    for strategy in STRATEGIES:
        cells = [
            cell(program, strategy=strategy, aggregate=r, rounds=100) for r in RULES
        ]
        print(f"| {strategy} | {' | '.join(cells)} |", flush=True)

    print("\n| Run | Accuracy |\n|---|---|", flush=True)
    for title, flags in OTHER_RUNS.items():
        print(f"| {title} | {cell(program, **flags)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
