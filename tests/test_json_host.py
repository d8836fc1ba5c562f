"""A program that embeds the libraries outlives Jansson's failed allocations."""

import subprocess

import numpy as np
import pytest

from tests.support.program import BUILD, refract


def test_a_host_of_the_sdk_survives_each_failed_allocation(tmp_path):
    # Some name ends just where a buffer that doubles from 16 bytes is full.
    names = ["n" * length for length in (14, 30, 62, 126, 254, 300)]
    np.savez(tmp_path / "a.npz", x=np.eye(len(names)), y=names)
    flags = {"model": "mlp", "width": 0.05, "clients": 2, "rounds": 1}
    refract("simulate", data=tmp_path / "a.npz", out=tmp_path / "run", **flags)
    host = BUILD / "tests/rig/host"
    calls = subprocess.check_output([host, tmp_path / "run/model.safetensors"])
    assert int(calls) > 100


@pytest.mark.parametrize("library", ["librefract.so.0", "librefract-server.so"])
def test_the_libraries_use_neither_janssons_parser_nor_its_allocators(library):
    used = subprocess.check_output(["nm", "-Duj", BUILD / library], text=True)
    assert "json_object" in used
    assert "json_load" not in used and "json_set_alloc_funcs" not in used
