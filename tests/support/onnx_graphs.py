"""Small ONNX graphs, which between them use each operator that is certified."""

import numpy as np
from onnx.helper import make_node as node

IMAGE = [1, 2, 6, 5]


def constants(**shapes):
    """Random for a shape, and none near 0; an array stays as it is."""
    random = np.random.default_rng(1)

    def draw(size):
        return np.float32(random.uniform(0.2, 1, size) * random.choice([-1, 1], size))

    return {k: x if isinstance(x, np.ndarray) else draw(x) for k, x in shapes.items()}


def chain(*steps):
    """Each step is an operator, its operands with _ for the result before, and
    its attributes."""
    nodes = []
    for i, (op, operands, *more) in enumerate(steps):
        names = [
            (f"t{i - 1}" if i else "x") if x == "_" else x for x in operands.split()
        ]
        nodes.append(node(op, names, [f"t{i}"], **(more[0] if more else {})))
    return nodes


FLAT = ("Flatten", "_")
NETWORKS = {
    "gemm": (
        [1, 4],
        chain(("Gemm", "_ w b"), ("Relu", "_"), ("Gemm", "_ u", {"transB": 1})),
        constants(w=(4, 5), b=5, u=(3, 5)),
    ),
    "matmul on the left": (
        [4],
        chain(("MatMul", "w _"), ("Add", "b _"), ("Relu", "_")),
        constants(w=(5, 4), b=5),
    ),
    "a vector as an image": (
        [1, 1, 1, 4],
        chain(("Sub", "_ m"), FLAT, ("MatMul", "_ w")),
        constants(m=(1, 1, 1, 4), w=(4, 3)),
    ),
    "arithmetic": (
        IMAGE,
        chain(
            ("Sub", "m _"),
            ("Div", "_ m"),
            ("Mul", "s _"),
            ("Sub", "x _"),
            ("Add", "_ t0"),
            FLAT,
            ("MatMul", "_ w"),
        ),
        constants(m=(2, 1, 1), s=(), w=(60, 3)),
    ),
    "windows": (
        IMAGE,
        chain(
            ("Conv", "_ k b", {"pads": [1] * 4}),
            ("MaxPool", "_", {"kernel_shape": [2, 2]}),
            (
                "AveragePool",
                "_",
                {
                    "kernel_shape": [3, 3],
                    "strides": [2, 2],
                    "pads": [1] * 4,
                    "count_include_pad": 1,
                },
            ),
            FLAT,
            ("MatMul", "_ w"),
        ),
        constants(k=(4, 2, 3, 3), b=4, w=(24, 3)),
    ),
    "series": (
        [1, 2, 9],
        chain(
            ("Conv", "_ k", {"strides": [2]}),
            ("MaxPool", "_", {"kernel_shape": [2]}),
            ("GlobalAveragePool", "_"),
            ("Squeeze", "_ a"),
            ("Gemm", "_ w"),
        ),
        constants(k=(4, 2, 3), a=np.array([2]), w=(4, 3)),
    ),
    "batchnorm": (
        IMAGE,
        chain(
            ("BatchNormalization", "_ s b m v"),
            ("Dropout", "_"),
            ("Reshape", "_ to"),
            ("Gemm", "_ w"),
        ),
        constants(
            s=2, b=2, m=2, v=np.float32([0.5, 2]), to=np.array([0, -1]), w=(60, 3)
        ),
    ),
}
