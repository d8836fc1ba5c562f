"""A spare's update that arrives with another's, and a crash just then."""

import ctypes
import os
import re
import signal
from contextlib import ExitStack

import pytest

from tests.support.serving import (
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    tensor_bytes,
)

IN_MOVED_TO = 0x80


def watch_renames(stack, folder):
    """Returns a function that gives the names that files have got since."""
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_NONBLOCK)
    stack.callback(os.close, events)
    assert libc.inotify_add_watch(events, bytes(folder), IN_MOVED_TO) > 0
    return lambda: re.findall("[0-9a-f]{16}", os.read(events, 4096).decode("latin-1"))


def put_together(server, updates):
    """All of them are there when the server next looks. Returns the statuses."""
    with ExitStack() as stack:
        server.child.send_signal(signal.SIGSTOP)
        stack.callback(server.child.send_signal, signal.SIGCONT)
        lines = {device: stack.enter_context(server.connect()) for device in updates}
        for device, line in lines.items():
            bearer = {"Authorization": f"Bearer {device.credential}"}
            line.request("PUT", device.update_path, updates[device], bearer)
        server.child.send_signal(signal.SIGCONT)
        return {device: line.getresponse().status for device, line in lines.items()}


def start_round(lab, run):
    """It takes one update of c and d, and stays open for those of a and b."""
    flags = {"clients": 4, "per_round": 3, "over_select": 2, "keep": "0.1,0.4"}
    server = lab.serve_checkpoint(run, **flags)
    devices = enrol(server, "ab", keep=100) + enrol(server, "cd", keep=400)
    return server, {d: d.update(step=step) for step, d in enumerate(devices)}


def end_round(server, updates):
    for device in list(updates)[:2]:
        device.put(updates[device]).ok()
    finish(server, updates)
    return tensor_bytes(server.run)


@pytest.mark.parametrize("order", [1, -1])
def test_the_acknowledged_update_counts_whenever_the_server_dies(lab, order):
    server, updates = start_round(lab, "run")
    spool, rivals = lab.run / "spool", list(updates)[2:][::order]
    entered = watch_renames(lab, spool)
    statuses = put_together(server, {device: updates[device] for device in rivals})
    assert sorted(statuses.values()) == [200, 410]
    server.kill()

    # At the worst moment, whatever has entered the spool is still there.
    by_label = {f"{device.id:016x}": updates[device] for device in rivals}
    for label in entered():
        if not (spool / label).exists():
            (spool / label).write_bytes(by_label[label])
    model = end_round(lab.resume(server), updates)

    server, updates = start_round(lab, "unbroken")
    winner = min(statuses, key=statuses.get).name
    (twin,) = (device for device in updates if device.name == winner)
    twin.put(updates[twin]).ok()
    assert model == end_round(server, updates)


@pytest.mark.parametrize("order", [1, -1])
def test_a_spare_takes_the_place_of_an_update_that_does_not_count(lab, order):
    server, updates = start_round(lab, "run")
    empty, sound = list(updates)[2:]
    updates[empty] = empty.update(examples=0)
    rivals = {device: updates[device] for device in [empty, sound][::order]}
    assert put_together(server, rivals)[sound] == 200
    end_round(server, updates)
