"""refract.torch without a run: factorised layers, skeletons, checkpoints and data."""

import copy
import json
import logging
from types import SimpleNamespace

import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel
from transformers.pytorch_utils import Conv1D

import refract.torch
from refract import Decline, InputError, Report
from refract.torch import data, skeleton
from refract.torch.factorised import Factorised
from refract.torch.shard import Shard
from refract.torch.training import Trainer
from tests.support.program import refract as program

pytestmark = pytest.mark.binding

CPU = torch.device("cpu")
TERMS = 3


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def task_for(model, residual=False, **recipe):
    """A task with random terms for every weight; `model` becomes its dense twin."""
    tensors = {}
    for name, w in model.state_dict().items():
        t = SimpleNamespace(name=name, shape=tuple(w.shape), ties=(), trains=True)
        t.role, t.terms, t.values, t.residual = "dense", 0, w.numpy().copy(), None
        if w.dim() > 1 and "weight" in name:
            rows, cols = w.flatten(1).shape
            u, v = torch.randn(rows, TERMS) / 4, torch.randn(TERMS, cols) / 4
            omega, rest = torch.tensor([0.5, 1, 2]), w.flatten(1).bfloat16() * residual
            t.role, t.terms, t.values = "factor", TERMS, None
            t.u, t.v, t.omega = u.numpy(), v.numpy(), omega.numpy()
            t.residual = rest.view(torch.uint16).numpy() if residual else None
            w.copy_((u * omega @ v + rest).view(w.shape))
        tensors[name] = t
    usual = {"client": "a", "round": 1, "seed": 1, "epochs": 1, "batch": 4}
    usual |= {"rate": 0.1, "momentum": 0.9, "decay": 0, "clip_lr": 0, "clip_norm": 0}
    usual |= {"flip_crop": False, "holdout": 0, "cancelled": False, "dense_decay": 0}
    return SimpleNamespace(tensors=tensors, metadata={}.get, **usual | recipe)


def trainer_of(make, **choices):
    return Trainer(lambda: skeleton.build(make), CPU, **choices)


def attend(keys, values, weights=True):
    def call(m, x):
        k = x if keys is None else x[:, :4, :keys] * 2
        v = k if values is None else x[:, 1:, :values]
        hidden = torch.arange(k.shape[1]) > torch.tensor([[2], [9]])
        ahead = torch.ones(5, k.shape[1]).triu(1).bool()
        y, shares = m(x, k, v, hidden, weights, ahead)
        return torch.cat([y, shares], 2) if weights else y

    return call


def attention(**options):
    return lambda: nn.MultiheadAttention(8, 2, batch_first=True, **options)


def encoder():
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    return nn.TransformerEncoder(layer, 2)


IMAGES, SERIES, TOKENS = (2, 4, 9, 8), (2, 4, 11), (2, 5, 8)
plain = nn.Module.__call__
THIN = {
    "linear": (lambda: nn.Linear(8, 6), TOKENS, plain),
    "hugging-face": (lambda: Conv1D(6, 8), TOKENS, plain),
    "conv1d": (lambda: nn.Conv1d(4, 6, 3, 2, 1, 2), SERIES, plain),
    "circular": (
        lambda: nn.Conv1d(4, 6, 3, 1, 2, padding_mode="circular"),
        SERIES,
        plain,
    ),
    "conv2d": (
        lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 0), bias=False),
        IMAGES,
        plain,
    ),
    "same": (lambda: nn.Conv2d(4, 6, 3, padding="same", dilation=2), IMAGES, plain),
    "reflect": (
        lambda: nn.Conv2d(4, 6, 3, 2, 1, padding_mode="reflect"),
        IMAGES[1:],
        plain,
    ),
    "self-attention": (attention(), TOKENS, attend(None, None)),
    "no-weights": (attention(bias=False), TOKENS, attend(None, None, False)),
    "cross-attention": (attention(add_bias_kv=True), TOKENS, attend(8, None)),
    "three-inputs": (attention(add_zero_attn=True), TOKENS, attend(8, 8)),
    "separate": (attention(kdim=6, vdim=4), TOKENS, attend(6, 4)),
    "encoder": (encoder, TOKENS, plain),
    "reads-type": (
        lambda: nn.Linear(8, 6),
        TOKENS,
        lambda m, x: x.to(m.weight.device, m.weight.dtype) @ m.weight.T / len(m.weight),
    ),
}
MULTIPLIED_OUT = {
    "reads-values": (
        lambda: nn.Linear(8, 6),
        TOKENS,
        lambda m, x: m(x) * m.weight[:, 0],
    ),
    "grouped": (lambda: nn.Conv2d(4, 6, 3, groups=2), IMAGES, plain),
    "transposed": (lambda: nn.ConvTranspose1d(4, 6, 3), SERIES, plain),
    "embedding": (lambda: nn.Embedding(9, 8), TOKENS, lambda m, x: x * m(x.argmax(2))),
    "lstm": (lambda: nn.LSTM(8, 4), TOKENS, lambda m, x: m(x)[0]),
}


@pytest.mark.parametrize("residual", [False, True])
@pytest.mark.parametrize("kind", THIN | MULTIPLIED_OUT)
def test_a_factorised_module_equals_its_dense_twin(kind, residual, monkeypatch):
    make, shape, call = (THIN | MULTIPLIED_OUT)[kind]
    if kind in THIN:
        monkeypatch.setattr(
            Factorised, "whole", lambda _: pytest.fail("multiplied out")
        )
    twin = make()
    task = task_for(twin, residual)
    shard = Shard(skeleton.build(make), task, CPU)
    x = torch.randn(shape, requires_grad=True)
    expected = call(twin, x)
    slope = torch.randn_like(expected)
    expected.backward(slope)
    dx, x.grad = x.grad, None

    def same(a, b):
        torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-4)

    with shard.bound():
        y = call(shard.model, x)
        y.backward(slope)
        same((y, x.grad), (expected, dx))
        own = dict(shard.model.named_parameters())
        for name, w in twin.named_parameters():
            if name in own:
                same(own[name].grad, w.grad)
                continue
            u, v, dw = own[f"{name}_u"], own[f"{name}_v"], w.grad.flatten(1)
            omega = torch.tensor(task.tensors[name].omega)
            same((u.grad, v.grad), (dw @ v.T * omega, (u * omega).T @ dw))
        with torch.no_grad():  # where attention has its fast paths
            same(call(shard.model.eval(), x), expected)
            same(call(copy.deepcopy(shard.model), x), expected)


def test_changing_a_factorised_weight_in_place_is_refused():
    shard = Shard(nn.Linear(8, 6), task_for(nn.Linear(8, 6)), CPU)
    with shard.bound(), pytest.raises(InputError, match="--dense 'weight'"):
        shard.model.weight.data.clamp_(-1, 1)


class Allocations(TorchDispatchMode):
    """Finds the largest tensor with values that any operation gives."""

    def __init__(self):
        super().__init__()
        self.largest = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        for t in tree_leaves(result):
            if isinstance(t, torch.Tensor) and not t.is_meta:
                self.largest = max(self.largest, t.numel())
        return result


def wide():
    return nn.Sequential(nn.Linear(200, 200), nn.Tanh(), Conv1D(200, 200))


def examples(count, size, classes=3):
    return TensorDataset(torch.randn(count, size), torch.arange(count) % classes)


def test_nothing_dense_is_allocated_and_the_task_is_trained_in_place():
    task, dataset = task_for(wide(), decay=0.01, clip_norm=1), examples(8, 200)
    before = task.tensors["0.weight"].u.copy()

    def train(model, local):
        assert model[0].weight_u.data_ptr() == task.tensors["0.weight"].u.ctypes.data
        assert model[0].bias.data_ptr() == task.tensors["0.bias"].values.ctypes.data
        return 0.0

    with Allocations() as seen:
        assert trainer_of(wide).train(task, dataset).examples == 8
        trainer_of(wide, own_train=train).train(task, dataset)
    assert 0 < seen.largest <= 8 * 200
    assert (task.tensors["0.weight"].u != before).any()


@pytest.mark.parametrize("kind", ["linear", "hugging-face", "conv2d"])
def test_autograd_keeps_no_widened_residual(kind):
    make, shape, _ = THIN[kind]
    shard = Shard(make(), task_for(make(), residual=True), CPU)
    widened = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            result = func(*args, **kwargs or {})
            if func is torch.ops.aten._to_copy.default:
                storage = result.untyped_storage()
                widened.append(torch.multiprocessing.reductions.StorageWeakRef(storage))
            return result

    with shard.bound(), Watch():
        y = shard.model(torch.randn(shape, requires_grad=True))
        assert len(widened) == 1 and widened[0].expired()
        y.sum().backward()
        assert len(widened) == 2


class Computed(nn.Module):
    def __init__(self, fill):
        super().__init__()
        self.layer, self.again = nn.Linear(4, 4), nn.Linear(4, 4)
        self.again.bias = self.layer.bias = self.shift = nn.Parameter(torch.randn(4))
        self.mask = nn.Buffer(fill(4, 4).fill_(-9).triu_(1), persistent=False)
        self.tables = [torch.arange(4) / 2]
        self.rate = torch.linspace(0, 1, 3)[1].item()


@pytest.mark.parametrize("fill", [torch.zeros, torch.empty])
def test_what_a_constructor_computes_survives(fill):
    real = Computed(fill)
    for model in skeleton.build(lambda: Computed(fill)), skeleton.copy_of(real):
        assert all(p.is_meta for p in model.parameters())
        assert model.again.bias is model.layer.bias is model.shift
        torch.testing.assert_close((model.mask, model.tables), (real.mask, real.tables))
        assert model.rate == 0.5
    assert not nn.Linear(2, 2).weight.is_meta


@pytest.mark.parametrize(
    ("model", "dataset", "complaint"),
    [
        (nn.Linear(2, 2), [1], "give a function that builds"),
        (lambda: nn.Linear(2, 2).to("cpu"), [1], "must not load, read or move"),
        (lambda: nn.LazyLinear(2), [1], "LazyLinear is lazy"),
        (nn.Identity, iter([1]), "one round only"),
        (nn.Identity, torch.utils.data.DataLoader([1]), "DataLoader's dataset"),
        (nn.Identity, "photos", "a str is not a dataset"),
    ],
)
def test_a_client_refuses_usual_mistakes_before_it_joins(model, dataset, complaint):
    with pytest.raises(InputError, match=complaint):
        refract.torch.Client(model, dataset)


def small():
    return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
def test_cliplr_and_decay_apply_to_any_optimiser(optimizer):
    def moves(**recipe):
        torch.manual_seed(0)
        task = task_for(small(), **recipe)
        before = task.tensors["0.weight"].v.copy()
        trainer_of(small, optimizer=optimizer).train(task, examples(4, 6))
        return torch.tensor(task.tensors["0.weight"].v - before)

    shares = torch.tensor([[1], [0.5], [0.25]])
    torch.testing.assert_close(moves(clip_lr=0.5), moves() * shares)
    assert not torch.allclose(moves(decay=10), moves(), atol=1e-3)


def test_each_decay_is_for_its_own_tensors():
    def trained(**recipe):
        torch.manual_seed(0)
        task = task_for(small(), **recipe)
        before = task.tensors["0.bias"].values.copy()
        trainer_of(small).train(task, examples(4, 6))
        return before, task.tensors["0.bias"].values, task.tensors["0.weight"].v

    (before, bias, v), (_, decayed, same_v) = trained(), trained(dense_decay=2)
    torch.testing.assert_close(decayed, bias - 0.1 * 2 * before)
    torch.testing.assert_close(same_v, v)
    torch.testing.assert_close(trained(decay=2)[1], bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_types_take_the_same_small_steps(dtype):
    def moves(dtype):
        torch.manual_seed(0)
        task = task_for(small(), residual=True, rate=1e-4, decay=0.1)
        before = task.tensors["2.weight"].u.copy()
        trainer_of(lambda: small().to(dtype)).train(task, examples(8, 6))
        return torch.tensor(task.tensors["2.weight"].u - before)

    expected = moves(torch.float32)
    assert (moves(dtype) - expected).norm() < 0.05 * expected.norm()


class Streamed(torch.utils.data.IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        return (self.dataset[i] for i in range(len(self.dataset)))


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Streamed])
def test_held_out_examples_are_scored_and_never_trained_on(wrap):
    dataset = wrap(TensorDataset(torch.arange(400), torch.zeros(400)))
    task, seen = task_for(small(), holdout=0.25, epochs=2), {True: [], False: []}

    def look(model, local):
        seen[model.training] += [int(x) for xs, _ in local.batches() for x in xs]
        return Report(local.examples, 0)

    trainer = trainer_of(small, own_train=look, own_evaluate=look)
    scored = trainer.evaluate(task, dataset, held_out=True).examples
    assert abs(scored - 100) <= 26  # three deviations of a binomial
    assert trainer.train(task, dataset).examples == 400 - scored
    assert sorted(seen[True] + 2 * seen[False]) == sorted(2 * list(range(400)))


def test_a_task_decides_the_order_and_leaves_the_callers_generator():
    dataset = examples(16, 6)
    tasks = task_for(small())

    def loss(**changes):
        task = copy.deepcopy(tasks)
        vars(task).update(changes)
        return trainer_of(small).train(task, dataset).loss

    state = torch.get_rng_state()
    assert loss() == loss()
    assert len({loss(), loss(client="b"), loss(round=2), loss(seed=2)}) == 4
    assert torch.equal(torch.get_rng_state(), state)
    with pytest.raises(Decline, match="cancelled"):
        loss(cancelled=True)
    with pytest.raises(Decline, match="diverged"):
        loss(rate=1e30, decay=1)


def test_batchnorm_never_gets_a_last_batch_of_one():
    for count, sizes in (9, [4, 5]), (10, [4, 4, 2]), (8, [4, 4]), (3, [3]):
        assert [len(c) for c in data.chunks(range(count), 4, True, True)] == sizes
    assert [len(c) for c in data.chunks(range(9), 4, True, False)] == [4, 4, 1]


def test_classes_are_matched_by_name_and_inputs_scaled_and_augmented():
    metadata = {
        "refract.classes": '["ant", "bee", "cat"]',
        "refract.scaling": "0.5:0.25",
    }
    task = SimpleNamespace(metadata=metadata.get)
    feed = data.Feeder(
        task, SimpleNamespace(classes=["cat", "bee"]), CPU, torch.float32
    )
    images = torch.zeros(400, 1, 8, 8, dtype=torch.uint8)
    images[:, :, 3, 1] = 255
    x, y = feed([images, torch.tensor([0, 1, -100])], augment=True)
    assert y.tolist() == [2, 1, -100] and x.unique().tolist() == [-2, 2]
    spots = {(row, column) for _, _, row, column in (x > 0).nonzero().tolist()}
    assert spots == {(r, c) for r in (2, 3, 4) for c in (0, 1, 2, 5, 6, 7)}
    with pytest.raises(InputError, match="'dog' is none of the run's: ant, bee, cat"):
        data.Feeder(task, SimpleNamespace(classes=["dog"]), CPU, torch.float32)


@pytest.mark.parametrize(("alpha", "low", "high"), [(None, 0.2, 0.5), (0.05, 0.7, 1)])
def test_a_split_deals_every_example_once(alpha, low, high):
    parts = refract.torch.split(examples(400, 1, classes=4), 8, alpha=alpha)
    assert sorted(i for part in parts for i in part.indices) == list(range(400))
    counts = [torch.tensor(part.indices).remainder(4).bincount() for part in parts]
    assert low < sum(c.max() / c.sum() for c in counts) / 8 <= high


class Noisy(nn.Linear):
    def forward(self, x):
        return F.linear(x, self.weight.tanh())


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.head, self.middle = nn.Linear(4, 2), nn.Linear(4, 4)
        self.table, self.norm = nn.Embedding(5, 4), nn.BatchNorm1d(4)
        self.grouped, self.noisy = nn.Conv1d(4, 4, 1, groups=2), Noisy(4, 4)
        self.left, self.right = nn.Linear(4, 4), nn.Linear(4, 4)
        self.right.weight = self.left.weight
        self.fixed = nn.Linear(4, 4).requires_grad_(False)
        self.attention, self.stem = nn.MultiheadAttention(4, 1), nn.Linear(3, 4)
        self.scale = nn.Buffer(torch.ones(4, 4, dtype=torch.bfloat16))

    def forward(self, x):
        x = self.norm(self.middle(self.stem(x) + self.table.weight[0]))
        x = self.noisy(self.grouped(x[..., None])[..., 0])
        x = self.fixed(self.right(self.left(x)))
        return self.head(self.attention(x, x, x)[0])


def test_save_records_order_roles_and_ties_and_says_what_is_dense(tmp_path, caplog):
    model, path = Zoo(), tmp_path / "zoo.safetensors"
    with caplog.at_level(logging.INFO, "refract"):
        left = refract.torch.save(model, path, torch.randn(2, 3))
    assert left == {
        "stem.weight": "first layer",
        "table.weight": "embedding",
        "grouped.weight": "grouped convolution",
        "noisy.weight": "unknown subclass Noisy",
        "left.weight": "tied",
        "fixed.weight": "frozen",
        "head.weight": "last layer",
    }
    assert "dense (tied): left.weight" in caplog.text
    assert model.training and model.norm.num_batches_tracked == 0

    program("shard", path, clients=1, out=tmp_path / "sent")
    with safe_open(tmp_path / "sent/shard-0000.safetensors", "pt") as file:
        records = json.loads(file.metadata()["refract.tensors"])["tensors"]
    by_name = {record["name"]: record for record in records}
    assert records[0]["name"] == "stem.weight" and "right.weight" not in by_name
    assert [name for name, r in by_name.items() if r["role"] == "factor"] == [
        "middle.weight",
        "attention.in_proj_weight",
        "attention.out_proj.weight",
    ]
    assert by_name["left.weight"]["ties"] == ["right.weight"]
    assert by_name["fixed.bias"]["role"] == "frozen"
    assert (by_name["scale"]["role"], by_name["scale"]["dtype"]) == ("buffer", "BF16")


def test_a_wrapper_does_not_pass_for_the_library_model_in_it(tmp_path):
    config = GPT2Config(vocab_size=8, n_positions=4, n_embd=8, n_layer=1, n_head=1)
    model, path = GPT2LMHeadModel(config), tmp_path / "model.safetensors"

    def recorded(model):
        refract.torch.save(model, path, quiet=True)
        with safe_open(path, "pt") as file:
            return file.metadata().get("refract.config")

    assert json.loads(recorded(model))["architectures"] == ["GPT2LMHeadModel"]
    assert not recorded(get_peft_model(model, LoraConfig(fan_in_fan_out=True)))


def test_globs_change_the_choice(tmp_path):
    path = tmp_path / "zoo.safetensors"
    left = refract.torch.save(Zoo(), path, factorize="head*,no*,t*,m*", dense=["mid*"])
    assert "head.weight" not in left and "noisy.weight" not in left
    assert (left["middle.weight"], left["table.weight"]) == (
        "named by dense",
        "embedding",
    )
    with pytest.raises(InputError, match=r"'haed\*' matches no weight"):
        refract.torch.save(Zoo(), path, dense="haed*")


@pytest.mark.parametrize("stored", ["left.weight", "right.weight"])
def test_a_tied_weight_loads_under_either_name_and_stays_tied(tmp_path, stored):
    source, path = Zoo(), tmp_path / "model.safetensors"
    state = source.state_dict()
    del state["right.weight" if stored == "left.weight" else "left.weight"]
    save_file(state, path)
    model = refract.torch.load(Zoo(), tmp_path)
    assert model.left.weight is model.right.weight
    torch.testing.assert_close(model.state_dict(), source.state_dict())


def test_load_multiplies_an_export_out_and_refuses_another_model(tmp_path):
    def make(size=6):
        return nn.Sequential(*(nn.Conv1d(n, 6, 2) for n in (6, 6, size)))

    start, cut = tmp_path / "start.safetensors", tmp_path / "cut.safetensors"
    refract.torch.save(make(), start)
    program("export", start, keep=0.5, out=cut)
    u, s, v = torch.linalg.svd(load_file(start)["1.weight"].flatten(1))
    weight = refract.torch.load(make(), cut)[1].weight
    torch.testing.assert_close(weight.flatten(1), u[:, :3] * s[:3] @ v[:3])

    other = make(5)
    before = copy.deepcopy(other.state_dict())
    with pytest.raises(InputError, match=r"'2.weight' has the shape \(6, 6, 2\) in"):
        refract.torch.load(other, cut)
    torch.testing.assert_close(other.state_dict(), before)
    with pytest.raises(InputError, match="has no tensor 'weight'"):
        refract.torch.load(nn.Linear(2, 2), cut)
    with pytest.raises(InputError, match="cannot read"):
        refract.torch.load(other, tmp_path)
