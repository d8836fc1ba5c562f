"""CROWN beside auto_LiRPA, on trained networks and two cores."""

import gzip
import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from safetensors.numpy import load_file

from bench import ROOT
from bench.certify.problems import FASHION_MNIST, Layer, certify, mlp, run
from bench.figures import Figure, speed_up

TURNS, RADIUS = 5, 2 / 255


def conv(out: int) -> list[Layer]:
    window = {"kernel": 4, "stride": 2, "padding": 1}
    return [{"type": "conv", "out": out, **window}, {"type": "relu"}]


# With each, how many examples take the peer a few seconds.
NETWORKS = {
    "two layers of 256": (mlp(256, 2), 512),
    "four layers of 256": (mlp(256, 4), 128),
    "three layers of 1,024": (mlp(1024, 3), 16),
    "a small CNN": ([*conv(16), *conv(32), *mlp(100, 1)], 64),
}


def prepare(program: Path, folder: Path, layers: list[Layer], count: int) -> None:
    """The labels are the model's answers, so both sides bound every example."""
    (folder / "net.yaml").write_text(json.dumps({"layers": layers}))
    settings = "--clients 10 --partition iid --rounds 3 --keep 1 --scaling none"
    model = ["--model", folder / "net.yaml", "--out", folder / "run"]
    run(program, "simulate", "--data", FASHION_MNIST, *model, *settings.split())
    run(program, "export", folder / "run", "--out", folder / "net.onnx")
    raw = gzip.decompress((FASHION_MNIST / "t10k-images-idx3-ubyte.gz").read_bytes())
    pixels = np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 28, 28)[:count]
    images = pixels[:, None] / np.float32(255)
    session = onnxruntime.InferenceSession(folder / "net.onnx")
    labels = session.run(None, {"input": images})[0].argmax(1)
    np.savez(folder / "data.npz", x=pixels, y=labels)
    arrays = load_file(folder / "run/model.safetensors")
    np.savez(
        folder / "peer.npz", allow_pickle=False, images=images, labels=labels, **arrays
    )


def race(program: Path, folder: Path, title: str) -> Iterator[Figure]:
    """Refract's time is its whole process's; the peer's is only its bounds'."""
    python, script = ROOT / ".venv-lirpa/bin/python", ROOT / "bench/certify/lirpa.py"
    question = [folder / "run", "--data", folder / "data.npz", "--eps", RADIUS]
    how = ["--method", "crown", "--attack-steps", 0, "--arithmetic", "real"]
    ours, theirs = [], []
    with subprocess.Popen(
        [python, script, folder, str(RADIUS)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as peer:
        assert peer.stdin and peer.stdout
        for _ in range(TURNS):
            print(file=peer.stdin, flush=True)
            seconds, margins, setting = json.loads(peer.stdout.readline())
            theirs.append(seconds)
            start = time.perf_counter()
            record = certify(program, *question, *how)
            ours.append(time.perf_counter() - start)
    figure = speed_up(title, ours, theirs, at_least=3)
    figure.note += f"; {setting}"
    yield figure
    own = np.array([x["margin"] for x in record["results"]])
    note = f"proved {(own > 0).sum()}, against {(np.array(margins) > 0).sum()}"
    yield Figure(
        "  mean margin, less the peer's",
        (own - margins).mean(),
        "",
        at_least=-0.01,
        note=note,
    )


def figures(program: Path) -> Iterator[Figure]:
    for title, (layers, count) in NETWORKS.items():
        with tempfile.TemporaryDirectory() as name:
            prepare(program, Path(name), layers, count)
            yield from race(program, Path(name), title)
