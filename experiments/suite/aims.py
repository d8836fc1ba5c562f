"""What the default must show on each job, and the verdict on each aim."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from experiments.suite.files import Json
from experiments.suite.jobs import DEFAULT, POOLED, SLIM, STRONG_ALONE, Job

Results = dict[str, dict[int, Json]]  # by arm, then by seed

# Scores are stored to ten digits, so a mean that is just at its bound may seem under.
ROUNDING = 1e-6
LEAD_OVER_STRONG_ALONE = {6: 1, 7: 3}


@dataclass(frozen=True)
class Aim:
    """`arm` less `other` is at least `bound`, or for the loss at most."""

    arm: str
    other: str | None  # with none, the bound is on the figure itself
    measure: str  # score, loss, cut or cut_loss
    bound: float


def aims_of(job: Job) -> Iterator[Aim]:
    default = DEFAULT.name
    yield Aim(default, "fedavg", "score", -0.5)
    yield Aim(default, "fedavg", "loss", 0.03)
    if POOLED in job.arms:
        yield Aim(default, POOLED.name, "score", -1)
    for arm in job.arms:
        if arm.has_cut and arm != DEFAULT:
            yield Aim(arm.name, default, "score", 1.5 if job.data == "cifar" else -0.5)
            yield Aim(arm.name, default, "cut", -0.5)
    if STRONG_ALONE in job.arms:
        lead = LEAD_OVER_STRONG_ALONE[job.number]
        yield Aim("mixed-0.4", STRONG_ALONE.name, "score", lead)
    if job.number == 6:
        yield Aim(default, None, "score", 65)
    if SLIM in job.arms:
        yield Aim(default, SLIM.name, "score", 2)


def figure(result: Json, measure: str) -> float | None:
    """A score in points, or a loss; None if the run diverged."""
    scores = result.get("cut" if measure.startswith("cut") else "test", {})
    if measure.endswith("loss"):
        loss: float | None = scores.get("loss")
        return loss
    return None if scores.get("score") is None else 100 * scores["score"]


def standard_error(values: list[float]) -> float | None:
    if len(values) < 2:
        return None
    return statistics.stdev(values) / math.sqrt(len(values))


def verdict(aim: Aim, difference: float, error: float | None) -> str:
    """A tie is a loss that is smaller than its standard error.

    Where the aim asks for a lead, the loss is what the lead falls short by.
    """
    sign = -1 if aim.measure == "loss" else 1
    lead, needed = sign * difference, sign * aim.bound
    if lead >= needed - ROUNDING:
        return "met"
    if aim.other and error is not None and max(needed, 0) - lead < error:
        return "tie"
    return "missed"


def judge(aim: Aim, results: Results, seeds: tuple[int, ...]) -> Json:
    """The aim is pending until every seed has its pair of runs.

    A run of the arm that diverged is a miss; one of the other side drops its pair.
    """
    sides = [results[name] for name in (aim.arm, aim.other) if name]
    paired = [seed for seed in seeds if all(seed in side for side in sides)]
    differences, diverged = [], False
    for seed in paired:
        ours = figure(sides[0][seed], aim.measure)
        theirs = figure(sides[1][seed], aim.measure) if aim.other else 0
        diverged |= ours is None
        if ours is not None and theirs is not None:
            differences.append(ours - theirs)
    mean = statistics.fmean(differences) if differences else None
    error = standard_error(differences)
    if diverged:
        outcome = "missed"
    elif len(paired) < len(seeds):
        outcome = "pending"
    else:
        outcome = "met" if mean is None else verdict(aim, mean, error)
    return {
        "pairs": len(differences),
        "difference": mean,
        "standard_error": error,
        "verdict": outcome,
    }
