"""`simulate` and `serve` as several processes under mpirun."""

import os
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support.mpi import is_running, mpirun, pids_of
from tests.support.program import attempt, metrics_of, model_bytes, refract, refusal
from tests.support.serving import (
    TINY,
    all_end,
    lab_fixture,  # noqa: F401
    rounds_done,
    tensor_bytes,
    until,
)

SMALL = {"model": "cnn", "width": 0.5, "threads": 1, "clients": 7, "per_round": 5}


def untimed(run):
    return [record | {"seconds": 0} for record in metrics_of(run)]


def errors_in(log):
    return [line for line in log.splitlines() if line.startswith("refract: error: ")]


@pytest.mark.parametrize(
    "flags",
    [
        {"keep": "0.1:2,0.3:1,1:1", "aggregate": "fedhm", "validation": 0.1},
        {"aggregate": "factors", "augment": "flip-crop", "holdout": 0.2},
        {"aggregate": "delta", "svd": "randomized:0.5", "threads": 2},
    ],
)
def test_two_and_three_ranks_give_the_bytes_of_one_process(tmp_path, data, flags):
    flags = SMALL | {"data": data, "rounds": 3, "eval_every": 2} | flags
    refract("simulate", out=tmp_path / "1", **flags)
    for ranks in (2, 3):
        run = tmp_path / str(ranks)
        assert refract("simulate", under=mpirun(ranks), out=run, **flags)["rounds"] == 3
        assert model_bytes(run) == model_bytes(tmp_path / "1")
        assert untimed(run) == untimed(tmp_path / "1")


def test_ranks_choose_and_stop_as_one_process_does(tmp_path, data):
    flags = SMALL | TINY | {"data": data, "validation": 0.1, "best": "accuracy"}
    flags |= {"patience": 1, "eval_every": 1, "rounds": 60}
    one = refract("simulate", out=tmp_path / "1", **flags)
    two = refract("simulate", under=mpirun(2), out=tmp_path / "2", **flags)
    assert two["stopped_early"] and two["rounds"] == one["rounds"]
    first, second = (tmp_path / x / "best.safetensors" for x in "12")
    assert first.read_bytes() == second.read_bytes()


def test_a_run_resumes_on_any_number_of_ranks(tmp_path, data):
    flags = SMALL | {"data": data, "schedule": "constant"}
    refract("simulate", out=tmp_path / "one", rounds=4, **flags)
    run = tmp_path / "many"
    for rounds, under in enumerate([mpirun(3), [], mpirun(2), mpirun(1)], 1):
        refract("simulate", under=under, out=run, resume=True, rounds=rounds, **flags)
    assert model_bytes(run) == model_bytes(tmp_path / "one")


@pytest.mark.parametrize(
    ("ranks", "flags"),
    [(2, {"aggregate": "delta", "wire": "bfloat16"}), (3, {"keep": "0.2,1"})],
)
def test_a_served_run_is_the_same_on_several_ranks(lab, data, ranks, flags):
    flags = SMALL | {"test": data, "clients": 2, "per_round": 2, "rounds": 2} | flags
    for name, under in (("one", []), ("many", mpirun(ranks))):
        server = lab.serve(name, under=under, **flags)
        saved = lab.folder / f"{name}.safetensors"
        weak = lab.client(server, data, part="0/2", keep=0.2, save_model=saved)
        all_end(server, weak, lab.client(server, data, part="1/2"))
    assert f"computing with {ranks} ranks over MPI" in server.log
    for name in ("%s", "%s.safetensors"):
        one, many = (lab.folder / (name % run) for run in ("one", "many"))
        assert tensor_bytes(many) == tensor_bytes(one)


def test_an_open_round_goes_on_with_another_number_of_ranks(lab, data):
    flags = TINY | {"data": data, "clients": 2, "rounds": 2, "aggregate": "delta"}
    server = lab.serve(under=mpirun(2), **flags)
    late = lab.client(server, data, part="1/2")
    server.says("1 of 2")
    late.child.send_signal(signal.SIGSTOP)
    early = lab.client(server, data, part="0/2")
    server.expect(lambda: len(list(lab.run.glob("spool/" + "?" * 16))) == 1)
    os.kill(pids_of(server)[0], signal.SIGKILL)
    server.child.wait()
    again = lab.resume(server, under=mpirun(3))
    again.says("round 1 goes on, with 1 of its 2 updates")
    late.child.send_signal(signal.SIGCONT)
    all_end(again, early, late)
    assert tensor_bytes(lab.run) == lab.simulated(**flags)


@pytest.fixture
def endless(lab, data):
    """Starts a long job, and gives it with its ranks once it has done a round."""

    def start(*more):
        flags = SMALL | {"data": data, "rounds": 10**6, "rank_timeout": "2s"}
        job = lab.start("simulate", under=mpirun(3, *more), out=lab.run, **flags)
        job.expect(lambda: rounds_done(lab.run) > 0)
        return job, pids_of(job)

    return start


def ends_with(job, pids, words):
    assert job.child.wait(60) != 0
    job.reader.join()
    until(lambda: not any(map(is_running, pids)))
    assert any(words in line for line in errors_in(job.log)), job.log


def test_a_frozen_rank_ends_the_job_with_its_name(lab, endless):
    job, pids = endless()
    os.kill(pids[2], signal.SIGSTOP)
    ends_with(job, pids, "rank 2 on ")
    assert "has died or stopped" in job.log and "the run is safe up to" in job.log


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_job_even_if_the_launcher_does_not(endless, victim):
    job, pids = endless("--enable-recovery")
    os.kill(pids[victim], signal.SIGKILL)
    job.says(f"error: rank {victim} on ")
    until(lambda: not any(map(is_running, pids)))


def test_a_dead_rank_ends_an_idle_server(lab, data):
    server = lab.serve(under=mpirun(2), test=data, rank_timeout="2s", **TINY)
    pids = pids_of(server)
    os.kill(pids[1], signal.SIGSTOP)
    ends_with(server, pids, "rank 1 on ")


@pytest.mark.parametrize("rank", [0, 2])
def test_a_signal_to_any_rank_stops_the_job_at_a_safe_point(lab, endless, rank):
    job, pids = endless()
    os.kill(pids[rank], signal.SIGTERM)
    ends_with(job, pids, "interrupted; the run is safe up to round")
    assert len(errors_in(job.log)) == 1
    more = rounds_done(lab.run) + 1
    assert refract("simulate", out=lab.run, resume=True, rounds=more)["rounds"] == more


def test_bad_input_is_reported_once_with_status_2(tmp_path, data, trained):
    tensors = load_file(trained / "model.safetensors")
    largest = max(tensors, key=lambda name: tensors[name].size)
    tensors[largest].flat[5] = np.nan
    save_file(tensors, tmp_path / "nan.safetensors")
    cases = {
        "unknown flag": {"rouds": 3},
        "nowhere": {"data": tmp_path / "nowhere"},
        f"'{largest}' holds NaN": {
            "init": tmp_path / "nan.safetensors",
            "model": "cnn",
        },
    }
    for words, flags in cases.items():
        usual = {"data": data, "out": tmp_path / "run"}
        done = attempt("simulate", under=mpirun(2), **usual | flags)
        assert done.returncode == 2, done.stderr
        assert [words in line for line in errors_in(done.stderr)] == [True]
        assert not (tmp_path / "run").exists()


def test_processes_with_other_arguments_are_refused_or_left_alone(tmp_path, data):
    each_its_own = ["sh", "-c", 'exec "$@" --out "$0/$OMPI_COMM_WORLD_RANK"', tmp_path]
    flags = TINY | {"data": data, "rounds": 1, "clients": 2}
    done = attempt("simulate", under=[*mpirun(2), *each_its_own], **flags)
    assert done.returncode == 2 and "REFRACT_NO_MPI=1" in done.stderr
    alone = mpirun(2, "-x", "REFRACT_NO_MPI=1")
    assert attempt("simulate", under=[*alone, *each_its_own], **flags).returncode == 0
    assert model_bytes(tmp_path / "0") == model_bytes(tmp_path / "1")


def test_a_job_is_never_run_as_separate_processes(tmp_path, data):
    """As under an srun that does not speak to this MPI, or without the module."""
    flags = {"data": data, "out": tmp_path / "run"}
    tasks = ["env", "SLURM_STEP_NUM_TASKS=2", "ASAN_OPTIONS=detect_leaks=0"]
    assert "srun --mpi=pmix" in refusal("simulate", under=tasks, **flags)
    bare = [*tasks, f"REFRACT_MODULES={tmp_path}"]
    assert "`make mpi` builds it" in refusal("simulate", under=bare, **flags)


def test_doctor_names_the_mpi():
    found = refract("doctor")
    assert found["mpi"] is True and "MPI" in found["mpi_note"]
