"""Runs what is left of the suite, and reports on all that has finished."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from experiments.suite import data, schedule
from experiments.suite.execute import Runner
from experiments.suite.files import write_json, write_whole
from experiments.suite.jobs import JOBS
from experiments.suite.plan import TUNING_SEED, Suite
from experiments.suite.report import markdown
from experiments.suite.sources import MissingData
from experiments.suite.summary import summarise, verdicts

MISSED, FAILED, INTERRUPTED = 1, 2, 130
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def words(text: str) -> list[str]:
    return list(dict.fromkeys(text.replace(",", " ").split()))


def numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, words(text)))


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m experiments.suite", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/suite"), help="the folder of runs")
    add("--build", type=Path, default=Path("build"), help="where the program is")
    add("--data", type=Path, help="the folder of data")
    add("--fashion", type=Path, default=FASHION_MNIST, help="that of Fashion-MNIST")
    add("--jobs", type=numbers, default=(), help="only the jobs of these numbers")
    add("--arms", type=words, default=(), help="only the arms of these names")
    add("--seeds", type=numbers, default=Suite.seeds)
    add("--rounds", type=int, default=Suite.rounds)
    add("--cores", type=int, default=len(os.sched_getaffinity(0)))
    add("--report", action="store_true", help="run nothing")
    given = parser.parse_args(arguments)

    if unknown := set(given.jobs) - {job.number for job in JOBS}:
        parser.error(f"there is no job {min(unknown)}; they go from 1 to {len(JOBS)}")
    given.jobs = [job for job in JOBS if not given.jobs or job.number in given.jobs]
    arms = dict.fromkeys(arm.name for job in given.jobs for arm in job.arms)
    if unknown := set(given.arms) - set(arms):
        parser.error(f"no job has the arm {min(unknown)}; these have {', '.join(arms)}")
    given.arms = given.arms or list(arms)
    if not given.seeds or min(given.seeds) <= TUNING_SEED:
        parser.error(f"seeds must be above {TUNING_SEED}, which chooses the rates")
    if min(given.rounds, given.cores) < 1:
        parser.error("the rounds and the cores must be 1 or more")
    if given.data and not given.data.is_dir():
        parser.error(f"{given.data} is not a folder")
    if given.report and not given.out.is_dir():
        parser.error(f"{given.out} holds no runs")
    if not given.report and not (given.build / "refract").is_file():
        parser.error(f"there is no program in {given.build}")
    return given


def conduct(suite: Suite, given: argparse.Namespace) -> bool:
    """Returns whether no run failed."""
    selection = []
    for job in given.jobs:
        if arms := [(job, arm) for arm in job.arms if arm.name in given.arms]:
            try:
                data.prepare(suite.folder, job.data, given.data, given.fashion)
                selection += arms
            except MissingData as reason:
                print(f"job {job.number} is left out: {reason}", file=sys.stderr)
    with tempfile.TemporaryDirectory(prefix="build-", dir=suite.folder) as scratch:
        runner = Runner(suite.folder, given.build, Path(scratch))
        failed = schedule.complete(suite, selection, runner, given.cores)
    for run in failed:
        print(f"{run} failed; see {run.folder / 'log.txt'}", file=sys.stderr)
    return not failed


def main(arguments: list[str]) -> int:
    given = parse(arguments)
    suite = Suite(given.out.resolve(), given.seeds, given.rounds)
    suite.folder.mkdir(parents=True, exist_ok=True)
    try:
        sound = given.report or conduct(suite, given)
    except KeyboardInterrupt:
        print("stopped; the same command goes on from here", file=sys.stderr)
        return INTERRUPTED
    summary = summarise(suite)
    text = markdown(summary)
    write_json(suite.folder / "results.json", summary)
    write_whole(suite.folder / "tables.md", text)
    print(text, end="")
    return FAILED if not sound else MISSED if "missed" in verdicts(summary) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
