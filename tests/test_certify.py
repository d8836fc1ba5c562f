"""`certify` on a trained model and its data."""

import hashlib
import json
import signal
import subprocess

import numpy as np
import pytest
import torch

from bench.certify import references
from examples.torch_models import load
from tests.support.datasets import fashion, real_data
from tests.support.mpi import mpirun
from tests.support.program import PROGRAM, attempt, command_line, refract, refusal

METHODS = ("ibp", "crown-ibp", "crown", "alpha", "bab")
EPS = 0.01


@pytest.fixture(scope="module")
def mlp(tmp_path_factory, data):
    out = tmp_path_factory.mktemp("mlp")
    settings = {"clients": 2, "partition": "iid", "rounds": 6, "lr": 0.05, "keep": 0.4}
    refract("simulate", data=data, out=out, model="mlp", width=0.125, **settings)
    return out / "model.safetensors"


def verdicts(record):
    return [x["verdict"] for x in record["results"]]


def test_the_record_names_the_model_and_agrees_with_eval(mlp, data, tmp_path):
    record = refract(
        "certify", mlp, data=data, eps="2/255", out=tmp_path, method="crown"
    )
    assert record == json.loads((tmp_path / "certificate.json").read_text())
    assert record["model_sha256"] == hashlib.sha256(mlp.read_bytes()).hexdigest()
    how = [record[key] for key in ("format", "eps", "method", "arithmetic", "examples")]
    assert how == [1, pytest.approx(2 / 255), "crown", "float32", 400]
    clean = refract("eval", mlp, data=data)["accuracy"]
    assert record["clean_accuracy"] == pytest.approx(clean)
    assert 0.3 < record["certified_accuracy"] <= record["attack_accuracy"] < clean
    assert verdicts(record).count("unsat") == round(400 * record["certified_accuracy"])
    assert "holds a certificate" in refusal(
        "certify", mlp, data=data, eps=0, out=tmp_path
    )


@pytest.mark.parametrize("keep", [1, 0.25])
def test_pytorch_confirms_the_counterexamples(mlp, data, tmp_path, keep):
    record = refract(
        "certify", mlp, data=data, eps=0.05, examples=40, keep=keep, out=tmp_path
    )
    refract("export", mlp, keep=keep, out=tmp_path / "cut.safetensors")
    net = load(tmp_path / "cut.safetensors", "mlp", width=0.125)
    found = np.load(tmp_path / "counterexamples.npy")
    broken = [x for x in record["results"] if "counterexample" in x]
    assert len(broken) == len(found) > 2 and found.shape[1:] == (1, 28, 28)
    assert found.min() >= 0 and found.max() <= 1
    for result in broken:
        x, clean = (
            found[result["counterexample"]],
            fashion("t10k")[0][result["index"] - 400],
        )
        assert np.abs(x - clean / 255).max() <= 0.05 + 1e-15
        assert net(torch.from_numpy(x[None])).argmax() != result["label"]


def test_stronger_methods_prove_more_and_none_contradicts_another(mlp, data):
    found = [
        verdicts(
            refract(
                "certify",
                mlp,
                data=data,
                eps=0.02,
                examples=30,
                method=method,
                timeout="2s",
            )
        )
        for method in METHODS
    ]
    assert not [x for x in zip(*found, strict=True) if "sat" in x and "unsat" in x]
    proved = [x.count("unsat") for x in found]
    assert proved == sorted(proved) and proved[0] < proved[2]


def test_an_onnx_export_is_certified_as_its_checkpoint_is(mlp, data, tmp_path):
    flags = {
        "data": data,
        "eps": EPS,
        "examples": 12,
        "method": "crown",
        "arithmetic": "real",
    }
    refract("export", mlp, out=tmp_path / "m.onnx")
    ours, theirs = (refract("certify", x, **flags) for x in (mlp, tmp_path / "m.onnx"))
    assert verdicts(ours) == verdicts(theirs) and "unsat" in verdicts(ours)
    for a, b in zip(ours["results"], theirs["results"], strict=True):
        assert a["margin"] == pytest.approx(b["margin"], abs=1e-4)


def test_a_network_with_norms_is_certified_over_the_reals(tmp_path, data):
    """How much the bounds lose depends on the weights, so the method is named."""
    trained = tmp_path / "trained"
    flags = {"clients": 4, "partition": "iid", "rounds": 10, "lr": 0.1, "keep": 0.2}
    refract("simulate", data=data, out=trained, aggregate="truncated", **flags)
    record = refract(
        "certify",
        trained,
        data=data,
        eps=0,
        examples=6,
        method="crown",
        attack_steps=0,
    )
    assert record["arithmetic"] == "real" and "unsat" in verdicts(record)
    # The model differs between processors, and through GroupNorm the bounds lose
    # about a logit even of a point. So a close call may stay unknown.
    answers = refract("predict", trained, data / "t10k-images-idx3-ubyte")
    for result, answer in zip(record["results"], answers["predictions"], strict=False):
        gap = np.log(answer["probabilities"][0] / answer["probabilities"][1])
        assert (result["verdict"] == "sat") != result["correct"]
        if result["correct"]:
            assert gap - 2 < result["margin"] < gap + 1e-3
            assert (result["verdict"] == "unsat") == (result["margin"] > 0)


def test_threads_and_ranks_give_the_same_bits(mlp, data):
    flags = {"data": data, "eps": 0.02, "examples": 8, "method": "alpha"}
    alone = refract("certify", mlp, threads=1, **flags)
    assert {"sat", "unsat"} <= set(verdicts(alone))
    assert refract("certify", mlp, threads=3, **flags)["results"] == alone["results"]
    for split in ("rows", "fsdp"):
        for ranks in (2, 3):
            record = refract(
                "certify", mlp, under=mpirun(ranks), split=split, threads=1, **flags
            )
            assert record["results"] == alone["results"]
            assert len(record["peak_bytes"]) == ranks
    looser = refract("certify", mlp, under=mpirun(2), split="tp", **flags)
    for a, b in zip(verdicts(alone), verdicts(looser), strict=True):
        assert b in (a, "unknown")


def test_a_table_is_shown_without_json(mlp, data):
    done = attempt("certify", mlp, data=data, eps=EPS, examples=4)
    for words in ("clean accuracy", "under attack", "certified", "alpha, in float32"):
        assert words in done.stdout


def test_an_interrupted_run_keeps_what_it_has_settled(mlp, data, tmp_path):
    line = command_line(
        "certify",
        mlp,
        data=data,
        eps=0.03,
        method="bab",
        timeout="200ms",
        threads=1,
        out=tmp_path,
    )
    with subprocess.Popen(
        line, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True
    ) as child:
        assert "certified" in child.stderr.readline()
        child.send_signal(signal.SIGINT)
        assert "interrupted" in child.stderr.read()
    record = json.loads((tmp_path / "certificate.json").read_text())
    assert (
        child.returncode != 0 and 0 < record["examples"] == len(record["results"]) < 400
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({}, "give --data PATH and --eps"),
        ({"eps": 8}, "give 8/255"),
        ({"eps": -0.1}, "--eps"),
        ({"eps": "1/0"}, "--eps"),
        ({"eps": EPS, "method": "bab", "split": "tp"}, "use rows or fsdp"),
        ({"eps": EPS, "onnx": "a.onnx"}, "give one network"),
        ({"eps": EPS, "vnnlib": "a.vnnlib"}, "has its own box"),
        ({"eps": EPS, "bounds": True}, "needs the box"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(mlp, data, flags, cause):
    assert cause in refusal("certify", mlp, data=data, **flags)


def test_the_stored_bounds_of_auto_lirpa_are_reproduced():
    figures = list(references.stored_bounds(PROGRAM, real_data("verification")))
    assert [x.value < 5 for x in figures if x.under] == [True] * 3
