"""Runs `refract serve` and the client processes."""

import http.client
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from bench import ROOT
from bench.finetune.workloads import CAPACITIES

PROGRAM = ROOT / os.environ.get("REFRACT_BUILD", "build") / "refract"

Process = subprocess.Popen[bytes]


def command(*words: object, **flags: object) -> list[str]:
    pairs = [(f"--{name.replace('_', '-')}", value) for name, value in flags.items()]
    return [str(word) for word in (PROGRAM, *words, *(w for p in pairs for w in p))]


@contextmanager
def started(line: list[str], log: Path) -> Iterator[Process]:
    with log.open("w") as file:
        process = subprocess.Popen(line, stdout=file, stderr=file, cwd=ROOT)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        try:
            process.wait(30)
        finally:
            process.kill()


def wait(condition: Callable[[], bool], processes: list[Process], folder: Path) -> None:
    while True:
        done = condition()
        if any(process.poll() for process in processes):
            sys.exit(f"a process failed; see the logs in {folder}")
        if done:
            return
        time.sleep(0.1)


def totals(run: Path) -> dict[str, int]:
    """All that the server sent and received, frozen tensors included."""
    port = json.loads((run / "server.json").read_text())["port"]
    bearer = {"Authorization": f"Bearer {(run / 'join.token').read_text().strip()}"}
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as link:
        link.request("GET", "/metrics", headers=bearer)
        lines = link.getresponse().read().decode().splitlines()
    figures = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {
        f"server_{way}": int(float(figures[f"refract_{way}_bytes_total"]))
        for way in ("sent", "received")
    }


def federate(folder: Path, device: list[str], **flags: object) -> dict[str, Any]:
    """`device` holds the arguments of bench.finetune.device, but for the last two."""
    run, clients = folder / "run", range(len(CAPACITIES))
    serve = command(
        "serve", "--stay", out=run, listen="127.0.0.1:0", clients=len(clients), **flags
    )
    with ExitStack() as stack:
        server = stack.enter_context(started(serve, folder / "server.log"))
        wait(
            lambda: "listening at" in (folder / "server.log").read_text(),
            [server],
            folder,
        )
        began = time.monotonic()
        line = [sys.executable, "-m", "bench.finetune.device", *device, str(folder)]
        devices = [
            stack.enter_context(started([*line, str(i)], folder / f"client-{i}.log"))
            for i in clients
        ]
        wait(lambda: all(d.poll() == 0 for d in devices), [server, *devices], folder)
        result: dict[str, Any] = {"seconds": time.monotonic() - began, **totals(run)}
    rounds = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    if any(record["clients"] != len(clients) for record in rounds):
        sys.exit(f"a round went without a client; see the logs in {folder}")
    records = [json.loads((folder / f"client-{i}.json").read_text()) for i in clients]
    return result | {"clients": records}
