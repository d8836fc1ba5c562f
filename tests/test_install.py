"""What is installed and packaged: the programs, their manuals and completions."""

import os
import re
import subprocess

import pytest
from PIL import Image

from tests.sdk.real_server import run_files
from tests.support.program import BUILD, ROOT, attempt
from tests.support.serving import TINY, lab_fixture  # noqa: F401

CLIENT = BUILD / "refract-client"
BUILT = [f"-o{x}" for x in ("all", "client", "sdk", "help-files")]


def output(*words, **how):
    return subprocess.check_output(words, text=True, **how)


def make(*words):
    return output(
        "make", *BUILT, f"BUILD={os.path.relpath(BUILD, ROOT)}", *words, cwd=ROOT
    )


def files_in(folder):
    return {str(x.relative_to(folder)) for x in folder.rglob("*") if not x.is_dir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    stage = tmp_path_factory.mktemp("a stage")
    make("install", f"DESTDIR={stage}", "PREFIX=/opt/refract")
    return stage / "opt/refract"


def test_the_installed_program_runs_elsewhere_and_finds_its_module(
    prefix, tmp_path, data
):
    program = prefix / "bin/refract"
    assert '"mpi": true' in output(program, "doctor", "--json", cwd=tmp_path)
    recipe = prefix / "share/doc/refract/examples/fashion-mnist.yaml"
    output(program, "simulate", recipe, "--data", data, "--rounds=1", cwd=tmp_path)
    (report,) = tmp_path.glob("runs/*/report.html")
    assert "Chart.js" in report.read_text()
    assert "prefix=/opt/refract\n" in (prefix / "lib/pkgconfig/refract.pc").read_text()


def test_uninstalling_takes_all_that_was_installed_and_no_more(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/other").touch()
    make("install", f"DESTDIR={tmp_path}", "PREFIX=")
    assert {"bin/refract-client", "share/doc/refract/LICENSE"} < files_in(tmp_path)
    make("uninstall", f"DESTDIR={tmp_path}", "PREFIX=")
    assert files_in(tmp_path) == {"bin/other"}


@pytest.mark.parametrize("name", ["refract", "refract-client"])
def test_a_manual_page_has_every_flag(prefix, name):
    page = prefix / f"share/man/man1/{name}.1"
    command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", page]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    told = attempt("help", "--markdown" if name == "refract" else "client").stdout
    flags = set(re.findall(r"--[a-z][a-z0-9-]+", told))
    assert flags == set(re.findall(r"--[a-z][a-z0-9-]+", done.stdout))


def complete_in_bash(share, line):
    script = '''source "$1"; read -ra COMP_WORDS <<<"$2"
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _refract; printf "%s\\n" "${COMPREPLY[@]}"'''
    return output(
        "bash", "-c", script, "", share / "bash-completion/completions/refract", line
    )


def complete_in_fish(share, line):
    script = "source $argv[1]; complete -C $argv[2] | cut -f1"
    path = share / "fish/vendor_completions.d/refract.fish"
    return output("fish", "--no-config", "-c", script, path, line)


def complete_in_zsh(share, line):
    """It completes only at a terminal, so this gives the line as a tab leaves it."""
    script = """zmodload zsh/zpty; export SITE=$1; zpty z zsh -f
        zpty -w z \'fpath=($SITE $fpath); autoload compinit; compinit -uD
            show() { print -r -- "<""<$BUFFER>>"; exit }; zle -N show
            bindkey "^G" show; echo RE""ADY\'
        zpty -r z seen "*READY*"; zpty -wn z "$2"$\'\\t\\a\'
        zpty -r z seen "*<<*>>*"; print -r -- ${${seen##*<<}%%>>*}"""
    site = share / "zsh/site-functions"
    return output("zsh", "-fc", script, "", site, line, timeout=60).split()[-1]


@pytest.mark.parametrize(
    "complete", [complete_in_bash, complete_in_zsh, complete_in_fish]
)
def test_a_shell_completes_commands_flags_and_choices(prefix, complete):
    for line, word in {
        "refract simu": "simulate",
        "refract simulate --per-r": "--per-round",
        "refract sweep --strategy coll": "collective",
        "refract-client --invi": "--invite",
    }.items():
        assert complete(prefix / "share", line).strip().rstrip("=") == word


def test_the_client_program_has_nothing_of_the_server():
    assert not re.search("blas|lapack|microhttpd|png|jpeg|mpi", output("ldd", CLIENT))
    assert "Usage: refract-client" in output(CLIENT, "--help")
    symbols = output("nm", CLIENT)
    assert "rf_client_run" in symbols
    assert not re.search("rf_engine_|rf_serve\\b|rf_svd_v|rf_verify\\b", symbols)


def test_the_client_program_trains_on_tables_and_arrays(tmp_path):
    assert run_files([CLIENT], tmp_path) > 0.9


def test_the_client_program_says_what_it_cannot_read(lab, data):
    server = lab.serve(test=data, **TINY)
    for label in "01":
        (lab.folder / "photos" / label).mkdir(parents=True)
        Image.new("L", (28, 28)).save(lab.folder / "photos" / label / "a.png")
    words = [lab.run / "run.yaml", "--invite", server.invite()[0], "--data", "photos"]
    done = subprocess.run(
        [CLIENT, *words], cwd=lab.folder, capture_output=True, text=True
    )
    assert done.returncode == 2 and "a.png: refract-client reads no PNG" in done.stderr


def test_the_client_package_needs_none_of_the_servers_libraries(tmp_path):
    make("deb-client", f"DIST={tmp_path}")
    (package,) = tmp_path.glob("*.deb")
    depends = output("dpkg-deb", "--field", package, "Depends")
    assert "libcurl4" in depends and not re.search("blas|microhttpd|png", depends)
    output("dpkg-deb", "--extract", package, tmp_path)
    assert output(tmp_path / "usr/bin/refract-client", "--version").startswith(
        "refract"
    )
    assert not (tmp_path / "usr/bin/refract").exists()
