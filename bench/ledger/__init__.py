"""Reads what ledger.c wrote: a process's peak, and the objects that made it."""

import functools
import linecache
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

# The first pattern that is found in a block's calls names it.
OBJECTS = {
    r"obey_moments": "the server optimiser's momentum",
    r"open_rank": "the model",
    r"remember": "layers before their fold",
    r"rf_eigen": "the eigensolver's arrays",
    r"rf_add_whitened": "whitening's bases and filters",
    r"rf_fold_terms": "stacks of factors",
    r"rf_deal_layer|rf_svd_terms": "the sampled terms",
    r"rf_parcel_unpack": "the shard, and then the momentum",
    r"rf_weights_pack": "packed weights",
    r"equip .*gradient": "their gradient",
    r"equip .*arena": "the arena",
}
OTHER = "Refract's other arrays"


@dataclass
class Peak:
    bytes: int  # VmHWM
    libraries: int  # the resident part of the program's and libraries' files
    objects: Counter[str]


@functools.cache
def call_at(module: str, offset: str) -> str:
    """Each function that is there, inlined or not, with its line of source."""
    command = ["addr2line", "-fie", module, offset]
    words = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    calls = ""
    for function, place in zip(words[::2], words[1::2], strict=True):
        found = re.match(r"(.*):(\d+)", place)
        source = linecache.getline(found[1], int(found[2])) if found else ""
        calls += f"{function} {source.strip()}\n"
    return calls


def name_of(frames: list[str]) -> str:
    calls = "".join(map(call_at, frames[::2], frames[1::2]))
    return next((x for sign, x in OBJECTS.items() if re.search(sign, calls)), OTHER)


def library_bytes(text: str) -> int:
    """Every file that is mapped is the program or a library."""
    mappings = re.findall(r"^\w+-\w+ (.*)\n(?:.*\n)*?Rss: +(\d+)", text, re.M)
    return 1024 * sum(int(size) for what, size in mappings if " /" in what)


def read(path: Path) -> Peak:
    text = path.read_text()
    high, peak = (int(text.partition(x)[2].split()[0]) for x in ("High:", "VmHWM:"))
    if high < 0.9 * 1024 * peak:
        raise RuntimeError(f"the table was taken at {high} bytes, of {1024 * peak}")
    objects: Counter[str] = Counter()
    for line in re.findall("^Block: (.*)", text, re.M):
        size, *frames = line.split("\t")
        objects[name_of(frames)] += int(size)
    return Peak(1024 * peak, library_bytes(text), objects)
