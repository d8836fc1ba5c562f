"""`refract sweep`, and the studies that are written for it."""

import json
import signal
import statistics

import pytest

from tests.support.datasets import fashion, write_idx
from tests.support.program import (
    ROOT,
    attempt,
    metrics_of,
    model_bytes,
    refract,
    refusal,
    snapshot,
)
from tests.support.serving import Process, rounds_done

QUICK = {"model": "mlp", "width": 0.1, "clients": 4, "rounds": 2}


def values_of(result):
    return [tuple(group["values"].values()) for group in result["groups"]]


def test_each_cell_is_the_run_that_simulate_makes(tmp_path, data):
    out, flags = tmp_path / "sweep", QUICK | {"data": data}
    result = refract("sweep", out=out, strategy="top-n,prism", seed="1,2,3", **flags)
    assert result == json.loads((out / "results.json").read_text())
    assert values_of(result) == [("top-n",), ("prism",)]
    refract("simulate", out=tmp_path / "one", strategy="prism", seed=2, **flags)
    assert model_bytes(tmp_path / "one") == model_bytes(out / "strategy=prism/seed=2")

    group = result["groups"][1]
    runs = [metrics_of(out / run["folder"]) for run in group["runs"]]
    scores = [run[-1]["test_accuracy"] for run in runs]
    mean, deviation = statistics.mean(scores), statistics.stdev(scores)
    assert group["mean"]["test_accuracy"] == pytest.approx(mean)
    assert group["deviation"]["test_accuracy"] == pytest.approx(deviation)
    assert group["mean"]["bytes_up"] == sum(line["bytes_up"] for line in runs[0])
    table = attempt(
        "sweep", out=out, strategy="top-n,prism", seed="1,2,3", resume=True, **flags
    ).stdout.splitlines()
    assert table[0].split()[:3] == ["strategy", "runs", "test"]
    assert table[2].split()[:5] == (
        f"prism 3 {100 * mean:.2f} +- {100 * deviation:.2f}".split()
    )


def test_axes_come_from_flags_and_from_the_file(tmp_path, data):
    file = tmp_path / "study.yaml"
    file.write_text(
        "seed: 7\nwidth: 0.1\nsweep:\n  lr: [0.1, 0.2, 0.3]\n  size:\n"
        "    ../wide <b>: {width: 0.2, batch: 5}\n    usual:\n"
    )
    flags = {"model": "mlp", "clients": 4, "rounds": 1, "batch": 300, "lr": 0.05}
    flags |= {"data": data, "out": tmp_path / "out"}
    fleets = ["--keep", "0.1,0.2", "--keep", "0.1:60,0.4:40"]
    result = refract("sweep", file, *fleets, **flags)
    assert values_of(result) == [
        ("0.05", size, keep)
        for size in ("../wide <b>", "usual")
        for keep in ("0.1", "0.2", "0.1:60,0.4:40")
    ]
    folder = result["groups"][2]["runs"][0]["folder"]
    assert folder == "keep=0.1%3A60,0.4%3A40/lr=0.05/size=..%2Fwide%20%3Cb%3E/seed=7"
    lines = (tmp_path / "out" / folder / "run.yaml").read_text().splitlines()
    assert {"width: 0.2", "batch: 300", "seed: 7"} <= set(lines)
    refract("simulate", file, **flags | {"out": tmp_path / "ignores the grid"})


def test_it_resumes_grows_and_never_mixes_options(tmp_path, data):
    flags = QUICK | {"data": data, "rounds": 40, "seed": "1,2"}
    out, whole = tmp_path / "out", tmp_path / "whole"
    process = Process("sweep", out=out, jobs=1, **flags)
    process.expect(lambda: rounds_done(out / "seed=1") > 0)
    process.child.send_signal(signal.SIGINT)
    process.ends(1)
    assert "--resume continues" in process.log
    assert "add --resume" in refusal("sweep", out=out, **flags)
    refract("sweep", out=out, resume=True, **flags)
    refract("simulate", out=whole, **flags | {"seed": 1})
    assert model_bytes(out / "seed=1") == model_bytes(whole)

    before = snapshot(out / "seed=2")
    grown = refract("sweep", out=out, resume=True, **flags | {"seed": "1,2,3"})
    assert len(grown["groups"][0]["runs"]) == 3
    changed = flags | {"out": out, "resume": True}
    assert "with --rounds 40" in refusal("sweep", **changed | {"rounds": 41})
    assert "with no --lr" in refusal("sweep", lr=0.5, **changed)
    assert snapshot(out / "seed=2") == before
    (out / "seed=2/sweep.json").write_text('{"format": 2}')
    assert "upgrade" in refusal("sweep", **changed)


def test_diverging_is_a_result_and_bad_data_are_an_error(tmp_path, data):
    flags = QUICK | {"lr": "0.01,1e12", "clip_norm": 0}
    fine, wild = refract("sweep", data=data, out=tmp_path / "a", **flags)["groups"]
    assert "test_accuracy" in fine["mean"] and wild["mean"] == {}
    assert "usable update" in wild["runs"][0]["diverged"]
    assert "nowhere" in refusal("sweep", data="nowhere", out=tmp_path / "b", **flags)


@pytest.mark.parametrize(
    ("words", "grid", "message"),
    [
        ("--strategy top-n,topn", "", "--strategy: unknown value 'topn'"),
        ("--seed 1,1", "", "'1' twice"),
        ("--lr 0.1,", "", "empty"),
        ("--stratgy top-n", "", "did you mean --strategy"),
        ("--keep 0.1:1,1:1 --aggregate fedhm,factors", "", "cannot mix"),
        ("", "[1, 2]", "line 1: 'sweep' has lines"),
        ("", "{sead: [1, 2]}", "did you mean 'seed'"),
        ("", "{lr: []}", "no values"),
        ("", "{keep: {0.1: 60}}", "takes a list"),
        ("", "{arm: {a: 1}}", "not a map"),
        ("", "{arm: {a: {seed: 1}}}", "sets the seed"),
        ("", "{arm: {a: {widht: 1}}}", "did you mean 'width'"),
        ("", f"{{seed: {[*range(101)]}, batch: {[*range(1, 101)]}}}", "10000 runs"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grid_is_refused_before_any_run(tmp_path, data, words, grid, message):
    file, out = tmp_path / "study.yaml", tmp_path / "out"
    file.write_text(f"sweep: {grid}")
    assert message in refusal("sweep", file, *words.split(), data=data, out=out)
    assert not out.exists()


def test_every_study_is_a_sound_grid(tmp_path):
    """All of a grid is checked before its first run looks for the data."""
    studies = [*ROOT.glob("experiments/*/*.yaml"), ROOT / "bench/accuracy.yaml"]
    for number, study in enumerate(studies):
        error = refusal("sweep", study, data="nowhere", out=tmp_path / str(number))
        assert "seed=" in error and "nowhere" in error


@pytest.mark.binding
def test_the_report_has_a_table_for_each_study_and_its_plots(tmp_path, data):
    from experiments import report

    flags = QUICK | {"data": data, "record": "cut,spectrum", "eval_every": 1}
    out = tmp_path / "strategies"
    result = refract("sweep", out=out, strategy="prism,top-n", seed="1,2", **flags)
    report.main(str(tmp_path))
    mean = result["groups"][0]["mean"]["test_accuracy"]
    assert (
        f"| prism | 2 of 2 | {100 * mean:.1f} ± "
        in (tmp_path / "tables.md").read_text()
    )
    assert {path.stem for path in tmp_path.glob("*.png")} == {"bytes", "anme", "rank"}
    (label, points), _ = report.curves(out, report.by_bytes)
    assert label == "prism" and points[-1][1] == pytest.approx(100 * mean)


def test_a_sweep_without_a_test_set_says_so(tmp_path):
    flags = {"model": "mlp", "width": 0.1, "rounds": 1, "seed": "1,2"}
    flags["data"] = write_idx(
        tmp_path / "data", "train", *(x[:200] for x in fashion("t10k"))
    )
    done = attempt("sweep", out=tmp_path / "a", **flags)
    assert "no run is scored" in done.stderr
    done = attempt("sweep", out=tmp_path / "b", validation=0.1, **flags)
    assert done.returncode == 0 and "no run is scored" not in done.stderr
