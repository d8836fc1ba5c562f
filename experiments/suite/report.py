"""Lays a summary out as Markdown."""

from collections.abc import Iterator

from experiments.suite.files import Json
from experiments.suite.summary import MEASURES, verdicts

Rows = Iterator[list[str]]


def table(title: str, header: list[str], rows: Rows) -> str:
    if not (body := list(rows)):
        return ""
    lines = [header, ["---"] * len(header), *body]
    return f"## {title}\n\n" + "\n".join(f"| {' | '.join(x)} |" for x in lines)


def digits(measure: str) -> int:
    return 3 if measure.endswith("loss") else 2


def entry(arm: Json, measure: str) -> str:
    figures = (arm[measure] or {}).values()
    return " ± ".join(f"{x:.{digits(measure)}f}" for x in figures if x is not None)


def name_of(job: Json) -> str:
    return f"{job['job']} {job['name']}"


def score_rows(summary: Json) -> Rows:
    for job in summary["jobs"]:
        start = {"start": job["start"]} if "start" in job else {}
        for name, arm in (start | job["arms"]).items():
            if runs := arm["runs"]:
                count = (
                    f"{len(runs)} of {1 if name in start else len(summary['seeds'])}"
                )
                if diverged := sum("diverged" in run for run in runs):
                    count += f", {diverged} diverged"
                figures = [entry(arm, measure) for measure in MEASURES]
                yield [name_of(job), name, count, job["score"], *figures]


def trial_entry(trial: Json) -> str:
    score = trial.get("validation", {}).get("score")
    return f"{trial['lr']:g}: " + ("none" if score is None else f"{100 * score:.2f}")


def rate_rows(summary: Json) -> Rows:
    for job in summary["jobs"]:
        for name, arm in job["arms"].items():
            if trials := arm.get("trials"):
                chosen = "pending" if arm["lr"] is None else f"{arm['lr']:g}"
                yield [name_of(job), name, chosen, "; ".join(map(trial_entry, trials))]


def aim_rows(summary: Json) -> Rows:
    for job in summary["jobs"]:
        for aim in job["aims"]:
            if aim["verdict"] == "pending" and not aim["pairs"]:
                continue
            measure, sign = aim["measure"], "+" if aim["other"] else ""
            difference, error = aim["difference"], aim["standard_error"]
            yield [
                name_of(job),
                " less ".join(filter(None, [aim["arm"], aim["other"]])),
                measure,
                f"{'≤' if measure == 'loss' else '≥'} {aim['bound']:{sign}g}",
                "" if difference is None else f"{difference:{sign}.{digits(measure)}f}",
                "" if error is None else f"{error:.{digits(measure)}f}",
                str(aim["pairs"]),
                "**missed**" if aim["verdict"] == "missed" else aim["verdict"],
            ]


def notes(summary: Json) -> Iterator[str]:
    found = verdicts(summary)
    counts = (f"{found.count(x)} {x}" for x in ("met", "tie", "missed", "pending"))
    yield f"Aims: {', '.join(counts)}."
    if left_out := summary["left_out"]:
        yield f"Jobs left out, with no data prepared: {', '.join(map(str, left_out))}."
    if len(summary["builds"]) > 1:
        yield (
            f"The default method's runs come from {len(summary['builds'])} builds of "
            "the program. If the method has changed, remove the older runs."
        )


def markdown(summary: Json) -> str:
    seeds = ", ".join(map(str, summary["seeds"]))
    scores = ["Runs", "Score", "Test, %", "Test loss", "Cut, %", "Cut's loss"]
    aims = ["Measure", "Aim", "Mean", "Standard error", "Pairs", "Verdict"]
    parts = [
        f"# The suite: {summary['rounds']} rounds, seeds {seeds}",
        table("Scores", ["Job", "Arm", *scores], score_rows(summary)),
        table(
            "Rates",
            ["Job", "Rival", "Chosen", "Validation score at each, %"],
            rate_rows(summary),
        ),
        table("Aims", ["Job", "Comparison", *aims], aim_rows(summary)),
        *notes(summary),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
