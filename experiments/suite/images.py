"""Writes sets of images as NumPy arrays, which a run reads without decoding."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from experiments.suite.sources import MissingData, files_of, read


def idx(path: Path) -> NDArray[np.uint8]:
    content = read(path)
    rank = content[3]
    shape = np.frombuffer(content, ">u4", rank, offset=4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)


def fashion(out: Path, source: Path, part: slice) -> None:
    """A part of the training set, and the whole test set."""
    out.mkdir(exist_ok=True)
    for split, prefix, rows in (
        ("train", "train", part),
        ("test", "t10k", slice(None)),
    ):
        np.save(out / f"x_{split}", idx(source / f"{prefix}-images-idx3-ubyte")[rows])
        np.save(out / f"y_{split}", idx(source / f"{prefix}-labels-idx1-ubyte")[rows])


def fashion_halves(out: Path, source: Path) -> None:
    half = len(idx(source / "train-labels-idx1-ubyte")) // 2
    fashion(out / "first", source, slice(half))
    fashion(out / "second", source, slice(half, None))


def cifar(out: Path, source: Path) -> None:
    """In the order in which Refract reads the folders, so that runs are the same."""
    splits = ("train", "test")
    files = dict(files_of(source, "cifar10-imagefolder", bare=splits))
    for split in splits:
        paths = sorted(p for p in files if p.parts[0] == split and p.suffix == ".jpg")
        if not paths:
            raise MissingData(f"CIFAR-10 in {source} has no {split}/CLASS/*.jpg")
        images = (Image.open(io.BytesIO(files[p])).convert("RGB") for p in paths)
        np.save(out / f"x_{split}", np.stack([np.asarray(x) for x in images]))
        np.save(out / f"y_{split}", np.array([path.parts[1] for path in paths]))
