"""Runs the copy of the program in which tests/rig/rig.c makes something fail."""

import json
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress
from http.client import HTTPException
from itertools import count

from tests.support.program import BUILD, command_line, metrics_of, refract
from tests.support.serving import (
    TINY,
    Device,
    Server,
    tensor_bytes,
    until,
    write_checkpoint,
)

RIGGED = BUILD / "tests/rig/refract"
STRUCK = "rig: struck"


def under(plan):
    """For command_line: a shell that starts the rigged program instead."""
    return ["env", f"RIG={plan}", "sh", "-c", 'shift; exec "$0" "$@"', RIGGED]


def rigged(plan, *words, env=os.environ, **flags):
    line = command_line(*words, under=under(plan), json=True, **flags)
    done = subprocess.run(line, env=env, capture_output=True, text=True, timeout=600)
    check_end(done.returncode, done.stderr)
    return done


def check_end(status, log):
    assert status in (0, 1, 2), log
    assert not re.search("Sanitizer|runtime error", log), log
    assert ("refract: error: " in log) == (status != 0), log


def check_store(run):
    """Whatever is there under its final name is whole."""
    for path in run.rglob("[!.]*.safetensors"):
        tensor_bytes(path)
    for path in run.glob("metrics.jsonl"):
        for line in path.read_text().splitlines():
            json.loads(line)


def fail_a_simulation(folder, data, kind, stride):
    """Every `stride`th of that kind fails in turn, in a round that clips an update,
    and resuming must give the clean run. Returns how many there are."""
    flags = TINY | {"data": data, "clients": 4, "rounds": 1, "partition": "iid"}
    flags |= {"attackers": 0.25, "width": 0.03}
    run = folder / "run"
    refract("simulate", out=folder / "clean", **flags)
    clean = tensor_bytes(folder / "clean")
    for nth in count(1, stride):
        shutil.rmtree(run, ignore_errors=True)
        done = rigged(f"{kind} {nth}", "simulate", out=run, **flags)
        check_store(run)
        if done.returncode != 0 and run.exists():
            refract("simulate", out=run, resume=True, **flags)
        if run.exists():
            assert tensor_bytes(run) == clean and len(metrics_of(run)) == 1, nth
        if STRUCK not in done.stderr and done.returncode == 0:
            return nth


class Stubborn(Device):
    """It joins and does its one task, trying again whatever goes wrong."""

    def persist(self, step, stop):
        while not stop.wait(0.002):
            with suppress(AssertionError, OSError, HTTPException, ValueError):
                self.join().ok()
                self.work(step=step)
                return


def serve_a_round(lab, devices, **flags):
    """Returns the server once it has committed round 1, or ended."""
    server = Server(lab.run, listen="127.0.0.1:0", threads=1, stay=True, **flags)
    lab.callback(server.kill)
    until(lambda: "listening at" in server.log or not server.reader.is_alive())
    stop, threads = threading.Event(), []
    if "listening at" in server.log:
        server.ready()
        for place, device in enumerate(devices):
            device.server = server
            how = {"target": device.persist, "args": (10**place, stop)}
            threads.append(threading.Thread(**how))
            threads[-1].start()
    best = lab.run / "best.safetensors"
    until(lambda: best.exists() or not server.reader.is_alive())
    stop.set()
    server.stop()
    for thread in threads:
        thread.join()
    return server


def fail_a_server(lab, kind, stride):
    """The same for a served round."""
    init = write_checkpoint(lab.folder / "init.safetensors")
    flags = {"init": init, "factorize": "mid*", "rounds": 1, "clients": 3}
    devices = [Stubborn(None, name) for name in "abc"]
    serve_a_round(lab, devices, **flags)
    clean = tensor_bytes(lab.run)
    for nth in count(1, stride):
        shutil.rmtree(lab.run, ignore_errors=True)
        server = serve_a_round(lab, devices, under=under(f"{kind} {nth}"), **flags)
        check_store(lab.run)
        serve_a_round(lab, devices, resume=True, **flags)
        assert tensor_bytes(lab.run) == clean and len(metrics_of(lab.run)) == 1, nth
        if STRUCK not in server.log and "out of memory" not in server.log:
            return nth
