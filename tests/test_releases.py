"""What each release stored, sent and offered must hold in this build."""

import json
import shutil
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from google.protobuf.json_format import MessageToDict
from safetensors.numpy import load_file

from examples import wire
from tests.releases.surface import surface
from tests.sdk.real_server import run_round
from tests.support.program import BUILD, ROOT, metrics_of, options_of, refract, refusal
from tests.support.serving import Device, Server, lab_fixture, turnout  # noqa: F401

RELEASES = sorted(x.parent for x in ROOT.glob("tests/releases/*/facts.json"))
assert RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def old(request, tmp_path, monkeypatch):
    """A copy of the release's folder, which is also the working folder."""
    monkeypatch.chdir(shutil.copytree(request.param, tmp_path / "old"))
    return tmp_path / "old"


def facts_of(old):
    return json.loads((old / "facts.json").read_text())


def test_no_flag_choice_function_or_python_name_is_gone(old):
    names = set((old / "surface.txt").read_text().splitlines())
    assert len(names) > 500 and not names - surface()


def test_a_run_resumes_to_the_model_that_its_release_made(old):
    run = old / "simulated"
    before = metrics_of(run)
    refract("simulate", out=run, resume=True, rounds=3)
    *kept, new = metrics_of(run)
    assert kept == before and new.keys() >= before[-1].keys()
    made, expected = (
        load_file(x) for x in (run / "model.safetensors", "round-3.safetensors")
    )
    assert made.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(made[name], expected[name], atol=1e-4)
    assert refract("report", run)["runs"] == 1
    best = (run / "best.safetensors").read_bytes()
    assert best == (run / "model.safetensors").read_bytes()


def test_a_run_resumes_with_its_own_method(old):
    run = old / "simulated"
    before = options_of(run)
    flags = {"out": run, "resume": True, "rounds": 3}
    assert "weight-decay" in refusal("simulate", weight_decay=0.025, **flags)
    refract("simulate", **flags)
    after = options_of(run)
    for key in "aggregate", "server-optimizer", "server-lr", "lr", "momentum", "fade":
        assert after[key] == before[key]
    assert after["weight-decay"] == before.get("weight-decay", "0")


def test_a_private_run_remembers_what_it_has_spent(old):
    spent = metrics_of(old / "private")[-1]["epsilon"]
    assert refract("simulate", out="private", resume=True)["epsilon"] == pytest.approx(
        spent
    )
    assert refract("simulate", out="private", resume=True, rounds=3)["epsilon"] > spent


def test_an_export_scores_as_it_did(old):
    score = refract("eval", "export.safetensors", data="data.csv")
    expected = facts_of(old)["export"]
    assert {key: score[key] for key in expected} == pytest.approx(expected, rel=1e-4)


def test_a_sweep_grows_and_keeps_its_runs(old):
    records = list(old.glob("sweep/*/*/sweep.json"))
    for path in records:  # it knows its data by their whole path
        path.write_text(path.read_text().replace('"data.csv"', f'"{old}/data.csv"'))
    given = json.loads(records[0].read_text())["options"]
    flags = given | {"lr": "0.01,0.02", "seed": "1,2"}
    before = json.loads((old / "sweep/results.json").read_text())["groups"]
    after = refract("sweep", out="sweep", resume=True, **flags)["groups"]
    for was, now in zip(before, after, strict=True):
        assert now["runs"][:-1] == was["runs"]


def test_recorded_messages_decode_as_they_did(old):
    for name, fields in facts_of(old)["messages"].items():
        body = (old / "messages" / name).read_bytes()
        assert MessageToDict(getattr(wire, name).FromString(body)) == fields


def test_an_open_round_ends_with_its_device_and_a_recorded_update(old, lab):
    def recorded(name):
        return (old / "messages" / name).read_bytes()

    before = json.loads((old / "served/server.json").read_text())["url"]
    flags = {"resume": True, "listen": "127.0.0.1:0"}
    server = lab.start(old / "served", kind=Server, **flags)
    assert set(facts_of(old)["status"]) <= server.status().keys()
    device = Device(server, "recorded")
    device.credential = wire.Join.FromString(recorded("Join")).credential
    server.ask("POST", "/v1/join", server.token, recorded("Join")).ok()
    assert device.task().id == wire.Task.FromString(recorded("Task")).id
    device.put(recorded("update")).ok()
    device.task("FINISHED")
    device.ask("POST", "/v1/task", recorded("Poll")).ok()

    invite = old / "kitchen.invite"  # it is used up, so the state must do
    invite.write_text(invite.read_text().replace(before, server.url))
    lab.client(server, "data.csv", invite=invite, name="kitchen", state="state").ends()
    server.ends()
    assert turnout(server.run) == [2]


class Replay(BaseHTTPRequestHandler):
    """Answers as the release's server did, for one round."""

    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route, server = self.path.split("/")[2], self.server
        if self.command == "PUT":
            server.update += body
        names = {
            "outline": "Outline",
            "join": "Welcome",
            "task": "Task",
            "shards": "shard",
        }
        reply = (server.folder / names[route]).read_bytes() if route in names else b""
        if route == "task" and server.update:
            reply = wire.Task(kind="FINISHED", round=1, rounds=1).SerializeToString()
        self.send_response(200)
        self.send_header("Content-Length", len(reply))
        self.send_header("Upload-Offset", len(server.update))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_HEAD = do_POST = do_PUT = answer


def test_the_client_trains_on_a_recorded_shard(old):
    server = HTTPServer(("127.0.0.1", 0), Replay)
    server.folder, server.update = old / "messages", b""
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with closing(server.socket):
        url = f"http://127.0.0.1:{server.server_port}"
        flags = {"token_file": "served/join.token", "state": "new", "memory": "8G"}
        refract("client", server=url, data="data.csv", give_up="20s", **flags)
        server.shutdown()
    task = wire.Task.FromString((server.folder / "Task").read_bytes())
    _, sent = wire.unpack((server.folder / "shard").read_bytes(), task.id)
    manifest, trained = wire.unpack(server.update, task.id)
    assert manifest.examples == 120 and trained.keys() == sent.keys()
    assert all(0 < np.abs(trained[x] - sent[x]).max() < 1 for x in sent)


@pytest.mark.parametrize("name", ["arrays", "callback"])
def test_a_program_built_against_the_old_header_runs(old, name):
    library = BUILD / "librefract.so.0"
    sanitised = b"__asan" in library.read_bytes()
    flags = [f"-Wl,-rpath,{BUILD}", *["-fsanitize=address,undefined"] * sanitised]
    subprocess.run(["gcc", "-I.", f"{name}.c", library, *flags, "-o", name], check=True)
    run_round([old / name], old)
    assert turnout(old / "run") == [1]
