"""`refract plan`, and devices and fleets that are given by their memory."""

import re

import numpy as np
import pytest
from PIL import Image

from examples import wire
from tests.support.datasets import write_fashion
from tests.support.program import BUILD, metrics_of, model_bytes, refract, refusal
from tests.support.serving import TINY, Device, lab_fixture, turnout  # noqa: F401

M = 2**20
RESNET = {"model": "resnet18", "input": "3x32x32", "classes": 100}
WIDE = """
format: 1
layers:
  - {type: conv, name: wide, out: CHANNELS, kernel: 1}
  - {type: relu}
  - {type: globalpool}
  - {type: linear, name: head, out: classes}
"""
MEASURABLE = pytest.mark.skipif("sanitize" in BUILD.name, reason="shadow memory")


@pytest.mark.parametrize(
    ("keep", "values"), [(0.05, 708_836), (0.1, 1_347_364), (1, 11_220_132)]
)
def test_a_shard_has_the_values_that_its_shapes_give(keep, values):
    assert refract("plan", keep=keep, **RESNET)["bytes_up"] == 4 * values


def test_the_plan_fits_and_one_thousandth_more_does_not():
    plan = refract("plan", memory="64M", **RESNET)
    assert plan["target_bytes"] < plan["peak_bytes"] <= 64 * M
    more = round(plan["keep"] + 0.001, 3)
    assert "does not fit in 64M" in refusal("plan", memory="64M", keep=more, **RESNET)


def test_the_micro_batch_is_given_up_before_the_keep_ratio():
    plans = [
        refract("plan", memory=size, keep="0.1,0.4", **RESNET)
        for size in ("50M", "80M", "100M", "200M")
    ]
    assert [x["keep"] for x in plans] == [0.1, 0.1, 0.4, 0.4]
    first, second, third, fourth = (x["micro_batch"] for x in plans)
    assert first < second > third < fourth


def test_a_refusal_names_the_smallest_budget_that_works():
    why = refusal("plan", memory="1M", keep="0.1,0.4", **RESNET)
    least = float(re.search(r"would do is ([\d.]+)M", why)[1])
    assert refract("plan", memory=f"{least}M", keep="0.1,0.4", **RESNET)["keep"] == 0.1
    refusal("plan", memory=f"{least - 0.1:.1f}M", keep="0.1,0.4", **RESNET)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (RESNET, "give --memory"),
        ({"memory": "64M"}, "give --data, or describe"),
        (RESNET | {"memory": "0"}, "--memory"),
        (RESNET | {"memory": "lots"}, "lots"),
        (RESNET | {"memory": "64M:-1,32M:2"}, "--memory"),
    ],
)
def test_a_plan_that_cannot_be_made_says_why(flags, reason):
    assert reason in refusal("plan", **flags)


@pytest.mark.parametrize("flags", [{}, {"wire": "bfloat16"}, {"residual": "frozen"}])
def test_a_round_moves_the_bytes_of_the_plan(lab, data, flags):
    flags |= TINY | {"data": data, "keep": 0.3, "budget": "uniform", "per_round": 3}
    plan = refract("plan", **flags)
    command = "launch" if "wire" in flags else "simulate"
    refract(command, out=lab.run, clients=3, rounds=1, **flags)
    (moved,) = metrics_of(lab.run)
    assert moved["bytes_up"] == 3 * plan["bytes_up"]
    assert moved["bytes_up"] + moved["bytes_down"] == plan["round_bytes"]


def test_a_fleet_by_memory_is_the_fleet_of_its_plans(tmp_path, data):
    flags = {"data": data, "model": "mlp"}
    budgets = {"reserve": "0"}
    keeps = [refract("plan", memory=x, **flags | budgets)["keep"] for x in ("3M", "4M")]
    assert keeps[0] < keeps[1]
    flags |= {"clients": 5, "schedule": "constant"}
    a, b = tmp_path / "a", tmp_path / "b"
    refract("simulate", out=a, memory="3M:60,4M:40", rounds=1, **flags | budgets)
    refract("simulate", out=a, resume=True, rounds=2)
    refract("simulate", out=b, keep="{}:60,{}:40".format(*keeps), rounds=2, **flags)
    assert model_bytes(a) == model_bytes(b)

    refract("simulate", out=a, resume=True, memory="3M:60,4M:40", **budgets)
    assert "keep" in refusal("simulate", out=a, resume=True, memory="4M", **budgets)
    c = tmp_path / "c"
    assert "smallest budget" in refusal("simulate", out=c, memory="1M", **flags)
    assert not (c / "run.yaml").exists()


def test_the_outline_is_for_those_who_may_join(lab):
    server = lab.serve_checkpoint(clients=2, keep="0.1,0.4")
    server.ask("GET", "/v1/outline").refuses(401)
    Device(server, "stranger").ask("GET", "/v1/outline").refuses(401)
    _, invitation = server.invite()
    body = server.ask("GET", "/v1/outline", invitation).ok()
    assert sorted(wire.Outline.FromString(body).keeps) == [100, 400]
    Device(server, "guest").join(invitation).ok()


@MEASURABLE
def test_a_client_stays_inside_its_memory(lab, tmp_path_factory):
    data = write_fashion(tmp_path_factory.mktemp("few"), train=30, test=8)
    run = {"model": "resnet18", "width": 0.5, "keep": "0.1,0.4", "holdout": 0.25}
    server = lab.serve(data=data, clients=2, rounds=2, **run)

    starved = lab.client(server, data, name="starved", memory="8M")
    starved.ends(2)
    least = float(re.search(r"would do is ([\d.]+)M", starved.log)[1]) + 0.5
    budgets = {"small": least, "large": least + 16}
    clients = {
        name: lab.client(
            server,
            data,
            name=name,
            memory=f"{size}M",
            save_model=lab.folder / f"{name}.safetensors",
            under=["/usr/bin/time", "--format", "peak %M"],
        )
        for name, size in budgets.items()
    }
    for name, client in clients.items():
        client.ends()
        peak = int(client.log.split("peak ")[-1]) * 1024
        assert 0.6 * budgets[name] * M < peak <= budgets[name] * M, client.log
        assert "warning" not in client.log
    server.ends()
    assert turnout(lab.run) == [2, 2]
    classes = {name: x["keep"] for name, x in server.devices().items()}
    assert classes == {"small": 0.1, "large": 0.4}


def serve_wide(lab, channels, **flags):
    """For a 1 x 1 convolution on images of 256 x 256, and four of those."""
    model, data = lab.folder / "wide.yaml", lab.folder / "four.npz"
    model.write_text(WIDE.replace("CHANNELS", str(channels)))
    np.savez(data, x=np.zeros((4, 256, 256), np.uint8), y=[0, 1, 0, 1])
    flags |= {"input": "1x256x256", "classes": 2, "scaling": "none", "clients": 1}
    return lab.serve(model=model, rounds=1, epochs=1, **flags), data


def test_by_default_a_device_declines_what_needs_over_a_gibibyte(lab):
    server, data = serve_wide(lab, 2048)
    device = lab.client(server, data)
    device.says("declined: this shard does not fit in 1G")
    server.says("the task does not fit its memory")


@MEASURABLE
def test_by_default_a_device_shrinks_its_micro_batch_to_fit(lab):
    server, data = serve_wide(lab, 512)
    lab.client(server, data, under=["prlimit", f"--data={1024 * M}"]).ends()
    assert turnout(lab.run) == [1]


def test_a_server_cannot_enlarge_small_images_to_any_size(lab):
    for label in "01":
        (lab.folder / "own" / label).mkdir(parents=True)
        for i in range(20):
            Image.new("L", (4, 4)).save(lab.folder / "own" / label / f"{i}.png")
    model = lab.folder / "narrow.yaml"
    model.write_text(WIDE.replace("CHANNELS", "1"))
    server = lab.serve(model=model, input="1x4096x4096", classes=2, scaling="none")
    device = lab.client(server, lab.folder / "own")
    device.says("would take 640M; a larger --memory allows that")
    device.ends(2)


@MEASURABLE
def test_a_devices_own_examples_are_outside_the_default_budget(lab):
    """Training takes 0.75 GiB, and the examples 0.3 GiB more."""
    server, data = serve_wide(lab, 512)
    np.savez(data, x=np.zeros((5000, 256, 256), np.uint8), y=np.arange(5000) % 2)
    device = lab.client(server, data)
    device.expect(lambda: "declined" in device.log or device.memory("VmRSS") > 1024 * M)
    device.stop()
    assert "declined" not in device.log
