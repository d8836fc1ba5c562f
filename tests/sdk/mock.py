"""A server that follows docs/protocol.md until a test tells it not to."""

import contextlib
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from examples import wire
from examples.wire import Join, Manifest, Outline, Poll, Task, Welcome

TOKEN = "7" * 64
ID = 0xFEDCBA9876543210
FRAME = wire.FRAME + wire.CHECKSUM

NETWORK = {
    "refract.architecture": "{format: 1, layers: [{type: linear, name: head, out: 3}]}",
    "refract.input": "4x1x1",
    "refract.classes": '["a", "b", "c"]',
    "refract.scaling": "0:1",
}


def tensor(name, *shape, role="dense", dtype="F32", terms=0):
    return Manifest.Tensor(
        name=name,
        shape=shape,
        role=role,
        dtype=dtype,
        terms=terms,
        omega=[1] * terms,
        index=range(terms),
    )


def parcel(tensors, key=ID, metadata=None, scale=1, **fields):
    """Each tensor's values count up from 0 in steps of `scale`."""
    entries = [Manifest.Entry(key=k, value=v) for k, v in (metadata or {}).items()]
    values = {
        t.name: (np.arange(wire.count_of(t)) * scale).astype(
            "<f4" if t.dtype == "F32" else "<i8"
        )
        for t in tensors
    }
    manifest = Manifest(tensors=tensors, metadata=entries, **fields)
    return wire.pack(manifest, values, key)


def linear(key=ID, tensors=(), scale=0, **metadata):
    """A model for the built-in trainer."""
    return parcel(
        tensors or [tensor("head.bias", 3), tensor("head.weight", 3, 4)],
        key,
        NETWORK | {f"refract.{k}": v for k, v in metadata.items()},
        scale,
    )


def training(**changes):
    recipe = {"epochs": 2, "batch": 10, "rate": 0.5} | changes.pop("recipe", {})
    fields = {"kind": Task.TRAIN, "round": 1, "rounds": 2, "id": ID, "recipe": recipe}
    return Task(**(fields | changes))


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: dict = field(default_factory=dict)
    cut: int | None = None  # hang up after this much of the body


HANG_UP = Reply(0)


def message(content):
    return Reply(200, content.SerializeToString())


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        reply = self.server.answer(self)
        self.close_connection = reply is HANG_UP or reply.cut is not None
        if reply is HANG_UP:
            return
        self.send_response(reply.status)
        for header in ({"Content-Length": len(reply.body)} | reply.headers).items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body[: reply.cut])

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def log_message(self, *_):
        pass


@dataclass
class Request:
    path: str
    headers: dict
    token: str
    body: bytes


class Mock(ThreadingHTTPServer):
    """Routes are called outline, join, task, shards, model, head and put. The
    next request for one is answered by the first of `script[route]`: a Reply, a
    function of the request, or None for the proper answer."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.script, self.seen = defaultdict(list), defaultdict(list)
        self.peers, self.credentials = set(), set()
        self.welcome = Welcome(version=1, keep=1)
        self.outlined = wire.unpack(linear(), ID)[0]
        self.tasks = [training()]
        self.shard = parcel([tensor("w", 200, 100)])
        self.best, self.etag = parcel([tensor("w", 200, 100)], key=0), '"1"'
        self.spool, self.update = b"", None
        self.held, self.closing = threading.Event(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,)).start()

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def answer(self, h):
        route = h.path.split("/v1/")[1].split("/")[0].split("?")[0]
        route = h.command.lower() if route == "updates" else route
        request = Request(h.path, dict(h.headers), h.token, h.body)
        self.seen[route].append(request)
        self.peers.add(h.client_address)
        step = self.script[route].pop(0) if self.script[route] else None
        if isinstance(step, Reply):
            return step
        if route not in ("outline", "join") and h.token not in self.credentials:
            return Reply(401, b"who are you?\n")
        return (step or getattr(self, route))(request)

    def headers_of(self, route, name):
        return [request.headers.get(name) for request in self.seen[route]]

    def polls(self):
        return [Poll.FromString(request.body) for request in self.seen["task"]]

    def values(self):
        return wire.unpack(self.update, ID)[1]

    # ---- Proper answers

    def outline(self, request):
        if request.token not in {TOKEN, *self.credentials}:
            return Reply(401, b"the token is unknown\n")
        return message(Outline(model=self.outlined, keeps=[1000]))

    def join(self, request):
        if request.token not in {TOKEN, *self.credentials}:
            return Reply(401, b"the token is unknown\n")
        self.credentials.add(Join.FromString(request.body).credential)
        return message(self.welcome)

    def task(self, request):
        poll = Poll.FromString(request.body)
        if poll.leaving:
            return message(Task())
        if poll.HasField("decline") or poll.HasField("score"):
            self.tasks.pop(0)
        return message(self.tasks[0] if self.tasks else Task(kind=Task.FINISHED))

    def shards(self, request, body=None):
        body = body or self.shard
        if "Range" not in request.headers:
            return Reply(200, body)
        start = int(request.headers["Range"][len("bytes=") : -1])
        span = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return Reply(206, body[start:], {"Content-Range": span})

    def model(self, request):
        if request.headers.get("If-Match", self.etag) != self.etag:
            return Reply(412)
        reply = self.shards(request, self.best)
        reply.headers["ETag"] = self.etag
        return reply

    def head(self, request, status=200):
        return Reply(status, headers={"Upload-Offset": len(self.spool)})

    def put(self, request):
        offset = int(request.headers["Upload-Offset"])
        if offset not in (0, len(self.spool)):
            return Reply(409)
        self.spool = self.spool[:offset] + request.body
        if len(self.spool) < int(request.headers["Upload-Length"]):
            return self.head(request, 202)
        self.update = self.spool
        self.tasks.pop(0)
        return Reply(200)

    # ---- Steps for scripts

    def hold(self, request):
        """Never answers; `held` says that the device is waiting."""
        self.held.set()
        self.closing.wait()
        return HANG_UP

    def altered(self, route, **changes):
        def step(request):
            return Reply(**(vars(getattr(self, route)(request)) | changes))

        return step

    def put_one_frame(self, request):
        request.body = request.body[:FRAME]
        self.put(request)
        return HANG_UP
