"""Has builds of the arrays example and of refract-client join a real server."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from tests.support.program import attempt, command_line, metrics_of
from tests.support.serving import Lab, turnout

FLAGS = "--model mlp --input 1x8x8 --classes 3 --scaling none --clients 1 --rounds 1"


def run_round(example, folder, env=None):
    """`example` is a command line; returns what it printed."""
    run, invite = folder / "run", folder / "invite"
    serve = command_line("serve", *FLAGS.split(), listen="127.0.0.1:0", out=run)
    with subprocess.Popen(serve) as server:
        try:
            while attempt("invite", run, out=invite).returncode != 0:
                assert server.poll() is None
                time.sleep(0.05)
            out = subprocess.check_output(
                [*example, invite, "board"], cwd=folder, env=env, text=True, timeout=300
            )
            assert server.wait(60) == 0
        finally:
            server.kill()
    assert [(x["round"], x["clients"]) for x in metrics_of(run)] == [(1, 1)]
    return out


def run_files(client, folder):
    """A client program takes part with a table, and another with arrays. Returns
    the accuracy of the model that they train."""
    random = np.random.default_rng(0)
    y = np.arange(600) % 3
    x = np.float32(np.eye(3, 8)[y] + 0.2 * random.standard_normal((600, 8)))
    np.savez_compressed(folder / "all.npz", x=x, y=y)
    head = ",".join([*"abcdefgh", "label"])
    np.savetxt(folder / "all.csv", np.c_[x, y], "%g", ",", header=head, comments="")
    with Lab(folder) as lab:
        flags = {"model": "mlp", "width": 0.2, "keep": 0.5, "clients": 2, "rounds": 3}
        server = lab.serve("files", test=folder / "all.npz", tls=True, **flags)
        devices = []
        for kind in "csv", "npz":
            who = ["--name", kind, "--state", folder / kind, "--memory", "1G"]
            what = ["--invite", server.invite()[0], "--data", folder / f"all.{kind}"]
            devices.append(subprocess.Popen([*client, *who, *what]))
            lab.callback(devices[-1].kill)
        assert [device.wait(300) for device in devices] == [0, 0]
        server.ends()
    assert turnout(server.run) == [2] * 3
    return metrics_of(server.run)[-1]["test_accuracy"]


if __name__ == "__main__":
    emulator, example, client = sys.argv[1].split(), *sys.argv[2:]
    with tempfile.TemporaryDirectory() as scratch:
        print(run_round([*emulator, example], Path(scratch)), end="")
        accuracy = run_files([*emulator, client], Path(scratch))
        print(f"refract-client trained to {accuracy:.1%}")
        assert accuracy > 0.9
