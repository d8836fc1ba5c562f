"""Builds the C libraries with make, and puts them in the wheel.

It installs nothing. Without the server's libraries it builds librefract alone.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py

ROOT = Path(__file__).resolve().parent
BUILD = os.environ.get("REFRACT_BUILD", "build")
CC = shlex.split(os.environ.get("CC", "gcc"))
CHART_JS = "/usr/share/javascript/chart.js/chart.min.js"

# What Debian calls the package of each tool, and of each pkg-config name.
TOOLS = {
    CC[0]: "gcc libc6-dev",
    "make": "make",
    "pkg-config": "pkgconf",
    "protoc-c": "protobuf-c-compiler",
}
LIBRARIES = {
    "gnutls": "libgnutls28-dev",
    "jansson": "libjansson-dev",
    "lapacke": "liblapacke-dev",
    "libcurl": "libcurl4-openssl-dev",
    "libturbojpeg": "libturbojpeg0-dev",
    "openblas": "libopenblas-pthread-dev",
    "yaml-0.1": "libyaml-dev",
    "zlib": "zlib1g-dev",
}


def succeeds(*command: str) -> bool:
    """A command that is not installed fails."""
    return bool(shutil.which(command[0])) and not (
        subprocess.run(command, input=b"", capture_output=True).returncode
    )


def make(*words: str) -> list[str]:
    return ["make", "-C", str(ROOT), "REFRACT_NO_SETUP=1", f"BUILD={BUILD}", *words]


def listed(variable: str, makefile: str) -> list[str]:
    """A makefile's list of words, read so that make itself may be missing."""
    text = (ROOT / makefile).read_text().replace("\\\n", " ")
    return re.findall(rf"^{variable} := (.*)", text, re.MULTILINE)[0].split()


def missing(names: list[str]) -> list[str]:
    absent = (name for name in names if not succeeds("pkg-config", "--exists", name))
    return [LIBRARIES.get(name, f"{name}-dev") for name in absent]


def has_cuda_toolkit() -> bool:
    """Where backends/cuda/cuda.mk looks for one."""
    if "CUDA_HOME" in os.environ:
        home = os.environ["CUDA_HOME"]
        return bool(home and shutil.which(f"{home}/bin/nvcc"))
    return bool(shutil.which("nvcc") or shutil.which("/usr/local/cuda/bin/nvcc"))


def apt_line(packages: list[str]) -> str:
    return "sudo apt-get install " + " ".join(dict.fromkeys(packages))


class BuildLibraries(build_py):
    def run(self) -> None:
        client = listed("SDK_PACKAGES", "client/sdk.mk")
        for_client = [name for tool, name in TOOLS.items() if not shutil.which(tool)]
        for_client += missing(client)
        for_server = missing(
            [x for x in listed("PACKAGES", "Makefile") if x not in client]
        )
        if not succeeds(*CC, "-E", "-include", "csv.h", "-"):  # it has no .pc file
            for_server.append("libcsv-dev")
        if not Path(os.environ.get("CHART_JS", CHART_JS)).exists():
            for_server.append("libjs-chart.js")
        if for_client:
            more = f"\nand for more than a client:\n    {apt_line(for_server)}"
            raise SystemExit(
                "refract-fl cannot be built. On Debian or Ubuntu, first run:\n"
                f"    {apt_line(for_client)}{more if for_server else ''}"
            )

        files, settings = ["librefract.so.0"], []
        if for_server:
            settings.append("PACKAGES=" + " ".join(client))
        else:
            files += ["librefract-server.so", "refract"]
        subprocess.run(make(*settings, *(f"{BUILD}/{x}" for x in files)), check=True)
        if not for_server and has_cuda_toolkit():
            if succeeds(*make(f"{BUILD}/librefract-cuda.so")):
                files.append("librefract-cuda.so")
            else:
                self.warn("leaving out the CUDA module; `make cuda` shows why")
        super().run()
        if not self.editable_mode:  # which finds them where they are
            self.ship(files, for_server)

    def ship(self, files: list[str], for_server: list[str]) -> None:
        folder = Path(self.build_lib, "refract", "lib")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for name in files:
            shutil.copy(ROOT / BUILD / name, folder)
            succeeds("strip", "--strip-debug", str(folder / name))
        if for_server:
            note = (
                "refract-fl was installed with only its client, for want of the "
                f"server's libraries; run `{apt_line(for_server)}`, and install it "
                "again with pip's --force-reinstall and --no-cache-dir"
            )
            (folder / "client-only.txt").write_text(note)
            self.warn(note)


class Native(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class Wheel(bdist_wheel):
    def get_tag(self) -> tuple[str, str, str]:
        """Through ctypes, the libraries suit any Python on their platform."""
        return "py3", "none", super().get_tag()[2]


# Whatever setuptools leaves behind goes where make's files do.
SCRATCH = os.path.relpath(ROOT / BUILD / "setuptools")
os.makedirs(SCRATCH, exist_ok=True)
HEADER = (ROOT / "include/refract.h").read_text()
setup(
    version=re.findall(r'#define RF_VERSION "(.*)"', HEADER)[0],
    distclass=Native,
    cmdclass={"build_py": BuildLibraries, "bdist_wheel": Wheel},
    options={"build": {"build_base": SCRATCH}, "egg_info": {"egg_base": SCRATCH}},
)
