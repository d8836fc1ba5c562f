"""Data in an archive, which must leave nothing behind."""

import glob
import io
import os
import shutil
import signal
import subprocess
import tarfile

import numpy as np
import pytest

from tests.support.program import command_line, refract, refusal
from tests.support.serving import PATIENCE, until


@pytest.fixture
def how(tmp_path):
    (tmp_path / "tmp").mkdir()
    (tmp_path / "set").mkdir()
    np.save(tmp_path / "set/x.npy", np.random.default_rng(1).random((4000, 3)))
    np.save(tmp_path / "set/y.npy", np.arange(4000) % 2)
    yield {"env": os.environ | {"TMPDIR": str(tmp_path / "tmp")}}
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip"])
def test_an_archive_reads_as_its_folder(tmp_path, how, kind):
    path = shutil.make_archive(tmp_path / "a", kind, tmp_path, "set")
    found = refract("data", path, how=how)
    assert found["fingerprint"] == refract("data", tmp_path / "set")["fingerprint"]


def test_a_short_archive_or_a_wrong_checksum_is_named(tmp_path, how):
    shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "set")
    path = tmp_path / "a.tar.gz"
    whole = path.read_bytes()
    for damaged in (whole[:-20000], whole[:-8] + bytes(4) + whole[-4:]):
        path.write_bytes(damaged)
        assert "a.tar.gz is truncated or damaged" in refusal("data", path, how=how)


@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("a/../../b", tarfile.REGTYPE, "leads out of the archive"),
        ("{}/tmp/b", tarfile.REGTYPE, "leads out of the archive"),
        ("a/" * 64 + "b", tarfile.REGTYPE, "more than 64 levels deep"),
        ("b", tarfile.SYMTYPE, "is a link or a device"),
        ("b", tarfile.LNKTYPE, "is a link or a device"),
        ("b", tarfile.FIFOTYPE, "is a link or a device"),
    ],
)
def test_only_plain_files_are_unpacked(tmp_path, how, name, kind, cause):
    entry = tarfile.TarInfo(name.format(tmp_path))
    entry.type, entry.linkname = kind, "" if kind == tarfile.REGTYPE else "c"
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.addfile(entry, io.BytesIO())
    assert cause in refusal("data", tmp_path / "a.tar", how=how)


def signal_while_unpacked(tmp_path, how, number, action, *words):
    """Returns the status of a command that starts with that action. Without
    `words` it is `data`, and otherwise the signal waits for a child to unpack."""
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(tmp_path / "set", ".")
        archive.addfile(tarfile.TarInfo(".a/" * 63 + "deepest"))
        for name in range(5000):
            archive.addfile(tarfile.TarInfo(f".litter/{name % 50}/{name}"))
    with subprocess.Popen(
        command_line(*words or ["data"], tmp_path / "a.tar"),
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(number, action),
        **how,
    ) as program:
        own = f"refract-{program.pid}-" if words else None

        def is_unpacking():
            paths = glob.glob(f"{tmp_path}/tmp/refract-*/.litter")
            return any(not own or own not in path for path in paths)

        until(is_unpacking)
        program.send_signal(number)
        return program.wait(PATIENCE)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_no_folder(tmp_path, how, number):
    assert signal_while_unpacked(tmp_path, how, number, signal.SIG_DFL) == -number
    assert not list((tmp_path / "tmp").iterdir())


def test_an_ignored_signal_stays_ignored(tmp_path, how):
    assert signal_while_unpacked(tmp_path, how, signal.SIGHUP, signal.SIG_IGN) == 0


@pytest.mark.parametrize("command", ["launch", "sweep"])
def test_a_stopped_parent_leaves_no_folder_of_a_child(tmp_path, how, command):
    words = [command, "--out", tmp_path / "run", "--clients", 2, "--data"]
    signal_while_unpacked(tmp_path, how, signal.SIGTERM, signal.SIG_DFL, *words)
    left = list((tmp_path / "tmp").iterdir())
    for folder in left:
        shutil.rmtree(folder)
    assert not left
