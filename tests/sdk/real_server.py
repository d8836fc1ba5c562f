"""Has a build of the arrays example take part in a run of `refract serve`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.program import attempt, command_line, metrics_of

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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(run_round(sys.argv[1:], Path(scratch)), end="")
