"""`refract simulate`, as a user runs it."""

import os
import pty
import re
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from tests.support.datasets import fashion, write_fashion
from tests.support.program import (
    FASHION_MNIST,
    ROOT,
    attempt,
    command_line,
    disk_of,
    metrics_of,
    model_bytes,
    refract,
    refusal,
    snapshot,
)

SMALL = {"clients": 12, "per_round": 5, "rounds": 3}
LONG = {"clients": 40, "per_round": 2, "rounds": 60, "eval_every": 7}


TRAINING_FLAGS = """
seed=2 strategy=top-n sampler=systematic aggregate=delta svd=randomized:0.3 epochs=2
batch=7 lr=0.01 schedule=constant momentum=0 decay=0.1 clip-lr=1 clip-norm=0
augment=flip-crop partition=iid capacity-weight=1 dense=fc* factorize=conv2*
dense-layers=2 scaling=none holdout=0.3 budget=uniform fade=0.9 absent=0.5
"""


def without_times(run):
    return [{**record, "seconds": 0} for record in metrics_of(run)]


def test_a_run_leaves_its_model_options_and_metrics(tmp_path, data):
    flags = SMALL | {"eval_every": 2, "validation": 0.1, "budget": "uniform"}
    result = refract("simulate", data=data, out=tmp_path, **flags)
    assert {p.name for p in tmp_path.iterdir()} == {
        "events.out.tfevents.0.refract",
        "report.html",
        "model.safetensors",
        "best.safetensors",
        "optimizer-3.safetensors",
        "run.yaml",
        "metrics.jsonl",
    }
    records = metrics_of(tmp_path)
    assert [r["round"] for r in records] == [1, 2, 3]
    assert ["test_accuracy" in r for r in records] == [False, True, True]
    for record in records:
        assert record["clients"] == 5 and record["train_loss"] > 0 < record["seconds"]
        assert record["bytes_up"] == 5 * 4 * 24922
        assert record["bytes_down"] == 5 * 4 * (24922 + 4 + 7 + 7 + 13)
    for key in ("test_accuracy", "test_loss", "validation_accuracy"):
        assert result[key] == records[-1][key]


@pytest.mark.parametrize(
    "flags",
    [
        {},
        {"strategy": "prism", "aggregate": "factors", "augment": "flip-crop"},
        {"keep": "0.1:2,0.3:1,1:1", "aggregate": "delta", "sampler": "systematic"},
        {"strategy": "unbiased", "svd": "randomized:0.5", "model": "mlp"},
    ],
)
def test_the_same_bytes_at_1_2_and_8_threads(tmp_path, data, flags):
    runs = [tmp_path / name for name in ("1", "2", "8")]
    for run in runs:
        refract("simulate", data=data, out=run, threads=run.name, **SMALL, **flags)
    assert len({model_bytes(run) for run in runs}) == 1
    assert without_times(runs[0]) == without_times(runs[1]) == without_times(runs[2])


@pytest.mark.parametrize(
    "flag",
    TRAINING_FLAGS.split(),
)
def test_each_option_reaches_the_training(tmp_path, data, flag):
    flags = {
        "clients": 30,
        "per_round": 4,
        "rounds": 2,
        "keep": "0.1,0.2",
        "lr": 0.05,
        "width": 0.5,
        "data": data,
    }
    name, value = flag.split("=")
    if name in ("sampler", "clip-lr"):
        flags["strategy"] = "collective"
    refract("simulate", out=tmp_path / "a", **flags)
    refract("simulate", out=tmp_path / "b", **flags | {name: value})
    a, b = (
        load_file(tmp_path / run / "model.safetensors")["head.bias"] for run in "ab"
    )
    assert not np.array_equal(a, b)


def test_run_yaml_repeats_the_run_from_anywhere(tmp_path, data):
    shutil.copytree(data, tmp_path / "my: data #1")
    shutil.copy(ROOT / "nn/models/mlp.yaml", tmp_path / "net.yaml")
    done = attempt(
        "simulate",
        data="my: data #1",
        model="net.yaml",
        out="a",
        dense="*3.weight",
        how={"cwd": tmp_path},
        **SMALL,
    )
    assert done.returncode == 0, done.stderr
    refract("simulate", tmp_path / "a/run.yaml", out=tmp_path / "b")
    assert model_bytes(tmp_path / "a") == model_bytes(tmp_path / "b")


def test_the_example_can_be_run_twice_under_runs(tmp_path, data):
    for _ in range(2):
        done = attempt(
            "simulate",
            ROOT / "examples/fashion-mnist.yaml",
            data=data,
            rounds=1,
            how={"cwd": tmp_path},
        )
        assert done.returncode == 0, done.stderr
    assert len(list(tmp_path.glob("runs/cnn-*/model.safetensors"))) == 2


def test_with_mixed_capacities_the_full_models_accuracy_rises(tmp_path):
    refract(
        "simulate",
        data=FASHION_MNIST,
        test=write_fashion(tmp_path / "few", 1, 500),
        out=tmp_path / "run",
        clients=600,
        partition="dirichlet:1",
        keep="0.1:60,0.4:40",
        rounds=20,
        eval_every=1,
        lr=0.06,
    )
    accuracies = [record["test_accuracy"] for record in metrics_of(tmp_path / "run")]
    assert accuracies[0] < accuracies[5] < accuracies[-1]
    assert accuracies[-1] > 0.65


def test_a_folder_of_images_trains(tmp_path):
    images, labels = fashion("t10k")
    names = {1: "trousers", 7: "tennis shoe", 8: "sac à main"}
    for i in np.flatnonzero(np.isin(labels[:600], list(names))):
        folder = (
            tmp_path / "photos" / ("test" if i % 4 == 0 else "train") / names[labels[i]]
        )
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[i]).resize((30 + i % 3, 32)).save(
            folder / f"{i}.{('png', 'jpg')[i % 2]}"
        )
    result = refract(
        "simulate",
        data=tmp_path / "photos",
        input="3x16x16",
        out=tmp_path / "run",
        clients=2,
        partition="iid",
        rounds=10,
        batch=8,
    )
    assert result["test_accuracy"] > 0.8
    assert (
        refract("eval", tmp_path / "run", data=tmp_path / "photos/test")["accuracy"]
        == result["test_accuracy"]
    )


def test_init_starts_from_a_runs_model(tmp_path, data, trained):
    result = refract(
        "simulate",
        init=trained,
        data=data,
        out=tmp_path,
        clients=2,
        rounds=1,
        keep=1,
        lr=1e-9,
    )
    assert result["test_accuracy"] == metrics_of(trained)[-1]["test_accuracy"] > 0.5


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, data):
    out = tmp_path_factory.mktemp("undisturbed")
    refract("simulate", data=data, out=out, **LONG)
    return out


def stop_after(logged, number, out, **flags):
    """Signals a run once it has logged that many rounds."""
    line = command_line("simulate", out=out, **flags)
    with subprocess.Popen(
        line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        log = out / "metrics.jsonl"
        while process.poll() is None and not (
            log.exists() and log.read_text().count("\n") >= logged
        ):
            time.sleep(0.001)
        process.send_signal(number)
        return process.communicate()[1], process.returncode


def test_ctrl_c_and_resume_give_the_same_bytes(tmp_path, data, undisturbed):
    said, status = stop_after(3, signal.SIGINT, tmp_path, data=data, **LONG)
    done = len(metrics_of(tmp_path))
    assert status == 1 and done < 60
    assert f"interrupted; the run is safe up to round {done}, and --resume" in said
    refract("simulate", out=tmp_path, resume=True, threads=3)
    assert model_bytes(tmp_path) == model_bytes(undisturbed)
    assert without_times(tmp_path) == without_times(undisturbed)


def test_a_run_killed_again_and_again_ends_the_same(tmp_path, data, undisturbed):
    for rounds in (1, 5, 9, 13):
        _, status = stop_after(
            rounds, signal.SIGKILL, tmp_path, data=data, resume=True, **LONG
        )
        assert status == -signal.SIGKILL
    refract("simulate", tmp_path / "run.yaml", resume=True)
    assert model_bytes(tmp_path) == model_bytes(undisturbed)
    assert without_times(tmp_path) == without_times(undisturbed)
    assert len(list(tmp_path.iterdir())) == 7


def test_a_full_disk_gets_one_line_and_costs_no_round(tmp_path, data):
    flags = {"data": data, "schedule": "constant", **SMALL}
    run, whole = tmp_path / "run", tmp_path / "whole"
    refract("simulate", out=run, **flags)
    before = model_bytes(run)
    line = refusal(
        "simulate",
        out=run,
        resume=True,
        rounds=5,
        status=1,
        how=disk_of(len(before) // 2),
    )
    assert "cannot write" in line and "safe up to round 3" in line
    assert model_bytes(run) == before

    refract("simulate", out=run, resume=True)
    refract("simulate", out=whole, **flags | {"rounds": 5})
    assert model_bytes(run) == model_bytes(whole)
    assert without_times(run)[3:] == without_times(whole)[3:]


def test_a_finished_run_is_never_overwritten(tmp_path, data, trained):
    run = shutil.copytree(trained, tmp_path / "moved")
    before = snapshot(run)
    other = write_fashion(tmp_path / "other", 1201, 400)
    resuming = {"out": run, "resume": True}
    assert "add --resume" in refusal("simulate", data=data, out=run)
    assert "--lr 0.2: the run has 0.1" in refusal("simulate", lr=0.2, **resuming)
    assert "--model mlp: the run has cnn" in refusal(
        "simulate", model="mlp", **resuming
    )
    assert "has done 10" in refusal("simulate", rounds=9, **resuming)
    assert "not the data that the run began with" in refusal(
        "simulate", data=other, **resuming
    )
    result = refract("simulate", lr="1e-1", scaling="standard", **resuming)
    assert result["test_accuracy"] == metrics_of(run)[-1]["test_accuracy"]
    assert snapshot(run) == before


def test_a_damaged_run_is_reported_and_left_alone(tmp_path, trained):
    run = shutil.copytree(trained, tmp_path / "run")
    (run / "model.safetensors").write_bytes(model_bytes(trained)[:-100])
    before = snapshot(run)
    assert "truncated" in refusal("simulate", out=run, resume=True, rounds=11)
    assert snapshot(run) == before


def test_truncated_data_is_named_and_leaves_no_folder(tmp_path, data):
    images = shutil.copytree(data, tmp_path / "data") / "t10k-images-idx3-ubyte"
    images.write_bytes(images.read_bytes()[:-1])
    line = refusal("simulate", data=images.parent, out=tmp_path / "run")
    assert str(images) in line and "truncated" in line
    assert not (tmp_path / "run").exists()


def test_diverging_clients_are_left_out_and_the_cause_named(tmp_path, data):
    line = refusal(
        "simulate",
        data=data,
        out=tmp_path,
        model="mlp",
        clients=10,
        lr=1e12,
        clip_norm=0,
        status=1,
    )
    assert "no usable update" in line and "diverged at a rate of" in line
    assert all(
        np.isfinite(w).all() for w in load_file(tmp_path / "model.safetensors").values()
    )


def on_a_terminal(line, **environment):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | environment
    with (
        subprocess.Popen(
            line, stdout=subprocess.DEVNULL, stderr=theirs, env=environment
        ),
        open(ours, "rb", 0) as screen,
    ):
        os.close(theirs)
        shown = b""
        try:
            while piece := screen.read(4096):
                shown += piece
        except OSError:  # the other end has closed
            pass
    return shown.decode()


def test_progress_is_a_bar_on_a_terminal_and_plain_lines_elsewhere(tmp_path, data):
    flags = {"data": data, "eval_every": 1, **SMALL}
    plain = attempt("simulate", out=tmp_path / "a", **flags).stderr
    assert re.search(r"^round 2/3  loss \S+  accuracy \S+%  \d+s left$", plain, re.M)
    assert "\x1b" not in plain
    assert "\r[\x1b[32m###" in on_a_terminal(
        command_line("simulate", out=tmp_path / "b", **flags)
    )
    shown = on_a_terminal(
        command_line("simulate", out=tmp_path / "c", **flags), NO_COLOR="1"
    )
    assert re.search(r"\r\[#+ +\] round 2/3 .*accuracy", shown) and "\x1b" not in shown
    assert attempt("simulate", out=tmp_path / "d", quiet=True, **flags).stderr == ""


def test_a_checkpoint_keeps_its_scaling_and_choice_of_tensors(tmp_path, data):
    flags = {"data": data, "clients": 2, "rounds": 1, "model": "cnn"}
    first = refract(
        "simulate", out=tmp_path / "a", scaling="none", factorize="conv2*", **flags
    )
    assert (
        refract("eval", tmp_path / "a", data=data, model="cnn")["loss"]
        == first["test_loss"]
    )
    refract("simulate", out=tmp_path / "b", init=tmp_path / "a", **flags)
    assert 'scaling: "0:1"' in (tmp_path / "b/run.yaml").read_text()
    assert [x["name"] for x in refract("spectrum", tmp_path / "b")["layers"]] == [
        "conv2.weight"
    ]
    moved = (tmp_path / "a").rename(tmp_path / "moved")
    refract(
        "simulate", out=tmp_path / "b", init=moved, resume=True, **flags | {"rounds": 2}
    )


def test_a_users_own_run_yaml_is_not_overwritten(tmp_path, data):
    (tmp_path / "run.yaml").write_text(f"data: {data}  # mine\n")
    assert "your own run.yaml" in refusal(
        "simulate", tmp_path / "run.yaml", resume=True
    )
    assert "# mine" in (tmp_path / "run.yaml").read_text()


def test_a_short_run_in_which_nothing_trained_fails(tmp_path, data):
    flags = {"model": "mlp", "clients": 2, "rounds": 2, "lr": 1e12, "clip_norm": 0}
    assert "no round had a usable update" in refusal(
        "simulate", data=data, out=tmp_path, status=1, **flags
    )
