"""Real servers of ResNet-18 on loopback: keep 0.1, float32; a KB is 1,000 bytes."""

import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from bench.devices import Device, serve, waiting
from bench.figures import Figure, median_of
from bench.parking import DEVICES, park
from examples import wire

SHARDS, PASSES = 40, 7
SHARD_ROOM = 8 << 20
ROUNDS = 2
FEW, MANY = 10, 200


def take_tasks(devices: list[Device]) -> None:
    for device in devices:
        device.poll()
    for device in devices:
        for _ in waiting("a task"):
            if device.hear_task():
                break


def download_rate(devices: list[Device], room: memoryview) -> float:
    received, started = 0, time.perf_counter()
    for device in devices:
        device.ask_for_shard()
        shard = device.hear(room)
        received += len(shard)
    seconds = time.perf_counter() - started
    wire.unpack(bytes(shard), device.task.id)  # checks every frame
    return received / seconds


def upload_rate(device: Device) -> float:
    """Up to the answer, which says that the update is checked and on disk."""
    device.ask_for_shard()
    update = device.echo(device.hear())
    started = time.perf_counter()
    device.put(update)
    device.hear()
    return len(update) / (time.perf_counter() - started)


def peak_of(program: str, clients: int) -> int:
    """Every device of a round has a transfer open at once, in each direction."""
    flags = f"--clients {clients} --per-round {clients} --rounds {ROUNDS}"
    room = memoryview(bytearray(SHARD_ROOM))
    with serve(program, flags) as server:
        devices = server.join(clients)
        for _ in range(ROUNDS):
            take_tasks(devices)
            for device in devices:
                device.ask_for_shard()
            last_bytes = []
            for device in devices:
                update = device.echo(device.hear(room))
                device.put(update, withheld=1)
                last_bytes.append(update[-1:])
            for device, last in zip(devices, last_bytes, strict=True):
                device.socket.sendall(last)
            for device in devices:
                device.hear()
        for _ in waiting("the last round"):
            if server.rounds_done() == ROUNDS:
                break
            time.sleep(0.05)
        return server.memory("VmHWM")


def parking(program: str, tls: bool) -> Iterator[Figure]:
    found = park(program, tls)
    title = f"{DEVICES:,} parked{' with TLS' * tls}"
    probes = [1e3 * seconds for seconds in found.probe_seconds]
    yield Figure(f"{title}, each", found.bytes_each / 1e3, "KB", None if tls else 16)
    yield Figure("  a round among them", found.round_seconds, "s")
    yield Figure(
        "  /healthz, worst",
        max(probes),
        "ms",
        None if tls else 50,
        note=f"of {len(probes):,}",
    )
    yield Figure("  /healthz, median", statistics.median(probes), "ms")
    looks = [1e3 * seconds for seconds in found.page_seconds]
    yield median_of("  a refresh of the live page", looks, "ms", under=50)


def rate(title: str, rates: list[float], at_least: float | None) -> Figure:
    return median_of(title, [x / 1e9 for x in rates], "GB/s", at_least=at_least)


def transfers(program: str) -> Iterator[Figure]:
    room = memoryview(bytearray(SHARD_ROOM))
    with serve(program, f"--clients {SHARDS} --per-round {SHARDS}") as server:
        devices = server.join(SHARDS)
        take_tasks(devices)
        down = [download_rate(devices, room) for _ in range(PASSES)]
        up = [upload_rate(device) for device in devices]
    yield rate("shards leave at", down, 1)
    yield rate("updates arrive at", up, None)


def peaks(program: str) -> Iterator[Figure]:
    few, many = peak_of(program, FEW), peak_of(program, MANY)
    yield Figure(f"peak, {FEW} clients a round", few / 1e6, "MB", 250)
    yield Figure(f"peak, {MANY} clients a round", many / 1e6, "MB", 250)
    yield Figure(f"  more than at {FEW} by", 100 * (many / few - 1), "%", 20)


def figures(build: Path) -> Iterator[Figure]:
    program = str(build / "refract")
    yield from parking(program, tls=False)
    yield from parking(program, tls=True)
    yield from transfers(program)
    yield from peaks(program)
