"""Gathers whatever has finished into the contents of results.json."""

import statistics
from dataclasses import asdict

from experiments.suite.aims import aims_of, figure, judge
from experiments.suite.files import Json
from experiments.suite.jobs import JOBS, Arm, Job
from experiments.suite.plan import Run, Suite

MEASURES = ("score", "loss", "cut", "cut_loss")


def spread(results: list[Json], measure: str) -> Json | None:
    values = [x for r in results if (x := figure(r, measure)) is not None]
    if not values:
        return None
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "deviation": deviation}


def ended(suite: Suite, runs: list[Run]) -> list[Json]:
    return [
        {
            "seed": run.options["seed"],
            "folder": str(run.folder.relative_to(suite.folder)),
            **result,
        }
        for run in runs
        if (result := run.result)
    ]


def of_runs(suite: Suite, runs: list[Run]) -> Json:
    results = ended(suite, runs)
    return {**{key: spread(results, key) for key in MEASURES}, "runs": results}


def of_arm(suite: Suite, job: Job, arm: Arm) -> Json:
    summary = of_runs(suite, list(suite.finals(job, arm).values()))
    if arm.rival:
        best = suite.choice(job, arm)
        summary["lr"] = best.result["lr"] if best and best.result else None
        summary["trials"] = ended(suite, suite.trials(job, arm))
    return summary


def of_job(suite: Suite, job: Job) -> Json:
    arms = {arm.name: of_arm(suite, job, arm) for arm in job.arms}
    results = {name: {r["seed"]: r for r in arm["runs"]} for name, arm in arms.items()}
    aims = [asdict(aim) | judge(aim, results, suite.seeds) for aim in aims_of(job)]
    summary = {"job": job.number, "name": job.name, "score": job.score, "arms": arms}
    if job.trained_start:
        summary["start"] = of_runs(suite, [suite.start(job)])
    return summary | {"aims": aims}


def summarise(suite: Suite) -> Json:
    present = [job for job in JOBS if suite.has_data(job)]
    jobs = [of_job(suite, job) for job in present]
    builds = {
        run["build"]
        for job, summary in zip(present, jobs, strict=True)
        for arm in job.arms
        if arm.follows_default
        for kind in ("runs", "trials")
        for run in summary["arms"][arm.name].get(kind, [])
    }
    return {
        "rounds": suite.rounds,
        "seeds": list(suite.seeds),
        "jobs": jobs,
        "left_out": [job.number for job in JOBS if job not in present],
        "builds": sorted(builds),
    }


def verdicts(summary: Json) -> list[str]:
    return [aim["verdict"] for job in summary["jobs"] for aim in job["aims"]]
