"""A fleet that dwindles must not use up the rounds."""

import pytest

from tests.support.program import refract
from tests.support.serving import (
    TINY,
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


def test_it_is_the_devices_that_joined_that_count(lab):
    server, first = after_one_round(lab, 2)
    later = enrol(server, "stuvwx")
    leave(later)
    for device in first:
        device.work()
    server.says("waiting for devices: 2 of 4")
    assert rounds_done(lab.run) == 2


def test_rounds_of_one_do_not_all_go_to_the_last_device(lab):
    server = lab.serve_checkpoint(rounds=9, per_round=1, round_interval="1s")
    devices = enrol(server, "ab")
    server.reaches(state="training")
    leave(devices)
    server.says("waiting for devices: 0 of 2")


def test_launch_ends_although_some_owners_never_have_examples(lab):
    rows = [f"{i},{i % 7},big,{i % 2}" for i in range(200)] + ["1,2,b,0", "3,4,c,1"]
    (lab.folder / "a.csv").write_text("\n".join(["x,y,site,label", *rows]))
    flags = TINY | {"data": lab.folder / "a.csv", "partition": "natural", "rounds": 6}
    flags |= {"owner": "site", "holdout": 0.8}
    refract("launch", out=lab.run, **flags)
    assert turnout(lab.run) == [1] * 6
