"""Whole commands on hardware that errs, and on machines that run out."""

import json
import shutil

import pytest

from tests.cuda.double import MODULES, environment
from tests.support.datasets import write_fashion
from tests.support.program import metrics_of, model_bytes, refract, refusal
from tests.support.rig import STRUCK, fail_a_server, fail_a_simulation, rigged, under
from tests.support.serving import (
    TINY,
    enrol,
    finish,
    lab_fixture,  # noqa: F401
    tensor_bytes,
)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return write_fashion(tmp_path_factory.mktemp("few"), train=40, test=10)


def confirmed(run):
    return sum(record["faults"]["confirmed"] for record in metrics_of(run))


@pytest.mark.parametrize(
    ("what", "flags"),
    [
        ("sgemm", {}),
        ("dsyrk", {}),
        ("sgemm", {"strategy": "collective", "fault_check": "tiled"}),
        ("sgemm", {"device": "cuda"}),
        ("dsyrk", {"device": "cuda"}),
        ("sgemm", {"device": "cuda:0,1", "aggregate": "delta"}),
    ],
    ids=str,
)
def test_a_fault_anywhere_in_a_round_changes_no_byte(tmp_path, few, what, flags):
    flags = TINY | {"data": few, "clients": 3, "rounds": 1, "partition": "iid"} | flags
    env, run = environment(devices=2), tmp_path / "run"
    rigged("", "simulate", env=env, out=tmp_path / "clean", **flags)
    assert MODULES.exists() and confirmed(tmp_path / "clean") == 0
    for nth in range(1, 100):
        done = rigged(f"{what} {nth}", "simulate", env=env, out=run, **flags)
        if STRUCK not in done.stderr:
            break
        assert "hardware faults were caught and computed again: 1," in done.stderr
        assert confirmed(run) == 1
        assert model_bytes(run) == model_bytes(tmp_path / "clean")
        shutil.rmtree(run)
    assert 2 < nth < 99


def test_without_checks_the_same_fault_spoils_the_model(tmp_path, few):
    flags = TINY | {"data": few, "clients": 3, "rounds": 1, "fault_check": "off"}
    for plan in "", "sgemm 2":
        rigged(plan, "simulate", out=tmp_path / f"run{plan}", **flags)
    assert model_bytes(tmp_path / "run") != model_bytes(tmp_path / "runsgemm 2")
    assert "faults" not in metrics_of(tmp_path / "run")[0]


@pytest.mark.parametrize("what", ["sgemm", "dsyrk"])
def test_a_fault_that_persists_stops_the_run_at_its_last_model(tmp_path, few, what):
    flags = TINY | {"data": few, "clients": 3, "rounds": 20}
    run = tmp_path / "run"
    done = rigged(f"{what} 60 1000", "simulate", out=run, **flags)
    assert done.returncode == 1 and "the hardware is faulty" in done.stderr
    assert f"safe up to round {len(metrics_of(run))}" in done.stderr
    assert 0 < len(metrics_of(run)) < 20
    refract("simulate", out=run, resume=True)
    refract("simulate", out=tmp_path / "clean", **flags)
    assert model_bytes(run) == model_bytes(tmp_path / "clean")


def test_a_server_counts_its_faults_in_the_status(lab):
    server = lab.serve_checkpoint(under=under("sgemm 2"), clients=1, stay=True)
    enrol(server, "a")[0].work()
    server.reaches(rounds_done=1)
    assert server.status()["faults"]["confirmed"] == 1
    assert server.figures()["faults_total"] == 1
    server.says("the first in 'mid.weight'")

    clean = lab.serve_checkpoint("clean", clients=1)
    devices = enrol(clean, "a")
    devices[0].work()
    finish(clean, devices)
    assert tensor_bytes(lab.run) == tensor_bytes(clean.run)


@pytest.mark.parametrize("plan", ["kernel 3", "weights 1"])
@pytest.mark.parametrize("command", ["eval", "predict"])
def test_inference_mends_a_fault_when_it_is_asked_to(trained, few, command, plan):
    words = [command, trained, *(["--data"] if command == "eval" else []), few]

    def result(plan, scheme):
        done = rigged(plan, *words, keep=0.5, threads=1, fault_check=scheme)
        found = json.loads(done.stdout)
        return found, found.pop("faults", {}).get("confirmed")

    clean, _ = result("", "global")
    assert result(plan, "global") == (clean, 1)
    assert result("", "off") == (clean, None) != result(plan, "off")


def test_inference_fails_if_the_weights_keep_changing(trained, few):
    done = rigged("weights 1 99999", "predict", trained, few, fault_check="auto")
    assert done.returncode == 1 and done.stdout == ""
    assert "its weights have changed in memory" in done.stderr


def test_an_unknown_scheme_is_refused(trained, few):
    assert "'tiled'" in refusal("eval", trained, data=few, fault_check="tile")


@pytest.mark.parametrize(("kind", "stride"), [("memory", 97), ("disk", 5)])
def test_a_simulation_survives_failures(tmp_path, few, kind, stride):
    assert fail_a_simulation(tmp_path, few, kind, stride) > 3 * stride


@pytest.mark.parametrize(("kind", "stride"), [("memory", 197), ("disk", 13)])
def test_a_server_survives_failures(lab, kind, stride):
    assert fail_a_server(lab, kind, stride) > 3 * stride
