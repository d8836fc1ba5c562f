"""report.html, `refract report`, and TensorBoard's log."""

import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.browser import (
    MARKUP,
    PHONE,
    browser_fixture,  # noqa: F401
    fits_its_window,
    lines_of,
    visit,
)
from tests.support.program import attempt, metrics_of, refract, refusal
from tests.support.serving import TINY

SMALL = TINY | {"clients": 3, "rounds": 4, "eval_every": 2}
EVENTS = "events.out.tfevents.0.refract"


def runs_in(report):
    return json.loads(
        re.search(r'id="runs"[^>]*>(.*?)</script>', report.read_text())[1]
    )


def curves_of(folder):
    refract("report", folder, out=folder / "other.html")
    (run,) = runs_in(folder / "other.html")
    return run["curves"]


def write_metrics(folder, records):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps(x) + "\n" for x in records)
    )
    return folder


def moved(records):
    return np.cumsum([x["bytes_down"] + x["bytes_up"] for x in records])


def test_a_run_has_a_report_that_needs_no_network(trained, browser):
    records = metrics_of(trained)
    with visit(browser, (trained / "report.html").as_uri(), offline=True) as page:
        (losses,) = lines_of(page, "train_loss").values()
        assert [(p["x"], p["y"]) for p in losses] == [
            (x["round"], x["train_loss"]) for x in records
        ]
        accuracy = round(100 * records[-1]["test_accuracy"])
        shown = page.locator("#figures .value").nth(1).inner_text()
        assert abs(float(shown.rstrip("%")) - accuracy) <= 0.55
        page.get_by_role("button", name="Bytes").click()
        (losses,) = lines_of(page, "train_loss").values()
        assert [p["x"] for p in losses] == list(moved(records))


def test_dense_bytes_are_what_fedavg_moves(tmp_path, data):
    for keep in 0.1, 1:
        refract("simulate", data=data, out=tmp_path / str(keep), keep=keep, **SMALL)
    sharded, dense = metrics_of(tmp_path / "0.1"), metrics_of(tmp_path / "1")
    size = sum(x.nbytes for x in load_file(tmp_path / "1/model.safetensors").values())
    assert sharded[0]["bytes_dense"] == moved(dense)[0] == 2 * 3 * size


def test_a_sweep_is_shown_with_its_seeds_grouped(tmp_path, data, browser):
    out = tmp_path / "sweep"
    result = refract(
        "sweep",
        data=data,
        out=out,
        keep="0.1,0.4",
        seed="1,2,3",
        validation=0.2,
        **SMALL,
    )
    with visit(browser, (out / "report.html").as_uri(), **PHONE) as page:
        for axis, key in ("Round", "round"), ("Time", "seconds"):
            page.get_by_role("button", name=axis).click()
            lines = lines_of(page, "test_accuracy")
            assert lines.pop("Always the commonest class")
            assert list(lines) == ["keep=0.1", "keep=0.4"]
            for points, group in zip(lines.values(), result["groups"], strict=True):
                mean, deviation = group["mean"], group["deviation"]
                expected = {"x": mean[key], "y": mean["test_accuracy"]}
                expected["spread"] = deviation["test_accuracy"]
                assert points[-1] == pytest.approx(expected)
        assert fits_its_window(page)
        page.get_by_label("keep=0.1").uncheck()
        assert list(lines_of(page, "train_loss")) == ["keep=0.4"]


def test_names_stay_text_and_runs_of_one_seed_stay_apart(tmp_path, trained, browser):
    names = [MARKUP.replace("/", "\\"), "{{page.js}} <!--", "caf\udce9"]
    for name in names:
        shutil.copytree(trained, tmp_path / name)
    with (tmp_path / names[0] / "run.yaml").open("a") as file:
        print(f"note: {json.dumps(MARKUP)}", file=file)
    empty = write_metrics(tmp_path / "empty", [])
    refract("report", *names, "empty", f"{empty}/", how={"cwd": tmp_path})
    with visit(browser, (tmp_path / "report.html").as_uri()) as page:
        labels = [*names[:2], "caf?", "empty"]
        expect(page.locator("#groups label")).to_have_text(labels)
        expect(page.locator("#groups")).to_contain_text(f"note {MARKUP}")
        assert page.locator("img, b").count() == 0


def test_a_long_run_is_thinned_evenly_and_keeps_its_totals(tmp_path):
    for count in 1024, 1025, 2049, 30_001:
        rounds = range(1, count + 1)
        records = ({"round": i, "bytes_up": 3, "train_loss": i / 2} for i in rounds)
        curves = curves_of(write_metrics(tmp_path, records))
        at, losses = np.array(curves["train_loss"]).T
        assert 512 <= len(at) <= 1024 and (at[0], at[-1]) == (1, count)
        assert len(set(np.diff(at[:-1]))) == 1 and (losses == at / 2).all()
        assert all(total == 3 * i for i, total in curves["bytes"])


def test_metrics_as_an_editor_saves_them_give_the_same_curves(tmp_path, trained):
    text = (trained / "metrics.jsonl").read_text().strip().replace("\n", "\r\n\r\n")
    (tmp_path / "metrics.jsonl").write_text(text, "utf-8-sig")
    assert curves_of(tmp_path) == runs_in(trained / "report.html")[0]["curves"]
    write_metrics(tmp_path, metrics_of(trained)[2:])
    assert (
        "lacks 2 of its rounds" in attempt("report", ".", how={"cwd": tmp_path}).stderr
    )
    (tmp_path / "metrics.jsonl").write_text(json.dumps(metrics_of(trained)))
    assert "one JSON object" in attempt("report", ".", how={"cwd": tmp_path}).stderr


def test_mistakes_are_named_and_no_other_file_is_lost(tmp_path, trained):
    own, how = tmp_path / "own.html", {"cwd": tmp_path}
    own.write_text("mine")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert "no RUN given" in refusal("report", how=how)
    assert "No such file" in refusal("report", "lost", how=how)
    assert "holds no run" in refusal("report", trained, ".", how=how)
    for out in own, tmp_path:
        assert "is not a report" in refusal("report", trained, out=out)
    assert own.read_text() == "mine"
    assert refract("report", trained, trained / "run.yaml", how=how)["runs"] == 1


def test_a_run_goes_on_without_its_views(tmp_path, data):
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / EVENTS).mkdir()
    done = attempt("simulate", data=data, out=tmp_path, **SMALL)
    assert done.returncode == 0 and len(metrics_of(tmp_path)) == 4
    assert "report is not written" in done.stderr and "log stops" in done.stderr
    assert (tmp_path / "report.html").read_text() == "mine"


def check_tensorboard(reader, run):
    records = metrics_of(run)
    reader.Reload()
    assert {"train_loss", "test_accuracy", "bytes_up"} <= set(reader.Tags()["scalars"])
    for tag in reader.Tags()["scalars"]:
        expected = [(x["round"], pytest.approx(x[tag])) for x in records if tag in x]
        assert [(x.step, x.value) for x in reader.Scalars(tag)] == expected


def test_tensorboard_follows_a_run_across_a_resume(tmp_path, data):
    refract("simulate", data=data, out=tmp_path, **SMALL)
    reader = EventAccumulator(str(tmp_path))
    check_tensorboard(reader, tmp_path)
    refract("simulate", out=tmp_path, resume=True, rounds=6)
    check_tensorboard(reader, tmp_path)


@pytest.mark.parametrize("damage", ["torn", "flipped", "empty", "ahead"])
def test_a_damaged_log_is_made_whole_on_a_resume(tmp_path, data, damage):
    refract("simulate", data=data, out=tmp_path, **SMALL)
    log = (tmp_path / EVENTS).read_bytes()
    ahead = None
    if damage == "ahead":
        shutil.copytree(tmp_path, longer := tmp_path.with_suffix(".longer"))
        refract("simulate", out=longer, resume=True, rounds=7)
        ahead = (longer / EVENTS).read_bytes()
    flipped = log[:300] + bytes([log[300] ^ 1]) + log[301:]
    ways = {"torn": log[:-9], "flipped": flipped, "empty": b"", "ahead": ahead}
    (tmp_path / EVENTS).write_bytes(ways[damage])
    refract("simulate", out=tmp_path, resume=True, rounds=5)
    check_tensorboard(EventAccumulator(str(tmp_path)), tmp_path)
