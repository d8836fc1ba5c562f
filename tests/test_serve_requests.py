"""What a server refuses, and the secrets and limits by which it does."""

import random
import re
import select
import socket
import struct
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from examples import wire
from tests.support.program import refract, refusal, snapshot
from tests.support.serving import (
    PATIENCE,
    TINY,
    Device,
    Lab,
    all_end,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    tensor_bytes,
    turnout,
    until,
)

FRAME = wire.FRAME + wire.CHECKSUM


def unauthorised(server, a, b):
    operator = (server.run / "operator.token").read_text().strip()
    invitation = server.invite()[1]
    for method, path in (
        ("POST", "/v1/task"),
        ("GET", a.shard_path),
        ("PUT", a.update_path),
        ("GET", "/v1/model"),
    ):
        for token in (None, "0" * 64, server.token, operator, invitation):
            yield server.ask(method, path, token), 401, "token"
    for path in ("/v1/status", "/metrics"):
        for token in (None, "0" * 64, invitation):
            yield server.ask("GET", path, token), 401, "token"
    yield server.ask("GET", f"/v1/status?token={server.token}"), 401, "token"
    yield a.ask("GET", "/v1/status?devices=0"), 403, "operator"
    yield server.ask("GET", "/v1/status?devices=x", operator), 400, "devices=N"

    yield Device(server, "c").join("0" * 64), 401, "token"
    yield Device(server, "c").join(operator), 401, "token"
    yield Device(server, "c").join(a.credential), 403, "no other"
    yield Device(server, "a").join(), 409, "another device's"
    yield Device(server, "a").join(invitation), 409, "another device's"
    yield b.join(b.credential, name="a"), 409, "credential"
    yield b.join(name="c"), 409, "credential"
    yield Device(server, "c").join(credential=server.token), 400, "own"
    yield b.ask("GET", a.shard_path), 403, "another device's"
    yield b.ask("PUT", a.update_path, a.update(step=9)), 403, "another device's"


def malformed(server, a, b):
    yield a.ask("GET", "/v1/nothing"), 404, "no such route"
    yield a.ask("GET", "/v1/../join.token"), 404, "no such route"
    yield a.ask("GET", "/v1/task"), 405, "POST"
    yield a.ask("DELETE", a.update_path), 405, "PUT"
    yield a.ask("POST", "/v1/task", None, {"Transfer-Encoding": "chunked"}), 411, ""
    for label in ("", "12", "g" * 16, "0" * 17, "../round"):
        yield a.ask("GET", "/v1/shards/" + label), 400, "hexadecimal"
    for number in ("0", "-1", "x", "9" * 30):
        yield a.ask("GET", "/v1/model?round=" + number), 400, "whole number"
    yield a.ask("POST", "/v1/task", b"\xff" * 9), 400, ""
    yield a.ask("POST", "/v1/join", b"\x12\x7fshort"), 400, ""
    for accuracy in (-0.1, 1.1, float("inf")):
        yield a.poll(score={"examples": 1, "accuracy": accuracy}), 400, "accuracy"

    new = Device(server, "c")
    for name in ("", "x" * 65, "two\nlines", "\x1b[2J"):
        yield new.join(name=name), 400, ""
    for credential in ("", "ab", "A" * 64):
        yield new.join(credential=credential), 400, "credential"
    for keep in (0, 1001):
        yield new.join(keep=keep), 400, "keep ratio"
    yield new.join(version=2), 422, "version 2"
    yield new.join(keep=50), 422, "smallest class is 0.1"
    yield new.join(needs_architecture=True), 422, "architecture"


def oversized(server, a, b):
    update = a.update()
    yield a.ask("POST", "/v1/task", bytes(4097)), 413, "4096"
    yield a.ask("POST", "/v1/join", None, {"Content-Length": 2**20 + 1}), 413, "limit"
    yield a.ask("PUT", a.update_path, None, {"Content-Length": 2**40}), 413, "at most"
    yield a.ask("GET", a.shard_path, b"body"), 413, "no body"
    yield a.put(update, length=2**63), 413, "at most"
    yield a.put(update + b"x", length=len(update)), 413, "past"
    yield a.put(b"x", 2**64 - 1, len(update)), 413, "past"
    yield a.ask("GET", a.shard_path, None, {"Range": "bytes=999999-"}), 416, "only"


def unfit(server, a, b):
    update = a.update()
    yield a.put(update, offset="-1"), 400, "whole numbers"
    yield a.put(update[FRAME:], FRAME, len(update)), 409, "stands at 0"
    yield a.put(b""), 422, "cannot have"
    yield a.put(update[:FRAME]), 422, "cannot have"
    yield a.put(update[:99] + bytes([update[99] ^ 1]) + update[100:]), 400, "checksum"
    yield a.put(b.update()), 400, "checksum"
    content = wire.unframe(update, a.id)
    for wrong in (content + bytes(4), struct.pack("<I", 2**31) + content[4:]):
        yield a.put(wire.frame(wrong, a.id)), 422, ""

    for poison in (np.nan, np.inf):
        manifest, values = a.train()
        values["mid.weight"][-1] = poison
        yield a.put(wire.pack(manifest, values, a.id)), 422, "mid.weight"
    for change in (
        lambda m: m.tensors.reverse(),
        lambda m: m.tensors[0].shape.append(2),
        lambda m: setattr(m.tensors[0], "terms", 1),
        lambda m: setattr(m, "wire", wire.Manifest.BFLOAT16),
    ):
        manifest, values = a.train()
        change(manifest)
        yield a.put(wire.pack(manifest, values, a.id)), 422, ""


def stale(server, a, b):
    yield b.ask("GET", "/v1/model?round=7"), 410, "round 7"
    yield b.ask("GET", b.past[0]), 410, "round"
    yield b.ask("PUT", b.past[1], b.past[2]), 410, "round"
    yield b.put(b.past[2]), 400, "checksum"


def two_rounds(lab, disturb, **flags):
    server = lab.serve_checkpoint(rounds=2, **flags)
    a, b = enrol(server, "ab")
    a.work()
    update = b.update(step=2)
    b.past = (b.shard_path, b.update_path, update)
    b.put(update).ok()
    update = a.update(step=3)
    b.task()
    disturb(server, a, b)
    a.put(update).ok()
    b.work(step=4)
    finish(server, [a, b])
    assert list(server.devices()) == ["a", "b"] and turnout(server.run) == [2, 2]
    return tensor_bytes(server.run)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("undisturbed")) as lab:
        return two_rounds(lab, lambda *_: None)


@pytest.mark.parametrize("table", [unauthorised, malformed, oversized, unfit, stale])
def test_a_bad_request_gets_its_status_and_a_reason_and_changes_nothing(
    lab, undisturbed, table
):
    def disturb(*scene):
        for answer, status, reason in table(*scene):
            answer.refuses(status, reason)

    assert two_rounds(lab, disturb) == undisturbed


def test_repeated_requests_count_once_and_no_device_speaks_for_another(
    lab, undisturbed
):
    def disturb(server, a, b):
        a.join().ok()
        a.join(a.credential).ok()
        b.task(decline={"task": a.id})
        b.task(goodbye=True)
        update, other = a.update(step=3), a.update(step=8)
        for body in (update, update, other):
            a.put(body).ok()
        a.ask("GET", a.shard_path).refuses(410)

    assert two_rounds(lab, disturb) == undisturbed


def test_noise_on_the_wire_changes_nothing(lab, undisturbed):
    def disturb(server, a, b):
        dice = random.Random(1)
        head = f"PUT {a.update_path} HTTP/1.1\r\nHost: x\r\nContent-Length: 38000\r\n"
        head += f"Authorization: Bearer {a.credential}\r\n\r\n"
        for start in ("", "GET /", "GET / HTTP/1.1\r\n", head) * 10:
            with socket.create_connection(server.address) as line, suppress(OSError):
                line.sendall(start.encode() + dice.randbytes(dice.randrange(20000)))
        until(lambda: server.figures()["connections"] == 1)

    assert two_rounds(lab, disturb, idle_timeout="1s") == undisturbed


def test_a_devices_words_cannot_forge_a_line_of_the_log(lab):
    server = lab.serve_checkpoint()
    a, _ = enrol(server, "ab")
    decline = {"task": a.task().id, "reason": "low\nrefract: error: \x1b[2Jbattery"}
    with server.connect() as line:
        body = wire.Poll(decline=decline).SerializeToString()
        line.request(
            "POST", "/v1/task", body, {"Authorization": f"Bearer {a.credential}"}
        )
        server.says("it gave no reason")
    assert "battery" not in server.log and "\nrefract: error" not in server.log
    a.ask("GET", a.shard_path).refuses(410)


def test_claimed_examples_are_capped(lab):
    for run, claim in (("modest", 30), ("run", 2**64 - 1)):
        server = lab.serve_checkpoint(run, max_examples=30)
        a, b = enrol(server, "ab")
        a.work(step=0, examples=10)
        b.work(step=4, examples=claim)
        finish(server, [a, b])
    assert "--max-examples 30" in server.log
    assert tensor_bytes(lab.run) == tensor_bytes(lab.folder / "modest")


def test_an_invitation_works_once_even_across_a_restart(lab):
    server = lab.serve_checkpoint()
    _, token = server.invite()
    a, b = Device(server, "a"), Device(server, "b")
    a.join(token, version=9).refuses(422)
    a.join(token).ok()
    b.join(token).refuses(401, "used")
    server.kill()
    lab.resume(server)
    b.join(token).refuses(401, "used")
    a.join(a.credential).ok()


@pytest.mark.parametrize("running", [True, False])
def test_a_revoked_device_is_shut_out_until_it_is_invited(lab, running):
    server = lab.serve_checkpoint(rounds=2)
    a, b = enrol(server, "ab")
    update = a.update()
    if not running:
        server.kill()
    assert "no device" in refusal("devices", lab.run, revoke="c")
    refract("devices", lab.run, revoke="a")
    assert server.devices()["a"]["state"] == "revoked"
    if not running:
        server = lab.resume(server)
    heir = Device(server, "a")
    for answer in (
        a.put(update),
        a.poll(),
        a.ask("GET", a.shard_path),
        a.join(),
        heir.join(),
    ):
        answer.refuses(403, "revoked")
    heir.join(server.invite()[1]).ok()
    a.poll().refuses(401)
    for device in (b, heir, b):
        device.work()
    finish(server, [heir, b])
    assert turnout(lab.run) == [1, 2]


def test_a_revoked_client_gives_up_and_says_why(lab, data):
    server = lab.serve(data=data, **TINY)
    client = lab.client(server, data, name="kitchen")
    server.reaches(clients=1)
    refract("devices", lab.run, revoke="kitchen")
    client.ends(2)
    assert "revoked" in client.log


def test_secrets_are_private_stored_hashed_and_never_logged(lab, data):
    server = lab.serve(data=data, rounds=1, tls=True, **TINY)
    invitation, token = server.invite()
    states = [lab.folder / name for name in "ab"]
    clients = [
        lab.client(server, data, name="a", state=states[0], invite=invitation),
        lab.client(server, data, name="b", state=states[1], pin=server.contact["pin"]),
    ]
    all_end(*clients, server)
    files = snapshot(lab.folder)
    operator = (lab.run / "operator.token").read_text().strip()
    homes = {server.token: lab.run / "join.token", token: invitation}
    homes[operator] = lab.run / "operator.token"
    for path, content in files.items():
        if path.parent in states:
            found = re.findall(r"\b[0-9a-f]{64}\b", content.decode(errors="replace"))
            homes |= dict.fromkeys(found, path)
    assert len(homes) == 5
    for secret, home in homes.items():
        assert [p for p in files if secret.encode() in files[p]] == [home]
        assert not any(secret in process.log for process in (server, *clients))
    for path in (*homes.values(), lab.run / "tls.key"):
        assert path.stat().st_mode & 0o777 == 0o600


def test_max_devices_shuts_out_only_newcomers(lab):
    server = lab.serve_checkpoint(max_devices=2)
    a, _ = enrol(server, "ab")
    Device(server, "c").join().refuses(429, "limit of 2 devices")
    a.join(evaluates=True).ok()


def is_cut(line, wait=PATIENCE):
    try:
        return bool(select.select([line], [], [], wait)[0]) and not line.recv(4096)
    except ConnectionError:
        return True


def answers(server):
    with suppress(ConnectionError):
        return server.ask("GET", "/healthz").ok()


def test_silent_and_trickling_connections_are_cut(lab):
    server = lab.serve_checkpoint(idle_timeout="0.5s")
    a, _ = enrol(server, "ab")
    head = f"POST /v1/task HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {a.credential}"
    starts = ["", head, head + "\r\nContent-Length: 4000\r\n\r\n"]
    with ExitStack() as stack:
        lines = [
            stack.enter_context(socket.create_connection(server.address))
            for _ in starts
        ]
        for line, start in zip(lines, starts, strict=True):
            line.sendall(start.encode())

        def trickle():
            for line in lines[1:]:
                with suppress(ConnectionError):
                    line.send(b"x")
            return all(is_cut(line, 0.05) for line in lines)

        until(trickle)
    assert answers(server)


def test_a_round_past_the_spool_limit_does_not_start_until_that_is_raised(lab):
    server = lab.serve_checkpoint(spool_limit="50K")
    devices = enrol(server, "ab")
    server.ends(2)
    assert "--spool-limit" in server.log.splitlines()[-1]
    server = lab.resume(server, spool_limit="1M")
    for device in devices:
        device.work()
    finish(server, devices)
    assert turnout(lab.run) == [2]
