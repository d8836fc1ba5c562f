"""The library as it is shipped, and its examples."""

import os
import re
import subprocess

import pytest

from tests.sdk.mock import TOKEN, Mock
from tests.sdk.real_server import run_round
from tests.support.program import BUILD, ROOT

LIBRARY = BUILD / "librefract.so.0"


def output(*words, **how):
    return subprocess.check_output(words, text=True, **how)


def is_sanitised():
    return "__asan" in output("nm", "-Du", LIBRARY)


def test_exactly_the_header_is_exported():
    header = (ROOT / "include/refract.h").read_text()
    declared = re.findall(r"^RF_API [^(]*\b(rf_\w+)\(", header, re.MULTILINE)
    exported = output("nm", "-Dj", "--defined-only", LIBRARY).split()
    assert sorted(exported) == sorted(declared)


def test_the_library_neither_prints_nor_exits():
    used = set(re.findall(r"^\w+", output("nm", "-Duj", LIBRARY), re.MULTILINE))
    assert "curl_easy_init" in used
    assert not used & {"exit", "printf", "puts", "stdout", "stderr", "signal"}


def test_the_stripped_library_is_under_500_kb(tmp_path):
    if is_sanitised():
        pytest.skip("the sanitisers add to the size")
    output("strip", "-o", tmp_path / "stripped", LIBRARY)
    assert (tmp_path / "stripped").stat().st_size < 500_000


def test_the_examples_are_under_80_lines():
    for name in ("arrays.c", "callback.c"):
        assert (ROOT / "client/examples" / name).read_text().count("\n") < 80


def test_the_callback_example_trains_any_model(tmp_path):
    with Mock() as mock:
        invite = tmp_path / "invite"
        invite.write_text(f"format: 1\nserver: {mock.url}\ntoken: {TOKEN}\n")
        output(BUILD / "examples/callback", invite, "dev", tmp_path / "state")
        assert 0 < mock.values()["w"][1] < 1


@pytest.mark.parametrize("linking", ["shared", "static"])
def test_the_arrays_example_runs_a_round_from_the_installed_sdk(tmp_path, linking):
    stage, example = tmp_path / "stage", tmp_path / "arrays"
    lib = stage / "opt/refract/lib"
    where = [f"BUILD={os.path.relpath(BUILD, ROOT)}", f"DESTDIR={stage}"]
    output("make", "-o", "sdk", "install-sdk", "PREFIX=/opt/refract", *where, cwd=ROOT)
    env = os.environ | {
        "PKG_CONFIG_PATH": f"{lib}/pkgconfig",
        "LD_LIBRARY_PATH": f"{lib}",
    }

    def ask(*words):
        return output("pkg-config", "--define-prefix", *words, env=env).split()

    flags = ask("--cflags", "--libs", "refract")
    if linking == "static":
        (lib / "librefract.so").unlink()
        flags = ask("--cflags", "--libs", "--static", "refract")
    if is_sanitised():
        flags.append("-fsanitize=address,undefined")
    output("gcc", ROOT / "client/examples/arrays.c", *flags, "-o", example)

    lines = run_round([example], tmp_path, env).splitlines()
    odds = [[float(x) for x in line.split()[2:]] for line in lines]
    assert [row.index(max(row)) for row in odds] == [0, 1, 2]
