"""Which of a client's examples are held out.

As in the built-in trainer, a hash of an example's inputs decides. So it keeps its
side when the data grow, shrink or are reordered, and so do its duplicates.
"""

from collections.abc import Iterator
from typing import Any

from torch.utils.data import IterableDataset, Subset

from refract import InputError
from refract.torch import data, fingerprint
from refract.torch.data import Data

UNSTABLE = (
    "holdout knows an example by its values, and this dataset's differ from one "
    "reading to the next; apply its random transforms in collate= instead"
)


def is_held_out(digest: bytes, share: float) -> bool:
    return int.from_bytes(digest[:8], "little") < share * 2**64


def digest_of(example: Any) -> bytes:
    return fingerprint.digest(fingerprint.without_label(example))


class Stream(IterableDataset[Any]):
    def __init__(self, source: Data, share: float, held_out: bool) -> None:
        self.source, self.share, self.held_out = source, share, held_out

    def __iter__(self) -> Iterator[Any]:
        for example in self.source:
            if is_held_out(digest_of(example), self.share) == self.held_out:
                yield example


def check_stream(stream: Data) -> None:
    """It may shuffle its examples and gain some, but must not alter them."""
    if not set(map(digest_of, stream)) <= set(map(digest_of, stream)):
        raise InputError(UNSTABLE)


def part_of(dataset: Data, share: float, held_out: bool) -> Data:
    if not share:
        return [] if held_out else dataset
    if not data.is_indexed(dataset):
        return Stream(dataset, share, held_out)
    digests = fingerprint.digests(dataset, labelled=False)
    if digests is None:
        raise InputError(UNSTABLE)
    sides = (is_held_out(digest, share) for digest in digests)
    return Subset(dataset, [i for i, side in enumerate(sides) if side == held_out])
