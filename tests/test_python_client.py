"""refract.Client against a real server."""

import threading

import numpy as np
import pytest
from safetensors.numpy import load_file

import refract
from tests.support.program import metrics_of
from tests.support.serving import TINY, all_end, lab_fixture, tensors, turnout  # noqa: F401

pytestmark = pytest.mark.binding


def reach(server):
    return {
        "server": server.url,
        "token_file": server.run / "join.token",
        "quiet": True,
    }


def lift(task):
    task.tensors["norm.weight"].values += 1
    return refract.Report(10, 0.5)


def test_a_budget_picks_the_class_whose_shard_fits(lab, data):
    server = lab.serve(
        data=data, model="mlp", width=4, clients=1, rounds=1, keep="0.1,1"
    )
    with (
        refract.Client(lift, budget_bytes=1000, **reach(server)) as client,
        pytest.raises(refract.InputError, match="smallest budget"),
    ):
        client.run()
    flags = reach(server) | {"name": "small", "budget_bytes": 7 * 2**20}
    with refract.Client(lambda task: refract.Report(1, 1), **flags) as client:
        client.run()
    assert server.devices()["small"]["keep"] == 0.1


def test_c_and_python_train_in_the_same_round(lab, data, tmp_path):
    server = lab.serve(data=data, clients=2, rounds=2, keep=0.2, holdout=0.1, **TINY)
    native = lab.client(server, data, name="c")
    rounds, stages, caller = [], set(), threading.current_thread()

    def train(task):
        assert threading.current_thread() is caller
        assert any(t.terms for t in task.tensors.values()) and task.holdout == 0.1
        assert task.metadata("refract.classes")
        rounds.append(task.round)
        return refract.Report(10**5, 9.0)

    with refract.Client(
        train,
        lambda task: refract.Report(10**5, 1.0, 1.0),
        name="python",
        model_file=tmp_path / "final.safetensors",
        progress=lambda progress: stages.add(progress.stage),
        **reach(server),
    ) as client:
        client.run()
    all_end(native, server)
    assert rounds == [1, 2] and turnout(lab.run) == [2, 2]
    assert 8.5 < metrics_of(lab.run)[0]["train_loss"] < 9
    assert {"downloading", "training", "uploading", "evaluating"} <= stages
    assert load_file(tmp_path / "final.safetensors")
    # The program keeps its state under the same rule.
    twin = refract._client._default_state(server.token, None, "c")
    assert set(client.state.parent.iterdir()) == {client.state, twin}


def test_a_client_survives_its_exceptions_and_rejoins(lab, tmp_path):
    server = lab.serve_checkpoint(clients=1, rounds=2, stay=True)
    start = tensors(lab.run)["norm.weight"]
    options = {"invite": server.invite()[0], "name": "phone", "quiet": True}
    troubles = [ZeroDivisionError(), None, KeyError()]

    def train(task):
        report = lift(task)
        if trouble := troubles.pop(0):
            raise trouble
        return report

    with refract.Client(train, **options) as client:
        with pytest.raises(refract.Error):  # its state is locked
            refract.Client(train, **options)
        for kind in ZeroDivisionError, KeyError:
            with pytest.raises(kind):
                client.run()
    with pytest.raises(refract.InputError, match="closed"):
        client.run()
    with refract.Client(lift, **options) as again:
        again.run()
        again.fetch_model(tmp_path / "best.safetensors")
    assert np.allclose(
        load_file(tmp_path / "best.safetensors")["norm.weight"], start + 2
    )


def test_work_that_is_cancelled_or_declined_is_not_sent(lab, caplog):
    server = lab.serve_checkpoint(clients=1)
    start, tasks = tensors(lab.run)["norm.weight"], []

    def train(task):
        tasks.append(lift(task))
        if len(tasks) == 1:
            client.cancel()
            assert task.cancelled
        if len(tasks) == 2:
            raise refract.Decline("too hot")
        return tasks[-1]

    with refract.Client(train, **reach(server)) as client:
        with pytest.raises(refract.Cancelled):
            client.run()
        assert np.array_equal(tensors(lab.run)["norm.weight"], start)
        client.run()
    assert "declined: too hot" in caplog.text


def test_failures_have_their_kinds(lab):
    server = lab.serve_checkpoint()
    with pytest.raises(refract.RefusedError) as caught:
        refract.Client(lift, server=server.url, token="wrong" * 8).run()
    assert caught.value.status == 8
    for options, reason in [
        ({"keep": 0}, "keep is a ratio"),
        ({"keep": 2}, "keep is a ratio"),
        ({"token": "x" * 32}, "not both"),
        ({"token_file": lab.folder / "none"}, "cannot read"),
        ({"token_file": None}, "give invite"),
    ]:
        with pytest.raises(refract.InputError, match=reason):
            refract.Client(lift, **reach(server) | options)
    server.stop()
    with pytest.raises(refract.NetworkError):
        refract.Client(lift, give_up=0.001, **reach(server)).run()
