"""Who gives way when a server's connections are all taken."""

import http.client
import select
import socket
import ssl
from contextlib import closing, suppress

import pytest

from tests.support.program import refract
from tests.support.serving import (
    PATIENCE,
    TINY,
    Device,
    all_end,
    enrol,
    lab_fixture,  # noqa: F401
    until,
)

SLOTS = 6
LIMITS = {"max_connections": SLOTS, "idle_timeout": "1h"}


def open_socket(lab, server, start=b""):
    line = lab.enter_context(socket.create_connection(server.address, PATIENCE))
    line.sendall(start)
    return line


def ask_on(line, token=None, path="/healthz"):
    line.request(
        "GET", path, None, {"Authorization": f"Bearer {token}"} if token else {}
    )
    answer = line.getresponse()
    answer.read()
    return answer.status


def keep_alive(lab, server, token=None, path="/healthz"):
    line = lab.enter_context(server.connect())
    ask_on(line, token, path)
    return line


def is_cut(line):
    line = getattr(line, "sock", line)
    with suppress(ConnectionError):
        return bool(select.select([line], [], [], 0)[0]) and not line.recv(1)
    return True


def cut_ones(lines, count):
    until(lambda: sum(map(is_cut, lines)) >= count)
    return [place for place, line in enumerate(lines) if is_cut(line)]


ANONYMOUS = {
    "silent": open_socket,
    "half a header": lambda *to: open_socket(*to, b"GET / HTTP/1.1\r\nAuthor"),
    "health": keep_alive,
    "no such route": lambda *to: keep_alive(*to, path="/nothing"),
    "wrong token": lambda *to: keep_alive(*to, "0" * 64, "/v1/status"),
}


@pytest.mark.parametrize("kind", ANONYMOUS)
def test_the_oldest_connection_without_a_token_gives_way(lab, kind):
    server = lab.serve_checkpoint(**LIMITS)
    (a,) = enrol(server, "a")
    own = keep_alive(lab, server, a.credential)
    lines = [ANONYMOUS[kind](lab, server) for _ in range(SLOTS + 1)]
    assert cut_ones(lines, 2) == [0, 1]
    Device(server, "b").join().ok()
    assert ask_on(own, a.credential, "/v1/status") == 200


def test_use_does_not_save_a_connection_without_a_token(lab):
    server = lab.serve_checkpoint(**LIMITS)
    lines = [keep_alive(lab, server) for _ in range(SLOTS)]
    ask_on(lines[0])
    keep_alive(lab, server)
    assert cut_ones(lines, 1) == [0]


def test_unfinished_handshakes_do_not_keep_devices_out(lab, data):
    server = lab.serve(data=data, rounds=1, tls=True, **TINY | LIMITS)
    hello, context = ssl.MemoryBIO(), ssl.create_default_context()
    with suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, False, "localhost").do_handshake()
    whole = hello.read()
    for start in [whole, whole[:20], b""] * (SLOTS // 3):
        open_socket(lab, server, start)

    context = ssl.create_default_context(cafile=lab.run / "tls.crt")
    with closing(http.client.HTTPSConnection(*server.address, context=context)) as line:
        context.check_hostname = False
        assert ask_on(line) == 200
    all_end(*lab.parts(server, data, 2, pin=server.contact["pin"]), server)


@pytest.mark.parametrize("holder", ["device", "join token"])
def test_one_token_cannot_hold_every_slot(lab, holder):
    server = lab.serve_checkpoint(**LIMITS)
    a, b = enrol(server, "ab")
    own = keep_alive(lab, server, a.credential)
    token = b.credential if holder == "device" else server.token
    for _ in range(SLOTS - 1):
        keep_alive(lab, server, token)

    # It outlasts more of that token's connections before it says who it is.
    newcomer = lab.enter_context(server.connect())
    newcomer.connect()
    for _ in range(2 * SLOTS):
        keep_alive(lab, server, token)
    assert ask_on(newcomer, server.operator, "/v1/status") == 200
    assert ask_on(own, a.credential, "/v1/status") == 200


def test_a_revoked_device_keeps_no_slot(lab):
    server = lab.serve_checkpoint(max_connections=2, idle_timeout="1h")
    devices = enrol(server, "ab")
    lines = [keep_alive(lab, server, device.credential) for device in devices]
    refract("devices", lab.run, revoke="b")
    assert ask_on(lines[1], devices[1].credential) == 403
    server.status()
    assert cut_ones(lines, 1) == [1]


def test_a_server_that_is_full_of_devices_closes_a_new_connection(lab):
    server = lab.serve_checkpoint(**LIMITS)
    devices = enrol(server, "abcdef")
    lines = [keep_alive(lab, server, device.credential) for device in devices]
    assert cut_ones([*lines, open_socket(lab, server)], 1) == [SLOTS]


def test_a_device_has_at_most_sixteen_connections(lab):
    server = lab.serve_checkpoint(idle_timeout="1h")
    (a,) = enrol(server, "a")
    lines = [keep_alive(lab, server, a.credential) for _ in range(18)]
    server.status()
    assert [place for place, line in enumerate(lines) if is_cut(line)] == [0, 1]


def test_large_bodies_share_a_budget_and_small_ones_need_none(lab):
    server = lab.serve_checkpoint(idle_timeout="1h")
    head = f"POST /v1/join HTTP/1.1\r\nHost: x\r\nContent-Length: {2**20}\r\n"
    head += f"Authorization: Bearer {server.token}\r\nExpect: 100-continue\r\n\r\n"
    lines = [open_socket(lab, server, head.encode()) for _ in range(65)]
    statuses = sorted(int(line.recv(4096).split()[1]) for line in lines)
    assert statuses == [100] * 64 + [503]
    Device(server, "a").join().ok()

    for line in lines:
        line.close()
    until(lambda: server.figures()["connections"] == 1)
    assert b" 100 " in open_socket(lab, server, head.encode()).recv(4096)
