"""refract.simulate, with the built-in trainer and with a function."""

import logging
import os
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import refract
from tests.support import program
from tests.support.binding import SMALL, collective, nudge, small_model
from tests.support.program import metrics_of, model_bytes, refusal, snapshot
from tests.support.serving import TINY, tensor_bytes

pytestmark = [
    pytest.mark.binding,
    pytest.mark.filterwarnings("ignore:a shard at keep:refract.RefractWarning"),
]
NATIVE = TINY | {"clients": 4, "rounds": 2, "keep": 0.2, "partition": "iid"}


@pytest.fixture
def simulate(tmp_path):
    def call(out="run", **options):
        usual = SMALL | {"init": small_model(), "train": nudge}
        return refract.simulate(out=tmp_path / out, **usual | options)

    return call


def test_the_native_trainer_gives_the_programs_bytes(tmp_path, data, capfd):
    flags = NATIVE | {"keep": "0.2:1,0.4:1", "lr": 1e-05, "input": "1x28x28"}
    program.refract("simulate", data=data, out=tmp_path / "c", **flags)
    flags |= {"keep": {0.2: 1, np.float32(0.4): 1}, "input": (1, 28, 28)}
    run = refract.simulate(out=tmp_path / "py", data=data, dense=[], **flags)
    assert run.model.read_bytes() == model_bytes(tmp_path / "c")
    assert (run.out / "run.yaml").read_text() == (tmp_path / "c/run.yaml").read_text()
    assert run.metrics == metrics_of(run.out) and "test_accuracy" in run.metrics[1]
    printed = capfd.readouterr()
    assert printed.out == "" and "round 2/2" in printed.err


def test_a_task_shows_the_recipe_and_the_shard(simulate):
    seen, start = {}, small_model()

    def train(task, client):
        assert threading.current_thread() is caller and not task.cancelled
        assert (task.client, task.round, task.seed) == (f"client-{client}", 1, 5)
        assert (task.epochs, task.batch, task.rate, task.momentum) == (2, 8, 0.25, 0.5)
        assert list(task.tensors) == list(start) and task.metadata("none") is None
        mid, first, steps = (task.tensors[k] for k in ("mid", "first", "steps"))
        assert (mid.shape, mid.role, mid.terms) == ((20, 5, 2, 3), "factor", 5)
        assert mid.values is None and first.u is None and mid.u is mid.u
        assert (first.role, first.trains, steps.role) == ("frozen", False, "buffer")
        assert steps.values.dtype == np.int64 and steps.values == 7
        rest = (mid.residual.astype(np.uint32) << 16).view(np.float32)
        whole = rest + mid.u * mid.omega @ mid.v
        assert np.allclose(whole, start["mid"].reshape(20, 30), atol=0.03)
        with pytest.raises(ValueError, match=r"has the shape \(20, 5\)"):
            mid.u = np.zeros(5)
        task.tensors["bias"].values = np.full(4, client)
        seen[client] = task, mid
        return refract.Report(1 + client, 2.0)

    caller = threading.current_thread()
    recipe = {"epochs": 2, "batch": 8, "lr": 0.25, "momentum": 0.5, "seed": 5}
    run = simulate(
        train=train, rounds=1, threads=3, residual="frozen", freeze=["first"], **recipe
    )
    assert sorted(seen) == [0, 1, 2] and run.metrics[0]["train_loss"] == 2
    assert np.allclose(load_file(run.model)["bias"], (0 + 2 + 6) / 6)
    task, mid = seen[0]
    for late in lambda: task.tensors, lambda: task.cancelled, lambda: mid.u:
        with pytest.raises(refract.Error, match="only as long as its callback"):
            late()


def test_evaluate_scores_a_copy_of_the_whole_model(simulate):
    def evaluate(task):
        if task.round == 2:
            raise refract.Decline("not now")
        assert not any(t.terms for t in task.tensors.values())
        bias = float(task.tensors["bias"].values[0])
        task.tensors["bias"].values[:] = np.nan
        return refract.Report(5, bias, 0.25)

    with pytest.warns(refract.RefractWarning, match="round 2 has no score: not now"):
        run = simulate(evaluate=evaluate, rounds=3, eval_every=1, aggregate="fedhm")
    assert [m.get("test_accuracy") for m in run.metrics] == [0.25, None, 0.25]
    assert run.metrics[2]["test_loss"] == pytest.approx(small_model()["bias"][0] + 6)


def test_a_client_may_decline(simulate):
    def train(task, client):
        if client == 1:
            raise refract.Decline("flat\nbattery " + "é" * 1000)
        return nudge(task)

    with pytest.warns(refract.RefractWarning, match="client-1: flat battery") as caught:
        run = simulate(train=train)
    assert [m["left_out"] for m in run.metrics] == [1, 1]
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.parametrize("callback", ["train", "evaluate", "strategy"])
def test_an_exception_comes_back_and_the_run_resumes(simulate, callback):
    sound = {"train": nudge, "strategy": collective, "eval_every": 1, "threads": 2}
    sound["evaluate"] = lambda task: refract.Report(1, 0)
    error = KeyError("mine")

    def broken(first, *others):
        if (others[-1] if callback == "strategy" else first.round) == 2:
            raise error
        return sound[callback](first, *others)

    with pytest.raises(KeyError) as caught:
        simulate(**sound | {callback: broken})
    assert caught.value is error
    assert traceback.extract_tb(error.__traceback__)[-1].name == "broken"
    resumed = simulate(resume=True, **sound)
    assert [m["round"] for m in resumed.metrics] == [1, 2]
    assert model_bytes(resumed.out) == model_bytes(simulate("whole", **sound).out)


def test_a_traceback_holds_no_view_of_freed_memory(simulate):
    def train(task, client):
        corner = task.tensors["mid"].u[:2]
        raise KeyError(corner.shape)

    with pytest.raises(KeyError) as caught:
        simulate(train=train)
    assert "corner" not in caught.traceback[-1].locals


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"init": None}, "needs init"),
        ({"clients": None}, "needs clients"),
        ({"data": "x"}, "'data', which is for the built-in trainer"),
        ({"train": None}, "--data PATH is needed"),
        ({"runds": 3}, "unknown option 'runds'; did you mean 'rounds'"),
        ({"listen": ":1"}, "belongs to another command"),
        ({"rounds": 2.5}, "rounds: '2.5' is not a whole number"),
        ({"dense": ["a,b"]}, "cannot hold a comma"),
        ({"dense": "a\0b"}, "NUL"),
        ({"strategy": "custom"}, "is a Python function"),
        ({"init": {"mid": np.full((4, 4), np.nan)}}, "^init: .*'mid'"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(
    simulate, tmp_path, options, reason
):
    with pytest.raises(refract.InputError, match=reason) as caught:
        simulate(**options)
    assert isinstance(caught.value, ValueError) and caught.value.status == 1
    assert not list(tmp_path.iterdir())


def test_bad_reports_are_refused(simulate):
    with pytest.raises(TypeError, match=r"must return a refract\.Report, not NoneType"):
        simulate("a", train=lambda task, client: None)
    with pytest.raises(ValueError, match="-1 examples"):
        simulate("b", train=lambda task, client: refract.Report(-1, 0))
    with pytest.raises(ValueError, match="accuracy is 93, not from 0 to 1"):
        simulate("c", evaluate=lambda task: refract.Report(1, 0, 93))


def test_progress_goes_to_logging_if_that_listens(simulate, capfd, caplog):
    simulate("quiet")
    with caplog.at_level(logging.INFO, "refract"):
        simulate("logged", quiet=False)
    assert capfd.readouterr() == ("", "") and "round 2/2" in caplog.text


def test_calls_share_nothing_and_leave_nothing(simulate, tmp_path):
    save_file(small_model(), tmp_path / "init.safetensors")
    alone = model_bytes(simulate(init=tmp_path / "init.safetensors").out)
    files = os.listdir("/proc/self/fd")
    with ThreadPoolExecutor(3) as pool:
        runs = pool.map(
            lambda out: simulate(out, init=tmp_path / "init.safetensors"), "abc"
        )
        assert [model_bytes(run.out) for run in runs] == [alone] * 3
    assert tensor_bytes(simulate("dict").out) == tensor_bytes(tmp_path / "run")
    assert len(os.listdir("/proc/self/fd")) <= len(files)


def test_collective_in_numpy_reproduces_a_native_run(tmp_path, data):
    asked = set()

    def strategy(s, n, clients, layer, round):
        asked.add((clients, round))
        return collective(s, n, clients, layer, round)

    flags = NATIVE | {"data": data, "quiet": True, "threads": 2}
    ours = refract.simulate(out=tmp_path / "ours", strategy=strategy, **flags)
    theirs = refract.simulate(out=tmp_path / "theirs", strategy="collective", **flags)
    assert asked == {(4, 1), (4, 2)}
    for name, values in load_file(theirs.model).items():
        assert np.allclose(load_file(ours.model)[name], values, atol=1e-6)

    before = snapshot(tmp_path)
    assert "this run's custom strategy" in refusal(
        "simulate", ours.out, resume=True, rounds=3
    )
    assert "Python function" in refusal(
        "simulate", data=data, strategy="custom", out=tmp_path / "new"
    )
    assert snapshot(tmp_path) == before and not (tmp_path / "new").exists()


def test_an_array_that_a_callback_keeps_outlives_its_task(simulate):
    kept = []

    def train(task, client):
        report = nudge(task, client)
        for array in task.tensors["mid"].u[:2], task.tensors["bias"].values:
            kept.append((array, array.copy()))
        return report

    simulate(train=train)
    assert kept and all(np.array_equal(array, copied) for array, copied in kept)


@pytest.mark.parametrize(("best", "chosen"), [("dice", 2), ("min:holdout_dice", 3)])
def test_a_score_of_the_clients_own_chooses_and_stops(simulate, best, chosen):
    def evaluate_client(task, client):
        assert task.holdout == 0.1
        dice = {1: 0.5, 2: 0.9, 3: 0.1}.get(task.round, 0.6)
        return refract.Report(10, 1 / task.round, scores={"dice": dice})

    flags = {"evaluate_client": evaluate_client, "rounds": 9, "eval_every": 1}
    flags |= {"schedule": "constant"}  # so that a shorter run takes the same steps
    run = simulate(best=best, patience=2, **flags)
    assert (run.best_round, len(run.metrics)) == (chosen, chosen + 2)
    short = simulate("short", rounds=chosen, schedule="constant")
    assert tensor_bytes(run.best) == tensor_bytes(short.model)
    with pytest.raises(refract.InputError, match="has no holdout_dise"):
        simulate("misspelt", best="dise", **flags)


def test_evaluate_is_the_test_set_and_never_chooses(simulate):
    def evaluate(task):
        return refract.Report(10, task.round)

    assert simulate(evaluate=evaluate, eval_every=1).best_round == 2
    with pytest.raises(refract.InputError, match="need evaluate_client"):
        simulate("patient", evaluate=evaluate, patience=1)
