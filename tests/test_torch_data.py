"""What refract.torch holds out, and what it compares when a run is resumed."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.nn import functional as F
from torch.utils.data import ConcatDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

from refract import InputError, Report
from refract.torch.training import Trainer
from tests.support.program import model_bytes
from tests.support.torch_runs import (
    blobs,
    mlp,
    seed_and_one_thread,  # noqa: F401
    simulate,
)

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:a shard at keep")]


def sides(dataset, name_of):
    """The names of the examples that a task trains on, and of those that it scores."""
    seen = {}

    def look(model, local):
        seen[model.training] = {name_of(example) for example in local.dataset}
        return Report(1, 0)

    task = SimpleNamespace(tensors={}, metadata={}.get, holdout=0.3, clip_lr=0)
    task.seed, task.round, task.client, task.batch = 1, 1, "a", 4
    trainer = Trainer(nn.Module, torch.device("cpu"), own_train=look, own_evaluate=look)
    trainer.train(task, dataset)
    trainer.evaluate(task, dataset, held_out=True)
    assert seen[True] and seen[False] and not seen[True] & seen[False]
    return seen[True], seen[False]


class Noisy:
    def __init__(self, numbers, noise):
        self.numbers, self.noise = numbers, noise

    def __len__(self):
        return len(self.numbers)

    def __getitem__(self, index):
        return torch.tensor([self.numbers[index], self.noise()]), 0


class Stream:
    def __init__(self, dataset):
        self.dataset = dataset

    def __iter__(self):
        order = np.random.default_rng().permutation(len(self.dataset))
        return (self.dataset[i] for i in order)


def global_noise():
    return torch.rand(()).item() + np.random.rand() + random.random()


def first(example):
    return int(example[0][0])


KINDS = {
    "relabelled": (lambda ns: [(torch.tensor([n]), len(ns)) for n in ns], first),
    "dicts": (
        lambda ns: [{"x": [n], "labels": len(ns)} for n in ns],
        lambda e: e["x"][0],
    ),
    "label-first": (lambda ns: [(n % 2, str(n)) for n in ns], lambda e: int(e[1])),
    "objects": (
        lambda ns: [SimpleNamespace(x=torch.tensor(n)) for n in ns],
        lambda e: int(e.x),
    ),
    "augmented": (lambda ns: Noisy(ns, global_noise), first),
    "shuffled-stream": (lambda ns: Stream(Noisy(ns, float)), first),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_example_keeps_its_side_as_the_data_change(kind):
    make, name_of = KINDS[kind]
    trained, scored = sides(make(list(range(100))), name_of)
    later = [*range(130, 6, -1), *range(40, 50)]  # reversed, grown, cut and repeated
    trained_later, scored_later = sides(make(later), name_of)
    assert not trained & scored_later and not scored & trained_later
    assert trained_later | scored_later == set(later)


def test_an_image_keeps_its_side_when_a_class_and_a_transform_are_added(tmp_path):
    def add(name, levels):
        (tmp_path / name).mkdir()
        for level in levels:
            Image.new("L", (4, 4), level).save(tmp_path / name / f"{level}.png")

    def level_of(example):
        return example[0].getpixel((0, 0))[0]

    add("dog", range(40))
    trained, scored = sides(ImageFolder(tmp_path), level_of)
    add("cat", range(40, 47))
    images = ImageFolder(tmp_path, lambda image: image.resize((2, 2)))
    trained_later, scored_later = sides(Subset(images, range(47)), level_of)
    assert trained <= trained_later and scored <= scored_later


@pytest.mark.parametrize("wrap", [lambda dataset: dataset, Stream])
def test_examples_that_cannot_be_known_again_are_not_held_out(wrap):
    with pytest.raises(InputError, match="random transforms in collate="):
        sides(wrap(Noisy(range(40), np.random.default_rng(0).random)), first)


def test_a_simulation_scores_each_clients_held_out_examples(tmp_path):
    model, datasets = mlp(), [blobs(40), blobs(70)]
    held = [
        dataset[i]
        for dataset in datasets
        for scored in [sides(dataset, lambda e: e[0][0].item())[1]]
        for i in range(len(dataset))
        if dataset[i][0][0].item() in scored
    ]
    x, y = torch.utils.data.default_collate(held)
    simulate(model, datasets, out=tmp_path, holdout=0.3, keep=1)
    record = simulate(model, datasets, out=tmp_path, resume=True, rounds=2).metrics[1]
    assert record["holdout_loss"] == pytest.approx(F.cross_entropy(model(x), y).item())
    right = (model(x).argmax(1) == y).double().mean().item()
    assert record["holdout_accuracy"] == pytest.approx(right)
    assert "test_loss" not in record


def test_a_resume_refuses_other_data_and_says_how_to_go_on(tmp_path):
    datasets, old = [blobs(20), blobs(30)], tmp_path / "old"
    simulate(trained := mlp(), datasets, out=old)
    before = model_bytes(old)
    datasets[1].tensors[1][17] = 0
    with pytest.raises(InputError, match=r"client 1's dataset is not .* with init="):
        simulate(mlp(), datasets, out=old, resume=True, rounds=2)
    assert model_bytes(old) == before
    simulate(model := mlp(), datasets, out=tmp_path / "new", init=old, keep=1, lr=1e-9)
    torch.testing.assert_close(model.state_dict(), trained.state_dict())


def test_a_resume_takes_augmented_data_but_no_other_choice_of_layers(tmp_path):
    def run(**options):
        own = np.random.default_rng().random
        datasets = [Noisy(range(8), global_noise), Noisy(range(8), own)]
        model = nn.Sequential(nn.Linear(2, 6), mlp())
        return simulate(model, datasets, out=tmp_path, resume=True, **options)

    run(dense="1.0.*")
    assert len(run(rounds=2).metrics) == 2
    with pytest.raises(InputError, match="cannot resume with another dense"):
        run(rounds=3, dense="1.2.*")


def test_joined_datasets_must_number_their_classes_alike(tmp_path):
    parts = [TensorDataset(torch.randn(4, 6), torch.zeros(4).long()) for _ in "ab"]
    parts[0].classes, parts[1].classes = ["cat"], ["dog"]
    with pytest.raises(InputError, match="have different classes"):
        simulate(mlp(), [ConcatDataset(parts)], out=tmp_path)
