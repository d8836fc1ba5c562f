"""No command writes over a run's own files."""

import os
import shutil

import pytest

from tests.support.program import attempt, refract, refusal, snapshot
from tests.support.serving import TINY, lab_fixture  # noqa: F401


@pytest.fixture(scope="module")
def original(tmp_path_factory, data):
    """A run with a served run's files too, and shards to merge."""
    folder = tmp_path_factory.mktemp("original")
    run = folder / "run"
    refract("simulate", data=data, out=run, clients=2, rounds=2, **TINY)
    for name in "models", "spool":
        (run / name).mkdir()
    for name in "models/round-1.safetensors", "init.safetensors":
        shutil.copy(run / "model.safetensors", run / name)
    (run / "evaluations.jsonl").touch()
    shutil.copytree(run, folder / "other")
    refract("shard", run, clients=1, out=folder / "sent")
    shutil.copytree(folder / "sent", folder / "trained")
    return folder


@pytest.fixture
def here(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    os.symlink("run", "alias")
    os.symlink("run/models", "archive")
    os.symlink("run/optimizer-2.safetensors", "link.safetensors")
    return tmp_path


def assert_refused(folder, *words, **flags):
    before = snapshot(folder), set(folder.rglob("*"))
    assert "belongs to the run in" in refusal(*words, **flags)
    assert (snapshot(folder), set(folder.rglob("*"))) == before


@pytest.mark.parametrize(
    "out",
    [
        "run/optimizer-2.safetensors",
        "run/optimizer-3.safetensors",
        "run/best.safetensors",
        "run/init.safetensors",
        "run/models/round-1.safetensors",
        "other/model.safetensors",
        "./run//optimizer-2.safetensors",
        "run/new/../optimizer-2.safetensors",
        "alias/optimizer-2.safetensors",
        "archive/round-1.safetensors",
        "archive/../optimizer-2.safetensors",
        "link.safetensors",
    ],
)
def test_export_and_merge_refuse_every_spelling(here, out):
    assert_refused(here, "export", "run", out=out)
    assert_refused(here, "merge", "run", sent="sent", trained="trained", out=here / out)


def test_other_commands_and_forms_refuse_too(here, data):
    assert_refused(here, "export", "run", out="run/spool/small.onnx")
    assert_refused(here, "export", "run", out="run/spool/")
    assert_refused(here, "shard", "run", out="run/spool")
    assert_refused(here, "report", "run", out="run/evaluations.jsonl")
    assert_refused(here, "report", "run", "other", out="run/report.html")
    assert_refused(here, "report", "other", out="run/report.html")
    assert_refused(here, "certify", "run", data=data, eps=0, examples=1, out="archive")


@pytest.mark.parametrize(
    ("name", "inside"),
    [("optimizer-2.safetensors", ""), ("models", "/round-1.safetensors")],
)
def test_files_that_a_run_keeps_elsewhere_are_its_own(here, name, inside):
    os.rename(f"run/{name}", f"moved-{name}")
    os.symlink(f"../moved-{name}", f"run/{name}")
    assert_refused(here, "export", "run", out=f"moved-{name}{inside}")
    assert_refused(here, "export", "other", out=f"run/{name}{inside}")


def test_other_names_are_free_and_the_run_resumes(here):
    for out in "run/small.safetensors", "run/small.onnx", "models/best.safetensors":
        refract("export", "run", out=out)
    refract("shard", "run", clients=1, out="run/sent")
    refract("report", "run", out="alias/report.html")
    attempt("export", "run", out="run/optimizer-2.safetensors")
    assert refract("simulate", out="run", resume=True, rounds=3)["rounds"] == 3


@pytest.mark.binding
def test_pytorchs_save_refuses(here):
    import torch

    from refract import InputError
    from refract.torch import save

    before = snapshot(here)
    for path in "run/model.safetensors", "archive/round-1.safetensors":
        with pytest.raises(InputError, match="belongs to the run in"):
            save(torch.nn.Linear(2, 2), path)
    assert snapshot(here) == before


def test_whatever_a_served_run_writes_is_known_as_its_own(lab, data):
    flags = {"clients": 1, "rounds": 1, "holdout": 0.2, "tls": True}
    refract("launch", data=data, out=lab.run, **TINY | flags)
    for path in lab.run.iterdir():
        if path.name != "report.html":
            assert "belongs to the run" in refusal("report", lab.run, out=path)


def test_invite_and_a_device_refuse(lab, data):
    server = lab.serve(test=data, clients=1, rounds=1, **TINY)
    for name in "privacy.jsonl", "best.safetensors":
        assert "belongs to the run" in refusal("invite", lab.run, out=lab.run / name)
    flags = {"data": data, "invite": server.invite()[0], "state": lab.folder / "state"}
    own = lab.run / "model.safetensors"
    assert "belongs to the run" in refusal("client", save_model=own, **flags)
