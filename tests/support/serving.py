"""Servers, client processes, a device in Python, and a proxy that cuts."""

import http.client
import json
import os
import re
import secrets
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from examples import wire
from tests.support.program import command_line, metrics_of, refract

PATIENCE = 120
TINY = {"model": "mlp", "width": 0.1, "threads": 1}
FOR_TABLES = TINY | {"input": 4, "classes": "no,yes", "scaling": "none"}


def until(condition):
    """Waits for `condition` to give something true, and returns that."""
    end = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.005)
    return result


def tensors(run):
    return load_file(run / "model.safetensors")


def tensor_bytes(path):
    path = path / "model.safetensors" if path.is_dir() else path
    return {k: (v.dtype, v.shape, v.tobytes()) for k, v in load_file(path).items()}


def rounds_done(run):
    log = run / "metrics.jsonl"
    return log.read_bytes().count(b"\n") if log.exists() else 0


def turnout(run):
    """How many updates each round had."""
    return [record["clients"] for record in metrics_of(run)]


def write_checkpoint(path):
    """A model of no known architecture, whose update fills three frames."""
    random = np.random.default_rng(0)
    shapes = {"first.weight": (96, 96), "mid.weight": (40, 40), "norm.weight": 40}
    shapes |= {"norm.running_mean": 40, "norm.running_var": 40}
    model = {k: random.random(shape, np.float32) for k, shape in shapes.items()}
    save_file(model | {"norm.num_batches_tracked": np.array(7, np.int64)}, path)
    return path


def write_table(path, columns="abcd", classes=("no", "yes"), rows=40):
    """Each feature has values of its own, wherever its column stands. The file
    changes all at once."""
    labels = np.arange(rows) % len(classes)
    cells = [
        np.random.default_rng(list(name.encode())).normal(labels).round(3)
        for name in columns
    ]
    table = [[*columns, "label"], *zip(*cells, np.take(classes, labels), strict=True)]
    return replace_text(path, "".join(",".join(map(str, x)) + "\n" for x in table))


def replace_text(path, text):
    draft = path.with_name(".draft")
    draft.write_text(text)
    return draft.replace(path)


def write_crowd(run, count):
    """So many devices have joined the run, by its registry."""
    run.mkdir()
    with (run / "devices.jsonl").open("w") as file:
        for i in range(count):
            claim = {"name": f"device {i}", "credential": f"{i:064x}", "keep": 100}
            claim |= {"evaluates": False, "holds_out": False}
            print(json.dumps({"format": 1, "event": "join"} | claim), file=file)


class Process:
    """The program in the background, with its standard error in `log`."""

    def __init__(self, *words, **flags):
        self.log = ""
        self.child = subprocess.Popen(
            command_line(*words, **flags),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            errors="replace",
        )
        self.reader = threading.Thread(target=self.listen, daemon=True)
        self.reader.start()

    def ready(self):
        return self

    def listen(self):
        with self.child.stderr as lines:
            for line in lines:
                self.log += line

    def expect(self, condition):
        """Like `until`, but it fails at once if the process ends first."""
        until(lambda: condition() or not self.reader.is_alive())
        assert condition(), self.log

    def says(self, text):
        self.expect(lambda: text in self.log)

    def ends(self, status=0):
        self.child.wait(PATIENCE)
        self.reader.join(PATIENCE)
        assert self.child.returncode == status, self.log
        assert not re.search("Sanitizer|runtime error", self.log), self.log

    def stop(self):
        """As Ctrl-C does. A sanitised program reports its leaks here."""
        if self.child.poll() is None:
            self.child.send_signal(signal.SIGINT)
        status = self.child.wait(PATIENCE)
        assert status >= 0 or -status in (signal.SIGINT, signal.SIGKILL), self.log
        self.ends(status)

    def kill(self):
        self.child.kill()
        self.child.wait()

    def memory(self, field):
        """In bytes; `field` is such as VmRSS."""
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return 1024 * int(status.split(field + ":")[1].split()[0])


class Answer(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    def refuses(self, status, reason=""):
        text = self.body.decode(errors="replace")
        assert self.status == status, text
        assert reason in text and text.strip() and text.index("\n") == len(text) - 1

    def ok(self, status=200):
        assert self.status == status, self.body
        return self.body


class Server(Process):
    def __init__(self, run, *words, **flags):
        self.run = run
        super().__init__("serve", *words, out=run, **flags)

    def ready(self):
        run = self.run
        self.says("listening at")
        self.url = (run / "endpoint").read_text().strip()
        self.contact = json.loads((run / "server.json").read_text())
        self.address = ("127.0.0.1", self.contact["port"])
        self.token = (run / "join.token").read_text().strip()
        self.operator = (run / "operator.token").read_text().strip()
        return self

    def connect(self):
        return closing(http.client.HTTPConnection(*self.address, timeout=PATIENCE))

    def ask(self, method, path, token=None, body=None, headers=()):
        bearer = {"Authorization": f"Bearer {token}"} if token else {}
        with self.connect() as connection:
            connection.request(method, path, body, bearer | dict(headers))
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def status(self):
        return json.loads(self.ask("GET", "/v1/status", self.token).ok())

    def reaches(self, **facts):
        self.expect(lambda: facts.items() <= self.status().items())

    def figures(self):
        lines = self.ask("GET", "/metrics", self.token).ok().decode().splitlines()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return {name.removeprefix("refract_"): float(x) for name, x in pairs}

    def devices(self):
        return {d["name"]: d for d in refract("devices", self.run)["devices"]}

    def invite(self, **flags):
        """A new invitation's file and token."""
        path = self.run.parent / f"{secrets.token_hex(4)}.invite"
        refract("invite", self.run, out=path, **flags)
        return path, path.read_text().split('token: "')[1].split('"')[0]


class Device:
    """Its training adds a constant to every value that is not factorised."""

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.credential = secrets.token_hex(32)

    def ask(self, method, path, body=None, headers=()):
        return self.server.ask(method, path, self.credential, body, headers)

    def introduction(self, **fields):
        usual = {"version": 1, "name": self.name, "credential": self.credential}
        return wire.Join(**usual | {"keep": 1000} | fields).SerializeToString()

    def join(self, token=None, **fields):
        body = self.introduction(**fields)
        return self.server.ask("POST", "/v1/join", token or self.server.token, body)

    def poll(self, **fields):
        return self.ask("POST", "/v1/task", wire.Poll(**fields).SerializeToString())

    def task(self, kind="TRAIN", **fields):
        task = wire.Task.FromString(self.poll(**fields).ok())
        assert wire.Task.Kind.Name(task.kind) == kind
        self.id, self.round = task.id, task.round
        self.shard_path = f"/v1/shards/{task.id:016x}"
        self.update_path = f"/v1/updates/{task.id:016x}"
        return task

    def shard(self):
        return wire.unpack(self.ask("GET", self.shard_path).ok(), self.id)

    def train(self, step=1, examples=10):
        """Takes a task, and returns the manifest and values of its update."""
        self.task()
        manifest, values = self.shard()
        for tensor in manifest.tensors:
            if not tensor.terms and tensor.name in values:
                values[tensor.name] += values[tensor.name].dtype.type(step)
        return wire.update_of(manifest, examples, 0.5), values

    def update(self, **how):
        return wire.pack(*self.train(**how), self.id)

    def put(self, body, offset=0, length=None):
        span = {"Upload-Offset": offset, "Upload-Length": length or len(body)}
        return self.ask("PUT", self.update_path, body, span)

    def uploaded(self):
        answer = self.ask("HEAD", self.update_path)
        answer.ok()
        return int(answer.headers["Upload-Offset"])

    def work(self, **how):
        self.put(self.update(**how)).ok()


def enrol(server, names, **fields):
    devices = [Device(server, name) for name in names]
    for device in devices:
        device.join(**fields).ok()
    return devices


def finish(server, devices):
    """The devices say goodbye, and the server must then exit well."""
    for device in devices:
        device.task("FINISHED")
    for device in devices:
        device.task("FINISHED", goodbye=True)
    server.ends()


class Proxy:
    """Cuts a connection once it has carried what `allowance` gives for it, as
    [bytes up, bytes down]. `sent` holds all that went up."""

    def __init__(self, server, allowance):
        self.target, self.allowance = server.address, allowance
        self.carried, self.cuts, self.sent = [0, 0], [0, 0], bytearray()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, daemon=True).start()

    def accept(self):
        with suppress(OSError), self.listener:
            while near := self.listener.accept()[0]:
                threading.Thread(target=self.relay, args=[near], daemon=True).start()

    def relay(self, near):
        left = self.allowance(self)
        with suppress(OSError), near, socket.create_connection(self.target) as far:
            ends = [near, far]
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while all(left):
                way = ends.index(select.select(ends, [], [])[0][0])
                if not (piece := ends[way].recv(min(left[way], 65536))):
                    return
                if way == 0:
                    self.sent += piece
                ends[1 - way].sendall(piece)
                self.carried[way] += len(piece)
                left[way] -= len(piece)
            self.cuts[way] += 1

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)


class Lab(ExitStack):
    """Whatever is started here is ended with the test."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.run = folder, folder / "run"

    def start(self, *words, kind=Process, **flags):
        process = kind(*words, **flags)
        self.callback(self.end, process)
        return process.ready()

    @staticmethod
    def end(process):
        try:
            process.stop()
        finally:
            process.kill()

    def serve(self, run="run", **flags):
        flags = {"listen": "127.0.0.1:0", "threads": 1} | flags
        return self.start(self.folder / run, kind=Server, **flags)

    def serve_checkpoint(self, run="run", **flags):
        """For devices in Python, whose steps the model takes as they are."""
        init = write_checkpoint(self.folder / "init.safetensors")
        usual = {"init": init, "factorize": "mid*", "rounds": 1, "aggregate": "fedhm"}
        return self.serve(run, **usual | flags)

    def resume(self, server, **flags):
        """It listens where `server` did, so that one's devices reach it."""
        again = self.start(server.run, kind=Server, resume=True, threads=1, **flags)
        assert again.address == server.address
        return again

    def client(self, server, data, url=None, **flags):
        if "invite" not in flags:
            flags |= {"server": url or server.url}
            flags |= {"token_file": server.run / "join.token"}
        return self.start("client", data=data, threads=1, **flags)

    def parts(self, server, data, count, **flags):
        return [
            self.client(server, data, part=f"{i}/{count}", **flags)
            for i in range(count)
        ]

    def proxy(self, server, allowance=lambda _: [2**62] * 2):
        return self.enter_context(closing(Proxy(server, allowance)))

    def simulated(self, **flags):
        refract("simulate", out=self.folder / "simulated", **flags)
        return tensor_bytes(self.folder / "simulated")


@pytest.fixture(name="lab")
def lab_fixture(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Lab(tmp_path) as lab:
        yield lab


def all_end(*processes):
    for process in processes:
        process.ends()


def survive_kills(lab, data, kills):
    """Kills a server at random moments, and holds its model to the simulator's.
    Returns the number of rounds that were done at each kill."""
    random, moments = np.random.default_rng(kills), []
    flags = TINY | {"data": data, "clients": 3, "per_round": 2, "rounds": 4 * kills}
    server = lab.serve(stay=True, **flags)
    clients = lab.parts(server, data, 3)
    for _ in range(kills):
        goal = min(rounds_done(lab.run) + random.choice([0, 1, 1]), flags["rounds"])
        server.expect(lambda goal=goal: rounds_done(lab.run) >= goal)
        time.sleep(random.uniform(0, 0.04))
        server.kill()
        server.ends(-signal.SIGKILL)
        moments.append(rounds_done(lab.run))
        server = lab.resume(server, stay=True)
    all_end(*clients)
    server.stop()
    assert tensor_bytes(lab.run) == lab.simulated(**flags)
    assert turnout(lab.run) == [2] * flags["rounds"]
    return moments
