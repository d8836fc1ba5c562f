"""What `certify` reads: ONNX, against ONNX Runtime, and VNN-LIB."""

import csv
import gzip

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch import nn

from bench.certify.problems import write_onnx, write_vnnlib
from tests.support.datasets import real_data
from tests.support.onnx_graphs import IMAGE, NETWORKS, chain, constants
from tests.support.program import refract, refusal


def assert_same_function(path, folder):
    """A box of one point has that point's outputs as its bounds."""
    session = onnxruntime.InferenceSession(path)
    (port,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in port.shape]
    x = np.random.default_rng(2).uniform(0, 1, shape).astype("f")
    wanted = session.run(None, {port.name: x})[0].ravel()
    box = write_vnnlib(folder / "box", x, x, wanted.size, "(<= Y_0 0)")
    found = refract(
        "certify", onnx=path, vnnlib=box, bounds=True, method="crown", arithmetic="real"
    )
    for side in ("lower", "upper"):
        assert found[side] == pytest.approx(wanted, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name", NETWORKS)
def test_operators_mean_what_they_do_in_onnx_runtime(tmp_path, name):
    shape, nodes, values = NETWORKS[name]
    assert_same_function(
        write_onnx(tmp_path / "n.onnx", nodes, values, shape), tmp_path
    )


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_pytorch_exports_is_read(tmp_path):
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.Conv2d(4, 6, 1),
        nn.GroupNorm(2, 6),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(6, 3),
    )
    net(torch.rand(8, *IMAGE[1:]))
    torch.onnx.export(
        net.eval(), (torch.rand(IMAGE),), tmp_path / "n.onnx", dynamo=False
    )
    assert_same_function(tmp_path / "n.onnx", tmp_path)


@pytest.mark.parametrize("keep", [1, 0.1])
def test_what_refract_exports_is_read(tmp_path, trained, keep):
    refract("export", trained, keep=keep, out=tmp_path / "n.onnx")
    assert_same_function(tmp_path / "n.onnx", tmp_path)


def test_a_scale_layer_is_exported(tmp_path, data):
    (tmp_path / "a.yaml").write_text(
        "layers: [{type: conv, out: 3, kernel: 5, stride: 4}, {type: scale},"
        " {type: relu}, {type: linear, out: classes}]"
    )
    refract(
        "simulate",
        data=data,
        model=tmp_path / "a.yaml",
        clients=2,
        rounds=1,
        keep=1,
        out=tmp_path / "run",
    )
    refract("export", tmp_path / "run", out=tmp_path / "n.onnx")
    x = np.linspace(0, 1, 784, dtype="f").reshape(1, 1, 28, 28)
    wanted = onnxruntime.InferenceSession(tmp_path / "n.onnx").run(None, {"input": x})[
        0
    ][0]
    box = write_vnnlib(tmp_path / "box", x, x, 10, "(<= Y_0 0)")
    found = refract("certify", tmp_path / "run", vnnlib=box, bounds=True)
    assert (found["lower"] <= wanted).all() and (wanted <= found["upper"]).all()
    assert np.subtract(found["upper"], found["lower"]).max() < 1e-2


def test_weights_are_read_beside_the_model_and_nowhere_else(tmp_path):
    shape, nodes, values = NETWORKS["gemm"]
    path = write_onnx(tmp_path / "n.onnx", nodes, values, shape)
    onnx.save(
        onnx.load(path),
        path,
        save_as_external_data=True,
        location="w.bin",
        size_threshold=0,
    )
    assert_same_function(path, tmp_path)
    path.write_bytes(path.read_bytes().replace(b"w.bin", b"../wb"))
    assert "in a file beside it" in refusal(
        "certify", onnx=path, vnnlib=tmp_path / "box"
    )


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (("Sigmoid", "_"), "the Sigmoid 't0': that operator cannot be certified"),
        (("Mul", "_ _"), "can only be added or subtracted"),
        (("Conv", "_ k", {"dilations": [2, 2]}), "dilations"),
        (("Conv", "_ k", {"pads": [0, 1, 0, 1]}), "same on every side"),
        (("Conv", "_ k"), "must be a vector"),
        (("Conv", "_ missing"), "'missing', which nothing before it gives"),
        (("Add", "_ nan"), "finite"),
    ],
)
def test_other_operators_are_refused_by_name(tmp_path, step, cause):
    values = constants(k=(4, 2, 3, 3), nan=np.array(np.nan, "f"))
    path = write_onnx(tmp_path / "n.onnx", chain(step), values, IMAGE)
    assert cause in refusal("certify", onnx=path, vnnlib="unread")


# ---- VNN-LIB ------------------------------------------------------------------

HEAD = "".join(f"(declare-const {x} Real)\n" for x in ("X_0", "X_1", "Y_0", "Y_1"))
BOX = "(assert (and (>= X_0 (- 1)) (<= X_0 1) (>= X_1 0) (<= X_1 2e0)))\n"


@pytest.fixture
def ask(tmp_path):
    """Of the network Y_0 = relu(X_0), Y_1 = relu(X_1)."""
    nodes = chain(("MatMul", "_ w"), ("Relu", "_"))
    net = write_onnx(tmp_path / "n.onnx", nodes, {"w": np.eye(2, dtype="f")}, [1, 2])

    def run(text, how=refract):
        (tmp_path / "p.vnnlib").write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        return how("certify", onnx=net, vnnlib=tmp_path / "p.vnnlib")

    return run


@pytest.mark.parametrize(
    ("unsafe", "verdict"),
    [
        ("(>= Y_0 1.01)", "unsat"),
        ("(>= Y_0 0.99)", "sat"),
        ("(<= 0.99 Y_0)", "sat"),
        ("(or (>= Y_0 1.01) (>= Y_1 2.01))", "unsat"),
        ("(or (>= Y_0 1.01) (>= Y_1 1.99))", "sat"),
        ("(and (>= Y_0 Y_1) (>= Y_1 1.01))", "unsat"),
        ("(and (>= Y_0 Y_1) (>= Y_1 0.9))", "sat"),
        ("(or (and (<= X_0 0.4) (> Y_0 0.5)) (and (<= X_1 1) (> Y_1 1.1)))", "unsat"),
        ("(or (and (<= X_0 0.4) (> Y_0 0.5)) (and (<= X_1 1.2) (> Y_1 1.1)))", "sat"),
        ("(and (or (>= Y_0 2) (>= Y_1 1.5)) (or (<= Y_1 1) (>= Y_0 3)))", "unsat"),
    ],
)
def test_formulas_are_settled(ask, unsafe, verdict):
    found = ask(f"{HEAD}{BOX}(assert {unsafe})")
    assert found["verdict"] == verdict
    if verdict == "sat":
        x, y = found["counterexample"]["input"], found["counterexample"]["output"]
        assert -1 <= x[0] <= 1 and 0 <= x[1] <= 2 and y == [max(x[0], 0), x[1]]


def test_a_file_as_people_save_it_gives_the_same_margin(ask):
    text = f"; é (\n{HEAD}{BOX}(assert (>= Y_0 1.5)) ; end"
    margin = ask(text)["margin"]
    assert margin == pytest.approx(0.5, abs=1e-4)
    for saved in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.replace("\n", "\r").encode(),
        text.encode("utf-16"),
        gzip.compress(text.encode()),
    ):
        assert ask(saved)["margin"] == margin


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            f"{HEAD}{BOX}(assert (>= Y_2 0))",
            "line 6: it has Y_2, but the network has 2",
        ),
        (f"{HEAD}{BOX}(assert (>= Y_0 0)", "the file ends"),
        (f"{HEAD}{BOX}(assert (>= (+ Y_0 Y_1) 0))", "no arithmetic"),
        (f"{HEAD}{BOX}(assert (>= Y_0 nan))", "found 'nan'"),
        (f"{HEAD}{BOX}(assert (>= X_0 X_1))", "only with a number"),
        (f"{HEAD}{BOX}", "says nothing of the outputs"),
        (f"{HEAD}(assert (>= Y_0 0))", "X_0 needs a lower and an upper bound"),
        (f"{HEAD}{BOX}(assert (>= X_0 2))(assert (>= Y_0 0))", "no input is within"),
        (f"{BOX}(assert (>= Y_0 0))", "it declares 0 inputs"),
        (HEAD + "(assert " + "(and " * 100, "nested past the limit"),
        (HEAD + BOX + "(assert (or (>= Y_0 0) (>= Y_1 0)))" * 40, "past the limit of"),
    ],
    ids=lambda x: x[-20:],
)
def test_a_bad_property_is_refused_with_its_cause(ask, text, cause):
    assert cause in ask(text, refusal)


def test_no_verdict_of_the_competition_is_contradicted():
    folder = real_data("verification")
    with (folder / "verdicts.csv").open(newline="") as file:
        rows = [x for x in csv.DictReader(file) if "3_3" not in x["network"]][::4]
    found = [
        refract(
            "certify",
            onnx=folder / x["network"],
            vnnlib=folder / x["property"],
            timeout="1s",
        )["verdict"]
        for x in rows
    ]
    assert {"sat", "unsat"} <= set(found)
    for row, verdict in zip(rows, found, strict=True):
        assert verdict in (row["verdict"], "unknown"), row
