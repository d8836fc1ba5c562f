"""The messages and parcels of docs/protocol.md, in Python.

It needs `protoc`, and the packages protobuf, numpy and xxhash.
"""

import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from google.protobuf import descriptor_pb2, message_factory

FRAME, CHECKSUM = 16384, 8
FLOATS = ("F64", "F32", "F16", "BF16")

Values = dict[str, np.ndarray[Any, Any]]


def message_types() -> list[Any]:
    folder = Path(__file__).resolve().parents[1] / "transport"
    described = subprocess.check_output(
        ["protoc", "-o/dev/stdout", "refract.proto"], cwd=folder
    )
    files = descriptor_pb2.FileDescriptorSet.FromString(described).file
    types = message_factory.GetMessages(list(files))
    names = ("Join", "Welcome", "Poll", "Task", "Manifest", "Outline")
    return [types[f"rf.pb.{name}"] for name in names]


Join, Welcome, Poll, Task, Manifest, Outline = message_types()


def checksum(content: bytes, key: int, index: int) -> bytes:
    seed = (key + index) % 2**64
    return struct.pack("<Q", xxhash.xxh3_64_intdigest(content, seed))


def pieces(whole: bytes, size: int) -> Iterator[tuple[int, bytes]]:
    return enumerate(whole[at : at + size] for at in range(0, len(whole), size))


def frame(content: bytes, key: int) -> bytes:
    return b"".join(x + checksum(x, key, i) for i, x in pieces(content, FRAME))


def unframe(body: bytes, key: int) -> bytes:
    content = b"".join(x[:-CHECKSUM] for _, x in pieces(body, FRAME + CHECKSUM))
    if frame(content, key) != body:
        raise ValueError("a frame fails its checksum")
    return content


def count_of(tensor: Any) -> int:
    if not tensor.terms:
        return int(np.prod(tensor.shape))
    return int(tensor.terms * (tensor.shape[0] + np.prod(tensor.shape[1:])))


def widened(bfloat16: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    bits: np.ndarray[Any, Any] = bfloat16.astype("<u4") << 16
    return bits.view("<f4")


def unpack(body: bytes, key: int) -> tuple[Any, Values]:
    """A parcel's manifest, and each tensor's values as one flat array. The whole
    layer that goes with NAME's terms is NAME.whole."""
    content = unframe(body, key)
    at = 4 + struct.unpack_from("<I", content)[0]
    manifest, values = Manifest.FromString(content[4:at]), {}
    for tensor in manifest.tensors:
        if manifest.frozen and tensor.role == "frozen":
            continue
        floating = tensor.dtype in FLOATS or not tensor.dtype
        narrow = floating and manifest.wire == Manifest.BFLOAT16
        if floating:
            kind = "<u2" if narrow else "<f4"
        elif tensor.dtype == "BOOL":
            kind = "?"
        else:
            kind = f"<{tensor.dtype[0].lower()}{int(tensor.dtype[1:]) // 8}"
        raw = np.frombuffer(content, kind, count_of(tensor), at)
        at += raw.nbytes
        values[tensor.name] = widened(raw) if narrow else raw.copy()
        if tensor.with_whole:
            raw = np.frombuffer(content, "<u2", int(np.prod(tensor.shape)), at)
            at += raw.nbytes
            values[tensor.name + ".whole"] = widened(raw)
    return manifest, values


def pack(manifest: Any, values: Values, key: int) -> bytes:
    head = manifest.SerializeToString()
    parts = [struct.pack("<I", len(head)), head]
    for tensor in manifest.tensors:
        flat = values[tensor.name]
        if flat.dtype == np.float32 and manifest.wire == Manifest.BFLOAT16:
            bits = flat.view("<u4")
            flat = ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype("<u2")
        parts.append(flat.tobytes())
    return frame(b"".join(parts), key)


def update_of(shard: Any, examples: int, loss: float) -> Any:
    """The manifest that answers a shard's."""
    tensors = [
        Manifest.Tensor(name=t.name, shape=t.shape, terms=t.terms)
        for t in shard.tensors
        if t.role != "frozen"
    ]
    return Manifest(wire=shard.wire, tensors=tensors, examples=examples, loss=loss)
