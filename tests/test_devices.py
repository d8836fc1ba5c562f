"""`--device cuda`, with the whole program against the test double of CUDA."""

import itertools
import os

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from tests.cuda.double import counts, environment
from tests.support.mpi import mpirun
from tests.support.program import (
    BUILD,
    attempt,
    metrics_of,
    model_bytes,
    refract,
    refusal,
)
from tests.support.serving import (
    all_end,
    lab_fixture,  # noqa: F401
    tensors,
)

DEVICES = ["cuda", "cuda:1,0", "cuda:0,1,2,3"]
SMALL = {"model": "mlp", "width": 0.5, "dense_layers": 0, "clients": 5, "rounds": 2}


def on_double(*launcher, **settings):
    """For `under`."""
    changed = environment(**settings).items() - os.environ.items()
    return ["env", *(f"{name}={value}" for name, value in changed), *launcher]


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        error = np.abs(actual[name].astype(float) - values).max()
        assert error <= tolerance * np.abs(values).max(), name


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A model with layers large enough for NCCL, its shards, and those trained."""
    folder, random = tmp_path_factory.mktemp("site"), np.random.default_rng(2)
    shapes = {"a": (96, 700), "b": (640, 96), "c": (96, 8, 3, 3), "d": (5, 5)}
    shapes |= {"e": (96, 96), "bias": (30000,)}
    model = {k: random.standard_normal(v, np.float32) for k, v in shapes.items()}
    save_file(model | {"steps": np.array(5)}, folder / "model.safetensors")
    refract("shard", folder, keep="0.2:3,0.5:1", clients=4, out=folder / "sent")
    (folder / "trained").mkdir()
    for path in (folder / "sent").iterdir():
        shard = load_file(path)
        for values in shard.values():
            if values.dtype == np.float32:
                values += random.standard_normal(values.shape, np.float32) / 10
        with safe_open(path, "np") as file:
            save_file(shard, folder / "trained" / path.name, file.metadata())
    return folder


def merged(site, out, **flags):
    refract(
        "merge", site, sent=site / "sent", trained=site / "trained", out=out, **flags
    )
    return load_file(out)


@pytest.mark.parametrize("rule", ["fedhm", "factors", "delta"])
def test_a_merge_agrees_with_the_cpus(site, tmp_path, rule):
    out = tmp_path / "next.safetensors"
    expected = merged(site, out, aggregate=rule)
    for number, device in enumerate(DEVICES):
        report = tmp_path / str(number)
        under = on_double(report=report)
        actual = merged(site, out, aggregate=rule, device=device, under=under)
        assert_close(actual, expected, 1e-5)
        seen = counts(report)
        used = [gpu for gpu in range(4) if seen[f"peak_bytes_{gpu}"]]
        assert used == list(range(2**number)) and seen["cublasSgemm"] > 0
        assert (seen["nccl_loads"] > 0) == (seen["bytes_nccl"] > 0) == (number > 0)
        assert seen["tf32_products"] == 0
        if number == 0:  # NCCL's uploads share its stream
            assert seen["uploads_behind_kernels"] == 0
            assert seen["bytes_pageable"] == 0


def test_a_failure_of_any_call_is_reported_and_writes_nothing(site, tmp_path):
    out, report = tmp_path / "next.safetensors", tmp_path / "counts"
    files = {"sent": site / "sent", "trained": site / "trained", "out": out}
    right, refusals = tmp_path / "right.safetensors", 0
    merged(site, right, device="cuda", under=on_double())
    for nth in itertools.count(1, 3):
        report.unlink(missing_ok=True)
        under = on_double(fail=f"any:{nth}", report=report)
        done = attempt("merge", site, device="cuda", under=under, **files)
        if not counts(report)["injected"]:
            break
        if done.returncode == 0:  # it was only a wait before releasing memory
            assert out.read_bytes() == right.read_bytes()
            out.unlink()
        else:
            assert done.returncode in (1, 2) and not out.exists(), (nth, done.stderr)
            refusals += 1
    assert refusals > 50 and done.returncode == 0


def test_tf32_is_there_when_asked_for(site, tmp_path):
    out, gpu = tmp_path / "next.safetensors", {"device": "cuda", "under": on_double()}
    expected, rough = merged(site, out), merged(site, out, tf32=True, **gpu)
    assert_close(rough, expected, 2**-9)  # it keeps 10 bits of each factor
    assert np.abs(rough["a"] - expected["a"]).max() > 1e-5


@pytest.mark.parametrize("svd", ["exact", "polar"])
def test_spectra_agree_with_the_cpus(site, tmp_path, svd):
    under = on_double(report=tmp_path / "counts")
    actual = refract("spectrum", site, svd=svd, device=DEVICES[1], under=under)
    for ours, cpus in zip(
        actual["layers"], refract("spectrum", site)["layers"], strict=True
    ):
        np.testing.assert_allclose(
            ours["singular_values"], cpus["singular_values"], 1e-6
        )
    assert (counts(tmp_path / "counts")["cusolverDnXgesvdp"] > 0) == (svd == "polar")


@pytest.mark.parametrize(("version", "calls"), [(11701, (1, 2)), (11700, (0, 5))])
def test_layers_of_one_side_share_a_call_if_they_can(site, tmp_path, version, calls):
    under = on_double(cusolver=version, report=tmp_path / "counts")
    refract("spectrum", site, device="cuda", under=under)
    seen = counts(tmp_path / "counts")
    assert (seen["cusolverDnXsyevBatched"], seen["cusolverDnXsyevd"]) == calls


def test_a_solver_that_fails_names_the_tensor(site):
    gpu = {"device": "cuda", "under": on_double(bad_info=4), "status": 1}
    assert "tensor 'c': " in refusal("spectrum", site, fault_check="off", **gpu)


def test_a_solver_that_fails_once_is_asked_again(site):
    found = refract("spectrum", site, device="cuda", under=on_double(bad_info=4))
    assert found == refract("spectrum", site, device="cuda", under=on_double())


# A singular vector's sign is the solver's choice, and changes nothing but the
# rounding, which two short rounds amplify a little.
@pytest.mark.parametrize(
    "flags",
    [{"aggregate": "fedhm"}, {"aggregate": "delta", "svd": "randomized:0.5"}],
)
def test_a_simulation_is_the_cpus_and_the_same_on_any_gpus(tmp_path, data, flags):
    flags = SMALL | {"data": data, "strategy": "top-n", "lr": 0.01} | flags
    refract("simulate", out=tmp_path / "cpu", **flags)
    jobs = [(device, on_double()) for device in DEVICES]
    jobs += [("cuda", on_double(*mpirun(2))), ("cuda:3,1,2", on_double(*mpirun(3)))]
    for number, (device, under) in enumerate(jobs):
        run = tmp_path / str(number)
        refract("simulate", out=run, device=device, under=under, **flags)
        assert model_bytes(run) == model_bytes(tmp_path / "0")
    assert_close(tensors(run), tensors(tmp_path / "cpu"), 1e-3)


def test_weights_stay_on_the_gpu_between_rounds(tmp_path, data):
    def uploaded(rounds):
        report = tmp_path / f"counts-{rounds}"
        flags = SMALL | {"rounds": rounds, "keep": 0.01, "clients": 1, "device": "cuda"}
        flags |= {"aggregate": "fedhm"}  # a server optimiser steps on the host
        under = on_double(report=report)
        refract("simulate", data=data, out=tmp_path / str(rounds), under=under, **flags)
        return counts(report)["bytes_up"]

    first, later = uploaded(1), uploaded(2)
    weights = tensors(tmp_path / "1")
    largest = max(values.nbytes for values in weights.values())
    assert first > largest and later - first < largest / 10


def test_a_served_run_on_four_gpus_is_the_simulated_one(lab, data):
    flags = SMALL | {"data": data, "clients": 2, "aggregate": "factors"}
    flags |= {"device": DEVICES[2], "under": on_double()}
    server = lab.serve(**flags)
    saved = lab.folder / "cut.safetensors"
    first = lab.client(server, data, part="0/2", save_model=saved)
    all_end(server, first, lab.client(server, data, part="1/2"))
    assert "computing with 4 ranks over NCCL" in server.log and saved.exists()
    lab.simulated(**flags)
    assert_close(tensors(lab.run), tensors(lab.folder / "simulated"), 0)


def test_a_run_remembers_its_device_and_never_falls_back(tmp_path, data):
    run, none = {"out": tmp_path / "run"}, on_double(devices=0)
    refract("simulate", data=data, device="cuda:0,1", under=on_double(), **SMALL, **run)
    again = run | {"resume": True, "rounds": 3}
    assert "shows none" in refusal("simulate", under=none, **again)
    refract("simulate", under=none, device="cpu", **again)
    assert len(metrics_of(run["out"])) == 3


@pytest.mark.parametrize(
    ("device", "settings", "status", "words"),
    [
        ("cuda", {"driver": 0}, 2, "no NVIDIA driver"),
        ("cuda:0,1", {"driver": 11040}, 2, "too old"),
        ("cuda:0,7", {}, 2, "7"),
        ("cuda:0,1", {"nccl": 0}, 2, "cannot load NCCL"),
        ("cuda", {"memory_mib": 0}, 1, "out of memory"),
        ("cuda:0,0", {}, 2, "different GPUs"),
        ("cuda:", {}, 2, "is not cpu, cuda"),
        ("gpu", {}, 2, "is not cpu, cuda"),
    ],
)
def test_trouble_is_named_before_a_file_is_written(
    tmp_path, data, device, settings, status, words
):
    flags = SMALL | {"data": data, "out": tmp_path / "run", "device": device}
    assert words in refusal(
        "simulate", under=on_double(**settings), status=status, **flags
    )
    assert not (tmp_path / "run").exists()


def test_the_polar_solver_needs_a_gpu(site):
    assert "--svd polar needs --device cuda" in refusal("spectrum", site, svd="polar")


@pytest.mark.parametrize(
    ("device", "words"),
    [("cuda", "are on the same GPU"), ("cuda:0,1,2", "start one for each GPU")],
)
def test_each_process_of_a_job_needs_a_gpu_of_its_own(tmp_path, data, device, words):
    under = on_double(*mpirun(2), devices=1)
    done = attempt("simulate", data=data, out=tmp_path, device=device, under=under)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.parametrize(
    "trouble",
    [
        {"sticky": 60},
        {"bad_info": 3},
        {"fail": "ncclRecv:4"},
        {"fail": "cublasSgemm:5"},
    ],
)
def test_a_failure_on_one_gpu_ends_the_run_and_loses_nothing(tmp_path, data, trouble):
    flags = SMALL | {"data": data, "device": DEVICES[2], "rounds": 4}
    if "bad_info" in trouble:  # or the solver would be asked again
        flags["fault_check"] = "off"
    refract("simulate", out=tmp_path / "clean", under=on_double(), **flags)
    refusal(
        "simulate", out=tmp_path / "run", under=on_double(**trouble), status=1, **flags
    )
    refract("simulate", out=tmp_path / "run", under=on_double(), resume=True, **flags)
    assert model_bytes(tmp_path / "run") == model_bytes(tmp_path / "clean")


@pytest.mark.skipif(not (BUILD / "librefract-cuda.so").exists(), reason="no toolkit")
def test_the_real_module_loads():
    under = ["env", "CUDA_VISIBLE_DEVICES=", "ASAN_OPTIONS=detect_leaks=0"]
    assert "driver" in refract("doctor", under=under)["cuda_note"]


def test_doctor_lists_the_gpus_or_says_why_not():
    found = refract("doctor", under=on_double(devices=2))
    assert found["cuda"] is True and len(found["gpus"]) == 2
    assert "cuda:1" in attempt("doctor", under=on_double(devices=2)).stdout
    found = refract("doctor", under=on_double(driver=0))
    assert found["cuda"] is False and "no NVIDIA driver" in found["cuda_note"]
