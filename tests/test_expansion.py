"""Small files that expand absurdly are refused; data that compress well load."""

import gzip
import io
import os
import struct
import tarfile
import zipfile
import zlib

import numpy as np
import pytest

from tests.support.program import disk_of, refract, refusal

MIB = 2**20
SIZE = 176 * MIB  # just past the limit, for what deflate makes of it
LIMIT = "more than the limit of 200 times its size plus 128 MiB"


def gzipped(head, byte=b"\0", size=SIZE, tail=b""):
    """Members that follow each other are one stream, and quick to make."""
    middle = gzip.compress(byte * MIB) * (size // MIB)
    return gzip.compress(head) + middle + gzip.compress(tail)


def npy_header(*shape):
    header = io.BytesIO()
    about = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, about)
    return header.getvalue()


def tar_header(name, size):
    entry = tarfile.TarInfo(name)
    entry.size = size
    return entry.tobuf()


def write_zip(path, name, head=b""):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, head + bytes(SIZE))
    return path


@pytest.fixture
def refused(tmp_path):
    """Holds `refract data` to the limit, with no file written past `disk` bytes."""
    (tmp_path / "tmp").mkdir()

    def check(path, *words, disk=MIB):
        how = disk_of(disk) | {"env": os.environ | {"TMPDIR": str(tmp_path / "tmp")}}
        message = refusal("data", path, *words, how=how)
        assert LIMIT in message and path.name in message
        assert not list((tmp_path / "tmp").iterdir())

    return check


STREAMS = {
    "table.csv.gz": lambda: gzipped(b"a,b,label\n1,2,0\n3,4,1\n", b"\n"),
    "leaf.json.gz": lambda: gzipped(b'{"users": ["a"], "user_data": ', b" "),
    "x.npy.gz": lambda: gzipped(npy_header(SIZE // 1024, 32, 32)),
    "train-images-idx3-ubyte.gz": lambda: gzipped(
        struct.pack(">4I", 0x803, SIZE // 1024, 32, 32)
    ),
    "a.tar.gz": lambda: gzipped(tar_header("zeros", SIZE), tail=bytes(1024)),
    "fork.tar.gz": lambda: gzipped(tar_header("__MACOSX/a", SIZE), tail=bytes(1024)),
    "padded.tar.gz": lambda: gzipped(tar_header("a", 0)),
}


@pytest.mark.parametrize("name", STREAMS)
def test_a_gzip_file_past_the_limit_is_refused(tmp_path, refused, name):
    count = SIZE // 1024
    if name.startswith("x"):
        np.save(tmp_path / "y.npy", np.arange(count) % 2)
    labels = struct.pack(">2I", 0x801, count) + b"\0\1" * (count // 2)
    if "idx" in name:
        (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels)
    (tmp_path / name).write_bytes(STREAMS[name]())
    refused(tmp_path / name)


def test_a_zip_is_refused_before_anything_is_written(tmp_path, refused):
    refused(write_zip(tmp_path / "a.zip", "zeros"))


def test_a_zip_that_understates_its_size_is_stopped(tmp_path, refused):
    path = write_zip(tmp_path / "a.zip", "zeros")
    true, false = struct.pack("<I", SIZE), struct.pack("<I", 1)
    path.write_bytes(path.read_bytes().replace(true, false))
    refused(path, disk=SIZE - MIB)


def test_a_tar_under_xz_is_refused_before_anything_is_written(tmp_path, refused):
    with tarfile.open(tmp_path / "a.tar.xz", "w:xz", preset=0) as archive:
        entry = tarfile.TarInfo("zeros")
        entry.size = SIZE
        archive.addfile(entry, io.BytesIO(bytes(SIZE)))
    refused(tmp_path / "a.tar.xz")


def test_an_npz_is_refused(tmp_path, refused):
    path = write_zip(tmp_path / "a.npz", "x.npy", npy_header(SIZE // 1024, 32, 32))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("y.npy", npy_header(SIZE // 1024) + bytes(SIZE // 1024))
    refused(path)


def test_compressed_members_count_at_their_full_size(tmp_path, refused):
    table = gzipped(b"a,b,label\n1,2,0\n3,4,1\n", b"\n", SIZE // 2)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name in ("a.csv.gz", "b.csv.gz"):
            archive.writestr(name, table)
    refused(tmp_path / "a.zip")


def png_of(side):
    def chunk(kind, body):
        crc = zlib.crc32(kind + body)
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", crc)

    header = chunk(b"IHDR", struct.pack(">2I5B", side, side, 1, 0, 0, 0, 0))
    rows = chunk(b"IDAT", zlib.compress(bytes((1 + side // 8) * side)))
    return b"\x89PNG\r\n\x1a\n" + header + rows + chunk(b"IEND", b"")


def jpeg_of(side):
    """Only its headers."""
    frame = b"\xff\xc0" + struct.pack(">HBHHB3B", 11, 8, side, side, 1, 1, 0x11, 0)
    scan = b"\xff\xda" + struct.pack(">HB5B", 8, 1, 1, 0, 0, 63, 0)
    return b"\xff\xd8" + frame + scan + b"\xff\xd9"


@pytest.mark.parametrize("image_of", [png_of, jpeg_of])
def test_a_tiny_image_of_very_many_pixels_is_refused(tmp_path, refused, image_of):
    for name in ("cat", "dog"):
        (tmp_path / "pets" / name).mkdir(parents=True)
        (tmp_path / "pets" / name / "a.png").write_bytes(image_of(8000))
    refused(tmp_path / "pets", "--input", "1x8x8")


def test_many_tiny_images_count_together(tmp_path, refused):
    (tmp_path / "pets/cat").mkdir(parents=True)
    (tmp_path / "pets/dog").mkdir()
    for i in range(200):
        name = f"pets/{'cat' if i % 2 else 'dog'}/{i}.png"
        (tmp_path / name).write_bytes(png_of(512))
    refused(tmp_path / "pets")
    assert refract("data", tmp_path / "pets", input="1x8x8")["shape"] == [1, 8, 8]


def test_one_hot_arrays_and_sparse_tables_load(tmp_path):
    labels = np.random.default_rng(0).integers(0, 1000, 8000)
    one_hot = np.eye(1000, dtype=np.float32)[labels]
    np.savez_compressed(tmp_path / "a.npz", x=one_hot, y=one_hot)
    assert 2 * one_hot.nbytes > 200 * (tmp_path / "a.npz").stat().st_size

    rows = ["0," * k + "1," + "0," * (999 - k) + f"{k % 2}\n" for k in labels]
    head = "".join(f"f{i}," for i in range(1000)) + "label\n"
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress("".join([head, *rows]).encode()))
    for name in ("a.npz", "a.csv.gz"):
        assert refract("data", tmp_path / name)["shape"] == [1000, 1, 1]
