"""The guard in whole runs, and the misbehaviour that `simulate` rehearses."""

import json
import math
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from examples import wire
from tests.support.mpi import mpirun
from tests.support.program import attempt, metrics_of, model_bytes, refract, refusal
from tests.support.serving import (
    TINY,
    enrol,
    lab_fixture,  # noqa: F401
    tensors,
    write_checkpoint,
)

TEN = TINY | {"clients": 10, "partition": "iid", "rounds": 12, "keep": 0.3}


def refusals(run):
    return [x for record in metrics_of(run) for x in record.get("refusals", [])]


@pytest.mark.parametrize("attack", ["scale", "noise"])
def test_the_guard_saves_a_run_that_attackers_would_wreck(tmp_path, data, attack):
    def accuracy(name, **flags):
        out = tmp_path / name
        return refract("simulate", data=data, out=out, **TEN | flags)["test_accuracy"]

    hostile = {"attackers": 0.2, "attack": attack, "attack_size": 300}
    clean = accuracy("clean")
    assert accuracy("guarded", **hostile) > clean - 0.06
    assert accuracy("bare", guard=0, **hostile) < clean - 0.2
    assert refusals(tmp_path / "clean") == []
    found = refusals(tmp_path / "guarded")
    assert Counter(x["client"] for x in found) == {"client-2": 3, "client-7": 3}
    assert found[-1]["reason"] == "clipped" and found[-1]["aside_until"] == 53
    assert [x["clients"] for x in metrics_of(tmp_path / "guarded")][2:4] == [10, 8]


@pytest.mark.parametrize("attack", ["sign", "labels"])
def test_a_hostile_majority_teaches_the_opposite(tmp_path, data, attack):
    flags = TEN | {"attackers": 0.9, "attack": attack, "rounds": 4}
    assert refract("simulate", data=data, out=tmp_path, **flags)["test_accuracy"] < 0.15


@pytest.mark.parametrize("rule", ["class-means", "truncated", "fedhm"])
def test_a_restart_or_more_ranks_change_nothing(tmp_path, data, rule):
    flags = TEN | {"data": data, "per_round": 6, "schedule": "constant"}
    flags |= {"attackers": 0.2, "dropouts": 0.2, "set_aside": 2, "aggregate": rule}
    refract("simulate", out=tmp_path / "whole", **flags)
    assert any("aside_until" in x for x in refusals(tmp_path / "whole"))
    for rounds in range(1, 13):
        flags["rounds"] = rounds
        refract("simulate", out=tmp_path / "parts", resume=True, **flags)
    refract("simulate", out=tmp_path / "ranks", under=mpirun(2), **flags)
    for other in "parts", "ranks":
        assert model_bytes(tmp_path / other) == model_bytes(tmp_path / "whole")
        assert refusals(tmp_path / other) == refusals(tmp_path / "whole")


def test_stragglers_are_always_the_same_and_dropouts_are_not(tmp_path, data):
    def late(name, **flags):
        done = attempt("simulate", data=data, out=tmp_path / name, **TEN | flags)
        warnings = [x for x in done.stderr.splitlines() if "warning" in x]
        assert done.returncode == 0 and all("the same class" in x for x in warnings)
        assert {x["reason"] for x in refusals(tmp_path / name)} == {"late"}
        return Counter(x["client"] for x in refusals(tmp_path / name))

    assert list(late("slow", stragglers=0.3).values()) == [12] * 3
    gone = late("gone", dropouts=0.3)
    assert len(gone) > 6 and 20 < gone.total() < 55
    assert late("all", dropouts=0.999).total() > 115


def test_a_long_list_of_refusals_is_read_back(tmp_path, data):
    flags = TEN | {"clients": 300, "per_round": 300, "attackers": 0.4, "rounds": 3}
    refract("simulate", data=data, out=tmp_path, **flags)
    assert len(json.dumps(metrics_of(tmp_path)[-1])) > 8192
    refract("simulate", out=tmp_path, resume=True, rounds=4)
    assert metrics_of(tmp_path)[-1]["clients"] == 180


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"guard": 0.5}, "would clip most honest updates"),
        ({"attackers": 0.6, "stragglers": 0.6}, "together more than all"),
        ({"attack": "lables"}, "'labels'"),
    ],
)
def test_nonsense_is_refused(tmp_path, data, flags, words):
    assert words in refusal("simulate", data=data, out=tmp_path / "run", **flags)


def test_a_server_clips_explains_and_sets_aside(lab):
    server = lab.serve_checkpoint(clients=4, rounds=5, schedule="constant")
    *honest, bad = enrol(server, ["a", "b", "c", "z<b>"])
    start = tensors(lab.run)["norm.weight"]
    for number in 1, 2, 3:
        for device in honest:
            device.work(step=1)
        bad.work(step=300)
        server.reaches(rounds_done=number)
    moved = tensors(lab.run)["norm.weight"] - start
    np.testing.assert_allclose(moved, 3 * (1 + 1 + 1 + 3) / 4, rtol=1e-4)
    server.says("z<b> has sent 3 bad updates in a row, and is set aside")

    assert "refusals" not in server.status()["last_round"]  # no names for devices
    assert server.status()["refusals"]["clipped"] == 3
    assert server.figures()['refusals_total{reason="clipped"}'] == 3
    shown = attempt("status", lab.run).stdout
    assert "z<b>: its update is 100 times its bound" in shown
    server.kill()
    server = lab.resume(server)
    listed = server.devices()["z<b>"]
    assert listed["state"] == "aside" and listed["refusal"]["round"] == 3
    assert "clipped in round 3" in attempt("devices", lab.run).stdout


def test_each_kind_of_refusal_is_recorded_with_its_cause(lab):
    server = lab.serve_checkpoint(clients=5, deadline="2s", stay=True)
    fine, quits, garbles, idles, _sleeps = enrol(server, "abcde")
    fine.work()
    quits.task()
    manifest, values = garbles.train()
    values["norm.weight"][0] = math.nan
    garbles.put(wire.pack(manifest, values, garbles.id)).refuses(422)
    idles.work(examples=0)
    quits.task("FINISHED", decline={"task": quits.id, "code": "DATA"})
    found = [(x["client"], x["reason"]) for x in refusals(lab.run)]
    assert found == [
        ("b", "declined"),
        ("c", "malformed"),
        ("d", "empty"),
        ("e", "late"),
    ]
    details = [x["detail"] for x in refusals(lab.run)]
    assert details[0] == "it has no usable data" and "norm.weight" in details[1]


def test_merge_clips_only_when_it_is_asked_to(tmp_path):
    model = write_checkpoint(tmp_path / "model.safetensors")
    sent, trained = tmp_path / "sent", tmp_path / "trained"
    refract("shard", model, factorize="mid*", clients=4, out=sent)
    trained.mkdir()
    for path, step in zip(sorted(sent.iterdir()), [1, 1, 1, 100], strict=True):
        shard = load_file(path)
        shard["norm.weight"] += step
        save_file(shard, trained / path.name)
    for flags, moved in ({}, 103 / 4), ({"guard": 2}, 5 / 4):
        out = tmp_path / "next.safetensors"
        refract("merge", model, sent=sent, trained=trained, out=out, **flags)
        change = load_file(out)["norm.weight"] - load_file(model)["norm.weight"]
        np.testing.assert_allclose(change, moved, rtol=1e-5)
