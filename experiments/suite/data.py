"""Prepares each set of data once, in data/NAME of the suite's folder.

data/NAME.sha256 is written last, so a set without one is incomplete.
"""

import hashlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

from experiments.suite import images, tables
from experiments.suite.files import write_whole
from experiments.suite.sources import MissingData, files_of, read


def unpack(out: Path, source: Path, name: str) -> None:
    for path, content in files_of(source, name):
        (out / path).parent.mkdir(parents=True, exist_ok=True)
        (out / path).write_bytes(content)


def shakespeare(out: Path, source: Path) -> None:
    (out / "plays.txt").write_bytes(read(source / "tinyshakespeare.txt"))


SETS: dict[str, Callable[[Path, Path], None]] = {
    "heart": tables.heart,
    "credit": tables.credit,
    "mammography": tables.mammography,
    "cifar": images.cifar,
    "femnist": partial(unpack, name="femnist-leaf"),
    "motionsense": partial(unpack, name="motionsense"),
    "shakespeare": shakespeare,
    "fashion-600": partial(images.fashion, part=slice(600)),
    "fashion-6000": partial(images.fashion, part=slice(6000)),
    "fashion-10000": partial(images.fashion, part=slice(10000)),
    "fashion-halves": images.fashion_halves,
}


def fingerprint(folder: Path, name: str) -> str | None:
    """The hash of a set's files, if it has been prepared."""
    stamp = folder / f"data/{name}.sha256"
    return stamp.read_text().strip() if stamp.exists() else None


def prepare(folder: Path, name: str, data: Path | None, fashion: Path) -> None:
    out = folder / "data" / name
    if fingerprint(folder, name) and out.is_dir():
        return
    source = fashion if name.startswith("fashion") else data
    if source is None:
        raise MissingData("no folder of data was given")
    stamp = folder / f"data/{name}.sha256"
    stamp.unlink(missing_ok=True)
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir(parents=True)
    try:
        SETS[name](out, source)
    except MissingData:
        shutil.rmtree(out)
        raise
    digest = hashlib.sha256()
    for path in sorted(path for path in out.rglob("*") if path.is_file()):
        digest.update(bytes(path.relative_to(out)))
        digest.update(path.read_bytes())
    write_whole(stamp, f"{digest.hexdigest()}\n")
