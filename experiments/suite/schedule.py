"""Keeps every core busy with one run, until none is left."""

import sys
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from experiments.suite.execute import RunFailed
from experiments.suite.files import Json
from experiments.suite.jobs import Arm, Job
from experiments.suite.plan import START, Run, Suite


def precedence(run: Run) -> tuple[bool, float]:
    """First what a change to the default leaves valid, and the longest of that.

    A run that others wait for counts their time too.
    """
    is_start = run.arm == START
    stages = 6 if is_start else 2 if run.tunes else 1
    later = run.arm.follows_default and not is_start
    return later, -run.job.seconds * run.arm.cost * stages


def complete(
    suite: Suite,
    arms: list[tuple[Job, Arm]],
    execute: Callable[[Run], Json],
    cores: int,
) -> list[Run]:
    """Returns the runs that failed. A failure stops only what depends on it."""
    begun: set[Path] = set()
    running: dict[Future[Json], Run] = {}
    failed: list[Run] = []
    with ThreadPoolExecutor(cores) as pool:
        while True:
            ready = {run.folder: run for pair in arms for run in suite.ready(*pair)}
            fresh = [run for folder, run in ready.items() if folder not in begun]
            for run in sorted(fresh, key=precedence)[: cores - len(running)]:
                begun.add(run.folder)
                running[pool.submit(execute, run)] = run
            if not running:
                return failed
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                run = running.pop(future)
                try:
                    result = future.result()
                    outcome = result.get("diverged", f"{result['seconds']:.1f} s")
                except RunFailed as failure:
                    failed.append(run)
                    outcome = f"failed with {failure}"
                print(f"{run}: {outcome}", file=sys.stderr)
