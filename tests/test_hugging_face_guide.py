"""The Hugging Face guide, as it is written, with the real distilgpt2."""

import math
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError

from tests.support.program import ROOT, metrics_of, refract
from tests.support.serving import Server, lab_fixture  # noqa: F401
from tests.test_docs import blocks_of

pytestmark = pytest.mark.binding

GUIDE = ROOT / "docs/guides/hugging-face.md"
TEXT = "To be, or not to be, that is the question.\n" * 20  # 4 rows of 64 tokens


@pytest.fixture
def hub(tmp_path):
    """An empty cache makes it ask the hub."""
    try:
        hf_hub_download(
            "distilbert/distilgpt2", "config.json", cache_dir=tmp_path / "hub"
        )
    except LocalEntryNotFoundError as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error}")


@torch.no_grad()
def loss_of(model, rows):
    return model.eval()(rows, labels=rows).loss.item()


def test_the_guide_fine_tunes_distilgpt2(hub, lab, monkeypatch):
    """Each run has one round, and the server one device."""
    monkeypatch.chdir(lab.folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(lab.folder / "state"))
    Path("mine.txt").write_text(TEXT)
    script = "".join(blocks_of(GUIDE, "sh")).replace("\\\n", " ")
    download, serve, invite, export, _ = (
        shlex.split(line, comments=True) for line in script.splitlines()
    )
    join, load, simulate = blocks_of(GUIDE, "python")

    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(download, check=True, env=os.environ | {"PATH": path})
    flags = {"listen": "127.0.0.1:0", "rounds": 1, "clients": 1}
    server = lab.start(lab.folder / "runs/gpt", *serve[2:], kind=Server, **flags)
    refract(*invite[1:])
    names = {}
    exec(join, names)
    server.ends()
    refract(*export[1:])
    exec(load, names)
    rows = names["rows"]
    before = loss_of(type(names["model"]).from_pretrained(names["name"]), rows)
    assert loss_of(names["model"], rows) < before < math.log(100)
    assert Path("tuned/tokenizer.json").exists()

    exec(simulate.replace("rounds=5", "rounds=1"), names)
    assert [record["clients"] for record in metrics_of(Path("runs/trial"))] == [4]
    assert loss_of(names["model"], rows) < before
