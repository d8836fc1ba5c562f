"""A served run outlives its devices, its network, its disk and its server."""

import random
import resource
import signal
import time
from contextlib import ExitStack

import numpy as np
import pytest

from examples import wire
from tests.support.program import metrics_of, model_bytes, refusal, snapshot
from tests.support.serving import (
    TINY,
    Device,
    all_end,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    rounds_done,
    survive_kills,
    tensor_bytes,
    tensors,
    turnout,
)

FRAME = wire.FRAME + wire.CHECKSUM


def step_taken(lab):
    """How far the Python devices have moved the model."""
    start = tensor_bytes(lab.folder / "init.safetensors")["norm.weight"][2]
    return np.mean(tensors(lab.run)["norm.weight"] - np.frombuffer(start, np.float32))


def restart(lab, server, **flags):
    server.kill()
    return lab.resume(server, **flags)


def test_clients_rejoin_a_killed_server_and_the_model_equals_an_unbroken_runs(
    lab, data
):
    survive_kills(lab, data, 8)


def test_cut_connections_change_no_tensor(lab, data):
    flags = TINY | {"data": data, "clients": 2, "rounds": 3}
    expected = lab.simulated(**flags)
    size = metrics_of(lab.folder / "simulated")[0]["bytes_up"] // 2
    dice = random.Random(1)
    server = lab.serve(stay=True, **flags)
    proxy = lab.proxy(server, lambda _: [dice.randrange(1, 2 * size) for _ in "ud"])
    all_end(*lab.parts(server, data, 2, url=proxy.url))
    assert sum(proxy.cuts) >= 4
    assert tensor_bytes(lab.run) == expected


@pytest.mark.parametrize("way", [0, 1], ids=["up", "down"])
def test_a_transfer_cut_at_half_way_resumes_and_counts_once(lab, data, way):
    flags = TINY | {"data": data, "clients": 1, "rounds": 1, "width": 0.5}
    expected = lab.simulated(**flags)
    size = metrics_of(lab.folder / "simulated")[0]["bytes_up"]

    def allowance(proxy):
        cut = not any(proxy.cuts)
        return [size // 2 if cut and i == way else 2**40 for i in range(2)]

    server = lab.serve(**flags)
    proxy = lab.proxy(server, allowance)
    all_end(*lab.parts(server, data, 1, url=proxy.url), server)
    assert proxy.cuts[way] == 1 and size < proxy.carried[way] < 1.5 * size
    assert turnout(lab.run) == [1] and tensor_bytes(lab.run) == expected


def test_what_was_acknowledged_survives_a_kill_and_is_not_asked_for_again(lab):
    server = lab.serve_checkpoint()
    a, b = enrol(server, "ab")
    whole, half = a.update(step=1), b.update(step=3)
    a.put(whole).ok()
    b.put(half[: 2 * FRAME], length=len(half)).ok(202)
    shard, task = b.ask("GET", b.shard_path).ok(), b.id

    server = restart(lab, server)
    assert {n: d["state"] for n, d in server.devices().items()} == {
        "a": "idle",
        "b": "training",
    }
    assert a.uploaded() == len(whole)
    assert b.task().id == task and b.ask("GET", b.shard_path).ok() == shard
    offset = b.uploaded()
    assert offset >= FRAME
    b.put(half[offset:], offset, len(half)).ok()
    finish(server, [a, b])
    assert turnout(lab.run) == [2] and step_taken(lab) == pytest.approx(2)


@pytest.mark.parametrize("order", [1, -1])
def test_a_refused_spare_cannot_displace_an_acknowledged_update(lab, order):
    flags = {"clients": 4, "per_round": 3, "over_select": 2, "keep": "0.1,0.4"}
    server = lab.serve_checkpoint(**flags)
    classes = [enrol(server, "ab", keep=100), enrol(server, "cd", keep=400)]
    updates = {device: device.update() for pair in classes for device in pair}

    # The second class wants a single update. Both of its own reach the server at once.
    with ExitStack() as stack:
        server.child.send_signal(signal.SIGSTOP)
        stack.callback(server.child.send_signal, signal.SIGCONT)
        lines = {}
        for device in classes[1][::order]:
            lines[device] = stack.enter_context(server.connect())
            bearer = {"Authorization": f"Bearer {device.credential}"}
            lines[device].request("PUT", device.update_path, updates[device], bearer)
        server.child.send_signal(signal.SIGCONT)
        statuses = {d: line.getresponse().status for d, line in lines.items()}
    assert sorted(statuses.values()) == [200, 410]

    restart(lab, server)
    for device, status in statuses.items():
        assert device.ask("HEAD", device.update_path).status == status


def test_a_damaged_spool_costs_only_the_work_that_it_held(lab):
    server = lab.serve_checkpoint()
    a, b = enrol(server, "ab")
    for name, warning in (("{:016x}", "will be asked again"), ("round", "afresh")):
        a.work(step=5)
        server.kill()
        path = lab.run / "spool" / name.format(a.id)
        path.write_bytes(path.read_bytes()[:-9] + b"123456789")
        server = lab.resume(server)
        server.says(warning)
    a.work()
    b.work()
    finish(server, [a, b])
    assert step_taken(lab) == pytest.approx(1)


def test_a_round_closes_on_its_deadline_when_one_of_three_is_killed(lab, data):
    server = lab.serve(data=data, clients=3, rounds=3, deadline="2s", **TINY)
    doomed = lab.client(server, data, part="2/3")
    server.reaches(clients=1)
    doomed.kill()
    all_end(*(lab.client(server, data, part=f"{i}/3") for i in range(2)), server)
    assert server.log.count("leaves out client-2: it missed the deadline") == 1
    assert turnout(lab.run) == [2, 2, 2]


def test_training_that_outlasts_every_idle_timeout_still_counts(lab):
    server = lab.serve_checkpoint(clients=1, idle_timeout="0.5s", stay=True)
    (device,) = enrol(server, "a")
    update = device.update()
    time.sleep(1.2)
    device.put(update).ok()
    device.task("FINISHED")
    assert turnout(lab.run) == [1]


def test_a_restarted_client_rejoins_as_itself_and_trains(lab, data):
    flags = TINY | {"data": data, "clients": 2, "rounds": 6}
    server = lab.serve(stay=True, **flags)
    first = lab.client(server, data, part="0/2")
    server.reaches(clients=1)
    first.kill()
    first, second = lab.parts(server, data, 2)
    server.expect(lambda: rounds_done(lab.run))
    first.kill()
    all_end(lab.client(server, data, part="0/2"), second)
    assert server.log.count("client-0 joined") == 1
    assert turnout(lab.run) == [2] * 6
    assert tensor_bytes(lab.run) == lab.simulated(**flags)


def limit_files(server, size=resource.RLIM_INFINITY):
    limits = (size, resource.RLIM_INFINITY)
    resource.prlimit(server.child.pid, resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_gets_a_clear_answer_and_loses_nothing(lab):
    server = lab.serve_checkpoint()
    a, b = enrol(server, "ab")
    a.work(step=1)
    update, late = b.update(step=3), Device(server, "late")
    limit_files(server, FRAME + 100)
    b.put(update).refuses(507, "cannot store the update")
    server.says("File too large")
    limit_files(server, (lab.run / "devices.jsonl").stat().st_size + 20)
    late.join().refuses(503, "cannot record the join")

    limit_files(server)
    late.join().ok()
    assert b.uploaded() == FRAME
    limit_files(server, len(update))  # room for the update, but not the model
    b.put(update[FRAME:], FRAME, len(update)).ok()
    server.ends(1)
    assert "--resume" in server.log.splitlines()[-1]

    finish(lab.resume(server), [a, b, late])
    assert turnout(lab.run) == [2] and step_taken(lab) == pytest.approx(2)


def test_a_second_server_on_the_folder_is_refused(lab):
    server = lab.serve_checkpoint(clients=1)
    server.says("0 of 1")
    before = snapshot(lab.run)
    assert "another process" in refusal("serve", out=lab.run, resume=True)
    assert "--resume" in refusal(
        "serve", out=lab.run, init=lab.folder / "init.safetensors", listen="127.0.0.1:0"
    )
    assert snapshot(lab.run) == before
    assert server.status()["state"] == "gathering"


def test_ctrl_c_keeps_the_open_round_and_a_finished_run_resumes_to_exit_0(lab):
    server = lab.serve_checkpoint()
    a, b = enrol(server, "ab")
    a.work()
    server.stop()
    server.ends()
    server = lab.resume(server)
    b.work()
    finish(server, [a, b])
    before = model_bytes(lab.run)
    lab.start("serve", out=lab.run, resume=True).ends()
    assert model_bytes(lab.run) == before and turnout(lab.run) == [2]


def test_a_device_that_missed_the_end_is_reported_and_can_still_be_served(lab):
    server = lab.serve_checkpoint(clients=1, grace="0.1s")
    (device,) = enrol(server, "a")
    device.work()
    server.ends()
    assert "not heard that the run is over" in server.log
    lab.resume(server, stay=True)
    device.task("FINISHED")
    device.ask("GET", "/v1/model").ok()
