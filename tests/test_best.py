"""--best, --patience and best.safetensors, in every kind of run."""

import json
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file

from examples import wire
from tests.support.program import attempt, metrics_of, refract, refusal, snapshot
from tests.support.serving import (
    TINY,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    rounds_done,
    tensor_bytes,
)

# Whole layers at a steady rate soon learn the table's noise by heart.
OVERFITS = TINY | {"clients": 3, "partition": "iid", "keep": 1, "aggregate": "fedhm"}
OVERFITS |= {"lr": 0.1, "epochs": 4, "schedule": "constant"}
OVERFITS |= {"rounds": 30, "eval_every": 1}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    random = np.random.default_rng(0)
    features = random.normal(size=(360, 24)).round(3)
    labels = features[:, 0] + random.normal(size=360) > 0
    path = tmp_path_factory.mktemp("table") / "noisy.csv"
    header = ",".join([*(f"x{i}" for i in range(24)), "label"])
    np.savetxt(path, np.c_[features, labels], "%g", ",", header=header, comments="")
    return path


def best_bytes(run):
    return tensor_bytes(run / "best.safetensors")


def best_by(run, key):
    sign = -1 if key.endswith("loss") else 1
    return max(metrics_of(run), key=lambda m: (sign * m[key], m["round"]))


@pytest.mark.parametrize(
    ("flags", "key"),
    [
        ({"validation": 0.3}, "validation_loss"),
        ({"holdout": 0.3}, "holdout_loss"),
        ({"validation": 0.3, "holdout": 0.3, "best": "auc"}, "validation_auc"),
        ({"validation": 0.3, "best": "holdout_macro_f1"}, "holdout_macro_f1"),
        ({"best": "accuracy"}, "holdout_accuracy"),
        (
            {"validation": 0.3, "record": "cut", "best": "cut_validation_loss"},
            "cut_validation_loss",
        ),
    ],
)
def test_a_simulation_keeps_its_best_model(lab, table, flags, key):
    flags = OVERFITS | {"data": table, "test": table, "rounds": 12} | flags
    result = refract("simulate", out=lab.run, **flags)
    best = best_by(lab.run, key)
    assert best["round"] < 12 and not result["stopped_early"]
    assert (result["best_round"], result["best_by"]) == (best["round"], key)
    assert {key, "test_loss", "test_auc"} <= result["best"].keys()
    assert result["best"].items() <= best.items()
    assert best_bytes(lab.run) == lab.simulated(**flags | {"rounds": best["round"]})
    assert not (lab.run / "models").exists()


@pytest.mark.parametrize("command", ["simulate", "launch"])
def test_the_test_set_never_chooses(lab, table, command):
    header, *rows = table.read_text().splitlines()
    opposite = lab.folder / "opposite.csv"
    opposite.write_text("\n".join([header, *(x[:-1] + "10"[int(x[-1])] for x in rows)]))
    flags = OVERFITS | {"data": table, "test": opposite, "rounds": 4}
    result = refract(command, out=lab.run, **flags)
    assert best_by(lab.run, "test_loss")["round"] < 4
    assert (result["best_round"], result["best_by"]) == (4, None)
    assert best_bytes(lab.run) == tensor_bytes(lab.run)
    assert "\nholdout: 0\n" in (lab.run / "run.yaml").read_text()


def test_patience_ends_a_run_until_it_is_raised(lab, table):
    flags = OVERFITS | {"data": table, "patience": 2}
    done = attempt("simulate", out=lab.run, **flags)
    assert done.returncode == 0, done.stderr
    best = best_by(lab.run, "holdout_loss")["round"]
    assert rounds_done(lab.run) == best + 2 < 30
    assert "\nholdout: 0.1\n" in (lab.run / "run.yaml").read_text()
    assert f"no better holdout_loss in 2 evaluations; round {best} is" in done.stderr
    assert "stopped early" in done.stdout and "best.safetensors" in done.stdout

    before = snapshot(lab.run)
    result = refract("simulate", out=lab.run, resume=True)
    assert result["stopped_early"] and snapshot(lab.run) == before
    assert refract("simulate", out=lab.run, resume=True, rounds=40)["stopped_early"]
    assert rounds_done(lab.run) == best + 2
    assert "the run has auto" in refusal(
        "simulate", out=lab.run, resume=True, best="auc"
    )

    refract("simulate", out=lab.run, resume=True, patience=5)
    assert rounds_done(lab.run) > best + 2
    assert tensor_bytes(lab.run) == lab.simulated(**flags | {"patience": 5})
    assert best_bytes(lab.run) == best_bytes(lab.folder / "simulated")


def test_a_score_that_stands_still_exhausts_the_patience(lab, table):
    flags = {"lr": 1e-9, "best": "accuracy", "patience": 2, "eval_every": 3}
    result = refract("simulate", data=table, out=lab.run, **OVERFITS | flags)
    assert result["rounds"] == result["best_round"] == 9


@pytest.mark.parametrize(
    "flags",
    [
        {"patience": 2, "per_round": 1, "keep": "0.3,1"},
        {"patience": 2, "best": "balanced_accuracy", "holdout": 0.3, "eval_every": 2},
        {"patience": 2, "validation": 0.2},
        {"holdout": 0.2, "per_round": 1, "rounds": 10},
    ],
)
def test_launch_chooses_and_stops_as_simulate_does(lab, table, flags):
    flags = OVERFITS | {"data": table} | flags
    simulated = refract("simulate", out=lab.folder / "simulated", **flags)
    assert simulated["stopped_early"] or simulated["best_round"] < 10
    done = attempt("launch", out=lab.run, json=True, **flags)
    assert done.returncode == 0 and "have not heard" not in done.stderr, done.stderr
    launched = json.loads(done.stdout)
    for key in "rounds", "stopped_early", "best_round", "best_by":
        assert launched[key] == simulated[key]
    key = launched["best_by"]
    assert launched["best"][key] == pytest.approx(simulated["best"][key])
    assert tensor_bytes(lab.run) == tensor_bytes(lab.folder / "simulated")
    assert best_bytes(lab.run) == best_bytes(lab.folder / "simulated")
    again = refract("launch", out=lab.run, resume=True)
    assert (again["rounds"], again["best"]) == (launched["rounds"], launched["best"])


@pytest.mark.parametrize("command", ["simulate", "launch"])
def test_kills_change_neither_the_best_nor_the_end(lab, table, command):
    flags = OVERFITS | {"data": table, "patience": 8, "epochs": 20}
    expected = lab.simulated(**flags)
    for goal in 1, 3, 6:
        run = lab.start(command, out=lab.run, resume=True, **flags)
        run.expect(lambda goal=goal: rounds_done(lab.run) >= goal)
        run.kill()
        assert goal > 1 or run.child.returncode == -signal.SIGKILL
    assert refract(command, out=lab.run, resume=True)["stopped_early"]
    assert tensor_bytes(lab.run) == expected
    assert best_bytes(lab.run) == best_bytes(lab.folder / "simulated") != expected


def test_a_folder_stands_for_its_best_model_if_the_run_asked_for_one(lab, table):
    flags = OVERFITS | {"data": table, "validation": 0.3, "rounds": 12}
    refract("simulate", out=lab.run, best="loss", **flags)
    latest = lab.simulated(**flags)
    assert best_bytes(lab.run) == best_bytes(lab.folder / "simulated") != latest
    for run, name in (lab.run, "best"), (lab.folder / "simulated", "model"):
        meant, out = run / f"{name}.safetensors", lab.folder / "out.safetensors"
        assert refract("eval", run, data=table) == refract("eval", meant, data=table)
        assert refract("predict", run, table) == refract("predict", meant, table)
        done = attempt("export", run, out=out)
        assert tensor_bytes(out) == tensor_bytes(meant)
        assert ("best model" in done.stderr) == (name == "best")


def test_a_sweep_gives_each_runs_best_round(tmp_path, table):
    flags = OVERFITS | {"data": table, "test": table, "patience": 2, "seed": "1,2"}
    (group,) = refract("sweep", out=tmp_path, **flags)["groups"]
    for run in group["runs"]:
        best, result = best_by(tmp_path / run["folder"], "holdout_loss"), run["result"]
        assert result["best_round"] == best["round"] == result["round"] - 2
        assert result["best_test_loss"] == best["test_loss"]
    assert {"best_round", "best_test_auc"} <= group["mean"].keys()


def test_a_private_run_keeps_its_latest_model(lab, table):
    flags = {"dp_epsilon": 1, "scaling": "none", "clients": 3, "eval_every": 1}
    flags |= TINY | {"data": table, "validation": 0.2, "holdout": 0.2, "rounds": 4}
    result = refract("simulate", out=lab.run, **flags)
    assert (result["best_round"], result["best_by"]) == (4, None)


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("simulate", {"best": "test_accuracy"}, "the test set never chooses"),
        ("simulate", {"best": "acuracy"}, "the nearest is 'accuracy'"),
        ("launch", {"best": "max:dice"}, "unknown score 'dice'"),
        ("serve", {"best": "dice"}, "max:NAME or min:NAME"),
        ("serve", {"best": "max:Dice"}, "a score's name is a small letter"),
        ("serve", {"best": "max:validation_dice"}, "only the built-in scores"),
        ("simulate", {"best": "max:loss"}, "the best loss is the lowest"),
        ("simulate", {"best": "validation_auc"}, "the run has no --validation"),
        ("launch", {"best": "cut_validation_auc", "validation": 0.1}, "--record cut"),
        ("simulate", {"best": "train_loss"}, "scores no round's model"),
        ("simulate", {"patience": 2, "holdout": 0}, "--holdout is 0"),
        ("simulate", {"patience": 2, "dp_epsilon": 1}, "void --dp-epsilon"),
        ("serve", {"best": "auc", "dp_epsilon": 1, "validation": 0.1}, "void --dp"),
        ("sweep", {"best": "loss,test_loss"}, "the test set never chooses"),
    ],
)
def test_what_cannot_choose_is_refused_before_the_data(lab, command, flags, words):
    assert words in refusal(command, data="nowhere", out=lab.run, **flags)
    assert not lab.run.exists()


def test_clients_too_small_for_an_auc_are_named_as_the_cause(lab, table):
    flags = OVERFITS | {"data": table, "clients": 30, "best": "auc"}
    done = attempt("simulate", out=lab.run, **flags)
    assert done.returncode == 2 and "for 10 held-out examples" in done.stderr


def test_a_server_without_the_architecture_cannot_validate(lab, table):
    init = lab.folder / "init.safetensors"
    save_file({"w": np.ones((8, 8), np.float32)}, init)
    flags = {"init": init, "data": table, "validation": 0.2, "patience": 2}
    assert "--validation cannot choose" in refusal("serve", out=lab.run, **flags)


def test_a_run_without_scores_cannot_be_resumed_with_patience(tmp_path, trained):
    run = shutil.copytree(trained, tmp_path / "run")
    assert "began with neither" in refusal("simulate", out=run, resume=True, patience=2)


# ---- Devices that the tests drive ------------------------------------------


def score_of(task, loss):
    return {"round": task.round, "examples": 10, "loss": loss, "accuracy": 0.5}


def give_score(device, loss):
    """It does not wait for the answer, which may have to wait for others."""
    poll = wire.Poll(score=score_of(device.task("EVALUATE"), loss))
    log = device.server.run / "evaluations.jsonl"
    before = log.read_bytes()
    with device.server.connect() as connection:
        bearer = {"Authorization": f"Bearer {device.credential}"}
        connection.request("POST", "/v1/task", poll.SerializeToString(), bearer)
        device.server.expect(lambda: log.read_bytes() != before)


def round_of_model(device):
    manifest, _ = wire.unpack(device.ask("GET", "/v1/model").ok(), 0)
    return int({x.key: x.value for x in manifest.metadata}["refract.round"])


def test_a_server_waits_for_scores_and_tells_devices_that_it_has_stopped(lab):
    server = lab.serve_checkpoint(clients=1, rounds=9, eval_every=1, patience=2)
    (a,) = enrol(server, "a", evaluates=True)
    for done, loss in enumerate([3, 1, 2, 2], 1):
        a.work()
        server.reaches(state="scoring", rounds_done=done, round=done)
        give_score(a, loss)
    server.reaches(state="finished", rounds_done=4, best_round=2)
    assert "early" in server.status()["activity"] and round_of_model(a) == 2
    finish(server, [a])
    assert "round 2 is the best" in server.log

    lab.start("serve", out=lab.run, resume=True).ends()
    a.server = server = lab.resume(server, patience=3)
    a.work()
    give_score(a, 2)
    finish(server, [a])
    assert rounds_done(lab.run) == 5


def test_a_server_killed_among_the_scores_asks_for_all_of_them_again(lab):
    server = lab.serve_checkpoint(rounds=9, eval_every=1, patience=1)
    a, b = devices = enrol(server, "ab", evaluates=True)
    for device in devices:
        device.work()
    for device in devices:
        give_score(device, 2)
    for device in devices:
        device.work()
    give_score(a, 5)
    server.kill()
    a.server = b.server = server = lab.resume(server)
    give_score(a, 5)
    give_score(b, 1)  # which alone would be better
    server.reaches(state="finished", rounds_done=2, best_round=1)


def test_a_device_that_gives_no_score_is_waited_for_until_the_deadline(lab):
    server = lab.serve_checkpoint(rounds=1, best="loss", stay=True)
    a, _ = devices = enrol(server, "ab", evaluates=True)
    for device in devices:
        device.work()
    server.reaches(state="scoring")
    server.kill()
    server = lab.resume(server, stay=True, deadline="0.2s")
    server.reaches(state="finished", present=0)
    server.says("leave out b: it missed the deadline")
    server.says("gave round 1 no holdout_loss")
    assert round_of_model(a) == 1


def test_unasked_a_server_goes_on_but_the_final_model_awaits_the_scores(lab):
    server = lab.serve_checkpoint(rounds=2, eval_every=1, holdout=0.1, grace="1h")
    (a,), (b,) = enrol(server, "a", evaluates=True), enrol(server, "b")
    a.work()
    b.work()
    b.work()  # though a has not scored round 1
    a.task(score=score_of(a.task("EVALUATE"), 2))
    a.work()
    b.task("FINISHED")
    with ThreadPoolExecutor() as pool:
        saved = pool.submit(round_of_model, b)
        task = a.task("EVALUATE")
        assert server.status()["best_round"] == 1
        a.task("FINISHED", score=score_of(task, 1))
    assert saved.result() == 2
    finish(server, [a, b])
