"""What a simulation began with that run.yaml cannot hold, to compare on a resume."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from refract import InputError
from refract.torch import data, fingerprint
from refract.torch.data import Data
from refract.torch.layers import Globs, listed

FILE = "simulation.json"


def summary(dataset: Data) -> str | None:
    """As much as stays the same from one reading to the next."""
    if not data.is_indexed(dataset):
        return None
    digests = fingerprint.digests(dataset, labelled=True)
    if digests is None:
        return f"{len(dataset)} examples"
    return hashlib.sha256(b"".join(digests)).hexdigest()


def record(out: Path, datasets: Sequence[Data], globs: Mapping[str, Globs]) -> None:
    start = {
        "datasets": [summary(dataset) for dataset in datasets],
        **{option: listed(given) for option, given in globs.items()},
    }
    with (out / FILE).open("w") as file:
        json.dump(start, file)
        file.flush()
        os.fsync(file.fileno())


def compare(out: Path, datasets: Sequence[Data], globs: Mapping[str, Globs]) -> None:
    path = out / FILE
    if not path.exists():
        return
    try:
        start = json.loads(path.read_bytes())
        summaries, chosen = list(start["datasets"]), {k: start[k] for k in globs}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged; remove it to go on without") from error
    for option, given in globs.items():
        if given and listed(given) != chosen[option]:
            raise InputError(
                f"cannot resume with another {option}; leave it out, or start a new "
                "run in another out"
            )
    for client, (dataset, before) in enumerate(zip(datasets, summaries, strict=False)):
        if summary(dataset) != before:
            raise InputError(
                f"client {client}'s dataset is not the one that the run began with; "
                "start a new run from this one with init="
            )
