"""The rounds of `refract serve`, and the models that come of them."""

import json
import os
import time

import numpy as np
import pytest
from safetensors.numpy import load_file

from examples import wire
from tests.support.datasets import write_fashion
from tests.support.program import attempt, metrics_of, refract
from tests.support.serving import (
    TINY,
    Device,
    all_end,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    tensor_bytes,
    tensors,
    turnout,
)

NO_DATA = TINY | {"input": "1x28x28", "classes": 10, "scaling": "0.3:0.35"}


def test_init_alone_serves_any_model_with_its_buffers(lab):
    server = lab.serve_checkpoint(keep=1)
    a, b = enrol(server, "ab")
    a.work(step=4, examples=30)
    b.work(step=8, examples=10)
    finish(server, [a, b])
    before, after = load_file(lab.folder / "init.safetensors"), tensors(lab.run)
    assert before.keys() == after.keys()
    for name, values in before.items():
        assert (after[name].dtype, after[name].shape) == (values.dtype, values.shape)
        step = 8 if values.dtype == np.int64 else 5  # the largest, or the mean
        np.testing.assert_allclose(after[name], values + step, rtol=1e-6, err_msg=name)


def test_a_device_joins_the_largest_class_that_it_fits(lab):
    server = lab.serve_checkpoint(keep="0.1,0.2,0.4", clients=5)
    classes = {100: 100, 199: 100, 399: 200, 400: 400, 1000: 400}
    devices = {capacity: Device(server, str(capacity)) for capacity in classes}
    for capacity, device in devices.items():
        welcome = wire.Welcome.FromString(device.join(keep=capacity).ok())
        assert welcome.keep == classes[capacity]
    for capacity, device in devices.items():
        device.task()
        terms = [t.terms for t in device.shard()[0].tensors if t.terms]
        assert terms == [40 * classes[capacity] // 1000]
    server.says("only one device at keep 0.2")
    assert server.log.count("only one device") == 1
    assert [c["devices"] for c in server.status()["classes"]] == [2, 1, 2]


def test_a_round_that_misses_its_quorum_is_tried_again(lab):
    server = lab.serve_checkpoint(quorum=2, deadline="1s")
    a, b = enrol(server, "ab")
    late = b.update()
    a.work(step=100)
    server.says("has 1 of the 2 updates that it needs")
    b.put(late).refuses(410)
    assert server.devices()["b"]["state"] == "absent"
    assert server.figures()["rounds_retried_total"] == 1
    b.work()
    a.work()
    finish(server, [a, b])
    assert turnout(lab.run) == [2] and tensors(lab.run)["norm.weight"].max() <= 2


def test_an_update_of_no_examples_counts_for_nothing(lab):
    server = lab.serve_checkpoint()
    a, b = enrol(server, "ab")
    a.work(step=100, examples=0)
    b.work()
    finish(server, [a, b])
    assert "leaves out a: it trained on no examples" in server.log
    assert turnout(lab.run) == [1] and tensors(lab.run)["norm.weight"].max() <= 2


def test_a_late_joiner_is_taken_into_the_next_round(lab):
    server = lab.serve_checkpoint(clients=1, per_round=5, rounds=2)
    (a,) = enrol(server, "a")
    update = a.update()
    (b,) = enrol(server, "b")
    a.put(update).ok()
    a.work()
    b.work()
    finish(server, [a, b])
    assert turnout(lab.run) == [1, 2]


def test_over_selection_takes_the_first_updates(lab):
    server = lab.serve_checkpoint(clients=3, per_round=2, over_select=1.5)
    devices = enrol(server, "abc")
    straggler = devices[0].update(step=100)
    for device in devices[1:]:
        device.work()
    devices[0].put(straggler).refuses(410)
    finish(server, devices)
    assert turnout(lab.run) == [2] and tensors(lab.run)["norm.weight"].max() <= 2


def test_the_round_interval_holds_across_a_restart(lab):
    server = lab.serve_checkpoint(clients=1, rounds=2, round_interval="1h")
    (a,) = enrol(server, "a")
    a.work()
    server.reaches(state="pausing", rounds_done=1)
    server.kill()
    server = lab.resume(server)
    server.reaches(state="pausing", rounds_done=1)
    assert "round 2 starts in" in server.status()["activity"]
    server.kill()
    os.utime(lab.run / "model.safetensors", (time.time() - 3599.5,) * 2)
    server = lab.resume(server)
    a.work()
    finish(server, [a])


def test_bfloat16_halves_the_bytes_and_trains_nearly_the_same_model(lab, data):
    flags = TINY | {"data": data, "clients": 2, "rounds": 2, "aggregate": "delta"}
    exact = lab.simulated(**flags)
    refract("launch", out=lab.run, wire="bfloat16", **flags)
    simulated = lab.folder / "simulated"
    assert tensor_bytes(lab.run) != exact
    for name, values in tensors(simulated).items():
        np.testing.assert_allclose(tensors(lab.run)[name], values, atol=0.05)
    assert (
        2 * metrics_of(lab.run)[0]["bytes_up"] == metrics_of(simulated)[0]["bytes_up"]
    )


def test_a_shard_returned_untouched_in_bfloat16_leaves_its_layer_alone(lab):
    server = lab.serve_checkpoint(clients=1, wire="bfloat16", aggregate="delta")
    (a,) = enrol(server, "a")
    a.work(step=0)
    finish(server, [a])
    before = load_file(lab.folder / "init.safetensors")["mid.weight"]
    np.testing.assert_allclose(tensors(lab.run)["mid.weight"], before, atol=1e-5)


def test_a_server_without_data_refuses_a_device_that_does_not_match(lab, data):
    for i, (flags, own, reasons) in enumerate(
        (
            ({"input": "3x8x8"}, {}, ["1x28x28", "3x8x8"]),
            ({"classes": "cat,dog"}, {}, ["10 classes", "has 2"]),
            ({}, {"scaling": "0.5:0.25"}, ["0.5:0.25", "0.3:0.35"]),
        )
    ):
        server = lab.serve(str(i), clients=1, rounds=1, **NO_DATA | flags)
        client = lab.client(server, data, **own)
        client.ends(2)
        server.says("is refused")
        assert all(x in client.log and x in server.log for x in reasons), client.log
        assert server.status()["clients"] == 0
    Device(server, "a").join(data={"classes": ["0", "cat"]}).refuses(422, "cat")
    all_end(lab.client(server, data), server)


def test_a_device_rereads_its_data_for_each_task(lab):
    own = write_fashion(lab.folder / "own", train=100, test=10)
    flags = NO_DATA | {"rounds": 2, "holdout": 0.5, "eval_every": 1}
    server = lab.serve(stay=True, **flags)
    client = lab.client(server, own, name="own")
    (gate,) = enrol(server, ["gate"])
    gate.task()
    server.expect(lambda: "1 of 2 clients have" in server.status()["activity"])
    write_fashion(own, train=1000, test=10)
    gate.work(step=0)
    gate.work(step=0)
    client.ends()
    assert server.devices()["own"]["score"]["examples"] > 400


def test_holdout_scores_are_shown_by_class_and_by_device(lab):
    server = lab.serve_checkpoint(clients=3, keep="0.1,0.4", holdout=0.2, stay=True)
    devices = enrol(server, "ab", keep=100, evaluates=True)
    devices += enrol(server, "c", evaluates=True)
    for device in devices:
        device.work()
    scores = {"a": (30, 0.5), "b": (10, 1), "c": (20, 0.25)}
    for device in devices:
        assert device.task("EVALUATE").round == 1
        device.ask("GET", "/v1/model?round=1").ok()
        examples, accuracy = scores[device.name]
        score = {"round": 1, "examples": examples, "accuracy": accuracy, "loss": 1}
        device.task("FINISHED", score=score)
        device.task("FINISHED", score=score | {"accuracy": 0})
    server.says("2 of the 2 devices at keep 0.1: accuracy 62.5%")
    assert server.figures()['holdout_accuracy{keep="0.4"}'] == 0.25
    assert "62.5% on 40 examples" in attempt("status", lab.run).stdout

    def by_device():
        shown = {name: d["score"] for name, d in server.devices().items()}
        return {name: (s["examples"], s["accuracy"]) for name, s in shown.items()}

    assert by_device() == scores
    server.stop()
    server.ends()
    assert by_device() == scores
    assert "50.0% on 30 examples" in attempt("devices", lab.run).stdout
    classes = lab.resume(server, stay=True).status()["classes"]
    assert [c["score"]["accuracy"] for c in classes] == [0.625, 0.25]


def test_the_best_and_last_models_are_kept_and_devices_save_the_best(lab, data):
    flags = TINY | {"rounds": 8, "eval_every": 1, "recent_models": 2, "keep": 0.2}
    server = lab.serve(data=data, validation=0.1, guard=0, **flags)
    saved = lab.folder / "saved.safetensors"
    client = lab.client(server, data, name="good", save_model=saved)
    (vandal,) = enrol(server, ["vandal"])
    for done in range(8):
        manifest, values = vandal.train(step=0, examples=1 if done < 3 else 10**5)
        if done >= 3:
            values["head.bias"][0] = 1e6
        vandal.put(wire.pack(manifest, values, vandal.id)).ok()
    client.ends()
    finish(server, [vandal])

    best = min(metrics_of(lab.run), key=lambda m: m["validation_loss"])["round"]
    kept = {n: lab.run / f"models/round-{n}.safetensors" for n in (best, 7, 8)}
    assert best <= 3 and set((lab.run / "models").iterdir()) == set(kept.values())
    assert tensor_bytes(kept[8]) == tensor_bytes(lab.run)
    assert tensor_bytes(kept[best]) == tensor_bytes(lab.run / "best.safetensors")
    exported = lab.folder / "exported.safetensors"
    refract("export", kept[best], keep=0.2, out=exported)
    assert tensor_bytes(saved) == tensor_bytes(exported)
    assert refract("eval", saved, data=data) == refract("eval", exported, data=data)


def test_the_model_resumes_by_range_and_etag_and_stays_after_the_run(lab):
    server = lab.serve_checkpoint(clients=1, rounds=2, stay=True, grace=0)
    (a,) = enrol(server, "a")

    def model(**headers):
        named = {key.replace("_", "-"): value for key, value in headers.items()}
        return a.ask("GET", "/v1/model", None, named)

    model().refuses(404, "no model")
    a.work()
    a.task()
    whole = model()
    body, etag = whole.ok(), whole.headers["ETag"]
    assert [t.terms for t in wire.unpack(body, 0)[0].tensors if t.terms] == [4]
    rest = model(Range="bytes=100-", If_Match=etag)
    assert rest.ok(206) == body[100:]
    assert rest.headers["Content-Range"] == f"bytes 100-{len(body) - 1}/{len(body)}"
    assert model(Range="bytes=5-9").ok(206) == body[5:10]
    model(Range=f"bytes={len(body)}-").refuses(416)

    a.work()
    a.task("FINISHED")
    a.task("FINISHED", goodbye=True)
    model(Range="bytes=100-", If_Match=etag).refuses(412)
    last = model(Range="bytes=100-", If_Range=etag)
    assert len(last.ok()) == len(body) and last.body != body
    server.stop()
    server.ends()
    lab.resume(server, stay=True)
    assert model(If_Match=last.headers["ETag"]).ok() == last.body


@pytest.mark.parametrize("piece", [wire.FRAME + wire.CHECKSUM, 20000])
def test_an_update_may_come_in_pieces_of_which_whole_frames_are_kept(lab, piece):
    server = lab.serve_checkpoint(clients=1)
    (a,) = enrol(server, "a")
    update, frame = a.update(), wire.FRAME + wire.CHECKSUM
    for at in (0, frame):
        assert a.uploaded() == at
        a.put(update[at : at + piece], at, len(update)).ok(202)
    a.put(update[2 * frame :], 2 * frame, len(update)).ok()
    finish(server, [a])


def test_a_score_without_an_accuracy_is_shown_as_a_loss(lab):
    server = lab.serve_checkpoint(clients=2, holdout=0.1, stay=True)
    a, b = enrol(server, "ab", evaluates=True)
    a.work()
    b.work()
    score = {"round": 1, "examples": 4, "loss": 2.5}
    a.task("EVALUATE")
    a.task("FINISHED", score=score | {"accuracy": np.nan})
    server.kill()
    assert json.loads((lab.run / "evaluations.jsonl").read_text())["accuracy"] is None

    b.server = server = lab.resume(server, stay=True)
    assert server.devices()["a"]["score"] == score | {"accuracy": None}
    assert server.status()["classes"][0]["score"] == score | {"accuracy": None}
    assert not [x for x in server.figures() if x.startswith("holdout_accuracy")]
    for command in "status", "devices":
        assert "loss 2.5 on 4 examples" in attempt(command, lab.run).stdout
    b.task("FINISHED", score=score | {"accuracy": 0.75})
    assert server.status()["classes"][0]["score"]["accuracy"] == 0.75
