"""A device's life, against a server that may ask for anything."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file
from xxhash import xxh3_64_hexdigest

from examples import wire
from examples.wire import Join, Manifest, Poll, Task, Welcome
from tests.sdk.device import (
    ECANCELLED,
    EDECLINED,
    EINVAL,
    ENETWORK,
    ENUMERIC,
    EREFUSED,
    finish,
    run,
    start,
)
from tests.sdk.mock import (
    FRAME,
    HANG_UP,
    ID,
    Mock,
    Reply,
    linear,
    message,
    parcel,
    tensor,
    training,
)

EVALUATION = Task(kind=Task.EVALUATE, round=2, rounds=2)


@pytest.fixture
def mock():
    with Mock() as server:
        yield server


@pytest.mark.parametrize("kind", [Manifest.FLOAT32, Manifest.BFLOAT16])
def test_a_callback_trains_and_evaluates_over_one_connection(mock, kind):
    tensors = [
        tensor("f", 8, 6, role="factor", terms=3),
        tensor("ice", 2, role="frozen"),
        tensor("steps", role="buffer", dtype="I64"),
    ]
    mock.shard = parcel(tensors, wire=kind)
    mock.tasks.append(EVALUATION)
    mock.welcome.holdout = 0.25
    out = run(mock, kind="train,evaluate", keep=0.5, server=mock.url + "/under/")

    assert "f F32 8x6 terms 3" in out and "holdout 0.25" in out
    assert out.count("info: ") == 3 and "warning" not in out
    manifest, values = wire.unpack(mock.update, ID)
    assert (manifest.wire, manifest.examples, manifest.loss) == (kind, 5, 0.5)
    assert list(values) == ["f", "steps"]
    assert np.array_equal(values["f"], np.arange(42) + 1)
    join = Join.FromString(mock.seen["join"][0].body)
    assert join == Join(
        version=1, name="dev", credential=join.credential, keep=500, evaluates=True
    )
    assert mock.seen["model"][0].path == "/under/v1/model?round=2"
    score = mock.polls()[-2].score
    assert (score.round, score.examples, score.accuracy) == (2, 7, 0.75)
    assert mock.polls()[-1].goodbye and len(mock.peers) == 1


def test_the_built_in_trainer_matches_classes_and_holds_examples_out(mock):
    mock.shard, mock.best = linear(), linear(key=0)
    mock.tasks.append(EVALUATION)
    mock.welcome.holdout = 0.9
    out = run(mock, kind="data", holdout=0.2, scaling="none")

    join = Join.FromString(mock.seen["join"][0].body)
    assert join.needs_architecture and join.evaluates and join.holds_out
    assert join.data == Join(data={"scaling": "0:1"}).data
    manifest, values = wire.unpack(mock.update, ID)
    assert list(values) == ["head.bias", "head.weight"]
    assert list(values["head.weight"].reshape(3, 4).argmax(0)[:3]) == [2, 0, 1]
    held_out = mock.polls()[-2].score.examples
    assert 0 < held_out < 45 and manifest.examples + held_out == 90
    assert f"stage 2 of round 1 done: {2 * manifest.examples}" in out
    assert out.count("data for 0 classes") == 1 and out.count("data for 3") == 3


@pytest.mark.parametrize("how", ["model_file", "fetch"])
def test_the_model_is_saved_and_predicts(mock, tmp_path, how):
    mock.tasks, mock.best = [], linear(key=0, scale=0.25)
    mock.script["model"] = [Reply(503), Reply(401)]
    path = tmp_path / "model.safetensors"
    out = run(mock, predict=path, **{how: path})

    saved = load_file(path)
    odds = np.exp(saved["head.weight"] @ [1, 0, 0.2, 0] + saved["head.bias"])
    name, *predicted = out.split("predicted ")[1].split()
    assert name == "c" and "warning" not in out
    assert np.allclose(np.array(predicted, float), [*odds / odds.sum()] * 2, atol=1e-5)


def test_no_model_is_an_error_and_a_foreign_one_cannot_predict(mock, tmp_path):
    mock.tasks, path = [], tmp_path / "model.safetensors"
    mock.script["model"] = [Reply(404, b"no model yet\n")]
    assert "no model yet" in run(mock, EREFUSED, model_file=path)
    assert "no architecture" in run(mock, EINVAL, model_file=path, predict=path)


FLAWS = [
    ("nan", "example 7"),
    ("label", "label 3"),
    ("class", "class 'z'"),
    ("shape", "2x1x1, but the model takes 4x1x1"),
]


@pytest.mark.parametrize(
    ("options", "reason", "code"),
    [
        ({"status": EDECLINED}, "the battery?is low", "CALLBACK"),
        ({"status": ENUMERIC}, "the battery?is low", "DIVERGED"),
        ({"fault": "nan"}, "training diverged", "DIVERGED"),
        ({"loss": "inf"}, "the loss is inf", "DIVERGED"),
        ({"kind": "data", "fault": "empty"}, "no examples", "DATA"),
        ({"kind": "data"}, "the update was refused: too big (HTTP 422)", "REFUSED"),
        *[
            ({"kind": "data", "fault": f, "sound_calls": 2}, x, "DATA")
            for f, x in FLAWS
        ],
    ],
)
def test_a_decline_logs_the_reason_and_sends_only_a_code(mock, options, reason, code):
    mock.shard = linear()
    mock.script["put"] = [Reply(422, b"too big\n")]
    mock.script["task"] = [None, HANG_UP]
    assert reason in run(mock, **options)
    assert mock.polls()[1:3] == [Poll(decline={"task": ID, "code": code})] * 2


def test_a_shard_past_the_default_budget_is_declined_before_it_is_fetched(mock):
    size = 2**15 * FRAME
    mock.script["shards"] = [Reply(200, b"x", {"Content-Length": size})]
    assert "does not fit in the default budget" in run(mock, kind="data")
    assert mock.polls()[1] == Poll(decline={"task": ID, "code": "MEMORY"})


def test_a_score_may_have_no_accuracy(mock):
    mock.tasks = [EVALUATION]
    out = run(mock, kind="train,evaluate", accuracy="nan")
    score = mock.polls()[1].score
    assert (score.examples, score.loss) == (7, 0.25) and np.isnan(score.accuracy)
    assert "a loss of 0.25 on 7 held-out" in out


def score_on_arrays(mock, **asked):
    mock.best = linear(key=0)
    mock.tasks = [Task(kind=Task.EVALUATE, round=2, rounds=2, **asked)]
    run(mock, kind="data", holdout=0.5)
    return mock.polls()[1].score


def test_a_server_that_asks_for_no_sums_gets_none(mock):
    sent = [field.name for field, _ in score_on_arrays(mock).ListFields()]
    assert sent == ["round", "examples", "loss", "accuracy"]


@pytest.mark.parametrize("status", [400, 413])
def test_sums_that_are_refused_leave_the_loss_and_the_accuracy(mock, status):
    mock.script["task"] = [None, Reply(status, b"no\n")]
    whole = score_on_arrays(mock, wants_sums=True)
    assert sum(whole.confusion) == whole.examples and len(whole.histograms) == 3
    for field in "totals", "confusion", "histograms":
        whole.ClearField(field)
    assert mock.polls()[2].score == whole


def test_a_score_that_is_refused_is_withdrawn(mock):
    mock.tasks = [EVALUATION]
    mock.script["task"] = [None, Reply(400, b"not nan\n")]
    assert "refused: not nan" in run(mock, kind="train,evaluate", accuracy="nan")
    assert mock.polls()[2] == Poll(score={"round": 2})


@pytest.mark.parametrize("options", [{}, {"kind": "train,evaluate", "accuracy": 2}])
def test_a_device_that_cannot_evaluate_scores_no_examples(mock, options):
    mock.tasks = [EVALUATION]
    assert "no score" in run(mock, **options)
    assert (mock.polls()[1].score.round, mock.polls()[1].score.examples) == (2, 0)


@pytest.mark.parametrize(("fault", "words"), FLAWS)
def test_bad_data_stop_a_first_join_but_no_later_one(mock, tmp_path, fault, words):
    device = {"kind": "data", "state_folder": tmp_path}
    mock.shard = linear()
    assert words in run(mock, EREFUSED, fault=fault, **device)
    assert Join.FromString(mock.seen["join"][0].body).unfit and not mock.polls()
    run(mock, **device)
    mock.tasks = [training()]
    out = run(mock, fault=fault, **device)
    assert "warning: waiting for usable data" in out and words in out


def test_a_failed_callback_ends_the_run_and_the_device_leaves(mock):
    assert "battery" in run(mock, EINVAL, status=EINVAL)
    assert mock.polls()[-1] == Poll(leaving=True)


def test_a_cancelled_device_leaves_even_if_the_server_never_answers(mock):
    mock.script["task"] = [mock.hold, mock.hold]
    with start(mock) as device:
        assert mock.held.wait(60)
        device.terminate()
        finish(device, ECANCELLED)
    assert mock.polls() == [Poll(), Poll(leaving=True)]


@pytest.mark.parametrize("kind", ["train", "data"])
def test_named_features_must_be_the_runs_in_its_order(mock, kind):
    mock.shard = linear(features='["w", "x", "y", "z"]')
    mock.outlined = wire.unpack(mock.shard, ID)[0]
    for features, words in [
        ("wyxz", "'y' is number 2 here, but number 3 in the run"),
        ("wxqz", "'q' is not among the run's"),
        ("wxy", "number 4, 'z', is missing"),
    ]:
        assert words in run(mock, EREFUSED, kind=kind, features=features)
    run(mock, kind=kind, features="wxyz")
    assert mock.update


def test_a_device_offers_hashes_and_looks_again_if_another_came_first(mock):
    def overtake(request):
        names = json.dumps([f"xxh3:{xxh3_64_hexdigest(x.encode())}" for x in "xw"])
        mock.outlined = wire.unpack(linear(feature_hashes=names), ID)[0]
        return Reply(412, b"other names\n")

    mock.script["join"] = [overtake]
    assert "'w' is number 1 here, but number 2" in run(mock, EREFUSED, features="wx")
    offered = Join.FromString(mock.seen["join"][0].body).feature_hashes
    assert [f"{x:016x}" for x in offered] == [
        xxh3_64_hexdigest(x.encode()) for x in "wx"
    ]


def test_waits_and_unknown_or_stale_tasks_are_passed_over(mock):
    mock.script["task"] = [message(Task()), message(Task(kind=9))]
    mock.script["shards"] = [Reply(410, b"closed\n")]
    mock.script["put"] = [Reply(410, b"closed\n")]
    assert run(mock).count("too late: closed") == 2 and mock.update


@pytest.mark.parametrize(
    ("route", "reply", "words"),
    [
        ("join", Reply(200, b"<html>"), "not a Welcome"),
        ("join", Reply(200, bytes(2**20 + 1)), "more than 1048576 bytes"),
        ("join", Reply(302, headers={"Location": "/v1/task"}), "HTTP 302"),
        (
            "join",
            Reply(200, headers={f"X{i}": "x" * 999 for i in range(70)}),
            "headers",
        ),
        ("join", message(Welcome(version=2, keep=1)), "version 2"),
        ("join", message(Welcome(version=1)), "keep ratio is 0,"),
        ("join", message(Welcome(version=1, keep=501)), "keep ratio is 0.501"),
        ("join", message(Welcome(version=1, keep=1, holdout=1)), "holdout is 1"),
        ("join", message(Welcome(version=1, keep=1, data={"scaling": "x"})), "'x'"),
        ("task", Reply(200, b"\xff"), "not a Task"),
        ("task", message(Task(kind=Task.TRAIN, round=1, rounds=1)), "no recipe"),
        ("task", message(training(round=3)), "round is 3"),
        ("task", message(training(recipe={"epochs": 0})), "epochs is 0"),
        ("task", message(training(recipe={"batch": 0})), "batch is 0"),
        ("task", message(training(recipe={"micro_batch": 4097})), "4097"),
        ("task", message(training(recipe={"rate": np.nan})), "rate is nan"),
        ("task", message(training(recipe={"momentum": 1})), "momentum is 1"),
        ("task", message(training(recipe={"dense_decay": -1})), "dense_decay is -1"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_senseless_message_ends_the_run(mock, route, reply, words):
    mock.script[route] = [reply]
    assert words in run(mock, ENETWORK, keep=0.5)


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        (parcel([tensor("f", 8, 6, role="factor", terms=4)]), "terms of 56 values"),
        (parcel([tensor("f", 8, 6, role="factor")]), "terms of 84 values"),
        (parcel([tensor("w", 2)], scale=np.nan), "NaN"),
        (wire.frame(b"\xff" * 8, ID), "too long"),
        (parcel([tensor("w", 2)]), "no architecture"),
        (linear(input="5x1x1"), "the architecture needs"),
        (linear(tensors=[tensor("head.weight", 3, 4)]), "'head.bias'"),
        (
            linear(
                tensors=[
                    tensor("head.weight", 3, 4),
                    tensor("head.bias", 3),
                    tensor("x"),
                ]
            ),
            "there are 3",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_senseless_shard_ends_the_run(mock, shard, words):
    mock.shard = shard
    assert words in run(mock, ENETWORK, kind="data", keep=0.5)


def test_another_scaling_is_refused(mock):
    mock.shard = linear(scaling="0.5:2")
    assert "by 0.5:2, not by 0:1" in run(mock, EREFUSED, kind="data", scaling="none")
    mock.welcome.data.scaling = "1,1:2,2"
    assert "not by 1:3" in run(mock, EREFUSED, scaling="1:3")
    run(mock, scaling="1:2")


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("join", 400),
        ("join", 409),
        ("join", 422),
        ("task", 403),
        ("shards", 403),
        ("put", 403),
    ],
)
def test_a_refusal_ends_the_run_with_its_reason(mock, route, status):
    def quote(request):
        return Reply(status, f"no \x1b{request.token}\n{'x' * 9999}".encode())

    mock.script[route] = [quote]
    assert f"no ?{'*' * 64} (HTTP {status})" in run(mock, EREFUSED)
    assert len(mock.seen[route]) == 1
