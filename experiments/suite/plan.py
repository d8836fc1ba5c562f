"""Which runs the suite needs, given those that have finished. It runs nothing.

A run's folder is named by a hash of its options and its data, so a run with other
flags or rounds is never taken for it. Paths in options start from the suite's folder.
"""

import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path

from experiments.suite import data
from experiments.suite.files import Json, read_json
from experiments.suite.jobs import FEDAVG, Arm, Job, Options

RECORD = "suite.json"
TUNING_SEED = 0

# It names its method and rate, so that the default has no part in the start.
START = Arm("start", {**FEDAVG, "clients": 10, "partition": "iid", "lr": 0.03})


@dataclass(frozen=True)
class Run:
    job: Job
    arm: Arm
    options: Options
    folder: Path

    @property
    def tunes(self) -> bool:
        return "validation" in self.options

    @property
    def result(self) -> Json | None:
        """Its scores, or why it `diverged`; None until it has ended."""
        return read_json(self.folder / RECORD).get("result")

    def __str__(self) -> str:
        return f"job {self.job.number} {self.arm.name} {self.folder.name}"


@dataclass(frozen=True)
class Suite:
    folder: Path
    seeds: tuple[int, ...] = (1, 2, 3)
    rounds: int = 100

    def has_data(self, job: Job) -> bool:
        return data.fingerprint(self.folder, job.data) is not None

    def run(self, job: Job, arm: Arm, more: Options) -> Run:
        options: Options = {"data": f"data/{job.data}", **job.options}
        if job.trained_start and arm != START:
            start = self.start(job).folder.relative_to(self.folder)
            options |= {"data": f"data/{job.data}/second", "init": str(start)}
        options |= {"rounds": self.rounds, **arm.options, **more}
        identity = [data.fingerprint(self.folder, job.data), options]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
        words = [f"{key}={options[key]}" for key in ("seed", "lr") if key in options]
        name = "_".join([*words, digest.hexdigest()[:10]])
        folder = self.folder / f"{job.number:02}-{job.name}" / arm.name / name
        return Run(job, arm, options, folder)

    def start(self, job: Job) -> Run:
        """All ten clients train in every round, so a tenth of the rounds will do."""
        options: Options = {
            "data": f"data/{job.data}/first",
            "rounds": math.ceil(self.rounds / 10),
            "seed": TUNING_SEED,
        }
        return self.run(job, START, options)

    def trials(self, job: Job, arm: Arm) -> list[Run]:
        """A rival's runs on validation data, one for each rate.

        Where the rates are around the default's own, the run without `lr` comes
        first, and its run.yaml says what the other two are half and twice of.
        """
        tuning: Options = {"seed": TUNING_SEED, "validation": job.validation}
        if arm.rates:
            return [self.run(job, arm, {**tuning, "lr": rate}) for rate in arm.rates]
        own = self.run(job, arm, tuning)
        if not (result := own.result):
            return [own]
        half, twice = (
            self.run(job, arm, {**tuning, "lr": result["lr"] * factor})
            for factor in (0.5, 2)
        )
        return [half, own, twice]

    def choice(self, job: Job, arm: Arm) -> Run | None:
        """The best trial by the job's score, then by loss, once all have ended."""
        trials = self.trials(job, arm)
        if not all(trial.result for trial in trials):
            return None

        def merit(trial: Run) -> tuple[float, float]:
            scores = (trial.result or {}).get("validation", {})
            score, loss = scores.get("score"), scores.get("loss")
            return (
                -math.inf if score is None else score,
                -math.inf if loss is None else -loss,
            )

        return max(trials, key=merit)

    def finals(self, job: Job, arm: Arm) -> dict[int, Run]:
        """The runs that are reported, by seed. A rival has none until it is tuned."""
        rate: Options = {}
        if arm.rival:
            if not (best := self.choice(job, arm)):
                return {}
            rate = {"lr": best.options["lr"]} if "lr" in best.options else {}
        return {seed: self.run(job, arm, {**rate, "seed": seed}) for seed in self.seeds}

    def ready(self, job: Job, arm: Arm) -> list[Run]:
        """The arm's unfinished runs that wait for no other."""
        if job.trained_start and not self.start(job).result:
            return [self.start(job)]
        trials = self.trials(job, arm) if arm.rival else []
        runs = [*trials, *self.finals(job, arm).values()]
        return [run for run in runs if not run.result]
