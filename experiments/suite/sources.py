"""Reads the files that the user has, packed or not."""

import gzip
import tarfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


class MissingData(Exception):
    pass


def read(path: Path) -> bytes:
    """A file, or the one of that name under gzip."""
    if path.is_file():
        return path.read_bytes()
    packed = path.with_name(f"{path.name}.gz")
    if packed.is_file():
        return gzip.decompress(packed.read_bytes())
    raise MissingData(f"there is no {path} or {packed.name}")


def files_of(
    folder: Path, name: str, bare: tuple[str, ...] = ()
) -> Iterator[tuple[PurePosixPath, bytes]]:
    """The files of the folder `name` or of `name`.tar.gz, with their paths in it.

    `bare` are the top folders of an archive that has no folder around them, which
    may have been unpacked straight into `folder`.
    """
    archive = folder / f"{name}.tar.gz"
    if (folder / name).is_dir():
        yield from walk(folder / name, folder / name)
    elif archive.is_file():
        with tarfile.open(archive, "r|gz") as tar:
            for member in tar:
                path = PurePosixPath(member.name)
                if path.is_absolute() or ".." in path.parts:
                    raise ValueError(f"{archive} has the unsafe name {member.name}")
                if member.isfile() and (file := tar.extractfile(member)):
                    inside = path.relative_to(name) if path.parts[0] == name else path
                    yield inside, file.read()
    elif bare and all((folder / top).is_dir() for top in bare):
        for top in bare:
            yield from walk(folder / top, folder)
    else:
        raise MissingData(f"there is no {folder / name} or {archive.name}")


def walk(folder: Path, root: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
    for path in folder.rglob("*"):
        if path.is_file():
            yield PurePosixPath(path.relative_to(root)), path.read_bytes()
