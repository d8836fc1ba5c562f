"""A `refract serve` on loopback, and devices that cost little to run."""

import json
import secrets
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from examples import wire

RESNET = "--model resnet18 --input 3x32x32 --classes 10 --scaling none --keep 0.1"
SERVING = "--listen 127.0.0.1:0 --holdout 0.1 --stay --quiet"
PATIENCE_SECONDS = 60

# Joins are synced to disk, so this many wait for that together.
JOINS_AT_ONCE = 50

# So that the two sides of TLS handshakes work at the same time.
CONNECTING_THREADS = 3


@dataclass(frozen=True)
class Address:
    port: int
    certificate: Path | None

    def context(self) -> ssl.SSLContext | None:
        if not self.certificate:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.certificate)
        return context


class Connection:
    """HTTP/1.1, with asking and hearing apart so that one thread can have many."""

    def __init__(self, port: int, tls: ssl.SSLContext | None) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port), PATIENCE_SECONDS)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="127.0.0.1")

    def ask(
        self, route: str, token: str = "", body: bytes = b"", withheld: int = 0
    ) -> None:
        """The caller sends the body's last `withheld` bytes itself."""
        lines = [f"{route} HTTP/1.1", "Host: 127.0.0.1", f"Content-Length: {len(body)}"]
        if token:
            lines.append(f"Authorization: Bearer {token}")
        self.socket.sendall("\r\n".join([*lines, "", ""]).encode())
        if body:
            self.socket.sendall(memoryview(body)[: len(body) - withheld])

    def receive(self, room: memoryview) -> int:
        count = self.socket.recv_into(room)
        if count == 0:
            raise ConnectionError("the server closed a connection")
        return count

    def hear(self, room: memoryview | None = None) -> memoryview:
        """The whole body of an answer, which must be a 200."""
        start, piece = b"", memoryview(bytearray(1024))
        while b"\r\n\r\n" not in start:
            start += piece[: self.receive(piece)]
        head, _, early = start.partition(b"\r\n\r\n")
        length = int(head.lower().partition(b"content-length:")[2].split()[0])
        body = room[:length] if room else memoryview(bytearray(length))
        at = len(early)
        body[:at] = early
        while at < length:
            at += self.receive(body[at:])
        if head.split()[1] != b"200":
            raise RuntimeError(f"{head.splitlines()[0].decode()}: {bytes(body)!r}")
        return body


class Device(Connection):
    def __init__(self, port: int, tls: ssl.SSLContext | None) -> None:
        super().__init__(port, tls)
        self.credential = secrets.token_hex(32)
        self.polls = 0
        self.task: Any = None

    def poll(self) -> None:
        self.polls += 1
        self.ask("POST /v1/task", self.credential)

    def hear_task(self) -> bool:
        """Whether it is to train; if not, it has polled again."""
        self.task = wire.Task.FromString(bytes(self.hear()))
        if self.task.kind == wire.Task.TRAIN:
            return True
        if self.task.kind != wire.Task.WAIT:
            raise RuntimeError(f"an unexpected task: {self.task}")
        self.poll()
        return False

    def ask_for_shard(self) -> None:
        self.ask(f"GET /v1/shards/{self.task.id:016x}", self.credential)

    def echo(self, shard: memoryview) -> bytes:
        """An update of the shard's own values, as ResNet-18 has none frozen."""
        size = wire.FRAME + wire.CHECKSUM
        frames = (shard[at : at + size] for at in range(0, len(shard), size))
        content = bytearray().join(frame[: -wire.CHECKSUM] for frame in frames)
        start = 4 + int.from_bytes(content[:4], "little")
        manifest = wire.Manifest.FromString(bytes(content[4:start]))
        head = wire.update_of(manifest, examples=100, loss=1).SerializeToString()
        content[:start] = len(head).to_bytes(4, "little") + head
        return wire.frame(bytes(content), self.task.id)

    def put(self, update: bytes, withheld: int = 0) -> None:
        route = f"PUT /v1/updates/{self.task.id:016x}"
        self.ask(route, self.credential, update, withheld)


class Server:
    def __init__(self, pid: int, folder: Path, stack: ExitStack) -> None:
        contact = json.loads((folder / "server.json").read_text())
        certificate = folder / "tls.crt" if contact["pinned"] else None
        self.address = Address(contact["port"], certificate)
        self._tls = self.address.context()
        self._token = (folder / "join.token").read_text().strip()
        self._operator = (folder / "operator.token").read_text().strip()
        self._pid, self._stack, self._joined = pid, stack, 0
        self._threads = stack.enter_context(ThreadPoolExecutor(CONNECTING_THREADS))
        self.rounds_done()  # it answers only once it has finished starting

    def memory(self, field: str) -> int:
        """VmRSS or VmHWM, in bytes."""
        status = Path(f"/proc/{self._pid}/status").read_text()
        return 1024 * int(status.partition(f"{field}:")[2].split()[0])

    def rounds_done(self) -> int:
        connection = Connection(self.address.port, self._tls)
        with connection.socket:
            connection.ask("GET /v1/status", self._token)
            return int(json.loads(bytes(connection.hear()))["rounds_done"])

    def watch(self) -> float:
        """The seconds of what the live page asks once a second."""
        connection = Connection(self.address.port, self._tls)
        with connection.socket:
            started = time.perf_counter()
            for route in "status", "devices":
                connection.ask(f"GET /v1/{route}", self._operator)
                connection.hear()
            return time.perf_counter() - started

    def join(self, count: int) -> list[Device]:
        """New devices, each on a connection that it keeps."""
        devices: list[Device] = []
        while len(devices) < count:
            size = min(JOINS_AT_ONCE, count - len(devices))
            batch = list(self._threads.map(self._connect, range(size)))
            for device in batch:
                self._ask_to_join(device)
            for device in batch:
                device.hear()
            devices += batch
        return devices

    def _connect(self, _: int) -> Device:
        return Device(self.address.port, self._tls)

    def _ask_to_join(self, device: Device) -> None:
        self._stack.enter_context(device.socket)
        self._joined += 1
        name = f"device-{self._joined:05}"
        join = wire.Join(version=1, name=name, credential=device.credential, keep=100)
        device.ask("POST /v1/join", self._token, join.SerializeToString())


def waiting(what: str) -> Iterator[None]:
    """Goes on until the caller breaks off, or patience runs out."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        yield
    raise TimeoutError(f"gave up waiting for {what}")


@contextmanager
def serve(program: str, flags: str) -> Iterator[Server]:
    """A fresh server of ResNet-18 at keep 0.1."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "run"
        words = f"serve {RESNET} {SERVING} {flags}".split()
        process = stack.enter_context(
            subprocess.Popen([program, *words, "--out", folder])
        )
        stack.callback(process.kill)
        for _ in waiting("the server to start"):
            if (folder / "server.json").exists():
                break
            if process.poll() is not None:
                raise RuntimeError(f"{program} exited with {process.returncode}")
            time.sleep(0.02)
        yield Server(process.pid, folder, stack)
