"""What a message advises about a PyTorch model works when it is followed."""

import json
import re

import pytest
import torch
from torch import nn

import refract.torch
from refract import InputError, RefractWarning
from tests.support.serving import lab_fixture  # noqa: F401
from tests.support.torch_runs import (
    blobs,
    join,
    mlp,
    seed_and_one_thread,  # noqa: F401
    simulate,
)

pytestmark = [pytest.mark.binding, pytest.mark.filterwarnings("ignore:a shard at keep")]


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.GRUCell(6, 16), nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.cell(x, self.cell(x)))


def test_simulate_takes_the_advised_factorize(tmp_path, recwarn):
    with pytest.warns(RefractWarning, match="no tensor is factorised") as caught:
        simulate(Recurrent(), [blobs(8)], out=tmp_path / "a")
    name = re.search("--factorize '(.*)'", str(caught[0].message))[1]
    run = simulate(Recurrent(), [blobs(8)], out=tmp_path / "b", factorize=name)
    assert run.metrics[0]["bytes_up"] < run.metrics[0]["bytes_dense"] / 2
    assert not [w for w in recwarn if "no tensor" in str(w.message)]


def test_simulate_takes_the_advised_init(tmp_path):
    datasets = [blobs(8)]
    simulate(trained := mlp(), datasets, out=tmp_path / "a")
    with pytest.raises(InputError, match="from this one with --init"):
        simulate(mlp(), datasets, out=tmp_path / "a", resume=True, lr=1e-9)
    model = mlp()
    simulate(model, datasets, out=tmp_path / "b", init=tmp_path / "a", lr=1e-9, keep=1)
    torch.testing.assert_close(model.state_dict(), trained.state_dict())


def test_simulate_takes_the_advised_dense(tmp_path):
    def train(model, local):
        model[2].weight.data.clamp_(-1, 1)
        return 1.0

    with pytest.raises(InputError, match=r"a new run with --dense '2\.weight'"):
        simulate(mlp(), [blobs(8)], out=tmp_path / "a", train=train)
    with pytest.warns(RefractWarning, match="no tensor is factorised"):
        run = simulate(
            mlp(), [blobs(8)], out=tmp_path / "b", train=train, dense="2.weight"
        )
    assert run.metrics[0]["clients"] == 1


def test_the_server_of_a_module_is_advised_only_holdout(lab, tmp_path):
    refract.torch.save(mlp(), start := tmp_path / "start.safetensors", quiet=True)
    flags = {"init": start, "clients": 1, "rounds": 1}
    assert "not scored; --holdout has the devices" in lab.serve("a", **flags).log
    server = lab.serve(holdout=0.3, **flags)
    join(server, mlp, blobs(40))
    server.ends()
    assert json.loads((lab.run / "evaluations.jsonl").read_text())["examples"] > 0


def test_holdout_with_a_train_function_says_what_it_needs(tmp_path):
    with pytest.raises(InputError, match="holdout needs evaluate_client"):
        refract.simulate(out=tmp_path, train=lambda task, client: None, holdout=0.2)
