"""Writes each table as train/OWNER.csv and test/*.csv, with the label last."""

import csv
import statistics
from pathlib import Path

from experiments.suite.sources import read

Rows = list[list[str]]

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
PARTIES = ("guest", "host_1", "host_2")
SITES = 5


def rows_of(path: Path) -> Rows:
    return [row for row in csv.reader(read(path).decode().splitlines()) if row]


def write(path: Path, rows: Rows) -> None:
    header = [*(f"x{i}" for i in range(len(rows[0]) - 1)), "label"]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(",".join(row) + "\n" for row in [header, *rows]))


def hold_out(rows: Rows) -> dict[str, Rows]:
    return {
        "train": [row for i, row in enumerate(rows) if i % 4 != 3],
        "test": rows[3::4],
    }


def heart(out: Path, source: Path) -> None:
    folder = source / "tables/heart-disease"
    splits = {h: hold_out(rows_of(folder / f"processed.{h}.data")) for h in HOSPITALS}
    training = [row[:-1] for split in splits.values() for row in split["train"]]
    means = [
        f"{statistics.fmean(float(x) for x in column if x != '?'):.6g}"
        for column in zip(*training, strict=True)
    ]

    def complete(row: list[str]) -> list[str]:
        cells = zip(row[:-1], means, strict=True)
        diseased = float(row[-1]) > 0
        return [*(mean if x == "?" else x for x, mean in cells), str(int(diseased))]

    for hospital, split in splits.items():
        for part, rows in split.items():
            write(out / part / f"{hospital}.csv", [complete(row) for row in rows])


def credit(out: Path, source: Path) -> None:
    folder = source / "tables/default-credit"
    for name in (*PARTIES, "test"):
        header, *rows = rows_of(folder / f"default_credit_homo_{name}.csv")
        features = [i for i, column in enumerate(header) if column not in ("id", "y")]
        order = [*features, header.index("y")]
        part = "test" if name == "test" else "train"
        write(out / part / f"{name}.csv", [[row[i] for i in order] for row in rows])


def mammography(out: Path, source: Path) -> None:
    rows = rows_of(source / "tables/mammography.csv")
    split = hold_out([[*x, str(int(label.strip("'") == "1"))] for *x, label in rows])
    for site in range(SITES):
        write(out / f"train/site-{site + 1}.csv", split["train"][site::SITES])
    write(out / "test/test.csv", split["test"])
