"""What a resumed run compares, scores again, and can go back to."""

import shutil

import numpy as np
import pytest

from tests.support.program import attempt, metrics_of, refract, refusal
from tests.support.serving import (
    TINY,
    all_end,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    tensor_bytes,
)

SITES = ["north", "São Paulo", "zoo/2"]
BY_SITE = TINY | {"owner": "site", "partition": "natural", "rounds": 2}
PRIVATE = {"dp_epsilon": 8, "dp_noise": 5, "scaling": "none"}


def write_sites(path, sites):
    cells = np.random.default_rng(0).normal(size=(len(sites), 2))
    rows = (
        f"{a},{b},{x},{int(a > 0)}\n" for (a, b), x in zip(cells, sites, strict=True)
    )
    path.write_text("a,b,site,label\n" + "".join(rows))
    return path


@pytest.mark.parametrize("privacy", [{}, PRIVATE], ids=["plain", "private"])
@pytest.mark.parametrize(
    "sites",
    [sorted(SITES * 30), ["north", "São Paulo", "zoo/3"] * 30],
    ids=["reordered", "renamed"],
)
def test_other_owners_are_refused(tmp_path, sites, privacy):
    data, run = write_sites(tmp_path / "a.csv", SITES * 30), tmp_path / "run"
    refract("simulate", data=data, out=run, **BY_SITE | privacy)
    write_sites(data, sites)
    assert "the owners that the run began with" in refusal(
        "simulate", out=run, resume=True, rounds=3
    )
    write_sites(data, SITES * 30)
    assert refract("simulate", out=run, resume=True, rounds=3)["rounds"] == 3


def test_clients_have_their_owners_names(lab):
    flags = BY_SITE | {"data": write_sites(lab.folder / "a.csv", SITES * 30)}
    done = attempt("launch", out=lab.run, **flags)
    assert done.returncode == 0 and "client-" not in done.stderr, done.stderr
    assert {x["name"] for x in refract("devices", lab.run)["devices"]} == set(SITES)
    assert tensor_bytes(lab.run) == lab.simulated(**flags)

    refract("simulate", out=lab.folder / "late", dropouts=0.999, **flags)
    late = metrics_of(lab.folder / "late")[0]["refusals"]
    assert {x["client"] for x in late} == set(SITES)


@pytest.mark.parametrize(
    ("sites", "flags"), [(["a", "b", "c" * 65], {}), (SITES, {"clients": 2})]
)
def test_clients_that_no_owner_can_name_are_numbered(tmp_path, sites, flags):
    data = write_sites(tmp_path / "a.csv", sites * 30)
    run = tmp_path / "run"
    refract("simulate", data=data, out=run, dropouts=0.999, **BY_SITE | flags)
    assert metrics_of(run)[0]["refusals"][0]["client"] == "client-0"


@pytest.mark.parametrize("back_to", [4, 5])
def test_the_advice_for_going_back_works(lab, data, back_to):
    flags = TINY | {"data": data, "clients": 2, "rounds": 6, "holdout": 0.1}
    refract("launch", out=lab.run, **flags)
    kept = [lab.run / "models/round-6.safetensors", lab.run / "best.safetensors"]
    last = tensor_bytes(lab.run)
    earlier = lab.run / f"models/round-{back_to}.safetensors"
    shutil.copyfile(earlier, lab.run / "model.safetensors")
    assert [tensor_bytes(path) for path in kept] == [last, last]

    if back_to == 4:
        assert "remove the later lines" in refusal("launch", out=lab.run, resume=True)
        log = lab.run / "metrics.jsonl"
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:4]))
    done = attempt("launch", out=lab.run, resume=True)
    assert done.returncode == 0, done.stderr
    assert f"goes back to round {back_to}" in done.stderr
    assert [x["round"] for x in metrics_of(lab.run)] == [1, 2, 3, 4, 5, 6]
    assert tensor_bytes(kept[1]) == tensor_bytes(lab.run) != last
    assert len((lab.run / "evaluations.jsonl").read_text().splitlines()) == 2


def test_devices_hear_the_end_again_after_going_back(lab):
    server = lab.serve_checkpoint(clients=1, rounds=2)
    (device,) = enrol(server, "a")
    device.work()
    device.work()
    finish(server, [device])
    earlier = lab.run / "models/round-1.safetensors"
    shutil.copyfile(earlier, lab.run / "model.safetensors")
    server = lab.resume(server)
    device.work()
    server.reaches(state="finished")
    finish(server, [device])


def test_a_killed_servers_best_model_outlives_going_back(lab, data):
    flags = {"data": data, "validation": 0.1, "clients": 1, "rounds": 2, "stay": True}
    server = lab.serve(**TINY | flags)
    all_end(lab.client(server, data))
    server.kill()
    best = tensor_bytes(lab.run / "best.safetensors")
    earlier = lab.run / "models/round-1.safetensors"
    shutil.copyfile(earlier, lab.run / "model.safetensors")
    assert tensor_bytes(lab.run / "best.safetensors") == best != tensor_bytes(earlier)
