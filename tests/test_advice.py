"""What a message advises works when it is followed."""

import re
import shlex
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.support import stand_ins
from tests.support.program import PROGRAM, ROOT, attempt, refract, refusal
from tests.support.serving import lab_fixture, rounds_done  # noqa: F401

QUICK = "--rounds 1 --clients 2 --width 0.1"
SERVE = {"clients": 1, "rounds": 1}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("advice")
    stand_ins.table(folder / "table.csv")
    stand_ins.recordings(folder / "recordings")
    stand_ins.play(folder / "play.txt")
    stand_ins.hub_folder(folder / "hub")
    (folder / "short.txt").write_text("To be or not to be, that is\n")
    (folder / "extra.csv").write_text("a,b,c,label\n1,1,7,1\n2,0,8,0\n")
    for name, data in (
        ("run", "table.csv"),
        ("motion", "recordings"),
        ("text", "play.txt"),
    ):
        flags = {"data": folder / data, "partition": "iid", "out": folder / name}
        refract("simulate", *QUICK.split(), **flags)
    (folder / "few.csv").write_text("x,y,z\n" + "1.5,2.5,3.5\n" * 9)
    save_file(load_file(folder / "run/model.safetensors"), folder / "bare.safetensors")
    return folder


@pytest.fixture(autouse=True)
def among_the_files(files, tmp_path, monkeypatch):
    for path in files.iterdir():
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)


def said_by(line):
    return attempt(*shlex.split(line)).stderr


def succeeds(line):
    done = attempt(*shlex.split(line))
    assert done.returncode == 0, done.stderr
    return done.stderr


SIMULATE = f"simulate --data table.csv {QUICK}"
CERTIFY = "certify run --eps 0.1 --examples 1"


@pytest.mark.parametrize(
    ("line", "advice", "remedy"),
    [
        (SIMULATE, "give --test, --validation or --holdout", "--test table.csv"),
        (SIMULATE, "give --test, --validation or --holdout", "--validation 0.2"),
        (SIMULATE, "give --test, --validation or --holdout", "--holdout 0.2"),
        (f"{SIMULATE} --clients 99", "split them among fewer", "--clients 9"),
        (f"{SIMULATE} --guard 0.5", "give 1 or more, or 0", "--guard 1"),
        (f"{SIMULATE} --out run", "or choose another --out", "--out new"),
        (f"{SIMULATE} --dp-epsilon 8", "give --scaling each", "--scaling each"),
        (f"{SIMULATE} --init bare.safetensors", "with --model", "--model mlp"),
        (
            f"{SIMULATE} --residual frozen --aggregate fedhm",
            "needs --aggregate delta",
            "--aggregate delta",
        ),
        (
            f"simulate --data recordings {QUICK} --window 999",
            "give a smaller --window",
            "--window 64",
        ),
        (
            "eval bare.safetensors --data table.csv --width 0.1",
            "name one with --model",
            "--model mlp",
        ),
        ("eval run --data extra.csv", "leave it out with --ignore", "--ignore c"),
        ("predict run extra.csv", "leave it out with --ignore", "--ignore c"),
        (f"{CERTIFY} --data extra.csv", "leave it out with --ignore", "--ignore c"),
        ("spectrum bare.safetensors", "whole with --dense", "--dense fc1*,fc3*"),
        ("export bare.safetensors --out new/", "with --base", "--base hub"),
        ("export run --keep 0.9 --out a.onnx", "--keep 1 writes those", None),
        ("plan --keep 0.1", "as in --input 3x32x32", "--input 3x32x32 --classes 10"),
    ],
)
def test_a_flag_that_is_advised_ends_the_message(line, advice, remedy):
    assert advice in said_by(line)
    followed = f"{line} {remedy}" if remedy else line.replace("0.9", "1")
    assert advice not in succeeds(followed)


@pytest.mark.parametrize(
    "line",
    [
        f"{SIMULATE} --dense-layers 9",
        "spectrum run --dense-layers 9",
        "shard run --dense-layers 9 --dense fc2* --out {}",
        "export run --dense-layers 9 --keep 0.5 --out {}.safetensors",
        "eval run --data table.csv --dense-layers 9 --keep 0.5",
        "predict run table.csv --dense-layers 9 --keep 0.5",
        f"{CERTIFY} --data table.csv --dense-layers 9 --keep 0.5",
        "plan --init run --dense-layers 9 --keep 0.5",
    ],
)
def test_factorize_is_advised_with_a_tensor_that_it_takes(line):
    advice = re.search(r"--factorize '.*'", said_by(line.format("a")))[0]
    assert "no tensor is factorised" not in succeeds(f"{line.format('b')} {advice}")


@pytest.mark.parametrize(
    ("line", "cause", "refused"),
    [
        (
            "shard run --freeze *weight --out a",
            "no tensor is factorised",
            "--factorize",
        ),
        ("spectrum run --dense *", "no tensor is factorised", "--factorize"),
        ("predict bare.safetensors table.csv", "no architecture", "--model"),
        ("simulate --data table.csv --init run --width 2", "be scaled", "--model"),
        (
            "certify bare.safetensors --data table.csv --eps 0.1",
            "torch.onnx.export",
            "export it to ONNX",
        ),
    ],
)
def test_what_would_be_refused_is_not_advised(line, cause, refused):
    message = said_by(line)
    assert cause in message and refused not in message


@pytest.mark.parametrize(
    ("line", "cause", "refused"),
    [
        ("export hub --keep 0.1 --out a.safetensors", "discards", "refract eval"),
        ("export bare.safetensors --out new/", "no config.json", ".onnx"),
        ("predict motion few.csv", "no recording fills a window", "--window"),
        ("eval text --data short.txt", "characters of a window", "--window"),
        (f"spectrum run {ROOT}/nn/models/mlp.yaml", "an architecture", "--model"),
    ],
)
def test_readers_and_writers_advise_only_what_the_command_takes(line, cause, refused):
    message = said_by(line)
    assert cause in message and refused not in message


def test_a_device_is_advised_no_flag_of_the_server(lab):
    invite = lab.serve("served", init="run", **SERVE).invite()[0]
    device = lab.start(
        "client", data="table.csv", part="0/99", invite=invite, state="a"
    )
    device.says("too few for 99")
    assert "--clients" not in device.log


def test_the_eval_that_export_advises_runs_as_it_is_shown():
    succeeds(f"{SIMULATE} --keep 1 --out whole")
    message = said_by("export whole --keep 0.1 --out a.safetensors")
    line = re.search("`refract (eval .*)`", message)[1]
    advised = refract(*shlex.split(line.replace("PATH", "table.csv")))
    assert advised == refract("eval", "a.safetensors", data="table.csv")


def test_a_resumed_run_is_advised_only_what_may_change():
    succeeds(f"{SIMULATE} --out a")
    assert "; give --test\n" in succeeds("simulate --resume --out a --rounds 2")
    result = refract("simulate", resume=True, out="a", rounds=3, test="table.csv")
    assert "test_accuracy" in result


def test_a_server_without_data_is_advised_no_validation(lab):
    server = lab.serve("plain", init="run", **SERVE)
    assert "; give --test or --holdout\n" in server.log
    for name, remedy in ("a", {"test": "table.csv"}), ("b", {"holdout": 0.2}):
        assert "warning: there is no" not in lab.serve(name, init="run", **remedy).log


def test_a_sweep_without_scores_says_to_start_another():
    sweep = f"sweep --data table.csv {QUICK}"
    assert "sweep into another --out with --test" in succeeds(f"{sweep} --out a")
    assert "no run is scored" not in succeeds(f"{sweep} --out b --holdout 0.2")


def test_the_flags_that_continue_a_run_can_be_pasted_into_a_shell(lab):
    out = lab.folder / "Ann's run"
    process = lab.start(*SIMULATE.split(), rounds=10**6, out=out)
    process.expect(lambda: rounds_done(out))
    process.child.send_signal(signal.SIGINT)
    process.says("continues it")
    process.stop()
    flags = re.search("and (--resume .*) continues it", process.log)[1]
    last = rounds_done(out) + 1
    line = f"{shlex.quote(str(PROGRAM))} simulate {flags} --rounds {last}"
    subprocess.run(line, shell=True, check=True, capture_output=True)
    assert rounds_done(out) == last


def test_a_change_that_cannot_resume_starts_a_new_run_with_init():
    succeeds(f"{SIMULATE} --out a")
    assert "with --init" in refusal("simulate", resume=True, out="a", lr=0.5)
    succeeds("simulate --data table.csv --init a --lr 0.5 --rounds 1 --out b")


@pytest.mark.binding
def test_pythons_functions_take_the_advised_factorize():
    import refract as package

    model = {"embed": np.eye(8, dtype="f4"), "bias": np.ones(8, "f4")}
    for function in package.spectrum, package.shard:
        with pytest.warns(package.RefractWarning, match="--factorize 'embed'"):
            function(model)
    assert list(package.spectrum(model, factorize="embed")) == ["embed"]
    assert "embed.u" in package.shard(model, factorize="embed")[0]
