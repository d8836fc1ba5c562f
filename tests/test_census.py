"""The count of the fleet's examples, and the decay that it sends to devices."""

import math

import pytest

import refract as binding
from tests.support.formulas import census_decay
from tests.support.mpi import mpirun
from tests.support.program import metrics_of, model_bytes, refract
from tests.support.serving import (
    TINY,
    enrol,
    lab_fixture,  # noqa: F401
    write_checkpoint,
)

pytestmark = pytest.mark.filterwarnings("ignore:a shard at keep")

DEFAULT = {"aggregate": "class-means", "schedule": "constant"}


def censuses(run):
    return [record.get("census") for record in metrics_of(run)]


def decays_under(tmp_path, report, **flags):
    """By round, the decay of the factorised layers and that of the others."""
    decays = {}

    def train(task, client):
        decays[task.round] = task.decay, task.dense_decay
        return report(task.round, client)

    init = write_checkpoint(tmp_path / "init.safetensors")
    flags = DEFAULT | {"init": init, "factorize": "mid*", "quiet": True} | flags
    binding.simulate(out=tmp_path / "run", train=train, **flags)
    return list(decays.values())


@pytest.mark.binding
def test_it_is_a_running_mean_of_the_examples_and_the_highest_median_loss(tmp_path):
    def median(round_):
        return 0.1 * min(round_, 15 - round_, 6)

    def report(round_, client):
        loss = median(round_) * (1, 0.1, 50)[next(seats) % 3]
        return binding.Report(examples=20 * round_, loss=loss)

    seats = iter(range(100))
    decays = decays_under(tmp_path, report, clients=12, per_round=3, rounds=14)
    wanted = {"examples": 0, "loss": 0, "worst_loss": 0}
    for round_, census in enumerate(censuses(tmp_path / "run"), 1):
        extra = 0.025 * census_decay(**wanted)
        assert decays[round_ - 1] == pytest.approx((1e-4 + extra, extra), 1e-5)
        wanted["examples"] += (12 * 20 * round_ - wanted["examples"]) / min(round_, 10)
        holds_a_batch = 20 * round_ >= 32
        wanted["worst_loss"] = median(round_) * (50 if holds_a_batch else 1)
        wanted["loss"] = max(wanted["loss"], median(round_))
        assert census == pytest.approx(wanted, 1e-5)


@pytest.mark.binding
@pytest.mark.parametrize(("loss", "counted"), [(0.0, 0), (9.0, math.log(2))])
def test_the_decay_is_held_back_by_a_high_loss_or_none(tmp_path, loss, counted):
    """A trainer that reports no loss leaves it at 0."""

    def report(round_, client):
        return binding.Report(examples=500, loss=loss)

    decays = decays_under(tmp_path, report, clients=2, rounds=2, weight_decay=0.5)
    wanted = pytest.approx({"examples": 1000, "loss": counted, "worst_loss": loss})
    assert censuses(tmp_path / "run") == [wanted] * 2
    assert decays[1][1] == pytest.approx(0.5 / 18**2 if loss else 0)


@pytest.mark.parametrize(("guard", "most"), [(3, 7 * 50 + 9 * 50), (0, 10**5 + 350)])
def test_the_guard_caps_a_false_count(lab, guard, most):
    server = lab.serve_checkpoint(clients=8, rounds=2, guard=guard, **DEFAULT)
    *honest, liar = enrol(server, "abcdefgh")
    assert honest[0].task().recipe.dense_decay == 0
    for device in honest:
        device.work(step=0.01, examples=50)
    liar.work(step=0.01, examples=10**5)
    server.reaches(rounds_done=1)
    (census,) = censuses(lab.run)
    assert most / 2 <= census["examples"] <= most and census["loss"] == 0.5

    extra = 0.025 * census_decay(**census)
    recipe = honest[0].task().recipe
    assert (recipe.decay, recipe.dense_decay) == pytest.approx((1e-4 + extra, extra))
    server.kill()
    honest[0].server = lab.resume(server)
    assert honest[0].task().recipe == recipe


def test_a_round_without_updates_leaves_it_alone(tmp_path, data):
    flags = TINY | {"clients": 2, "partition": "iid", "dropouts": 0.6, "rounds": 12}
    refract("simulate", data=data, out=tmp_path, **flags)
    assert {record["clients"] for record in metrics_of(tmp_path)} >= {0, 1}
    assert {x["examples"] for x in censuses(tmp_path) if x} == {1200}


@pytest.mark.parametrize("keep", ["0.1,0.4", "0.2,1"])
def test_a_restart_or_more_ranks_change_nothing(tmp_path, data, keep):
    """Eight epochs bring the loss under ln 2, and unequal clients move the count."""
    flags = TINY | DEFAULT | {"data": data, "clients": 7, "per_round": 3, "keep": keep}
    flags |= {"partition": "dirichlet:0.1", "epochs": 8}
    refract("simulate", out=tmp_path / "whole", rounds=4, **flags)
    for rounds in range(1, 5):
        refract("simulate", out=tmp_path / "parts", resume=True, rounds=rounds, **flags)
    refract("simulate", out=tmp_path / "ranks", rounds=4, under=mpirun(2), **flags)
    assert len({x["examples"] for x in censuses(tmp_path / "whole")}) > 1
    for other in "parts", "ranks":
        assert censuses(tmp_path / other) == censuses(tmp_path / "whole")
        assert model_bytes(tmp_path / other) == model_bytes(tmp_path / "whole")


def test_a_method_that_needs_none_takes_none(tmp_path, data):
    flags = TINY | {"clients": 2, "rounds": 1, "aggregate": "truncated"}
    refract("simulate", data=data, out=tmp_path, **flags)
    assert censuses(tmp_path) == [None]
