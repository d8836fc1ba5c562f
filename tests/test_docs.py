"""The docs' commands, run page by page on stand-ins, and the docs' links.

A command runs as it is shown, but for a few last flags that make it short and keep
it on loopback. A server stays up for the commands after it."""

import ast
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.mpi import MPIRUN
from tests.support.program import BUILD, FASHION_MNIST, ROOT
from tests.support.serving import Server, lab_fixture  # noqa: F401
from tests.support.stand_ins import provide

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]

# These need a GPU, a cluster, the network or root, or never end. Of `make`, only
# the targets are looked up.
NOT_RUN = re.compile(
    r"--device cuda|^sudo (?!make)"
    r"|^(exec srun|hf download|pip install|tensorboard|python -c)"
)
SHORTER = {
    "simulate": "--rounds 1 --epochs 1",
    "sweep": "--rounds 1",
    "launch": "--rounds 1",
    "certify": "--timeout 0.2s --examples 2",
}


def name_of(page):
    return str(page.relative_to(ROOT))


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def commands_of(page):
    text = "".join(blocks_of(page, "sh")).replace("\\\n", " ")
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return [line for line in lines if line and not NOT_RUN.search(line)]


def after(flag, words):
    return words[words.index(flag) + 1] if flag in words else None


class Reader:
    """Someone who follows a page, in an empty folder."""

    def __init__(self, lab, data):
        self.lab, self.data, self.server = lab, data, None
        self.env = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}"}

    def shell(self, line):
        done = subprocess.run(
            line, shell=True, env=self.env, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, f"{line}\n{done.stderr}"

    def make(self, words):
        targets = [x for x in words[1:] if "=" not in x and x != "make"]
        rules = subprocess.run(
            ["make", "-pq", "clean"], cwd=ROOT, capture_output=True, text=True
        )
        for target in targets:
            assert re.search(rf"^{target}:", rules.stdout, re.M), target

    def install_sdk(self):
        where = [
            f"BUILD={os.path.relpath(BUILD, ROOT)}",
            f"DESTDIR={Path.cwd()}",
            "PREFIX=/sdk",
        ]
        subprocess.run(["make", "-osdk", "install-sdk", *where], cwd=ROOT, check=True)
        self.env["PKG_CONFIG_PATH"] = "sdk/lib/pkgconfig"
        self.env["PKG_CONFIG_SYSROOT_DIR"] = "."
        self.env["LD_LIBRARY_PATH"] = "sdk/lib"

    def serve(self, words):
        """Devices get its address on loopback, whatever the page's is."""
        if url := after("--public-url", words):
            words = [x for x in words if x not in ("--public-url", url)]
        if self.server:
            self.server.stop()
        flags = {"listen": "127.0.0.1:0", "rounds": 1, "clients": 1, "stay": True}
        run = self.lab.folder / (after("--out", words) or "runs/unnamed")
        self.server = self.lab.start(run, *words, kind=Server, **flags)

    def serve_for(self, words):
        """A device's command gets a server of its own, that suits its data."""
        data = after("--data", words)
        shutil.rmtree("runs/c", ignore_errors=True)
        self.serve(["--test", data, "--width", "0.25", "--out", "runs/c"])
        self.server.invite()[0].replace("kitchen.invite")

    def refract(self, words):
        command, out = words[1], after("--out", words)
        if out and out.startswith("runs/") and "--resume" not in words:
            if self.server and self.server.run == Path(out).absolute():
                self.server.stop()
            shutil.rmtree(out, ignore_errors=True)
        if command == "invite":
            Path(out).unlink(missing_ok=True)
        if command == "serve":
            return self.serve(words[2:])
        if words[0] == "refract-client" or command == "client":
            self.serve_for(words)
            words = [x.replace("http://localhost:8470", self.server.url) for x in words]
            words += ["--name", "kitchen"]
        more = "" if "--onnx" in words else SHORTER.get(command, "")
        if "--resume" in words and command == "simulate":
            more = "--rounds 2" if "--rounds" in words else ""
        return self.shell(f"{shlex.join(words)} {more}")

    def follow(self, line):
        crowded = "--dp-epsilon" in line  # it needs thousands of clients
        words = shlex.split(
            line if crowded else line.replace(str(FASHION_MNIST), str(self.data))
        )
        for before, word in zip(["", *words], words, strict=False):
            if before != "--out" or "--resume" in words:
                provide(Path.cwd(), word)
        if "make" in words[:2]:
            self.make(words)
        elif words[0].startswith("refract"):
            self.refract(words)
        elif words[0] == "mpirun":
            self.shell(
                shlex.join([*MPIRUN.split(), "-n", "2", *words[3:], "--rounds=1"])
            )
        else:
            if words[0] == "cc":
                self.install_sdk()
            self.shell(line)


@pytest.mark.binding
@pytest.mark.parametrize("page", [x for x in PAGES if commands_of(x)], ids=name_of)
def test_the_commands_of_a_page_run(page, lab, data, monkeypatch):
    monkeypatch.chdir(lab.folder)
    reader = Reader(lab, data)
    for line in commands_of(page):
        reader.follow(line)


@pytest.mark.binding
def test_the_python_page_runs(tmp_path, data, monkeypatch):
    """But for the device, and the loop that is left to the reader."""
    monkeypatch.chdir(tmp_path)
    names = {"data": data}
    for block in blocks_of(ROOT / "docs/python.md", "python"):
        if "Client(" not in block and "my_training" not in block:
            short = block.replace(str(FASHION_MNIST), str(data))
            exec(short.replace('"runs/uniform"', '"runs/uniform", rounds=2'), names)
    assert {x.name for x in Path("runs").iterdir()} == {"first", "linear", "uniform"}


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere_and_python_parses(page):
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)# ]*)#?([^) ]*)\)", page.read_text()
    ):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), (
            path,
            anchor,
        )
    for block in blocks_of(page, "python"):
        ast.parse(block)
