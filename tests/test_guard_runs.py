"""What the guard must let through, and what it must stop, with no flags."""

import numpy as np
import pytest

from examples import wire
from tests.support.datasets import fashion
from tests.support.mpi import mpirun
from tests.support.program import metrics_of, model_bytes, refract, refusal
from tests.support.serving import (
    TINY,
    enrol,
    lab_fixture,  # noqa: F401
    tensor_bytes,
    tensors,
    turnout,
)

BY_OWNER = {"model": "mlp", "width": 0.25, "threads": 1, "rounds": 40}
BY_OWNER |= {"owner": "owner_train", "partition": "natural", "eval_every": 0}


def write_owned(path, rows, owners):
    (x, y), (test_x, test_y) = fashion("train"), fashion("t10k")
    test = {"x_test": test_x[:2000], "y_test": test_y[:2000]}
    np.savez(path, x_train=x[rows], y_train=y[rows], owner_train=owners, **test)
    return path


def listed(run, key):
    return [x for record in metrics_of(run) for x in record.get(key, [])]


@pytest.mark.parametrize("rule", ["auto", "truncated"])
def test_a_device_with_unusual_data_keeps_its_whole_say(tmp_path, rule):
    labels = fashion("train")[1]
    rows = np.r_[np.flatnonzero(labels < 2)[:3600], np.flatnonzero(labels >= 2)[:400]]
    flags = BY_OWNER | {
        "data": write_owned(tmp_path / "a.npz", rows, np.arange(4000) // 400),
        "aggregate": rule,
    }
    accuracy = refract("simulate", out=tmp_path / "on", **flags)["test_accuracy"]
    fedavg = flags | {"keep": 1, "server_optimizer": "none", "guard": 0, "lr": 0.1}
    rival = refract("simulate", out=tmp_path / "fedavg", **fedavg)["test_accuracy"]
    assert accuracy > rival > 0.4  # the others' classes alone give 0.2
    refract("simulate", out=tmp_path / "off", guard=0, **flags)
    assert tensor_bytes(tmp_path / "on") == tensor_bytes(tmp_path / "off")
    assert listed(tmp_path / "on", "refusals") == []


@pytest.mark.parametrize("rule", ["auto", "truncated"])
def test_a_large_site_among_tiny_ones_still_teaches_the_model(tmp_path, rule):
    rows = np.arange(2180)
    data = write_owned(tmp_path / "a.npz", rows, np.minimum(rows // 20, 9))
    flags = BY_OWNER | {"data": data, "aggregate": rule}
    guarded, bare = (
        refract("simulate", out=tmp_path / str(x), guard=x, **flags) for x in (3, 0)
    )
    assert guarded["test_accuracy"] > bare["test_accuracy"] - 0.02
    assert listed(tmp_path / "3", "refusals") == []


def moved(lab, start):
    return float(np.mean(tensors(lab.run)["norm.weight"] - start["norm.weight"]))


def test_rounds_follow_the_devices_that_are_present(lab):
    server = lab.serve_checkpoint(rounds=2)
    first = enrol(server, "ab")
    first[0].task()
    devices = first + enrol(server, "cdefgh")
    for device in first:
        device.work()
    server.reaches(rounds_done=1)
    for device in devices:
        device.work()
    server.reaches(rounds_done=2)
    assert turnout(lab.run) == [2, 8]


def test_a_first_round_of_two_is_guarded(lab):
    server = lab.serve_checkpoint()
    start = tensors(lab.run)
    honest, bad = enrol(server, "ab")
    honest.work(step=0.01)
    bad.work(step=1000)
    server.reaches(rounds_done=1)
    assert moved(lab, start) == pytest.approx((0.01 + 6 * 0.01) / 2, 1e-3)
    assert tensors(lab.run)["norm.num_batches_tracked"] == 7  # not 1007


@pytest.mark.parametrize(
    ("step", "weight", "counted"), [(2, 4500, 2), (1000, 500, 3)], ids=["small", "huge"]
)
def test_a_false_count_buys_a_bounded_weight(lab, step, weight, counted):
    server = lab.serve_checkpoint(clients=8, lr=1e-6)
    start = tensors(lab.run)
    *honest, liar = enrol(server, "abcdefgh")
    for device in honest:
        device.work(step=1, examples=500)
    liar.work(step=step, examples=100_000)
    server.reaches(rounds_done=1)
    (capped,) = listed(lab.run, "capped")
    assert (capped["client"], capped["examples"]) == ("h", 100_000)
    assert 500 <= capped["weight"] <= weight
    mean = (3500 + capped["weight"] * counted) / (3500 + capped["weight"])
    assert moved(lab, start) == pytest.approx(mean, 1e-4)


def test_unusual_statistics_cost_a_device_no_say_in_the_weights(lab):
    server = lab.serve_checkpoint(clients=4, rounds=4, schedule="constant")
    start = tensors(lab.run)
    *others, unusual = enrol(server, "abcd")
    for number in 1, 2, 3, 4:
        for device in others:
            device.work(step=1)
        manifest, values = unusual.train(step=2)
        values["norm.running_mean"] += 500
        unusual.put(wire.pack(manifest, values, unusual.id)).ok()
        server.reaches(rounds_done=number)
    assert moved(lab, start) == pytest.approx(4 * 5 / 4, 1e-4)
    assert np.all(tensors(lab.run)["norm.running_mean"] < 10)
    assert not any("strikes" in x for x in listed(lab.run, "refusals"))


# ---- The geometric median ----------------------------------------------------


def weiszfeld(points):
    median = points.mean(0)
    for _ in range(1000):
        weights = 1 / np.linalg.norm(points - median, axis=1)
        median = weights @ points / weights.sum()
    return median


@pytest.mark.parametrize("keep", [0.2, 1])
def test_the_robust_rule_finds_the_geometric_median_of_shards(lab, keep):
    server = lab.serve_checkpoint(clients=7, robust=True, guard=0, keep=keep)
    random, changes = np.random.default_rng(1), []
    start = tensors(lab.run)
    for number, device in enumerate(enrol(server, "abcdefg")):
        manifest, values = device.train(step=0, examples=10**number)
        names = ["norm.weight", *(x for x in values if x.startswith(("first", "mid")))]
        size = 1 if number >= 5 else 0.001 * (1 + number)
        change = [size * random.normal(1, 1, values[x].shape) for x in names]
        for name, part in zip(names, change, strict=True):
            values[name] += part.astype(np.float32)
        changes.append(np.concatenate([x.ravel() for x in change]))
        device.put(wire.pack(manifest, values, device.id)).ok()
    server.reaches(rounds_done=1)
    found = tensors(lab.run)["norm.weight"] - start["norm.weight"]
    wanted = weiszfeld(np.array(changes))[:40]
    assert np.linalg.norm(found - wanted) < 0.03 * np.linalg.norm(wanted)


HOSTILE = TINY | {"clients": 10, "partition": "iid", "rounds": 12, "keep": "0.3,1"}
HOSTILE |= {"attackers": 0.2, "attack": "sign", "attack_size": 5, "guard": 0}


def test_the_robust_rule_learns_where_the_mean_cannot(tmp_path, data):
    def accuracy(name, **flags):
        out = tmp_path / name
        return refract("simulate", data=data, out=out, **HOSTILE | flags)[
            "test_accuracy"
        ]

    clean = accuracy("clean", attackers=0)
    assert accuracy("mean") < clean - 0.25
    assert accuracy("median", robust=True) > clean - 0.12


@pytest.mark.parametrize("strategy", ["auto", "collective"])
def test_it_is_the_same_on_any_ranks_and_threads(tmp_path, data, strategy):
    flags = HOSTILE | {"data": data, "robust": True, "strategy": strategy, "rounds": 3}
    refract("simulate", out=tmp_path / "one", **flags)
    refract("simulate", out=tmp_path / "two", **flags | {"threads": 2})
    refract("simulate", out=tmp_path / "ranks", under=mpirun(2), **flags)
    for other in "two", "ranks":
        assert model_bytes(tmp_path / other) == model_bytes(tmp_path / "one")


def test_it_cannot_go_with_privacy(tmp_path, data):
    flags = {"data": data, "robust": True, "dp_epsilon": 4, "scaling": "none"}
    assert "--robust takes each weight" in refusal("simulate", out=tmp_path, **flags)
