"""Records what this build stores and sends, for every later one to be held to:
    python -m tests.releases.record tests/releases/VERSION
A release's folder is recorded once, and never changed."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
from google.protobuf.json_format import MessageToDict

from examples import wire
from tests.releases.surface import surface
from tests.support.program import ROOT, refract
from tests.support.serving import Device, Lab

TINY = {"model": "mlp", "width": 0.05, "keep": 0.5, "schedule": "constant"}
TINY |= {"scaling": "none", "eval_every": 1}


def write_table(path):
    y = np.arange(120) % 3
    x = np.eye(3, 6)[y] + 0.5 * np.random.default_rng(0).standard_normal((120, 6))
    np.savetxt(path, np.c_[x, y], "%.2g", ",", header="a,b,c,d,e,f,label", comments="")
    return path


def record_runs(folder, data):
    flags = TINY | {"data": data, "test": data, "partition": "iid", "rounds": 2}
    refract("simulate", out=folder / "simulated", clients=3, **flags)
    refract(
        "simulate",
        out=folder / "private",
        clients=12,
        dp_epsilon=50,
        dp_noise=2,
        **flags,
    )
    refract("sweep", out=folder / "sweep", clients=3, seed="1", lr="0.01,0.02", **flags)
    refract("export", folder / "simulated", out=folder / "export.safetensors")
    with tempfile.TemporaryDirectory() as name:
        shutil.copytree(folder / "simulated", name, dirs_exist_ok=True)
        refract("simulate", out=name, resume=True, rounds=3)
        shutil.copy(f"{name}/model.safetensors", folder / "round-3.safetensors")
    return refract("eval", folder / "export.safetensors", data=data)


def record_served(folder, data):
    """It is killed in its only round, which a real device has answered. The other
    has made its update, and not sent it."""
    with Lab(folder) as lab:
        server = lab.serve("served", test=data, clients=2, rounds=1, **TINY)
        invite = server.invite()[0].rename(folder / "kitchen.invite")
        client = lab.client(
            server, data, invite=invite, name="kitchen", state=folder / "state"
        )
        device = Device(server, "recorded")
        bodies = {"Join": device.introduction(), "Welcome": device.join().ok()}
        bodies["Outline"] = device.ask("GET", "/v1/outline").ok()
        bodies["Task"] = device.task().SerializeToString()
        bodies["Poll"] = wire.Poll(goodbye=True).SerializeToString()
        shard, update = (
            device.ask("GET", device.shard_path).ok(),
            device.update(step=0.01),
        )
        server.reaches(activity="waiting for updates: 1 of 2 clients have answered")
        status = server.status()
        client.kill()
        server.kill()
    (folder / "messages").mkdir()
    for name, body in (bodies | {"shard": shard, "update": update}).items():
        (folder / "messages" / name).write_bytes(body)
    fields = {
        k: MessageToDict(getattr(wire, k).FromString(v)) for k, v in bodies.items()
    }
    return {"messages": fields, "status": sorted(status)}


def tidy(folder):
    """Leaves out what can be made again, and the names of this machine's folders."""
    for path in [x for x in folder.rglob("*") if x.is_file()]:
        if path.name in ("report.html", "log.txt") or "tfevents" in path.name:
            path.unlink()
        elif path.suffix in (".yaml", ".json"):
            path.write_text(re.sub(re.escape(f"{folder}/"), "", path.read_text()))


def main(folder):
    folder.mkdir()
    data = write_table(folder / "data.csv")
    facts = {"export": record_runs(folder, data)} | record_served(folder, data)
    (folder / "facts.json").write_text(json.dumps(facts, indent=1) + "\n")
    (folder / "surface.txt").write_text("".join(f"{x}\n" for x in sorted(surface())))
    for path in (
        "include/refract.h",
        "client/examples/arrays.c",
        "client/examples/callback.c",
    ):
        shutil.copy(ROOT / path, folder)
    tidy(folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
