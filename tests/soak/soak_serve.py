"""Long runs of `refract serve`. Each prints what it measured."""

import shutil
import struct
import time

import numpy as np
import xxhash
from safetensors import safe_open
from safetensors.numpy import save_file

from examples import wire
from tests.support.serving import (
    TINY,
    all_end,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    rounds_done,
    survive_kills,
)


def test_memory_stays_within_5_percent_from_round_50_to_round_1000(lab, data):
    server = lab.serve(data=data, clients=2, rounds=1020, holdout=0.1, **TINY)
    clients = lab.parts(server, data, 2)
    sizes = {}
    for done in range(40, 1011):
        server.expect(lambda done=done: rounds_done(lab.run) >= done)
        sizes[done] = server.memory("VmRSS")
    early, late = (
        np.median([sizes[at + i] for i in range(-10, 11)]) for at in (50, 1000)
    )
    print(f"\nround 50: {early / 1e6:.2f} MB; round 1,000: {late / 1e6:.2f} MB")
    assert abs(late / early - 1) <= 0.05
    all_end(server, *clients)


def test_50_kills_change_no_tensor(lab, data):
    print("\nkilled after rounds", *survive_kills(lab, data, 50))


def test_a_long_poll_returns_within_25_seconds(lab):
    server = lab.serve_checkpoint(clients=2, idle_timeout="1s")
    (device,) = enrol(server, "a")
    started = time.monotonic()
    device.task("WAIT")
    waited = time.monotonic() - started
    print(f"\nthe poll returned after {waited:.1f} s")
    assert 1 < waited < 25


def frames_of(response, key):
    """Each frame's content, checked as it arrives."""
    index = 0
    while piece := response.read(wire.FRAME + wire.CHECKSUM):
        content = piece[: -wire.CHECKSUM]
        assert piece[-wire.CHECKSUM :] == wire.checksum(content, key, index)
        yield content
        index += 1


def test_a_shard_over_2_gib_travels_intact(lab):
    lab.callback(shutil.rmtree, lab.folder)
    values = np.random.default_rng(0).random((2**15 + 512, 2**14), np.float32)
    save_file({"table": values}, lab.folder / "large.safetensors")
    server = lab.serve(
        init=lab.folder / "large.safetensors", keep=1, clients=1, rounds=1
    )
    (device,) = enrol(server, "a")
    server.reaches(state="training")
    device.task()
    bearer = {"Authorization": f"Bearer {device.credential}"}

    started = time.monotonic()
    with server.connect() as connection:
        connection.request("GET", device.shard_path, headers=bearer)
        frames = frames_of(connection.getresponse(), device.id)
        first = next(frames)
        at = 4 + struct.unpack_from("<I", first)[0]
        digest = xxhash.xxh3_128(first[at:])
        for content in frames:
            digest.update(content)
    assert digest.digest() == xxhash.xxh3_128_digest(values)
    down = time.monotonic() - started

    values += 1
    shard = wire.Manifest.FromString(first[4:at])
    head = wire.update_of(shard, 1, 0.5).SerializeToString()
    content = b"".join([struct.pack("<I", len(head)), head, values])
    size = len(content) + wire.CHECKSUM * -(-len(content) // wire.FRAME)
    body = (
        piece + wire.checksum(piece, device.id, index)
        for index, piece in wire.pieces(content, wire.FRAME)
    )
    started = time.monotonic()
    device.ask("PUT", device.update_path, body, {"Content-Length": size}).ok()
    up = time.monotonic() - started
    server.reaches(state="finished")
    peak = server.memory("VmHWM")
    finish(server, [device])
    with safe_open(lab.run / "model.safetensors", "numpy") as model:
        assert np.array_equal(model.get_tensor("table"), values)
    print(
        f"\n{size:,} bytes: down {down:.1f} s, up {up:.1f} s; peak {peak / 1e9:.1f} GB"
    )
    assert size > 2**31
