"""The names that users' programs may depend on."""

import re
import subprocess

from tests.support.program import BUILD, ROOT, attempt


def flags():
    script = attempt("help", "--completion", "bash").stdout
    for command, flag, words in re.findall(r"(\w+),(\S+),\S+\) words='(.*)'", script):
        for word in words.split():
            yield f"refract {command} {flag} {word}".replace(" * ", " ")


def python_names():
    for package in "refract", "refract/torch":
        text = (ROOT / "python" / package / "__init__.py").read_text()
        for name in re.findall(r'"(\w+)"', text.split("__all__")[1].split("]")[0]):
            yield f"{package.replace('/', '.')}.{name}"


def surface():
    command = ["nm", "-Dj", "--defined-only", BUILD / "librefract.so.0"]
    symbols = subprocess.check_output(command, text=True).split()
    return {*symbols, *flags(), *python_names()}
