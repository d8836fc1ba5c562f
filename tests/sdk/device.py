"""Runs device.c."""

import subprocess

from tests.sdk.mock import TOKEN
from tests.support.program import BUILD

OK, EINVAL, ENUMERIC, ECANCELLED, EDECLINED, ENETWORK, EREFUSED = 0, 1, 4, 5, 6, 7, 8


def start(mock, env=None, **options):
    """An option of None is left out."""
    defaults = {"server": mock.url, "token": TOKEN, "name": "dev", "kind": "train"}
    words = [f"{k}={v}" for k, v in (defaults | options).items() if v is not None]
    return subprocess.Popen(
        [BUILD / "tests/sdk/device", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=env,
    )


def finish(process, status=OK):
    """Returns what the device printed, which never includes the token."""
    try:
        out, errors = process.communicate(timeout=60)
    finally:
        process.kill()
    assert (process.returncode, errors) == (status and 100 + status, ""), out
    assert TOKEN not in out
    return out


def run(mock, ends=OK, **options):
    return finish(start(mock, **options), ends)


def kill_when_held(mock, **options):
    with start(mock, **options) as process:
        held = mock.held.wait(60)
        process.kill()
    assert held
