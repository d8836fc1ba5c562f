"""How long an invitation lasts, whom it lets back in, and what a name may be."""

import hashlib
import json
import time
from datetime import datetime

import pytest

from tests.support.program import attempt, refract, refusal
from tests.support.serving import (
    FOR_TABLES,
    Device,
    enrol,
    lab_fixture,  # noqa: F401
    until,
    write_table,
)

DAY = 24 * 3600
MARKS = "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"


def digest(secret):
    return hashlib.blake2b(secret.encode(), digest_size=32).hexdigest()


def store(run, *records):
    """Adds to the registry, in the form that version 0.1.0 wrote."""
    run.mkdir(exist_ok=True)
    with (run / "devices.jsonl").open("a") as file:
        for record in records:
            print(
                json.dumps({"format": 1, "time": int(time.time())} | record), file=file
            )


def join_record(name, secret, **more):
    claim = {"name": name, "credential": digest(secret), "keep": 100}
    return {"event": "join"} | claim | more


def expiry_of(path):
    text = path.read_text().split('expires: "')[1].split('"')[0]
    return datetime.fromisoformat(text).timestamp()


def test_only_an_invitation_issued_after_a_revocation_undoes_it(lab):
    server = lab.serve_checkpoint(clients=9)
    (_, first), (_, spare) = server.invite(), server.invite()
    device = Device(server, "a")
    device.join(first).ok()
    refract("devices", lab.run, revoke="a")
    device.join(spare).refuses(403, "an invitation issued since")
    server.kill()
    server = lab.resume(server)
    Device(server, "a").join(spare).refuses(403, "revoked")
    Device(server, "a").join(server.invite()[1]).ok()
    Device(server, "b").join(spare).ok()


def test_an_invitation_states_its_expiry_and_is_held_to_it(lab):
    server = lab.serve(clients=9, **FOR_TABLES)
    table = write_table(lab.folder / "a.csv")
    assert expiry_of(server.invite()[0]) == pytest.approx(time.time() + 7 * DAY, abs=60)
    unused, token = server.invite(expires="1s")
    used, _ = server.invite(expires="2s")
    device = lab.client(server, table, invite=used, name="a")
    device.says("joined")
    device.stop()
    until(lambda: time.time() > expiry_of(used))

    server.kill()
    server = lab.resume(server)
    server.ask("GET", "/v1/outline", token).refuses(401)
    Device(server, "b").join(token).refuses(401)
    late = lab.client(server, table, invite=unused, name="b")
    late.ends(2)
    assert "the invitation expired at 20" in late.log
    lab.client(server, table, invite=used, name="a").says("joined")
    assert "3650d" in refusal("invite", lab.run, out=lab.folder / "x", expires="9999d")


def test_a_stored_invitation_without_an_expiry_lasts_a_week(lab):
    def invitation(token, days):
        issued = int(time.time()) - days * DAY
        return {"event": "invite", "invitation": digest(token), "time": issued}

    secret = "2" * 64
    store(
        lab.run,
        *(invitation(x, 8) for x in ("stale", "first", "spare")),
        invitation("fresh", 6),
        join_record("a", "1", invitation=digest("first")),
        {"event": "revoke", "name": "a"},
        join_record("a", secret, invitation=digest("spare")),
    )
    server = lab.serve_checkpoint(clients=9)
    Device(server, "b").join("stale").refuses(401)
    Device(server, "b").join("fresh").ok()
    server.ask("GET", "/v1/status", secret).ok()


def test_a_name_may_hold_any_unicode_but_direction_marks(lab):
    server = lab.serve(clients=9, **FOR_TABLES)
    for mark in MARKS:
        Device(server, f"a{mark}b").join().refuses(400, "direction marks")
    device = lab.client(server, write_table(lab.folder / "a.csv"), name="a\u202eb")
    device.ends(2)
    names = [
        "\u05de\u05d8\u05d1\u05d7",
        "\u0645\u06cc\u200c\u0631\u0648\u0645",
        "👩\u200d🔬 台所",
    ]
    enrol(server, names)
    assert list(server.devices()) == names
    server.says(names[-1])
    assert not set(MARKS) & set(server.log + device.log)


def test_a_stored_name_with_a_mark_works_and_is_never_shown_raw(lab):
    name, secret = "a\u202eb", "1" * 64
    store(lab.run, join_record(name, secret))
    server = lab.serve_checkpoint(clients=2, stay=True)
    device = Device(server, name)
    device.credential = secret
    device.join().ok()
    enrol(server, "c")[0].work()
    device.task("FINISHED", decline={"task": device.task().id})

    shown = server.ask("GET", "/v1/devices", server.operator).ok().decode()
    for _ in "running", "stopped":
        shown += attempt("status", lab.run).stdout + attempt("devices", lab.run).stdout
        shown += attempt("devices", lab.run, json=True).stdout
        server.stop()
    assert "\u202e" not in shown + server.log and "leaves out a???b" in server.log
    assert refract("devices", lab.run, revoke="a???b") == {"revoked": "a???b"}
    assert server.devices()["a???b"]["state"] == "revoked"
