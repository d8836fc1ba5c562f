"""Devices that stop, come back, or have data that they cannot use for a while."""

import signal

import pytest

import refract
from tests.support.program import BUILD, metrics_of
from tests.support.serving import (
    FOR_TABLES,
    enrol,
    lab_fixture,  # noqa: F401
    replace_text,
    turnout,
    write_table,
)

STOPS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP]


def states(server):
    return {name: device["state"] for name, device in server.devices().items()}


def signal_with(process, number):
    process.child.send_signal(number)
    process.ends()
    assert f"stopped by {number.name}" in process.log and "error" not in process.log


# ---- Departures


def test_a_round_does_not_wait_for_a_device_that_stops(lab):
    server = lab.serve(clients=3, rounds=3, epochs=10**6, deadline="1h", **FOR_TABLES)
    table = write_table(lab.folder / "a.csv", rows=2000)
    device = lab.client(server, table, name="c")
    others = enrol(server, "ab")
    for other in others:
        other.work()
    device.says("joined")
    device.stop()
    server.reaches(rounds_done=1, present=2)
    assert metrics_of(lab.run)[0]["refusals"] == [
        {"client": "c", "reason": "declined", "detail": "it has left"}
    ]

    server.kill()
    assert states(server)["c"] == "absent"
    server = lab.resume(server)
    assert server.figures()["devices_present"] == 2 and states(server)["c"] == "absent"
    for other in others:
        other.server = server
        other.work()
    server.reaches(rounds_done=2)

    lab.client(server, table, name="c")
    server.reaches(present=3)
    server.kill()
    assert lab.resume(server).figures()["devices_present"] == 3


def test_absence_after_a_missed_deadline_survives_a_restart(lab):
    server = lab.serve_checkpoint(
        clients=3, rounds=2, deadline="1s", round_interval="1h"
    )
    for device in enrol(server, "abc")[:2]:
        device.work()
    server.reaches(rounds_done=1, present=2)
    server.kill()
    assert lab.resume(server).figures()["devices_present"] == 2


def test_a_device_that_left_an_open_round_is_not_awaited_after_a_restart(lab):
    server = lab.serve_checkpoint(clients=3, deadline="1h", stay=True)
    a, b, c = enrol(server, "abc")
    a.work()
    c.task("WAIT", leaving=True)
    server.kill()
    b.server = server = lab.resume(server, stay=True)
    b.work()
    server.reaches(state="finished")
    assert turnout(lab.run) == [2]


@pytest.mark.binding
def test_a_python_client_that_is_cancelled_leaves(lab):
    server = lab.serve_checkpoint(clients=1, deadline="1h")
    client = refract.Client(
        lambda task: client.cancel(), server=server.url, token=server.token, name="a"
    )
    with client, pytest.raises(refract.Cancelled):
        client.run()
    assert states(server) == {"a": "absent"} and server.status()["present"] == 0


# ---- Unfit data


@pytest.mark.parametrize(
    ("tail", "words"),
    [(None, "a.csv"), ("0.5,1", "row 42"), ("1,2,3,4,maybe", "maybe")],
)
def test_a_device_that_has_joined_waits_for_usable_data(lab, tail, words):
    server = lab.serve(clients=2, rounds=2, **FOR_TABLES)
    table = write_table(lab.folder / "a.csv")
    flawed = table.read_text() + tail if tail else ""
    replace_text(table, flawed)
    for _ in range(2):  # a try is no join
        lab.client(server, table, name="a").ends(2)

    device = lab.client(server, write_table(table), name="a")
    device.says("joined")
    device.stop()
    device = lab.client(server, replace_text(table, flawed), name="a")
    device.says("joined")
    assert "warning: a: waiting for usable data" in device.log and words in device.log
    server.reaches(present=1)
    (other,) = enrol(server, "b")
    device.says("round 1 of 2: declined")
    write_table(table)
    other.work()
    other.work()
    device.ends()
    assert turnout(lab.run) == [1, 2]


# ---- Signals


@pytest.mark.parametrize("number", STOPS, ids=lambda x: x.name)
def test_a_requested_stop_is_logged_and_is_no_failure(lab, number):
    server = lab.serve(clients=9, **FOR_TABLES)
    table = write_table(lab.folder / "a.csv")
    # The shell runs refract-client in place of the program that it is given.
    alone = ["sh", "-c", 'shift; exec "$0" "$@"', BUILD / "refract-client"]
    for name, under in ("a", []), ("b", alone):
        device = lab.client(server, table, name=name, under=under)
        device.says("joined")
        signal_with(device, number)
        server.says(f"{name} has left")
    signal_with(server, number)
    assert "--resume" in server.log


def test_nohup_is_respected(lab):
    server = lab.serve_checkpoint(clients=1, stay=True, under=["nohup"])
    server.child.send_signal(signal.SIGHUP)
    enrol(server, "a")[0].work()
    server.reaches(state="finished")
    signal_with(server, signal.SIGTERM)


@pytest.mark.parametrize("command", ["simulate", "launch"])
def test_a_batch_job_that_is_hung_up_on_fails_and_says_so(lab, command):
    table = write_table(lab.folder / "a.csv")
    job = lab.start(command, data=table, clients=2, rounds=10**5, out=lab.run)
    job.says("writing to")
    job.child.send_signal(signal.SIGHUP)
    job.ends(1)
    assert "interrupted; the run is safe" in job.log
