"""What a crowd of parked devices costs a server, and how well it answers meanwhile."""

import multiprocessing
import resource
import selectors
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection as Pipe

from bench.devices import JOINS_AT_ONCE, Address, Connection, Server, serve, waiting

DEVICES = 10_000
PER_ROUND = 10
PROBE_PAUSE_SECONDS = 0.01
TLS_PROBE_PAUSE_SECONDS = 0.1  # or its handshakes would be much of the load


@dataclass
class Parking:
    bytes_each: float
    round_seconds: float
    probe_seconds: list[float]
    page_seconds: list[float]


def probe(address: Address, parent: Pipe) -> None:
    """Times /healthz, on a new connection each time, until the parent speaks."""
    tls, seconds = address.context(), []
    parent.send("ready")
    while not parent.poll(TLS_PROBE_PAUSE_SECONDS if tls else PROBE_PAUSE_SECONDS):
        started = time.perf_counter()
        connection = Connection(address.port, tls)
        with connection.socket:
            connection.ask("GET /healthz")
            connection.hear()
            seconds.append(time.perf_counter() - started)
    parent.send(seconds)


@contextmanager
def probing(address: Address) -> Iterator[list[float]]:
    """The list is filled on the way out."""
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(
        target=probe, args=(address, theirs)
    )
    process.start()
    theirs.close()
    try:
        seconds: list[float] = []
        ours.recv()
        yield seconds
        ours.send("stop")
        seconds += ours.recv()
    finally:
        process.kill()
        process.join()


class Crowd:
    """Devices that always poll again, and train when they are asked to."""

    def __init__(self, server: Server, selector: selectors.BaseSelector) -> None:
        self.server, self.selector = server, selector
        self.on_first_poll = self.updates = 0

    def grow(self, count: int) -> None:
        for device in self.server.join(count):
            device.poll()
            self.selector.register(device.socket, selectors.EVENT_READ, device)
        self.on_first_poll += count

    def attend(self, patience: float) -> None:
        for key, _ in self.selector.select(patience):
            device = key.data
            self.on_first_poll -= device.polls == 1
            if device.hear_task():
                device.ask_for_shard()
                device.put(device.echo(device.hear()))
                device.hear()
                self.updates += 1
                device.poll()


def park(program: str, tls: bool) -> Parking:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    # One more device opens the round, and the pause after it keeps all parked.
    flags = f"--clients {DEVICES + 1} --per-round {PER_ROUND} --round-interval 1h"
    with (
        serve(program, flags + " --tls" * tls) as server,
        selectors.DefaultSelector() as selector,
        probing(server.address) as probe_seconds,
    ):
        crowd = Crowd(server, selector)
        empty = server.memory("VmRSS")
        for _ in range(DEVICES // JOINS_AT_ONCE):
            crowd.grow(JOINS_AT_ONCE)
            crowd.attend(0)
        for _ in waiting("the first polls to expire"):
            crowd.attend(0.1)
            if crowd.on_first_poll == 0:
                break
        server.rounds_done()  # by its answer, the last polls have been read
        growth = server.memory("VmRSS") - empty
        page_seconds = [server.watch() for _ in range(21)]

        started = time.perf_counter()
        crowd.grow(1)
        for _ in waiting("the round"):
            crowd.attend(0.1)
            if crowd.updates == PER_ROUND and server.rounds_done() == 1:
                break
        round_seconds = time.perf_counter() - started
    return Parking(growth / DEVICES, round_seconds, probe_seconds, page_seconds)
