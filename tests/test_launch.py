"""`refract launch`, as a user runs it."""

import os
import signal
import socket
from pathlib import Path

import pytest

from tests.support.mpi import is_running
from tests.support.program import metrics_of, model_bytes, refract
from tests.support.serving import (
    TINY,
    lab_fixture,  # noqa: F401
    rounds_done,
    tensor_bytes,
    turnout,
    until,
)


def clients_of(launcher, count):
    listing = Path(f"/proc/{launcher.child.pid}/task/{launcher.child.pid}/children")
    launcher.expect(lambda: len(listing.read_text().split()) == count)
    return [int(pid) for pid in listing.read_text().split()]


@pytest.mark.parametrize(
    "flags",
    [
        {"keep": "0.1:2,0.3:1,1:1", "per_round": 3, "aggregate": "fedhm"},
        {"holdout": 0.2, "aggregate": "factors", "augment": "flip-crop", "seed": 5},
        {"validation": 0.1, "aggregate": "delta", "per_round": 2, "partition": "iid"},
        {"model": "cnn", "width": 0.25, "strategy": "prism", "max_examples": 200},
    ],
)
def test_the_same_tensors_as_simulate(lab, data, flags):
    flags = TINY | {"data": data, "clients": 4, "rounds": 3} | flags
    refract("launch", out=lab.run, **flags)
    assert tensor_bytes(lab.run) == lab.simulated(**flags)
    pairs = zip(metrics_of(lab.run), metrics_of(lab.folder / "simulated"), strict=True)
    for served, simulated in pairs:
        del served["seconds"], served["faults"]["checks"], simulated["faults"]["checks"]
        assert served.items() <= simulated.items()


@pytest.mark.parametrize(
    ("blow", "status"), [(0, 0), (signal.SIGINT, 1), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_no_process_is_left_and_the_run_resumes(lab, data, blow, status):
    flags = TINY | {"data": data, "clients": 2, "rounds": 3}
    pause = "1h" if blow else "0.2s"
    launcher = lab.start("launch", out=lab.run, round_interval=pause, **flags)
    clients = clients_of(launcher, 2)
    launcher.expect(lambda: rounds_done(lab.run))
    if blow:
        launcher.child.send_signal(blow)
    launcher.ends(status)
    until(lambda: not any(map(is_running, clients)))
    assert "client-0: " in launcher.log and "client-1: " in launcher.log

    assert refract("launch", out=lab.run, resume=True, round_interval=0)["rounds"] == 3
    assert tensor_bytes(lab.run) == lab.simulated(**flags)


def test_a_finished_run_stays_as_it_is_or_is_extended(lab, data):
    flags = TINY | {"data": data, "clients": 2, "schedule": "constant"}
    refract("launch", out=lab.run, rounds=1, tls=True, **flags)
    before = model_bytes(lab.run)
    refract("launch", out=lab.run, resume=True)
    assert model_bytes(lab.run) == before
    refract("launch", out=lab.run, resume=True, rounds=3)
    assert tensor_bytes(lab.run) == lab.simulated(rounds=3, **flags)


def test_it_fails_when_too_few_clients_are_left_for_a_round(lab, data):
    flags = {"clients": 2, "quorum": 2, "round_interval": "1h"}
    launcher = lab.start("launch", data=data, out=lab.run, **TINY, **flags)
    clients = clients_of(launcher, 2)
    os.kill(clients[0], signal.SIGKILL)
    launcher.ends(1)
    assert "only 1 of the 2 clients" in launcher.log
    assert not is_running(clients[1])


def test_its_clients_ignore_the_environments_proxy(lab, data, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("all_proxy", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        flags = TINY | {"clients": 1, "rounds": 1, "tls": True}
        launcher = lab.start("launch", data=data, out=lab.run, **flags)
        launcher.expect(lambda: rounds_done(lab.run) or "no contact" in launcher.log)
    assert turnout(lab.run) == [1]
    launcher.ends()
