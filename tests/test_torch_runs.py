"""refract.torch in simulated and served runs."""

import copy
import runpy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

import refract.torch
from examples.torch_models import Cnn
from refract import InputError
from tests.support.datasets import fashion, write_idx
from tests.support.program import metrics_of, model_bytes
from tests.support.program import refract as program
from tests.support.serving import lab_fixture, turnout  # noqa: F401
from tests.support.torch_runs import (
    blobs,
    join,
    mlp,
    seed_and_one_thread,  # noqa: F401
    simulate,
)

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:a shard at keep")]


@pytest.mark.parametrize(
    ("keep", "strategy", "weight_decay"),
    [(0.1, "unbiased", 0), (1, "top-n", 0), (0.1, "top-n", 1), (1, "top-n", 1)],
)
def test_the_recipe_is_the_native_trainers(lab, tmp_path, keep, strategy, weight_decay):
    """Full batches, so that the order of the examples is of no account. The weight
    decay begins in the second round, once there is a census."""
    pixels, labels = fashion("t10k")
    pixels, labels = pixels[:24, None], labels[:24] % 4
    data = write_idx(tmp_path / "data", "train", pixels, labels)
    start = tmp_path / "start.safetensors"
    refract.torch.save(Cnn((1, 28, 28), 4), start, quiet=True)
    flags = {"model": "cnn", "init": start, "data": data, "scaling": "0.3:0.4"}
    flags |= {"clients": 1, "keep": keep, "strategy": strategy, "aggregate": "delta"}
    flags |= {"rounds": 1, "epochs": 3, "batch": 24, "lr": 0.05, "decay": 0.01}
    flags |= {"clip_lr": 3, "threads": 1}
    if weight_decay:
        flags |= {"weight_decay": weight_decay, "rounds": 2}
    program("simulate", out=tmp_path / "native", **flags)
    server = lab.serve(**flags)
    dataset = TensorDataset(torch.tensor(pixels) / 255, torch.tensor(labels))
    join(server, lambda: Cnn((1, 28, 28), 4), dataset, name="client-0")
    server.ends()

    ours, native = metrics_of(lab.run)[-1], metrics_of(tmp_path / "native")[-1]
    assert ours["train_loss"] == pytest.approx(native["train_loss"], rel=1e-4)
    before, actual = load_file(start), load_file(lab.run / "model.safetensors")
    for name, expected in load_file(tmp_path / "native/model.safetensors").items():
        change = (expected - before[name]).norm()
        assert (actual[name] - expected).norm() < 0.005 * change, name


def test_a_c_client_and_the_example_train_in_the_same_round(lab, tmp_path, monkeypatch):
    """The example's device has only dogs, which its own folders would number 0."""
    random = np.random.default_rng(0)
    for device, animal, level in ("c", "cat", 0), ("c", "dog", 155), ("py", "dog", 155):
        (folder := tmp_path / device / animal).mkdir(parents=True)
        for i in range(8 if device == "c" else 24):
            pixels = level + random.integers(100, size=(32, 32, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(folder / f"{i}.png")
    server = lab.serve(
        input="3x32x32", classes="cat,dog", scaling="0.5:0.25", rounds=3, batch=4
    )
    other = lab.client(server, tmp_path / "c")
    arguments = ["", str(server.invite()[0]), str(tmp_path / "py"), "kitchen"]
    monkeypatch.setattr(sys, "argv", arguments)
    runpy.run_module("examples.torch_client")["client"].close()
    other.ends()
    server.ends()
    assert turnout(lab.run) == [2, 2, 2]
    assert program("eval", lab.run, data=tmp_path / "py")["accuracy"] == 1


def test_batchnorm_statistics_match_a_calculation_by_hand(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(6, momentum=0.25), mlp())
    model[0].num_batches_tracked += 2**40 + 1
    datasets = [blobs(8), blobs(24)]
    simulate(model, datasets, out=tmp_path, batch=24, epochs=2)

    xs, moved = [d.tensors[0] for d in datasets], 1 - 0.75**2
    mean = (8 * xs[0].mean(0) + 24 * xs[1].mean(0)) / 32
    variance = (8 * xs[0].var(0) + 24 * xs[1].var(0)) / 32
    torch.testing.assert_close(model[0].running_mean, moved * mean)
    torch.testing.assert_close(model[0].running_var, 1 - moved + moved * variance)
    counter = load_file(tmp_path / "model.safetensors")["0.num_batches_tracked"]
    assert (counter.dtype, counter.shape) == (torch.int64, ())
    assert counter.item() == model[0].num_batches_tracked.item() == 2**40 + 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_simulation_learns_and_leaves_the_weights_in_the_model(tmp_path, dtype):
    model, test = mlp().to(dtype), blobs(90)
    datasets = refract.torch.split(blobs(240), 3)
    simulate(model, datasets, test, out=tmp_path, rounds=4, keep=0.5, lr=0.1, batch=16)
    x, y = test.tensors
    last = metrics_of(tmp_path)[-1]
    assert last["test_accuracy"] > 0.85 and model[0].weight.dtype == dtype
    loss = F.cross_entropy(model(x.to(dtype)), y).item()
    assert last["test_loss"] == pytest.approx(loss, rel=0.05)


def test_a_resumed_simulation_equals_an_unbroken_one(tmp_path):
    model, datasets = mlp(), [blobs(20), blobs(30)]
    options = {"keep": 0.5, "batch": 8, "schedule": "constant"}
    whole = copy.deepcopy(model)
    simulate(whole, datasets, out=tmp_path / "whole", rounds=3, **options)
    simulate(model, datasets, out=tmp_path / "parts", resume=True, **options)
    before = model_bytes(tmp_path / "parts")
    with pytest.raises(InputError, match="resume=True"):
        simulate(mlp(), datasets, out=tmp_path / "parts", **options)
    assert model_bytes(tmp_path / "parts") == before
    again = mlp()
    simulate(again, datasets, out=tmp_path / "parts", rounds=3, resume=True, **options)
    torch.testing.assert_close(again.state_dict(), whole.state_dict(), atol=0, rtol=0)


def test_a_users_loss_collation_strategy_and_training_function(tmp_path):
    def last_terms(values, n, clients, layer, round):
        pi = np.arange(len(values)) >= len(values) - n
        return pi.astype(float), np.full(len(values), 2.0)

    def collate(rows):
        x = torch.tensor(rows)
        return x, x[:, :3] / 2

    def train(model, local):
        assert model[2].weight.terms.omega.tolist() == [2] * 4
        sgd = torch.optim.SGD(local.parameters, 0.2)
        for batch in local.batches():
            sgd.zero_grad()
            (loss := local.loss(batch)).backward()
            local.complete_gradients()
            sgd.step()
        return loss.item()

    rows = torch.randn(64, 6).tolist()
    choices = {"loss": F.mse_loss, "collate": collate, "train": train}
    options = {"keep": 0.25, "aggregate": "delta", "batch": 8, "eval_every": 1}
    simulate(
        mlp(),
        [rows],
        rows,
        out=tmp_path,
        rounds=4,
        strategy=last_terms,
        **choices | options,
    )
    losses = [record["test_loss"] for record in metrics_of(tmp_path)]
    assert losses[-1] < 0.9 * losses[0]


def test_an_exception_in_training_reaches_the_caller(tmp_path):
    kept = []

    def train(model, local):
        kept.append(model)
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        simulate(mlp(), [blobs(4)], out=tmp_path, train=train)
    assert not any(p.numel() for p in kept[0].parameters())  # not freed memory


CONFIG = GPT2Config(
    vocab_size=16,
    n_positions=12,
    n_embd=32,
    n_layer=2,
    n_head=2,
    bos_token_id=0,
    eos_token_id=0,
    initializer_range=0.2,
    resid_pdrop=0,
    embd_pdrop=0,
    attn_pdrop=0,
)
COUNTING = (torch.arange(16)[:, None] + torch.arange(12)) % 16
TEXTS = [{"input_ids": row, "labels": row} for row in COUNTING]


@torch.no_grad()
def text_loss(model):
    return model(COUNTING, labels=COUNTING).loss.item()


def assert_fine_tuned(run, start, folder):
    program("export", run, out=folder)
    model, report = AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not report["missing_keys"] and text_loss(model) < 0.8 * text_loss(start)
    assert model.lm_head.weight is model.transformer.wte.weight
    assert torch.equal(model.lm_head.weight, start.lm_head.weight)
    loaded = refract.torch.load(GPT2LMHeadModel(CONFIG), run)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())


def test_gpt2_fine_tunes_on_a_frozen_residual_and_loads_back(tmp_path):
    model = GPT2LMHeadModel(CONFIG)
    start = copy.deepcopy(model)
    simulate(
        model,
        [TEXTS, TEXTS],
        TEXTS,
        out=tmp_path / "run",
        keep="0.1:50,0.4:50",
        residual="frozen",
        freeze="*.wte.weight,*.wpe.weight",
        optimizer=torch.optim.Adam,
        lr=0.03,
        rounds=6,
    )
    records = metrics_of(tmp_path / "run")  # a round is one step, from its first loss
    assert records[0]["train_loss"] == pytest.approx(text_loss(start), rel=0.01)
    assert records[-1]["test_loss"] == pytest.approx(text_loss(model), rel=1e-4)
    guesses = model(COUNTING).logits.argmax(2)[:, :-1] == COUNTING[:, 1:]
    assert records[-1]["test_accuracy"] == pytest.approx(guesses.float().mean().item())
    assert_fine_tuned(tmp_path / "run", start, tmp_path / "folder")


@pytest.mark.parametrize("old", [False, True])
def test_clients_of_two_capacities_serve_a_bare_hugging_face_folder(lab, tmp_path, old):
    """An old folder has the base model's names, and its causal masks."""
    start = GPT2LMHeadModel(CONFIG)
    start.save_pretrained(folder := tmp_path / "start")
    if old:
        masks = {f"h.{i}.attn.bias": torch.ones(1, 1, 12, 12).tril() for i in (0, 1)}
        tensors = start.transformer.state_dict() | masks
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    flags = {"residual": "frozen", "freeze": "*wte.weight", "keep": "0.1,0.4"}
    server = lab.serve(init=folder, rounds=6, lr=0.03, **flags)

    def device(keep):
        options = {"name": f"at-{keep}", "keep": keep, "optimizer": torch.optim.Adam}
        join(server, lambda: GPT2LMHeadModel(CONFIG), TEXTS, **options)

    with ThreadPoolExecutor() as pool:
        list(pool.map(device, (0.1, 0.4), timeout=120))
    server.ends()
    assert turnout(lab.run) == [2] * 6
    first = metrics_of(lab.run)[0]["train_loss"]
    assert first == pytest.approx(text_loss(start), rel=0.01)
    assert_fine_tuned(lab.run, start, tmp_path / "folder")


def test_a_timm_model_with_a_new_head_loads_back_with_timm(tmp_path):
    model = timm.create_model("test_resnet", num_classes=3)
    images = TensorDataset(torch.randn(5, 3, 32, 32), torch.arange(5) % 3)
    simulate(model, [images], out=tmp_path / "run", batch=4, residual="frozen")
    program("export", tmp_path / "run", out=tmp_path / "folder")
    loaded = timm.create_model(f"local-dir:{tmp_path / 'folder'}", pretrained=True)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict())
    assert loaded.bn1.num_batches_tracked == 1


@pytest.mark.parametrize("borrows", [True, False])
def test_a_state_dict_that_training_keeps_outlives_its_task(
    tmp_path, monkeypatch, borrows
):
    monkeypatch.setattr("refract.torch.shard.CAN_BORROW", borrows)
    kept = []

    def train(model, local):
        state = model.state_dict()
        kept.append((state, copy.deepcopy(state)))
        return 1.0

    simulate(mlp(), [blobs(4)] * 3, out=tmp_path, train=train, rounds=3)
    for state, copied in kept:
        torch.testing.assert_close(state, copied, rtol=0, atol=0)


def test_a_models_own_train_method_sees_real_weights(tmp_path):
    class Looks(nn.Sequential):
        def train(self, mode=True):
            assert not self[0].weight.is_meta
            return super().train(mode)

    run = simulate(Looks(*mlp()).eval(), [blobs(4)], blobs(4), out=tmp_path)
    assert run.metrics[0]["clients"] == 1 and run.metrics[0]["test_loss"] > 0


def test_frozen_tensors_are_not_counted_as_trained(tmp_path, capfd):
    simulate(mlp(), [blobs(4)], out=tmp_path, keep=1, freeze="0.*,2.*", quiet=False)
    assert "trains 51 parameters; the model has 435" in capfd.readouterr().err
