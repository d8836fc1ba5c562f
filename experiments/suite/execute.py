"""Takes one run to its end, on one thread, and records its scores."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from experiments.suite.files import Json, read_json, write_json
from experiments.suite.jobs import POOLED, WEAK_KEEP, Options
from experiments.suite.plan import RECORD, Run

ROOT = Path(__file__).resolve().parents[2]
BUILT = ("refract", "librefract.so.0", "librefract-server.so")
ONE_THREAD = {f"{x}_NUM_THREADS": "1" for x in ("OMP", "OPENBLAS", "MKL")}
DATA_OPTIONS = ("data", "owner", "window", "test-owners", "seed")

# What the program says when training, rather than the machine, has failed.
DIVERGED = re.compile("usable update|the updates overflow the model")


class RunFailed(Exception):
    pass


def flags(options: Options) -> list[str]:
    return [word for key, x in options.items() for word in (f"--{key}", str(x))]


def resolved(run: Run) -> dict[str, str]:
    """The run's run.yaml, which has an option on each line."""
    lines = (run.folder / "run.yaml").read_text().splitlines()
    pairs = (line.partition(": ") for line in lines if not line.startswith("#"))
    return {key: value.strip('"') for key, _, value in pairs}


def scores_in(run: Run, found: Json, prefix: str) -> Json:
    return {
        "score": found.get(prefix + run.job.score),
        "loss": found.get(f"{prefix}loss"),
    }


class Runner:
    """It works with a copy of the build, so that `make` may go on meanwhile."""

    def __init__(self, folder: Path, build: Path, scratch: Path) -> None:
        for name in BUILT:
            if name == "refract" or (build / name).exists():
                shutil.copy(build / name, scratch)
        self.folder = folder
        self.program = scratch / "refract"
        self.build = hashlib.sha256(self.program.read_bytes()).hexdigest()[:10]
        self.environment = {
            **os.environ,
            **ONE_THREAD,
            "REFRACT_BUILD": str(scratch),
            "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "python")]),
        }

    def __call__(self, run: Run) -> Json:
        path = run.folder / RECORD
        record = read_json(path) or {"options": run.options, "build": self.build}
        write_json(path, record)
        began = time.monotonic()
        try:
            result = self.score(run, self.train(run))
        except RunFailed as failure:
            if not DIVERGED.search(str(failure)):
                raise
            result = {"diverged": str(failure)}
        if run.arm != POOLED:
            result["lr"] = float(resolved(run)["lr"])
        result |= {"seconds": time.monotonic() - began, "build": record["build"]}
        write_json(path, record | {"result": result})
        return result

    def train(self, run: Run) -> Json:
        if run.arm == POOLED:
            return self.python(run, "pooled")
        if run.job.pytorch:
            found = self.python(run, "batchnorm")
        else:
            more: Options = {"eval-every": 0, "out": str(run.folder)}
            found = self.refract(run, ["simulate", "--resume"], run.options | more)
        done = len((run.folder / "metrics.jsonl").read_bytes().splitlines())
        may_stop_early = resolved(run).get("patience", "0") != "0"
        if done != run.options["rounds"] and not may_stop_early:
            raise RunFailed(f"it has {done} rounds, not {run.options['rounds']}")
        return found

    def score(self, run: Run, found: Json) -> Json:
        """A trial's test scores are not kept, so they cannot choose anything."""
        if run.tunes:
            return {"validation": scores_in(run, found, "validation_")}
        result = {"test": scores_in(run, found, "test_")}
        if run.arm.has_cut and run.arm in run.job.arms:
            result["cut"] = scores_in(run, self.cut(run, found), "")
        return result

    def cut(self, run: Run, found: Json) -> Json:
        if run.job.pytorch:  # `eval` cannot run a module
            return dict(found["cut"])
        data = {key: x for key, x in run.options.items() if key in DATA_OPTIONS}
        return self.refract(run, ["eval", str(run.folder)], data | {"keep": WEAK_KEEP})

    def refract(self, run: Run, words: list[str], options: Options) -> Json:
        line = [str(self.program), *words, *flags(options), "--threads", "1", "--json"]
        return self.output_of(run, line)

    def python(self, run: Run, module: str) -> Json:
        line = [sys.executable, "-m", f"experiments.suite.{module}"]
        return self.output_of(run, [*line, str(run.folder), json.dumps(run.options)])

    def output_of(self, run: Run, line: list[str]) -> Json:
        log = run.folder / "log.txt"
        with log.open("ab") as errors:
            begin = errors.tell()
            done = subprocess.run(
                line,
                stdout=subprocess.PIPE,
                stderr=errors,
                cwd=self.folder,
                env=self.environment,
            )
        if done.returncode != 0:
            said = log.read_bytes()[begin:].decode(errors="replace").splitlines()
            raise RunFailed(f"status {done.returncode}: {''.join(said[-1:])}")
        found: Json = json.loads(done.stdout)
        return found
