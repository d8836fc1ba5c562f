"""`--residual frozen` and `--freeze`, with the built-in trainer."""

import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file

from examples import wire
from tests.support.mpi import mpirun
from tests.support.program import attempt, metrics_of, model_bytes, refract, refusal
from tests.support.serving import (
    Device,
    all_end,
    lab_fixture,  # noqa: F401
    tensor_bytes,
    tensors,
)
from tests.test_devices import DEVICES, assert_close, on_double

FLEET = {"keep": "0.05:1,0.4:1", "clients": 2, "partition": "iid", "threads": 1}


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory, data):
    """A dense run, whose layers have no low rank."""
    run = tmp_path_factory.mktemp("pretrained")
    flags = {"keep": 1, "clients": 1, "rounds": 3, "width": 0.5, "threads": 1}
    refract("simulate", data=data, out=run, **flags)
    return run


@pytest.fixture
def tuning(pretrained, data):
    flags = {"init": pretrained, "data": data, "residual": "frozen", "rounds": 2}
    return FLEET | flags | {"lr": 0.003, "freeze": "conv1.*"}


def test_a_shard_with_its_residual_starts_at_the_models_loss(
    tmp_path, data, pretrained
):
    def loss_of_shard(name, **flags):
        refract("shard", pretrained, keep=0.05, clients=1, out=tmp_path / name, **flags)
        shard = tmp_path / name / "shard-0000.safetensors"
        return refract("eval", shard, data=data)["loss"]

    loss = refract("eval", pretrained, data=data)["loss"]
    assert loss_of_shard("with", residual="frozen") == pytest.approx(loss, 0.01)
    assert loss_of_shard("without") > 1.2 * loss


def test_merging_such_shards_adds_their_change_alone(tmp_path, pretrained):
    sent, trained, out = (tmp_path / x for x in ("sent", "back", "next.safetensors"))
    flags = {"residual": "frozen", "strategy": "unbiased", "freeze": "conv1.*"}
    refract("shard", pretrained, clients=2, out=sent, **flags)
    shutil.copytree(sent, trained)
    refract("merge", pretrained, sent=sent, trained=trained, out=out)
    assert_close(load_file(out), tensors(pretrained), 1e-6)
    files = {"sent": sent, "trained": trained, "out": out}
    assert "needs --aggregate delta" in refusal(
        "merge", pretrained, aggregate="fedhm", **files
    )


def test_fine_tuning_improves_and_leaves_frozen_tensors_alone(tmp_path, tuning):
    before = refract("eval", tuning["init"], data=tuning["data"])["loss"]
    done = attempt("simulate", out=tmp_path, **tuning)
    assert done.returncode == 0 and "discards" not in done.stderr
    assert metrics_of(tmp_path)[-1]["test_loss"] < before
    old, new = tensor_bytes(tuning["init"]), tensor_bytes(tmp_path)
    assert [name for name in old if old[name] == new[name]] == ["conv1.weight"]
    options = (tmp_path / "run.yaml").read_text()
    assert "strategy: top-n" in options and "aggregate: delta" in options


def test_it_is_the_same_served_and_on_ranks_and_close_on_four_gpus(lab, tuning):
    expected = lab.simulated(**tuning)
    refract("launch", out=lab.run, **tuning)
    assert tensor_bytes(lab.run) == expected
    moved = [(x["bytes_down"], x["bytes_up"]) for x in metrics_of(lab.run)]
    assert moved == [
        (x["bytes_down"], x["bytes_up"]) for x in metrics_of(lab.folder / "simulated")
    ]
    refract("simulate", out=lab.folder / "ranks", under=mpirun(3), **tuning)
    assert model_bytes(lab.folder / "ranks") == model_bytes(lab.folder / "simulated")
    gpus = {"device": DEVICES[2], "under": on_double()}
    refract("simulate", out=lab.folder / "gpus", **tuning, **gpus)
    assert_close(tensors(lab.folder / "gpus"), tensors(lab.run), 1e-3)


def test_the_wire_has_the_whole_layer_and_frozen_tensors_apart(lab):
    server = lab.serve_checkpoint(
        clients=1, residual="frozen", aggregate="delta", freeze="first*", rounds=2
    )
    start, device = load_file(lab.folder / "init.safetensors"), Device(server, "a")
    device.join().ok()
    device.task()
    manifest, values = device.shard()
    assert "first.weight" not in values
    np.testing.assert_allclose(
        values["mid.weight.whole"], start["mid.weight"].ravel(), 2**-8
    )
    shard, frozen = (
        device.ask("GET", x).ok() for x in (device.shard_path, "/v1/frozen")
    )
    _, values = wire.unpack(frozen, manifest.frozen)
    assert list(values) == ["first.weight"]
    assert values["first.weight"].tobytes() == start["first.weight"].tobytes()

    server.kill()
    device.server = lab.resume(server)
    assert device.ask("GET", device.shard_path).ok() == shard
    device.work()
    device.task()
    assert device.shard()[0].frozen == manifest.frozen
    assert device.ask("GET", "/v1/frozen").ok() == frozen


def test_a_device_gets_frozen_tensors_once_and_saves_them(lab, data):
    flags = {"model": "mlp", "test": data, "clients": 1, "rounds": 6, "holdout": 0.1}
    server = lab.serve(freeze="fc1.weight", stay=True, eval_every=2, **flags)
    saved = lab.folder / "saved.safetensors"
    all_end(lab.client(server, data, part="0/20", save_model=saved))
    frozen = tensors(lab.run)["fc1.weight"]
    assert load_file(saved)["fc1.weight"].tobytes() == frozen.tobytes()
    counted = sum(record["bytes_down"] for record in metrics_of(lab.run))
    assert (
        frozen.nbytes
        < server.figures()["sent_bytes_total"] - counted
        < 2 * frozen.nbytes
    )


def test_discarding_much_of_a_trained_spectrum_is_warned_of(tmp_path, data, pretrained):
    lost = total = 0
    for layer in refract("spectrum", pretrained)["layers"]:
        squares = np.square(layer["singular_values"])
        lost += squares[-(-len(squares) // 10) :].sum()
        total += squares.sum()
    share = f"discards {100 * lost / total:.0f}%"
    flags = {"data": data, "clients": 2, "rounds": 1, "budget": "uniform"}
    flags |= {"residual": "none"}
    assert (
        share
        in attempt("simulate", init=pretrained, out=tmp_path / "a", **flags).stderr
    )
    out = tmp_path / "cut.safetensors"
    done = attempt("export", pretrained, keep=0.1, budget="uniform", out=out)
    assert share in done.stderr
    assert "discards" not in attempt("export", pretrained, keep=0.99, out=out).stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"freeze": "nothing*"}, "--freeze 'nothing*' matches no tensor"),
        ({"freeze": "*"}, "leaves nothing to train"),
        ({"residual": "frozen", "aggregate": "factors"}, "needs --aggregate delta"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, data, flags, words):
    assert words in refusal("simulate", data=data, out=tmp_path / "run", **flags)
    assert not (tmp_path / "run").exists()
