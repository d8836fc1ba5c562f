"""Differential privacy in whole runs: the mechanism, the budget and the refusals."""

import json
import shutil

import numpy as np
import pytest
from safetensors import safe_open

from tests.support.mpi import mpirun
from tests.support.program import attempt, metrics_of, model_bytes, refract, refusal
from tests.support.rig import STRUCK, rigged
from tests.support.serving import (
    TINY,
    all_end,
    enrol,
    lab_fixture,  # noqa: F401
    tensors,
    write_checkpoint,
)

PRIVATE = TINY | {"scaling": "0.3:0.35", "dp_epsilon": 4, "clients": 40}
PRIVATE |= {"partition": "iid", "rounds": 5}
SERVED = {"aggregate": "delta", "freeze": "norm.running*,norm.num*", "stay": True}


def charges(run):
    lines = (run / "privacy.jsonl").read_text().splitlines()
    return [json.loads(x) for x in lines if x.endswith("}")]


def change_of(lab):
    with safe_open(lab.folder / "init.safetensors", "numpy") as start:
        return {k: v - start.get_tensor(k) for k, v in tensors(lab.run).items()}


def test_the_noise_is_calibrated_to_spend_the_budget(tmp_path, data):
    result = refract("simulate", data=data, out=tmp_path, **PRIVATE)
    spent = [record["epsilon"] for record in metrics_of(tmp_path)]
    assert spent == sorted(spent) == [x["epsilon"] for x in charges(tmp_path)]
    assert len(spent) == 5 and 3.98 < result["epsilon"] == spent[-1] <= 4
    with safe_open(tmp_path / "model.safetensors", "numpy") as model:
        assert "refract.data" not in model.metadata()

    before = model_bytes(tmp_path)
    done = attempt("simulate", out=tmp_path, resume=True, rounds=50)
    assert done.returncode == 0 and "ends the run after round 5 of 50" in done.stderr
    assert model_bytes(tmp_path) == before
    assert "cannot resume" in refusal(
        "simulate", out=tmp_path, resume=True, dp_epsilon=9
    )


def test_a_given_noise_ends_the_run_when_the_budget_is_spent(tmp_path, data):
    flags = PRIVATE | {"rounds": 1000, "dp_noise": 2}
    result = refract("simulate", data=data, out=tmp_path, **flags)
    assert 10 < result["rounds"] < 100 and 3.9 < result["epsilon"] <= 4
    assert "test_accuracy" in metrics_of(tmp_path)[-1]


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_seed_decides_neither_the_members_nor_the_noise(tmp_path, data, ranks):
    flags = PRIVATE | {"data": data, "rounds": 60, "per_round": 1, "width": 0.03}
    for name in "ab":
        how = {"under": mpirun(ranks)} if ranks > 1 else {}
        refract("simulate", out=tmp_path / name, **flags, **how)
    a, b = ([x["clients"] for x in metrics_of(tmp_path / name)] for name in "ab")
    assert a != b and 0 in a and max(a) > 1 and 50 < sum(a + b) < 210


def test_each_client_counts_once_up_to_the_bound_over_a_fixed_denominator(lab):
    flags = SERVED | {"clients": 4, "dp_epsilon": 1e4, "dp_noise": 0.1, "dp_clip": 20}
    server = lab.serve_checkpoint(**flags)
    small, large, quits, empty = enrol(server, "abcd")
    small.work(step=0.1, examples=1)
    large.work(step=1000, examples=99999)
    empty.work(examples=0)
    quits.task()
    quits.task("FINISHED", decline={"task": quits.id, "reason": "no"})
    moved = change_of(lab)["first.weight"]
    values, deviation = moved.size + 40, 0.1 * 20 / 4
    wanted = (0.1 + 20 / np.sqrt(values)) / 4
    assert moved.mean() == pytest.approx(wanted, abs=7 * deviation / 96)
    assert metrics_of(lab.run)[0]["clipped"] == 1


def test_the_noise_on_every_coordinate_has_the_stated_variance(lab):
    flags = SERVED | {"clients": 2, "dp_epsilon": 9, "dp_noise": 3, "dp_clip": 0.02}
    server = lab.serve_checkpoint(**flags)
    for device in enrol(server, "ab"):
        device.work(step=0)
    server.reaches(rounds_done=1)
    change = change_of(lab)
    for name in "first.weight", "mid.weight", "norm.weight":
        size = change[name].size
        ratio = np.mean(np.square(change[name] / (3 * 0.02 / 2)))
        assert ratio == pytest.approx(1, abs=8 * np.sqrt(2 / size))
        assert np.count_nonzero(change[name]) > 0.95 * size
    assert np.linalg.matrix_rank(change["mid.weight"]) == 40
    assert not change["norm.running_mean"].any()


def test_the_cut_is_the_same_whoever_answers(lab):
    flags = SERVED | {"aggregate": "truncated", "keep": "0.1,0.5", "clients": 2}
    flags |= {"dp_epsilon": 9, "dp_noise": 3, "dp_clip": 1e-7}
    layers = []
    for absent in "weak", "strong":
        server = lab.serve_checkpoint(absent, **flags)
        (weak,), (strong,) = enrol(server, "a", keep=100), enrol(server, "b", keep=500)
        weak.work(examples=int(absent != "weak"))
        strong.work(examples=int(absent != "strong"))
        server.reaches(rounds_done=1)
        layers.append(tensors(server.run)["mid.weight"])
    assert np.allclose(*layers, atol=1e-5)
    assert np.linalg.matrix_rank(layers[0], tol=1e-4) == 20


def test_devices_learn_nothing_of_a_round_but_the_model(lab):
    server = lab.serve_checkpoint(clients=2, rounds=2, dp_epsilon=4, **SERVED)
    a, b = enrol(server, "ab")
    a.work()
    b.work()
    server.reaches(rounds_done=1)
    a.task()
    status = server.status()
    assert status["last_round"] is None and status["activity"] == "training"
    assert 0 < status["privacy"]["epsilon"] < 4 and "refusals" not in status
    a.ask("GET", "/metrics").refuses(403, "operator")
    for other in 1, 2:  # the first is b's, and the second nobody's
        a.ask("GET", f"/v1/shards/{a.id + other:016x}").refuses(410)
    assert refract("status", lab.run)["last_round"]["clients"] == 2


def test_real_devices_go_through_rounds_that_pick_nobody(lab, data):
    flags = PRIVATE | {"data": data, "clients": 3, "per_round": 1, "rounds": 60}
    del flags["partition"]
    server = lab.serve(**flags)
    all_end(*lab.parts(server, data, 3), server)
    turnout = [record["clients"] for record in metrics_of(lab.run)]
    assert len(turnout) == 60 and 0 in turnout and max(turnout) > 1


def test_no_model_is_written_before_its_charge(tmp_path, data):
    flags, run, forfeits = PRIVATE | {"data": data, "rounds": 2}, tmp_path / "run", 0
    for nth in range(1, 200):
        shutil.rmtree(run, ignore_errors=True)
        if STRUCK not in rigged(f"disk {nth}", "simulate", out=run, **flags).stderr:
            break
        if not (run / "privacy.jsonl").exists():
            assert not (run / "metrics.jsonl").exists() or not metrics_of(run)
            continue
        with safe_open(run / "model.safetensors", "numpy") as model:
            assert int(model.metadata()["refract.round"]) <= len(charges(run))
        result = refract("simulate", out=run, resume=True)
        assert len(charges(run)) == 2 and result["epsilon"] <= 4
        forfeits += result["rounds"] < 2
    assert forfeits > 0 and nth < 199


def test_a_lost_or_edited_ledger_is_refused(tmp_path, data):
    refract("simulate", data=data, out=tmp_path, **PRIVATE)
    options = (tmp_path / "run.yaml").read_text()
    (tmp_path / "run.yaml").write_text(options.replace("per-round: 10", "per-round: 1"))
    assert "had a rate of 0.25" in refusal("simulate", out=tmp_path, resume=True)
    (tmp_path / "run.yaml").write_text(options)
    (tmp_path / "privacy.jsonl").unlink()
    assert "0 of the 5 rounds" in refusal("simulate", out=tmp_path, resume=True)


@pytest.mark.parametrize(
    ("command", "flags", "words"),
    [
        ("simulate", {"aggregate": "fedhm"}, "--aggregate must be delta"),
        ("simulate", {"fade": 0.2}, "--fade follows"),
        ("simulate", {"budget": "spectral", "keep": "0.1,0.3"}, "several classes"),
        ("simulate", {"capacity_weight": 1}, "unequal weights"),
        ("simulate", {"guard": 3}, "--guard takes its bound"),
        ("simulate", {"svd": "randomized:0.5"}, "randomized"),
        ("simulate", {"absent": 0.5}, "--absent"),
        ("simulate", {"scaling": "standard"}, "statistics of the clients' data"),
        ("simulate", {"dp_delta": 0.1}, "give less than 0.025"),
        ("simulate", {"dp_noise": 0.2}, "one round spends more"),
        ("simulate", {"dp_epsilon": 0}, "from 0.01"),
        ("launch", {"quorum": 2}, "--quorum"),
        ("launch", {"over_select": 1.5}, "--over-select"),
        ("serve", {"per_round": 41}, "cannot be the fewer"),
    ],
)
def test_what_would_void_the_guarantee_is_refused(
    tmp_path, data, command, flags, words
):
    flags = {k: v for k, v in (PRIVATE | flags).items() if k != "partition"}
    assert words in refusal(command, data=data, out=tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()


def test_buffers_and_stray_options_are_refused(tmp_path, data):
    init = write_checkpoint(tmp_path / "init.safetensors")
    flags = {"out": tmp_path / "run", "dp_epsilon": 1}
    assert "the buffer 'norm." in refusal("serve", init=init, **flags)
    assert "need --dp-epsilon" in refusal("simulate", data=data, dp_clip=1)
