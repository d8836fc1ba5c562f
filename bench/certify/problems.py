"""Networks and properties as files, and the program's answers to them."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Array = NDArray[Any]
Layer = dict[str, object]

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def run(program: Path, *words: object, under: Sequence[str] = ()) -> Any:
    command = [*under, str(program), *map(str, words), "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)


def certify(program: Path, *words: object, under: Sequence[str] = ()) -> Any:
    return run(program, "certify", *words, "--quiet", under=under)


def mlp(width: int, depth: int) -> list[Layer]:
    hidden: list[Layer] = [{"type": "linear", "out": width}, {"type": "relu"}]
    return [{"type": "flatten"}, *hidden * depth, {"type": "linear", "out": "classes"}]


def write_onnx(
    path: Path,
    nodes: Sequence[onnx.NodeProto],
    constants: dict[str, Array],
    shape: Sequence[int],
    opset: int = 17,
) -> Path:
    """The nodes read `x`, and the last gives the output."""
    graph = helper.make_graph(
        nodes,
        path.stem,
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [
            helper.make_tensor_value_info(
                nodes[-1].output[0], onnx.TensorProto.FLOAT, None
            )
        ],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), path)
    return path


def write_vnnlib(
    path: Path, lower: Array, upper: Array, outputs: int, unsafe: str
) -> Path:
    lines = [f"(declare-const X_{i} Real)" for i in range(lower.size)]
    lines += [f"(declare-const Y_{i} Real)" for i in range(outputs)]
    for i, (low, high) in enumerate(zip(lower.flat, upper.flat, strict=True)):
        lines += [f"(assert (>= X_{i} {low:.17g}))", f"(assert (<= X_{i} {high:.17g}))"]
    path.write_text("\n".join([*lines, f"(assert {unsafe})", ""]))
    return path
