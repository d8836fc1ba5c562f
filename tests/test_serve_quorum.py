"""A fleet that dwindles must not use up the rounds."""

import pytest

from tests.support.program import refract
from tests.support.serving import (
    enrol,
    lab_fixture,  # noqa: F401
    rounds_done,
    turnout,
)


def leave(devices):
    for device in devices:
        device.poll(leaving=True).ok()


def after_one_round(lab, count, **flags):
    """Everyone has a task for round 2."""
    server = lab.serve_checkpoint(clients=count, rounds=3, **flags)
    devices = enrol(server, "abcdefghijkl"[:count])
    for device in devices:
        device.work()
    devices[0].task()
    return server, devices


@pytest.mark.parametrize(("count", "needed"), [(2, 2), (4, 2), (9, 5)])
def test_too_few_devices_wait_for_the_others(lab, count, needed):
    server, devices = after_one_round(lab, count)
    for device in devices[: needed - 1]:
        device.work()
    leave(devices[needed - 1 :])
    server.says(f"waiting for devices: {needed - 1} of {needed}")
    assert rounds_done(lab.run) == 2

    for device in reversed(devices[:needed]):
        device.work()
    server.reaches(rounds_done=3)
    assert turnout(lab.run) == [count, needed - 1, needed]


def test_nor_do_they_go_on_for_long_beside_devices_that_decline(lab):
    server = lab.serve_checkpoint(rounds=100)
    able, unable = enrol(server, "ab")
    for _ in range(4):
        able.work()
        unable.work(examples=0)
    server.says("round 4 has 1 of the 2 updates that it needs")
    able.work()
    unable.work()
    server.reaches(rounds_done=4)
    assert turnout(lab.run) == [1, 1, 1, 2]


def test_no_one_waits_for_a_revoked_device(lab):
    server, (last, gone) = after_one_round(lab, 2)
    leave([gone])
    last.work()
    server.says("waiting for devices: 1 of 2")
    refract("devices", lab.run, revoke=gone.name)
    last.work()
    server.reaches(rounds_done=3)


def test_a_quorum_of_one_lets_the_last_device_go_on(lab):
    server, (last, *others) = after_one_round(lab, 4)
    leave(others)
    server.stop()
    last.server = server = lab.resume(server, quorum=1)
    last.work()
    last.work()
    server.reaches(rounds_done=3)
    assert turnout(lab.run) == [4, 1, 1]


def test_a_lone_device_does_not_spend_a_private_runs_budget(lab):
    flags = {"dp_epsilon": 8, "aggregate": "delta", "freeze": "*running*,*tracked"}
    server, (last, *others) = after_one_round(lab, 4, **flags)
    leave(others)
    last.work()
    server.says("waiting for devices: 1 of 2")
    assert rounds_done(lab.run) == 2
