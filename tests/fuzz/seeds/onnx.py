import tempfile
from pathlib import Path

from bench.certify.problems import write_onnx
from tests.support.onnx_graphs import NETWORKS


def seeds():
    with tempfile.TemporaryDirectory() as folder:
        for shape, nodes, values in NETWORKS.values():
            yield write_onnx(Path(folder, "n"), nodes, values, shape).read_bytes()
