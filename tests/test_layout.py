"""The structure that docs/architecture.md describes."""

import re
import subprocess

from tests.support.program import BUILD, ROOT

DOWNWARDS = """
cli server client aggregation sampling spectral transport certify nn formats
backends core include
"""
MATHEMATICS = {"aggregation", "sampling", "spectral"}


def test_includes_point_down_and_the_mathematics_knows_no_files():
    folders = DOWNWARDS.split()
    for level, folder in enumerate(folders):
        sources = list((ROOT / folder).rglob("*.[ch]"))
        assert sources
        allowed = set(folders[level:]) - (
            {"transport", "certify", "nn", "formats"}
            if folder in MATHEMATICS
            else set()
        )
        for source in sources:
            assert (
                set(re.findall(r'#include "(\w+)/', source.read_text())) <= allowed
            ), source


def symbols(library, *flags):
    listing = subprocess.check_output(["nm", "-gj", *flags, BUILD / library], text=True)
    return {name for name in listing.split() if not name.endswith(":")}


def test_the_device_library_needs_nothing_of_the_server():
    needed = symbols("librefract.a", "-u") - symbols("librefract.a", "--defined-only")
    assert "json_object" in needed
    assert not [
        name for name in needed if re.match("rf_|cblas_|LAPACK|png_|tj|exif_", name)
    ]


def test_libraries_define_only_their_own_names():
    for library in ("librefract.a", "librefract-server.a"):
        names = symbols(library, "--defined-only")
        assert names and not [
            name for name in names if not name.startswith(("rf_", "__odr_asan"))
        ]
