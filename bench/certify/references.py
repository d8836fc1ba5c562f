"""Against VNN-COMP 2021's verdicts and auto_LiRPA's stored bounds."""

import csv
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from onnx.helper import make_node

from bench.certify.problems import Array, certify, write_onnx, write_vnnlib
from bench.figures import Figure

CONTESTED = ("acasxu/ACASXU_run2a_3_3_batch_2000.onnx", "acasxu/prop_2.vnnlib")
RADIUS = 0.01
METHODS = {
    "ibp": "IBP",
    "crown-ibp": "CROWN-IBP",
    "crown": "CROWN",
    "alpha": "CROWN-Optimized",
}


def read_arrays(path: Path) -> dict[str, Array]:
    """Pairs of lines: a name, a rank and the sizes; and then the values."""
    lines = path.read_text().splitlines()
    heads = [line.split() for line in lines[::2]]
    return {
        name: np.array(values.split(), np.float32).reshape([int(x) for x in sizes])
        for (name, _, *sizes), values in zip(heads, lines[1::2], strict=True)
    }


def write_resnet(path: Path, arrays: dict[str, Array]) -> Path:
    def layer(kind: str, name: str, source: str, **more: Any) -> Any:
        own = [key for key in arrays if key.startswith(f"{name}.")]
        return make_node(kind, [source, *own], [name], **more)

    window = {"strides": [2, 2], "pads": [1] * 4}
    nodes = [
        layer("BatchNormalization", "bn", "x"),
        layer("Conv", "conv1", "bn", **window),
        make_node("Relu", ["conv1"], ["inner"]),
        layer("Conv", "shortcut", "x", **window),
        make_node("Add", ["inner", "shortcut"], ["sum"]),
        layer("Conv", "conv2", "sum", **window),
        make_node("Relu", ["conv2"], ["outer"]),
        make_node("Flatten", ["outer"], ["flat"]),
        layer("Gemm", "fc1", "flat", transB=1),
    ]
    weights = {key: value for key, value in arrays.items() if "." in key}
    return write_onnx(path, nodes, weights, [1, 3, 32, 32])


def stored_bounds(program: Path, folder: Path) -> Iterator[Figure]:
    arrays = read_arrays(folder / "auto_lirpa/resnet_bounds.txt")
    found: dict[str, list[Any]] = {method: [] for method in METHODS}
    with tempfile.TemporaryDirectory() as name:
        net = write_resnet(Path(name, "net.onnx"), arrays)
        for x in arrays["input"].astype(float):
            box = write_vnnlib(
                Path(name, "box"), x - RADIUS, x + RADIUS, 10, "(<= Y_0 0)"
            )
            flags = [
                "--vnnlib",
                box,
                "--bounds",
                "--plain-crown",
                "--arithmetic",
                "real",
            ]
            for method, bounds in found.items():
                result = certify(program, "--onnx", net, *flags, "--method", method)
                bounds.append([result["lower"], result["upper"]])
    for method, key in METHODS.items():
        ours = np.array(found[method])
        theirs = np.stack([arrays[f"{key}_lb"], arrays[f"{key}_ub"]], axis=1)
        widths = [np.diff(x, axis=1).mean() for x in (ours, theirs)]
        note = "mean width {:.4f}, against {:.4f}".format(*widths)
        error, most = (
            1e6 * np.abs(ours - theirs).max(),
            None if method == "alpha" else 5,
        )
        yield Figure(
            f"{method}, from auto_LiRPA's bounds", error, "e-6", most, note=note
        )


def replay(net: Path, found: Any) -> float:
    """How far ONNX Runtime's outputs are from those of a counterexample."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(net, options)
    (port,) = session.get_inputs()
    x = np.array(found["input"], np.float32).reshape(port.shape)
    return float(
        np.abs(session.run(None, {port.name: x})[0].ravel() - found["output"]).max()
    )


def verdicts(program: Path, folder: Path) -> Iterator[Figure]:
    with (folder / "verdicts.csv").open(newline="") as file:
        rows = [
            x
            for x in csv.DictReader(file)
            if (x["network"], x["property"]) != CONTESTED
        ]
    seconds, contradictions, replays = [], 0, []
    for row in rows:
        net, question = folder / row["network"], folder / row["property"]
        found = certify(
            program, "--onnx", net, "--vnnlib", question, "--timeout", "59s"
        )
        if found["verdict"] != "unknown" and found["seconds"] < 60:
            seconds.append(found["seconds"])
        if found["verdict"] == "sat":
            replays.append(replay(net, found["counterexample"]))
        contradictions += found["verdict"] not in ("unknown", row["verdict"])
        if found["seconds"] > 1:
            print(
                f"  {net.name} {question.name}: {found['verdict']} in "
                f"{found['seconds']:.1f} s, {found['domains']:,} domains",
                flush=True,
            )
    note = f"median {statistics.median(seconds):.2f} s, longest {max(seconds):.1f} s"
    yield Figure(f"settled, of {len(rows)}", len(seconds), "", at_least=55, note=note)
    yield Figure("contradictions", contradictions, "", under=1)
    title = f"{len(replays)} counterexamples, from ONNX Runtime's"
    yield Figure(title, 1e6 * max(replays), "e-6", under=100)


def figures(program: Path, folder: Path) -> Iterator[Figure]:
    yield from stored_bounds(program, folder)
    yield from verdicts(program, folder)
