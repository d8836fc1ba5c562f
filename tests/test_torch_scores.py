"""A score is of the user's loss, and has an accuracy only where one is defined."""

import json

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.nn import functional as F
from torch.utils.data import TensorDataset
from transformers import GPT2Config, GPT2LMHeadModel

import refract.torch
from refract import InputError, RefractWarning, Report
from tests.support.browser import browser_fixture, visit  # noqa: F401
from tests.support.serving import lab_fixture  # noqa: F401
from tests.support.torch_runs import (
    blobs,
    join,
    mlp,
    seed_and_one_thread,  # noqa: F401
    simulate,
)

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:a shard at keep")]

X = torch.randn(50, 6, generator=torch.Generator().manual_seed(1))
SIGNS, CLASSES = (X[:, 0] > -0.4).long(), X[:, :3].argmax(1)
BY_CLASS = torch.tensor([1.0, 5, 25])


def binary(z, y):
    return F.binary_cross_entropy_with_logits(z.squeeze(1), y.float())


def by_threshold(z):
    return (z[:, 0] > 0) == SIGNS


def by_argmax(z):
    return z.argmax(1) == CLASSES


# Outputs, labels, the loss, and which examples are right if that is defined.
TASKS = {
    "binary": (1, SIGNS, binary, by_threshold),
    "binary-column": (1, SIGNS[:, None].float(), nn.BCEWithLogitsLoss(), by_threshold),
    "binary-probability": (
        1,
        SIGNS[:, None].float(),
        lambda z, y: F.binary_cross_entropy(z.sigmoid(), y),
        by_threshold,
    ),
    "binary-soft": (1, X[:, 0].sigmoid(), binary, None),
    "regression": (1, X[:, :1], F.mse_loss, None),
    "counts": (1, CLASSES, lambda z, y: F.l1_loss(z[:, 0], y.float()), None),
    "two-moments": (
        2,
        CLASSES,
        lambda z, y: F.gaussian_nll_loss(z[:, 0], y.float(), z[:, 1].exp()),
        None,
    ),
    "multi-label": (3, (X[:, :3] > 0).float(), nn.BCEWithLogitsLoss(), None),
    "class-weights": (3, CLASSES, nn.CrossEntropyLoss(BY_CLASS), by_argmax),
    "one-hot": (3, F.one_hot(CLASSES).float(), F.cross_entropy, by_argmax),
    "own-softmax": (
        3,
        CLASSES,
        lambda z, y: -z.log_softmax(1).gather(1, y[:, None]).mean(),
        by_argmax,
    ),
    "ignored-class": (
        3,
        CLASSES,
        nn.CrossEntropyLoss(ignore_index=2),
        lambda z: by_argmax(z)[CLASSES != 2],
    ),
}


@pytest.mark.parametrize("task", TASKS)
def test_scores_are_those_of_the_whole_test_set_under_the_users_loss(tmp_path, task):
    outputs, labels, loss, right = TASKS[task]
    model, examples = mlp(outputs), TensorDataset(X, labels)
    options = {"loss": loss, "keep": 1, "batch": 7, "epochs": 4, "lr": 0.1}
    (record,) = simulate(model, [examples], examples, out=tmp_path, **options).metrics
    logits = model(X)
    assert record["test_loss"] == pytest.approx(loss(logits, labels).item(), rel=1e-5)
    expected = right and pytest.approx(right(logits).double().mean().item())
    assert record.get("test_accuracy") == expected


@pytest.mark.parametrize(
    "task", ["binary", "binary-column", "regression", "multi-label"]
)
def test_cross_entropy_is_no_default_where_it_means_nothing(tmp_path, task):
    outputs, labels, loss, _ = TASKS[task]
    examples = TensorDataset(X, labels)
    with pytest.raises(InputError, match="give yours as loss="):
        simulate(mlp(outputs), [examples], out=tmp_path)
    run = simulate(mlp(outputs), [examples], out=tmp_path, loss=loss, resume=True)
    assert run.metrics[0]["train_loss"] > 0


def test_a_loss_that_only_the_training_function_knows_gives_no_score(tmp_path):
    def train(model, local):
        return sum(F.mse_loss(model(x), y).item() for x, y in local.batches())

    examples = TensorDataset(X, X[:, :1])
    with pytest.warns(RefractWarning, match="has no score: .* give yours as loss="):
        run = simulate(mlp(1), [examples], examples, out=tmp_path, train=train)
    assert not {"test_loss", "test_accuracy"} & run.metrics[0].keys()
    options = {"train": train, "loss": F.mse_loss, "resume": True, "rounds": 2}
    run = simulate(model := mlp(1), [examples], examples, out=tmp_path, **options)
    expected = F.mse_loss(model(X), X[:, :1]).item()
    assert run.metrics[1]["test_loss"] == pytest.approx(expected)


def test_texts_count_by_their_labelled_tokens_and_some_have_none(tmp_path):
    sizes = {"n_positions": 12, "n_embd": 16, "n_layer": 1, "n_head": 1}
    no_dropout = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0}
    config = GPT2Config(vocab_size=8, initializer_range=0.5, **sizes | no_dropout)
    model, tokens = GPT2LMHeadModel(config), torch.randint(8, (4, 12))
    lengths = torch.tensor([[12], [2], [0], [5]])
    labels = tokens.masked_fill(torch.arange(12) >= lengths, -100)
    texts = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels, strict=True)]
    options = {"keep": 1, "batch": 1, "lr": 1e-9}
    (record,) = simulate(model, [texts], texts, out=tmp_path, **options).metrics
    output = model(tokens, labels=labels)
    assert record["train_loss"] == pytest.approx(output.loss.item(), rel=1e-4)
    assert record["test_loss"] == pytest.approx(output.loss.item(), rel=1e-4)
    right = (output.logits.argmax(2)[:, :-1] == labels[:, 1:]).sum().item()
    assert record["test_accuracy"] == pytest.approx(right / 16)


@pytest.mark.parametrize(
    ("report", "shown"),
    [(Report(5, 1.5), "test loss 1.500"), (Report(5, 1.5, 0), "accuracy 0.0%")],
)
def test_progress_tells_no_accuracy_from_one_of_zero(tmp_path, capfd, report, shown):
    options = {"evaluate": lambda model, local: report, "quiet": False}
    run = simulate(mlp(), [blobs(8)], blobs(8), out=tmp_path, **options)
    assert shown in capfd.readouterr().err
    assert run.metrics[0].get("test_accuracy") == report.accuracy


def test_the_report_and_tensorboard_show_a_regressions_loss(tmp_path, browser):
    examples = TensorDataset(X, X[:, :1])
    run = simulate(mlp(1), [examples], examples, out=tmp_path, loss=F.mse_loss)
    events = EventAccumulator(str(tmp_path)).Reload()
    assert "test_accuracy" not in events.Tags()["scalars"]
    loss = run.metrics[0]["test_loss"]
    assert events.Scalars("test_loss")[0].value == pytest.approx(loss)
    with visit(browser, (tmp_path / "report.html").as_uri()) as page:
        assert "test loss" in page.locator("#figures").inner_text().lower()
        assert "accuracy" not in page.locator("body").inner_text().lower()


def test_a_device_scores_a_regression_without_an_accuracy(lab, tmp_path):
    refract.torch.save(mlp(1), start := tmp_path / "start.safetensors", quiet=True)
    server = lab.serve(init=start, clients=1, rounds=1, holdout=0.3, keep=1)
    join(server, lambda: mlp(1), TensorDataset(X, X[:, :1]), loss=F.mse_loss)
    server.ends()
    score = json.loads((lab.run / "evaluations.jsonl").read_text())
    assert score["loss"] > 0 and score.get("accuracy") is None


def test_the_module_is_left_with_the_best_model(tmp_path):
    model, datasets = mlp(), [blobs(60), blobs(60)]
    calls = iter(range(100))

    def evaluate(module, local):
        return Report(5, 1.0, scores={"error": next(calls)})

    options = {"best": "min:error", "patience": 2, "rounds": 9, "eval_every": 1}
    run = simulate(model, datasets, out=tmp_path, evaluate=evaluate, **options)
    assert (run.best_round, len(run.metrics)) == (1, 3)
    best, last = (refract.torch.load(mlp(), x) for x in (run.best, run.model))
    assert torch.equal(model[0].weight, best[0].weight)
    assert not torch.equal(model[0].weight, last[0].weight)

    resumed = mlp()
    simulate(resumed, datasets, out=tmp_path, evaluate=evaluate, resume=True, rounds=9)
    assert torch.equal(resumed[0].weight, best[0].weight)
