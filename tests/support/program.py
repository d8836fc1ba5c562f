"""Runs the program as a user would."""

import json
import os
import resource
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("REFRACT_BUILD", "build")
PROGRAM = BUILD / "refract"
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def command_line(*words, under=(), **flags):
    """Keyword arguments become flags: per_round=2 is --per-round 2. `under` is
    a launcher, such as mpirun with its own arguments."""
    line = [*map(str, under), str(PROGRAM), *map(str, words)]
    for name, value in flags.items():
        line.append("--" + name.replace("_", "-"))
        if value is not True:
            line.append(str(value))
    return line


def attempt(*words, how=None, **flags):
    """`how` holds further arguments for subprocess.run."""
    return subprocess.run(
        command_line(*words, **flags),
        capture_output=True,
        text=True,
        timeout=600,
        **(how or {}),
    )


def refract(*words, **flags):
    """Must succeed; returns the JSON result."""
    done = attempt(*words, json=True, **flags)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def refusal(*words, status=2, **flags):
    """Must fail with one line that says why; returns that line."""
    done = attempt(*words, **flags)
    assert done.returncode == status, done.stderr
    assert done.stdout == ""
    errors = [x for x in done.stderr.splitlines() if x.startswith("refract: error: ")]
    assert len(errors) == 1, done.stderr
    assert done.stderr.endswith(errors[0] + "\n"), done.stderr
    return errors[0]


def metrics_of(run):
    return [json.loads(x) for x in (run / "metrics.jsonl").read_text().splitlines()]


def options_of(run):
    """What run.yaml records, as text."""
    lines = (run / "run.yaml").read_text().splitlines()[1:]
    return dict(line.split(": ", 1) for line in lines)


def model_bytes(run):
    return (run / "model.safetensors").read_bytes()


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def disk_of(size):
    """For `how`: no file can grow past `size` bytes."""
    return {
        "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    }
