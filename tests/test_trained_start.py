"""`--init` keeps the function of the model that it is given."""

from functools import partial

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from examples import wire
from tests.support.datasets import fashion, write_fashion, write_idx
from tests.support.program import attempt, metrics_of, refract
from tests.support.serving import enrol, lab_fixture, tensor_bytes  # noqa: F401

METHOD = ["residual", "aggregate", "server-optimizer", "lr"]
FINE_TUNING = ["frozen", "delta", "none", "0.0005"]
FROM_SCRATCH = ["none", "class-means", "scaled-muon", "0.1"]
MODEL = {"width": 0.5, "threads": 1, "clients": 2, "partition": "iid", "rounds": 6}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_fashion(tmp_path_factory.mktemp("images"), train=4000, test=2000)


@pytest.fixture(scope="module")
def dense(tmp_path_factory, images):
    run = tmp_path_factory.mktemp("dense")
    refract("simulate", data=images, out=run, keep=1, **MODEL)
    return run


def method_of(run):
    lines = (run / "run.yaml").read_text().splitlines()[1:]
    options = dict(line.split(": ", 1) for line in lines)
    return [options[key] for key in METHOD]


def assert_keeps_its_score(start, images, run, **flags):
    before = refract("eval", start, data=images)["accuracy"]
    flags |= {"rounds": 6, "eval_every": 1, "threads": 1}
    refract("simulate", init=start, data=images, out=run, **flags)
    assert before > 0.75
    assert min(x["test_accuracy"] for x in metrics_of(run)) > before - 0.01


@pytest.mark.parametrize("flags", [{}, {"keep": "0.1,1"}, {"memory": "24M"}], ids=str)
def test_a_dense_model_never_falls(tmp_path, images, dense, flags):
    assert_keeps_its_score(dense, images, tmp_path, **flags)
    assert method_of(tmp_path) == FINE_TUNING


def test_whole_layers_need_no_residual(tmp_path, images, dense):
    assert_keeps_its_score(dense, images, tmp_path, keep=1)
    assert method_of(tmp_path) == ["none", "class-means", "none", "0.0005"]


def test_nor_does_a_model_that_its_shards_hold(tmp_path, images):
    first, second = tmp_path / "first", tmp_path / "second"
    refract("simulate", data=images, out=first, **MODEL | {"rounds": 20, "batch": 200})
    refract("simulate", init=first, data=images, out=second, rounds=1)
    assert method_of(second) == ["none", "class-means", "none", "0.0005"]
    before, after = (metrics_of(run)[-1] for run in (first, second))
    assert after["test_accuracy"] > before["test_accuracy"] - 0.01


def test_a_file_that_records_no_training_is_known_by_its_values(
    tmp_path, images, dense
):
    start = tmp_path / "start.safetensors"
    save_file(load_file(dense / "model.safetensors"), start)
    flags = {"data": images, "model": "cnn", "width": 0.5, "rounds": 1}
    refract("simulate", init=start, out=tmp_path / "run", **flags)
    assert method_of(tmp_path / "run") == FINE_TUNING


def layers(draw, **more):
    return {f"{i}.weight": draw((96, 128)) for i in range(3)} | more


RANDOM = np.random.default_rng(0)
uniform, normal = partial(RANDOM.uniform, -0.1, 0.1), partial(RANDOM.normal, 0, 0.05)
STARTS = {
    "fresh uniform": layers(uniform, **{"0.bias": uniform(96), "n.weight": [1] * 96}),
    "fresh normal": layers(normal, **{"0.bias": [0] * 96, "1.bias": normal(96) / 1e5}),
    "fresh with a wild entry": layers(lambda x: normal(x) - 2 * np.eye(*x, k=127)),
    "trained edge": layers(lambda x: uniform(x) + normal(x) / 10),
    "trained scales": layers(normal, **{"n.weight": 1 + normal(96) / 100}),
    "trained biases": layers(normal, **{"0.bias": normal(96)}),
    "trained spectrum": layers(
        lambda x: normal(x) + np.outer(normal(96), normal(128)) * 6
    ),
}


@pytest.mark.parametrize("name", STARTS)
def test_each_sign_of_training_is_enough(tmp_path, name):
    start = tmp_path / "start.safetensors"
    save_file({k: np.array(v, np.float32) for k, v in STARTS[name].items()}, start)
    auto, none = (
        refract("plan", init=start, keep=0.1, residual=x) for x in ("auto", "none")
    )
    assert (auto == none) == name.startswith("fresh")


def test_a_choice_that_cuts_the_model_is_obeyed_and_warned_of(tmp_path, images, dense):
    flags = {"init": dense, "data": images, "rounds": 1, "residual": "none"}
    assert "discards" in attempt("simulate", out=tmp_path, **flags).stderr
    assert method_of(tmp_path) == FROM_SCRATCH


def test_plan_counts_the_residual_that_the_run_will_have(dense):
    auto, frozen, none = (
        refract("plan", init=dense, keep=0.1, residual=x)
        for x in ("auto", "frozen", "none")
    )
    assert auto == frozen and auto["bytes_down"] > 2 * none["bytes_down"]


# ---- A model that does not fit the data --------------------------------------


@pytest.fixture(scope="module")
def reversed_labels(tmp_path_factory):
    folder, (images, labels) = tmp_path_factory.mktemp("reversed"), fashion("t10k")
    write_idx(folder, "train", images[:1500], 9 - labels[:1500])
    return write_idx(folder, "t10k", images[-500:], 9 - labels[-500:])


def test_a_model_that_fits_keeps_the_small_rate(tmp_path, images, dense):
    refract("simulate", init=dense, data=images, out=tmp_path, rounds=2)
    assert [x.get("lr_factor") for x in metrics_of(tmp_path)] == [1, None]


def test_one_that_does_not_learns_the_same_however_it_is_run(
    lab, dense, reversed_labels
):
    flags = {"init": dense, "data": reversed_labels, "clients": 2, "partition": "iid"}
    flags |= {"rounds": 12, "schedule": "constant", "threads": 1}
    expected = lab.simulated(**flags)
    first, *_, last = metrics_of(lab.folder / "simulated")
    assert first["lr_factor"] == 100 and last["test_accuracy"] > 0.7
    for command in "simulate", "launch":
        out = lab.folder / command
        refract(command, out=out, **flags | {"rounds": 3})
        refract(command, out=out, resume=True, rounds=12)
        assert tensor_bytes(out) == expected


def test_one_false_loss_does_not_raise_the_rate(lab, dense):
    server = lab.serve(init=dense, clients=3, rounds=2, schedule="constant")
    devices = enrol(server, "abc")
    for device, loss in zip(devices, [0.3, 0.4, 1e9], strict=True):
        manifest, values = device.train(step=0)
        manifest.loss = loss
        sent = {k: v for k, v in values.items() if not k.endswith(".whole")}
        device.put(wire.pack(manifest, sent, device.id)).ok()
    assert devices[0].task().recipe.rate == 0.0005
